//! `sandcastle clean`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandcastle_core::cancel;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::{Reporter, Style};
use sandcastle_core::git::{
    LeftoverWorktree, RemovalOptions, Repo, SandboxLease, SkipReason, project_dir_of,
};
use sandcastle_core::process::process_working_in;
use sandcastle_core::run::Caller;
use sandcastle_core::run::roster::RegisteredRun;

use crate::sandboxes::{BUILTIN_SANDBOXES, BuiltinSandbox, OwnerState, SandboxListing};
use crate::ui::{progress, text};
use crate::{project, runs};

/// Remove what dead runs have left, but never any work
///
/// Removes the containers of runs whose process has died, and the worktrees and
/// temporary branches that hold nothing uncommitted or unmerged. Lists what it
/// leaves, and why. It is safe to run beside live runs.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct CleanCommand {
    /// Only say what would be removed
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Also remove worktrees that have nothing but ignored files, such as node_modules
    #[arg(long)]
    ignored: bool,
    /// Also remove worktrees that hold work, after saving it on a branch
    #[arg(long)]
    save: bool,
    /// Clean only this worktree, even if it is a dialogue's
    worktree: Option<PathBuf>,
}

impl CleanCommand {
    pub async fn run(mut self, caller: &Caller) -> Result<i32> {
        let repo = match &mut self.worktree {
            Some(path) => open_repo_of(caller, path).await?,
            None => project::open_repo(caller).await?,
        };
        let mut cleaner =
            Cleaner { caller, repo, options: self, removed: 0, failed: 0, kept: Vec::new() };
        // Sandboxes go first, so that nothing writes to a worktree once it has been judged.
        let mut in_use = cleaner.sandboxes().await?;
        // A run in the head strategy holds no lease on its checkout, which may be one of ours.
        in_use.extend(runs::live(&cleaner.repo).filter_map(|run| run.status.worktree));
        let mut leftovers = cleaner.repo.leftover_worktrees().await?;
        if let Some(path) = &cleaner.options.worktree {
            leftovers.retain(|leftover| leftover.path == *path);
            if leftovers.is_empty() {
                return Err(not_a_worktree(path));
            }
        }
        let removed = cleaner.worktrees(&leftovers, &in_use).await?;
        cleaner.branches(&leftovers, &removed).await?;
        if cleaner.options.worktree.is_none() {
            cleaner.trash(&leftovers).await?;
            cleaner.dead_runs();
        }
        Ok(cleaner.finish())
    }

    fn waived(&self) -> RemovalOptions {
        RemovalOptions {
            discard_ignored: self.ignored,
            save_work: self.save,
            ignore_reservation: self.worktree.is_some(),
        }
    }
}

/// The repository of the worktree at `path`, wherever the user is. It makes `path` canonical.
async fn open_repo_of(caller: &Caller, path: &mut PathBuf) -> Result<Arc<Repo>> {
    *path = dunce::canonicalize(caller.host.resolve(&path)).map_err(|_| not_a_worktree(path))?;
    let project_dir = project_dir_of(path).ok_or_else(|| not_a_worktree(path))?;
    Repo::open(Arc::clone(&caller.host), project_dir.into(), false).await
}

fn not_a_worktree(path: &Path) -> Error {
    Error::plain(format!(
        "{} is not a worktree in .sandcastle/worktrees. `sandcastle ps` lists those.",
        path.display()
    ))
}

struct Cleaner<'a> {
    caller: &'a Caller,
    repo: Arc<Repo>,
    options: CleanCommand,
    removed: usize,
    failed: usize,
    /// Each thing, and why.
    kept: Vec<(String, String)>,
}

impl Cleaner<'_> {
    /// Returns the worktrees that a sandbox may still be using.
    async fn sandboxes(&mut self) -> Result<Vec<PathBuf>> {
        let mut leases = self.repo.sandbox_leases();
        let mut in_use = Vec::new();
        for kind in BUILTIN_SANDBOXES {
            let is_its = |lease: &mut SandboxLease| lease.provider() == Some(kind.name());
            let its: Vec<_> = leases.extract_if(.., is_its).collect();
            if self.sandboxes_of(*kind, &its).await? {
                leases.extend(its);
            } else {
                in_use.extend(its);
            }
        }
        for lease in leases {
            if !lease.is_abandoned() {
                in_use.push(lease);
            } else if !self.options.dry_run {
                lease.forget(&self.repo);
            }
        }
        Ok(in_use.iter().filter_map(|lease| lease.worktree().map(Into::into)).collect())
    }

    /// Says whether those of dead runs are all gone.
    async fn sandboxes_of(
        &mut self,
        kind: &dyn BuiltinSandbox,
        leases: &[SandboxLease],
    ) -> Result<bool> {
        let SandboxListing { inventory: yard, sandboxes } =
            match SandboxListing::fetch(self.caller, &self.repo, kind).await {
                Ok(Some(census)) => census,
                Ok(None) => return Ok(true),
                Err(error) if error.is_aborted() => return Err(error),
                Err(error) => {
                    // An engine that no dead run has used need not be there.
                    if leases.iter().any(SandboxLease::is_abandoned) {
                        self.keep(format!("what dead runs left in {}", kind.name()), error);
                    }
                    return Ok(false);
                }
            };
        let failed_before = self.failed;
        for (sandbox, owner) in sandboxes {
            let (what, who) = (format!("{} {}", yard.noun(), sandbox.id), &sandbox.owner);
            match owner {
                OwnerState::Alive => self.keep(what, format!("its owner, {who}, is alive")),
                OwnerState::Unknown => self.keep(
                    what,
                    format!(
                        "whether its owner, {who}, is alive can't be told from here; if not: {}",
                        yard.remove_command(&sandbox.id)
                    ),
                ),
                OwnerState::Dead => self.remove(&what, yard.remove(&sandbox.id)).await,
            }
        }
        yard.close().await;
        Ok(self.failed == failed_before)
    }

    /// Returns those that are removed.
    async fn worktrees(
        &mut self,
        leftovers: &[LeftoverWorktree],
        in_use: &[PathBuf],
    ) -> Result<Vec<PathBuf>> {
        let (caller, mut removed) = (self.caller, Vec::new());
        let report = Reporter::notices_only(Arc::clone(&caller.console));
        for leftover in leftovers {
            cancel::check(&caller.cancel)?;
            let what = format!("worktree {}", text::path(caller, &leftover.path));
            let removal = async {
                match self.reason_to_keep(leftover, in_use).await {
                    None if !self.options.dry_run => {
                        leftover.remove(&self.repo, self.options.waived(), &report).await
                    }
                    reason => Ok(reason),
                }
            };
            match progress::with_progress(caller, &format!("Going through {what}"), removal).await {
                Ok(None) => {
                    self.note_removed(&what);
                    removed.push(leftover.path.clone());
                }
                Ok(Some(reason @ SkipReason::Ignored(_))) => {
                    self.keep(what, format!("{reason}; --ignored removes it"));
                }
                Ok(Some(reason @ SkipReason::Unsaved(_))) => {
                    self.keep(
                        what,
                        format!("{reason}; --save puts that on a branch and removes it"),
                    );
                }
                Ok(Some(reason)) => self.keep(what, reason),
                Err(error) => self.note_failed(&what, &error.message),
            }
        }
        Ok(removed)
    }

    async fn reason_to_keep(
        &self,
        leftover: &LeftoverWorktree,
        in_use: &[PathBuf],
    ) -> Option<SkipReason> {
        let ignored = match leftover.reason_despite(&self.repo, self.options.waived()).await {
            ignored @ (None | Some(SkipReason::Ignored(_))) => ignored,
            reason => return reason,
        };
        let is_inside = |path: &Path| {
            dunce::canonicalize(path).is_ok_and(|path| path.starts_with(&leftover.path))
        };
        let why = if is_inside(&self.caller.host.cwd) {
            "you are in it".into()
        } else if in_use.iter().any(|path| is_inside(path)) {
            "an agent may still be running in it".into()
        } else if let Some(pid) = process_working_in(&leftover.path) {
            // Such as an agent on the host that has outlived its run.
            format!("process {pid} is at work in it")
        } else {
            return ignored;
        };
        Some(SkipReason::Other(why))
    }

    async fn branches(
        &mut self,
        leftovers: &[LeftoverWorktree],
        removed: &[PathBuf],
    ) -> Result<()> {
        let repo = Arc::clone(&self.repo);
        let branches = repo.temporary_branches(removed);
        for branch in
            progress::with_progress(self.caller, "Going through branches", branches).await?
        {
            cancel::check(&self.caller.cancel)?;
            let is_its =
                |leftover: &LeftoverWorktree| leftover.branch.as_ref() == Some(&branch.name);
            if self.options.worktree.is_some() && !leftovers.iter().any(is_its) {
                continue;
            }
            let what = format!("branch {}", branch.name);
            match &branch.reason_to_keep {
                Some(reason) => self.keep(what, reason),
                None => self.remove(&what, branch.remove(&repo)).await,
            }
        }
        Ok(())
    }

    /// What is left of worktrees whose removal was cut short.
    async fn trash(&mut self, leftovers: &[LeftoverWorktree]) -> Result<()> {
        let repo = Arc::clone(&self.repo);
        let home = project::Project::find(&repo).await?.home;
        let mut folders = BTreeSet::from([home.join(".sandcastle/worktrees")]);
        folders.extend(leftovers.iter().filter_map(|it| Some(it.path.parent()?.to_owned())));
        for path in folders.iter().flat_map(|folder| repo.trash(folder)) {
            let what = format!("folder {}", text::path(self.caller, &path));
            self.remove(&what, repo.empty_trash(&path)).await;
        }
        Ok(())
    }

    fn dead_runs(&mut self) {
        for run in RegisteredRun::all(&self.repo).iter().filter(|run| !run.is_alive) {
            if !self.options.dry_run {
                run.unregister(&self.repo);
            }
            self.note_removed(&format!("the record of dead run {}", runs::title(run)));
        }
    }

    /// On a dry run, `removal` is never started.
    async fn remove(&mut self, what: &str, removal: impl Future<Output = Result<()>>) {
        let removed = match self.options.dry_run {
            true => Ok(()),
            false => {
                progress::with_progress(self.caller, &format!("Removing {what}"), removal).await
            }
        };
        match removed {
            Ok(()) => self.note_removed(what),
            Err(error) => self.note_failed(what, &error.message),
        }
    }

    fn note_removed(&mut self, what: &str) {
        self.removed += 1;
        self.print(Style::Green, ["Removed", "Would remove"], &text::line(what));
    }

    fn note_failed(&mut self, what: &str, why: &str) {
        self.failed += 1;
        let (what, why) = (text::line(what), text::lines(why));
        self.caller.console.err(format!("Could not remove {what}: {why}\n"));
    }

    fn keep(&mut self, what: String, why: impl ToString) {
        self.kept.push((what, why.to_string()));
    }

    fn finish(self) -> i32 {
        if self.removed + self.failed == 0 {
            self.caller.console.out("Nothing to remove.\n".into());
        }
        for (what, why) in &self.kept {
            let (what, why) = (text::line(what), text::line(&why.replace('\n', " ")));
            self.print(Style::Yellow, ["Kept", "Would keep"], &format!("{what}: {why}"));
        }
        i32::from(self.failed > 0)
    }

    fn print(&self, style: Style, [done, predicted]: [&str; 2], rest: &str) {
        let (console, verb) =
            (&self.caller.console, if self.options.dry_run { predicted } else { done });
        console.out(format!("{} {rest}\n", style.paint(verb, console.has_colour())));
    }
}
