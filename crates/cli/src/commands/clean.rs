//! `sandcastle clean`: remove what dead runs have left.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandcastle_core::cache::{CacheStore, StoredEntry};
use sandcastle_core::cancel;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::{Reporter, Style, plural};
use sandcastle_core::git::{self, LeftoverWorktree, RemovalOptions, Repo, SkipReason};
use sandcastle_core::process::{os, process_working_in};
use sandcastle_core::run::Caller;
use sandcastle_core::run::reporting::{run_history, run_registry};
use sandcastle_core::sandbox::labels::LabelledSandbox;
use sandcastle_core::state::SandboxLease;
use sandcastle_core::workflow::dialogue::DialogueRecord;

use crate::sandboxes::{BUILTIN_SANDBOXES, OwnerState, SandboxListing, SandboxRef};
use crate::{progress, project, runs, text};

/// Remove what dead runs have left, but never any work
///
/// Removes the containers of runs whose process has died, and the worktrees and
/// temporary branches that hold nothing uncommitted or unmerged, and history and hooks'
/// caches that have expired. Lists what it leaves, and why. It is safe to run beside live runs.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct CleanCommand {
    /// Only list what would be removed
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Also remove worktrees that have nothing but ignored files, such as node_modules
    #[arg(long)]
    ignored: bool,
    /// Also remove worktrees that hold work, after saving it on a branch
    #[arg(long)]
    save: bool,
    /// Also remove every hook's cache
    #[arg(long, conflicts_with = "worktree")]
    cache: bool,
    /// Clean only this worktree, even if it is a dialogue's
    worktree: Option<PathBuf>,
}

impl CleanCommand {
    pub async fn run(mut self, caller: &Caller) -> Result<i32> {
        let repo = match &mut self.worktree {
            Some(path) => open_repo_of(caller, path).await?,
            None => project::open_repo(caller).await?,
        };
        let (removed, failed, kept, in_use) = Default::default();
        let mut cleaner =
            Cleaner { caller, repo: &repo, args: self, removed, failed, kept, in_use };
        // Sandboxes go first, so that nothing writes to a worktree once it has been inspected.
        cleaner.sandboxes().await?;
        if !cleaner.args.dry_run {
            let recovery = git::private::recover_private_folders(&repo);
            let report = Reporter::notices_only(Arc::clone(&caller.console));
            let notices =
                progress::show(caller, "Bringing dead runs' commits home", recovery).await;
            notices.iter().for_each(|notice| report.notice(notice));
        }
        // A run under the head strategy has no lease on its checkout, which may be a kept worktree.
        cleaner.in_use.extend(runs::live(&repo).await.filter_map(|run| run.status.worktree));
        let mut leftovers = git::leftover_worktrees(&repo).await?;
        if let Some(path) = &cleaner.args.worktree {
            leftovers.retain(|leftover| leftover.path == *path);
            if leftovers.is_empty() {
                return Err(not_a_worktree(path));
            }
        }
        let removed = cleaner.worktrees(&leftovers).await?;
        cleaner.branches(&leftovers, &removed).await?;
        if cleaner.args.worktree.is_none() {
            cleaner.trash(&leftovers).await?;
            cleaner.dead_runs().await;
            cleaner.history().await?;
            if let Err(error) = cleaner.caches().await {
                cleaner.record("the hooks' caches", Err(error));
            }
        }
        Ok(cleaner.finish())
    }

    fn removal_options(&self) -> RemovalOptions {
        let reservations: fn(&Repo, &str) -> _ = match self.worktree {
            Some(_) => |_, _| None,
            None => DialogueRecord::reservation,
        };
        RemovalOptions { discard_ignored: self.ignored, save_work: self.save, reservations }
    }
}

/// Opens the repository of the worktree at `path`, from any folder. Makes `path` canonical.
async fn open_repo_of(caller: &Caller, path: &mut PathBuf) -> Result<Arc<Repo>> {
    *path = os::canonicalize(caller.host.resolve(&path)).map_err(|_| not_a_worktree(path))?;
    let project_dir = git::project_dir_of(path).ok_or_else(|| not_a_worktree(path))?;
    Repo::open(Arc::clone(&caller.host), project_dir.into(), false).await
}

fn not_a_worktree(path: &Path) -> Error {
    let problem = format!("{} is not a worktree in .sandcastle/worktrees", path.display());
    Error::plain(problem + ". `sandcastle ps` lists those.")
}

struct Cleaner<'a> {
    caller: &'a Caller,
    repo: &'a Arc<Repo>,
    args: CleanCommand,
    removed: usize,
    failed: usize,
    /// Each thing that stays, and why. Printed last.
    kept: Vec<String>,
    /// The worktrees in which an agent may still be running.
    in_use: Vec<PathBuf>,
}

impl Cleaner<'_> {
    async fn sandboxes(&mut self) -> Result<()> {
        let (mut leases, mut in_use) = (SandboxLease::all(&self.repo.locks), Vec::new());
        for builtin in BUILTIN_SANDBOXES {
            let matches = |lease: &mut SandboxLease| lease.provider() == Some(builtin.name());
            let providers_leases: Vec<_> = leases.extract_if(.., matches).collect();
            let is_cleared = self.sandboxes_of(builtin, &providers_leases).await?;
            if is_cleared { &mut leases } else { &mut in_use }.extend(providers_leases);
        }
        for lease in leases {
            if !lease.is_abandoned() {
                in_use.push(lease);
            } else if !self.args.dry_run {
                lease.remove(&self.repo.locks);
            }
        }
        self.in_use.extend(in_use.iter().filter_map(|lease| lease.worktree().map(Into::into)));
        Ok(())
    }

    /// Returns whether all of the provider's sandboxes that dead runs left are gone.
    async fn sandboxes_of(&mut self, builtin: SandboxRef, leases: &[SandboxLease]) -> Result<bool> {
        let listing = match SandboxListing::fetch(self.caller, self.repo, builtin).await {
            Ok(Some(listing)) => listing,
            Ok(None) => return Ok(true),
            Err(error) if error.is_aborted() => return Err(error),
            Err(error) => {
                // An unreachable engine matters only if a dead run used it.
                if leases.iter().any(SandboxLease::is_abandoned) {
                    self.keep(&format!("what dead runs left in {}", builtin.name()), error);
                }
                return Ok(false);
            }
        };
        let (inventory, failed_before) = (listing.inventory, self.failed);
        for (LabelledSandbox { id, owner, .. }, state) in &listing.sandboxes {
            let item = format!("{} {id}", inventory.noun());
            match state {
                OwnerState::Alive => self.keep(&item, format!("its owner, {owner}, is alive")),
                OwnerState::Unknown => {
                    let doubt =
                        format!("whether its owner, {owner}, is alive can't be told from here");
                    self.keep(&item, format!("{doubt}; if not: {}", inventory.remove_command(id)));
                }
                OwnerState::Dead => self.remove(&item, inventory.remove(id)).await,
            }
        }
        inventory.close().await;
        Ok(self.failed == failed_before)
    }

    /// Returns the worktrees that were removed.
    async fn worktrees(&mut self, leftovers: &[LeftoverWorktree]) -> Result<Vec<PathBuf>> {
        let (caller, mut removed) = (self.caller, Vec::new());
        let report = Reporter::notices_only(Arc::clone(&caller.console));
        for leftover in leftovers {
            cancel::check(&caller.cancel)?;
            let item = format!("worktree {}", text::path(caller, &leftover.path));
            let removal = async {
                match self.reason_to_keep(leftover).await {
                    None if !self.args.dry_run => {
                        leftover.remove(self.repo, self.args.removal_options(), &report).await
                    }
                    reason => Ok(reason),
                }
            };
            match progress::show(caller, &format!("Inspecting {item}"), removal).await {
                Ok(None) => {
                    self.record(&item, Ok(()));
                    removed.push(leftover.path.clone());
                }
                Ok(Some(reason)) => {
                    let hint = match reason {
                        SkipReason::Ignored(_) => "; --ignored removes it",
                        SkipReason::Unsaved(_) => "; --save puts that on a branch and removes it",
                        _ => "",
                    };
                    self.keep(&item, format!("{reason}{hint}"));
                }
                Err(error) => self.record(&item, Err(error)),
            }
        }
        Ok(removed)
    }

    async fn reason_to_keep(&self, leftover: &LeftoverWorktree) -> Option<SkipReason> {
        let ignored = match leftover.skip_reason(self.repo, self.args.removal_options()).await {
            ignored @ (None | Some(SkipReason::Ignored(_))) => ignored,
            reason => return reason,
        };
        let tree = &leftover.path;
        let is_inside = |dir: &Path| os::canonicalize(dir).is_ok_and(|it| it.starts_with(tree));
        let reason = if is_inside(&self.caller.host.cwd) {
            "you are in it".into()
        } else if self.in_use.iter().any(|path| is_inside(path)) {
            "an agent may still be running in it".into()
        } else if let Some(pid) = process_working_in(tree) {
            // Such as an agent on the host that has outlived its run.
            format!("process {pid} is at work in it")
        } else {
            return ignored;
        };
        Some(SkipReason::Other(reason))
    }

    async fn branches(&mut self, trees: &[LeftoverWorktree], removed: &[PathBuf]) -> Result<()> {
        let repo = self.repo;
        let branches = git::temporary_branches(repo, removed, DialogueRecord::reservation);
        for branch in progress::show(self.caller, "Inspecting branches", branches).await? {
            cancel::check(&self.caller.cancel)?;
            let is_on_branch = |it: &LeftoverWorktree| it.branch.as_ref() == Some(&branch.name);
            if self.args.worktree.is_some() && !trees.iter().any(is_on_branch) {
                continue;
            }
            let item = format!("branch {}", branch.name);
            let removal = async {
                branch.remove(repo).await.map(|()| DialogueRecord::remove(repo, &branch.name))
            };
            match &branch.reason_to_keep {
                Some(reason) => self.keep(&item, reason),
                None => self.remove(&item, removal).await,
            }
        }
        Ok(())
    }

    /// Removes the remains of worktrees whose removal was interrupted.
    async fn trash(&mut self, leftovers: &[LeftoverWorktree]) -> Result<()> {
        let repo = self.repo;
        let config_root = project::Project::find(repo).await?.config_root;
        let mut folders = BTreeSet::from([config_root.join(".sandcastle/worktrees")]);
        folders.extend(leftovers.iter().filter_map(|it| Some(it.path.parent()?.to_owned())));
        for path in folders.iter().flat_map(|folder| git::list_trash(repo, folder)) {
            let item = format!("folder {}", text::path(self.caller, &path));
            self.remove(&item, git::empty_trash(repo, &path)).await;
        }
        Ok(())
    }

    async fn dead_runs(&mut self) {
        for run in run_registry(self.repo).list().await.iter().filter(|run| !run.is_alive) {
            if !self.args.dry_run {
                run.unregister();
            }
            self.record(&format!("the record of dead run {}", runs::title(run)), Ok(()));
        }
    }

    async fn history(&mut self) -> Result<()> {
        let history = run_history(self.repo)?;
        for day in cancel::blocking(move || Ok(history.expired_days())).await? {
            let item = format!("the history of {} ({})", day.date, plural(day.runs, "run"));
            self.remove(&item, cancel::blocking(move || day.remove())).await;
        }
        Ok(())
    }

    async fn caches(&mut self) -> Result<()> {
        let store = CacheStore::open(self.repo)?;
        let listed = store.clone();
        for StoredEntry { key, size, is_surplus } in
            cancel::blocking(move || Ok(listed.list())).await?
        {
            let size = size
                .map_or("unfinished".into(), |bytes| format!("{} MB", bytes.div_ceil(1_000_000)));
            let item = format!("hook cache {key:.8} ({size})");
            if !is_surplus && !self.args.cache {
                self.keep(&item, "a run may need it; --cache removes it");
            } else if store.is_in_use(&key) {
                self.keep(&item, "a run is restoring it");
            } else {
                self.remove(&item, store.remove(&key)).await;
            }
        }
        Ok(())
    }

    /// Awaits `removal`, unless this is a dry run, and records the result.
    async fn remove(&mut self, item: &str, removal: impl Future<Output = Result<()>>) {
        let result = match self.args.dry_run {
            true => Ok(()),
            false => progress::show(self.caller, &format!("Removing {item}"), removal).await,
        };
        self.record(item, result);
    }

    fn record(&mut self, item: &str, removal: Result<()>) {
        let item = text::line(item);
        if let Err(error) = removal {
            self.failed += 1;
            let reason = text::lines(&error.message);
            self.caller.console.err(format!("Could not remove {item}: {reason}\n"));
        } else {
            self.removed += 1;
            self.print(Style::Green, ["Removed", "Would remove"], &item);
        }
    }

    fn keep(&mut self, item: &str, reason: impl ToString) {
        self.kept.push(text::line(&format!("{item}: {}", reason.to_string().replace('\n', " "))));
    }

    /// Returns the exit code.
    fn finish(self) -> i32 {
        if self.removed + self.failed == 0 {
            self.caller.console.out("Nothing to remove.\n".into());
        }
        for line in &self.kept {
            self.print(Style::Yellow, ["Kept", "Would keep"], line);
        }
        i32::from(self.failed > 0)
    }

    fn print(&self, style: Style, [done, planned]: [&str; 2], rest: &str) {
        let console = &self.caller.console;
        let verb = if self.args.dry_run { planned } else { done };
        console.out(format!("{} {rest}\n", style.paint(verb, console.has_colour())));
    }
}
