//! The commands with which a user lands by hand what could not land.
//!
//! They must work as printed and lose nothing, so they depend on the state of the user's checkout.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::status::StatusEntry;
use super::target::{FastForward, PendingCommits};
use super::{Git, Merge, Repo, TargetBranch};
use crate::cancel::{Cancel, Timeout};
use crate::error::Result;
use crate::process::shell;

/// What stopped the merge may stop these questions too.
const QUERY_TIMEOUT: Timeout = Timeout::seconds(3.0);

impl PendingCommits {
    /// The arguments of the git command that lands the branch `source`, and whether it is a merge.
    /// With `lands_again`, a later landing must be able to tell which commits the user has picked.
    async fn command(
        &self,
        repo: &Repo,
        git: &Git,
        source: &str,
        lands_again: bool,
    ) -> Result<(String, bool)> {
        // Git would prefer a tag of the same name.
        let has_tag = git.resolve(&format!("refs/tags/{source}")).await?.is_some();
        let source = shell::quote_if_needed(&format!(
            "{}{source}",
            if has_tag { "refs/heads/" } else { "" }
        ));
        let Some(replay) = self.replay(git).await? else {
            return Ok((format!("merge {source}"), true));
        };
        let pick =
            format!("cherry-pick {}--keep-redundant-commits", if lands_again { "-x " } else { "" });
        let replay = replay.unsigned();
        // A cherry-pick can't take what a merge commit changed, so it gets copies that include that.
        if replay.has_merges() {
            let copy = async |cancel| replay.run(repo, &git.with_cancel(&cancel)).await;
            if let Ok(Some((tip, _))) = Box::pin(QUERY_TIMEOUT.run(&Cancel::new(), copy)).await
                && tip != self.onto
            {
                return Ok((format!("{pick} {}..{tip}", self.onto), false));
            }
        }
        let known: Vec<_> = ["HEAD"].into_iter().chain(replay.boundary()).collect();
        Ok((format!("{pick} --no-merges {source} --not {}", known.join(" ")), false))
    }
}

impl TargetBranch {
    /// The command that lands the branch `source`, from the user's checkout as it is now.
    pub async fn merge_command(&self, repo: &Repo, source: &str) -> String {
        let command = async {
            let git = repo.git().await.ok()?;
            let (tip, onto) = (git.tip(source).await.ok()??, self.tip(repo).await.ok()??);
            let pending = self.pending(repo, None, &tip, &onto).await.ok()?;
            let (command, _) = pending.command(repo, &git, source, false).await.ok()?;
            let current = git.current_branch().await.ok()?;
            let left = self.start.branch.as_deref().filter(|_| current != self.start.branch);
            Some(on_branch(&program(self.elsewhere(&git).await.ok()?.as_deref()), left, &command))
        };
        Box::pin(command)
            .await
            .unwrap_or_else(|| format!("git merge {}", shell::quote_if_needed(source)))
    }

    /// The other worktree that has it checked out, if any.
    async fn elsewhere(&self, git: &Git) -> Result<Option<PathBuf>> {
        match &self.start.branch {
            // Paths can't tell: git lists a submodule's own checkout under that of its git folder.
            Some(branch) if git.current_branch().await?.as_ref() != Some(branch) => {
                git.checked_out_at(branch).await
            }
            _ => Ok(None),
        }
    }
}

impl Merge<'_> {
    /// The end of an error's message.
    pub(super) async fn recovery(&self, cancel: &Cancel) -> String {
        let (repo, source) = (&self.worktree.repo, &self.worktree.branch);
        let safe = format!("\n\nThe work is safe on branch '{source}'.");
        match self.steps(cancel).await {
            Ok(steps) => {
                format!("{safe} To finish, in {}:\n  {}", repo.dir.display(), steps.join("\n  "))
            }
            Err(_) => safe,
        }
    }

    async fn steps(&self, cancel: &Cancel) -> Result<Vec<String>> {
        let (repo, source) = (&self.worktree.repo, &self.worktree.branch);
        let git = repo.git().await?;
        let tip = self.target.tip(repo).await?;
        let branch = self.target.start.branch.as_deref().filter(|_| tip.is_some());
        let onto = match tip {
            Some(tip) => tip,
            None => git.head().await?.commit,
        };
        let (elsewhere, pending) = (self.target.elsewhere(&git).await?, self.pending(&onto).await?);
        let (command, is_merge) = pending.command(repo, &git, source, self.is_shared).await?;
        let program = program(elsewhere.as_deref());
        let mut steps = vec![on_branch(&program, branch, &command)];

        let look = |cancel| async move {
            let git = git.with_cancel(&cancel);
            let stashes = if elsewhere.is_some() {
                Vec::new()
            } else {
                self.stashes(&git, &onto, is_merge).await?
            };
            // Git refuses to delete a branch that a kept worktree is on.
            Ok((
                stashes,
                self.is_shared
                    || !matches!(repo.keep_reason(&self.worktree.checkout).await, Ok(None)),
            ))
        };
        let (stashes, is_kept) =
            QUERY_TIMEOUT.run(cancel, look).await.ok().flatten().unwrap_or((Vec::new(), true));
        steps.extend((is_merge && !is_kept).then(|| format!("{program} branch -d {source}")));
        if !stashes.is_empty() {
            steps.splice(..0, stashes);
            if let Some(last) = steps.last_mut() {
                *last += "\nYour own changes that are in the way will then be in your stash.";
            }
        }
        Ok(steps)
    }

    /// The commands that put away the user's files that git would refuse to touch or, if they are
    /// ignored, would overwrite.
    async fn stashes(&self, git: &Git, onto: &str, is_merge: bool) -> Result<Vec<String>> {
        let changes = git.status().await?;
        // Stashing would wipe out a merge or the like that is half done.
        if git.unfinished_operation().await?.is_some()
            || changes.iter().any(StatusEntry::is_unmerged)
        {
            return Ok(Vec::new());
        }
        let touched = git.diff_tree(&["--merge-base", onto, &self.tip]).await?;
        let touched_paths: HashSet<_> = touched.iter().map(|it| it.path.as_path()).collect();
        let tracked: Vec<&StatusEntry> = changes.iter().filter(|it| it.is_tracked()).collect();
        let is_fast_forward = is_merge
            && FastForward::of(git, self.target.name()) != FastForward::Never
            && git.contains(&self.tip, onto).await?;
        let has_left = git.current_branch().await? != self.target.start.branch;
        let blocks = |change: &&StatusEntry| {
            has_left
                || touched_paths.contains(&*change.path)
                || (change.is_staged() && !is_fast_forward)
        };
        let mut commands = reveal_edits(git, &touched_paths).await?;
        if !commands.is_empty() || tracked.iter().any(blocks) {
            commands.push("git stash".into());
        }
        let paths: Vec<_> =
            git.blocking_files(&touched, &changes).iter().map(|it| word(it)).collect();
        if !paths.is_empty() {
            let git = program(Some(&git.checkout.root));
            commands
                .push(format!("{git} --literal-pathspecs stash push --all -- {}", paths.join(" ")));
        }
        Ok(commands)
    }
}

/// The commands after which `git stash` sees the edits to `paths` that git was told to overlook.
async fn reveal_edits(git: &Git, paths: &HashSet<&Path>) -> Result<Vec<String>> {
    let (root, mut commands) = (&git.checkout.root, Vec::new());
    for entry in git.index_entries(&[]).await? {
        if !entry.is_flagged() || !paths.contains(&*entry.path) || !root.join(&entry.path).is_file()
        {
            continue;
        }
        let hash = [OsStr::new("hash-object"), "--".as_ref(), entry.path.as_ref()];
        if git.run_bytes(&hash).await?.trim_ascii() == entry.object.as_bytes() {
            continue;
        }
        let (git, path) = (program(Some(root)), word(&entry.path));
        let clear = |flag| format!("{git} update-index --no-{flag} -- {path}");
        commands.extend(entry.is_assumed_unchanged().then(|| clear("assume-unchanged")));
        commands.extend(entry.skips_worktree().then(|| clear("skip-worktree")));
    }
    Ok(commands)
}

fn program(folder: Option<&Path>) -> String {
    folder.map_or("git".into(), |path| format!("git -C {}", word(path)))
}

/// One line, so that the work goes nowhere if the switch is refused.
fn on_branch(program: &str, branch: Option<&str>, command: &str) -> String {
    let switch =
        branch.map(|branch| format!("{program} switch {} && ", shell::quote_if_needed(branch)));
    format!("{}{program} {command}", switch.unwrap_or_default())
}

fn word(path: &Path) -> String {
    shell::quote_if_needed(&path.to_string_lossy())
}
