//! Builds the commands with which the user finishes a failed merge by hand.
//!
//! They must work as printed and lose nothing, so they depend on the state of the user's checkout.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::replay::Replay;
use super::target::{PendingCommits, TargetBranch};
use crate::cancel::{Cancel, Timeout};
use crate::error::Result;
use crate::git::changes::keep_reason;
use crate::git::command::{git_in, quoted};
use crate::git::query::index;
use crate::git::query::status::{self, StatusEntry};
use crate::git::query::worktrees::checked_out_at;
use crate::git::staging::hash_objects;
use crate::git::{Git, Repo, Worktree};
use crate::process::shell::quote_if_needed;

/// Whatever made the merge hang may make these queries hang too.
const QUERY_TIMEOUT: Timeout = Timeout::seconds(3.0);

/// The command that lands the branch `source` on `target`, from the user's checkout as it is.
pub async fn merge_command(target: &TargetBranch, repo: &Repo, source: &str) -> String {
    let command = Box::pin(async {
        let git = repo.git().await.ok()?;
        let (tip, onto) = (git.tip(source).await.ok()??, target.tip(repo).await.ok()??);
        let has_switched = git.current_branch().await.ok()? != target.start.branch;
        let pending = PendingCommits::find(repo, target, None, &tip, &onto).await.ok()?;
        let recovery = Recovery { repo, git, target, pending };
        let (command, _) = recovery.landing_command(source, false).await.ok()?;
        let program = git_in(recovery.other_worktree().await.ok()?.as_deref());
        Some(on_branch(&program, target.start.branch.as_deref().filter(|_| has_switched), &command))
    });
    command.await.unwrap_or_else(|| format!("git merge {}", quote_if_needed(source)))
}

/// The steps that finish a failed merge of `worktree`'s commit `tip`.
pub async fn recovery_steps(
    worktree: &Worktree,
    tip: &str,
    target: &TargetBranch,
    is_shared: bool,
    cancel: &Cancel,
) -> Result<Vec<String>> {
    let Worktree { repo, branch: source, checkout, .. } = worktree;
    let git = repo.git().await?;
    let (switch_to, onto) = match target.tip(repo).await? {
        Some(onto) => (target.start.branch.as_deref(), onto),
        None => (None, git.head().await?.commit),
    };
    let pending = PendingCommits::find(repo, target, Some(worktree), tip, &onto).await?;
    let mut recovery = Recovery { repo, git, target, pending };
    let folder = recovery.other_worktree().await?;
    let (command, is_merge) = recovery.landing_command(source, is_shared).await?;
    let program = git_in(folder.as_deref());

    let query = |cancel| async move {
        recovery.git.cancel = cancel;
        let stashes = if folder.is_some() { vec![] } else { recovery.stashes(is_merge).await? };
        Ok((stashes, is_shared || !matches!(keep_reason(repo, checkout).await, Ok(None))))
    };
    let answer = QUERY_TIMEOUT.run(cancel, query).await;
    let (mut steps, is_kept) = answer.ok().flatten().unwrap_or((Vec::new(), true));
    let has_stashes = !steps.is_empty();
    steps.push(on_branch(&program, switch_to, &command));
    // Git refuses to delete a branch that a kept worktree is on.
    steps.extend((is_merge && !is_kept).then(|| format!("{program} branch -d {source}")));
    if let Some(last) = steps.last_mut().filter(|_| has_stashes) {
        *last += "\nYour own changes that are in the way will then be in your stash.";
    }
    Ok(steps)
}

struct Recovery<'a> {
    repo: &'a Repo,
    git: Git,
    target: &'a TargetBranch,
    pending: PendingCommits,
}

impl Recovery<'_> {
    /// The arguments of the git command that lands the branch `source`, and whether it is a merge.
    /// With `lands_again`, a later landing must be able to tell which commits the user has picked.
    async fn landing_command(&self, source: &str, lands_again: bool) -> Result<(String, bool)> {
        let Self { repo, git, pending, .. } = self;
        // Git would prefer a tag of the same name.
        let tag = git.resolve(&format!("refs/tags/{source}")).await?;
        let source = quote_if_needed(&format!("{}{source}", tag.map_or("", |_| "refs/heads/")));
        let Some(replay) = Replay::if_needed(git, pending).await? else {
            return Ok((format!("merge {source}"), true));
        };
        let note = if lands_again { "-x " } else { "" };
        let pick = format!("cherry-pick {note}--keep-redundant-commits");
        // A cherry-pick can't take a merge commit's changes, so it gets copies that include them.
        if replay.has_merges() {
            let mut git = git.clone();
            git.signs_commits = false;
            let copy = async |cancel| replay.run(repo, &git.with_cancel(&cancel)).await;
            if let Ok(Some((tip, _))) = Box::pin(QUERY_TIMEOUT.run(&Cancel::new(), copy)).await
                && tip != pending.onto
            {
                return Ok((format!("{pick} {}..{tip}", pending.onto), false));
            }
        }
        let known: Vec<_> = ["HEAD"].into_iter().chain(replay.boundary()).collect();
        Ok((format!("{pick} --no-merges {source} --not {}", known.join(" ")), false))
    }

    /// The worktree, other than the user's checkout, that has the target checked out.
    async fn other_worktree(&self) -> Result<Option<PathBuf>> {
        let Self { git, target, .. } = self;
        match &target.start.branch {
            // Paths can't be compared: git lists a submodule's checkout under its git folder's path.
            Some(branch) if !git.is_on_branch(branch).await? => checked_out_at(git, branch).await,
            _ => Ok(None),
        }
    }

    /// The commands that stash the user's files that git would refuse to touch or, if they are
    /// ignored, would overwrite.
    async fn stashes(&self, is_merge: bool) -> Result<Vec<String>> {
        let Self { git, target, pending: PendingCommits { tip, onto, .. }, .. } = self;
        let (root, changes) = (&git.checkout.root, status::read(git).await?);
        // Stashing would discard a merge or rebase that is in progress.
        let has_conflicts = changes.iter().any(StatusEntry::is_unmerged);
        if has_conflicts || git.unfinished_operation().await?.is_some() {
            return Ok(Vec::new());
        }
        let incoming = status::diff_tree(git, &["--merge-base", onto, tip]).await?;
        let touched: HashSet<_> = incoming.iter().map(|entry| entry.path.as_path()).collect();
        let is_fast_forward = is_merge && self.pending.can_fast_forward(git).await?;
        let has_switched = git.current_branch().await? != target.start.branch;
        let mut commands = unflag_commands(git, &touched).await?;
        let is_blocked = changes.iter().filter(|it| it.is_tracked()).any(|it| {
            has_switched || touched.contains(&*it.path) || (it.is_staged() && !is_fast_forward)
        });
        if is_blocked || !commands.is_empty() {
            commands.push("git stash".into());
        }
        let untracked = status::blocking_files(git, &incoming, &changes);
        if !untracked.is_empty() {
            let paths = untracked.iter().map(|path| quoted(path)).collect::<Vec<_>>().join(" ");
            let git = git_in(Some(root));
            commands.push(format!("{git} --literal-pathspecs stash push --all -- {paths}"));
        }
        Ok(commands)
    }
}

/// The commands after which `git stash` sees the edits to `paths` that git was told to overlook.
async fn unflag_commands(git: &Git, paths: &HashSet<&Path>) -> Result<Vec<String>> {
    let (root, mut commands) = (&git.checkout.root, Vec::new());
    for entry in index::entries(git, &[]).await? {
        if entry.is_flagged()
            && paths.contains(&*entry.path)
            && root.join(&entry.path).is_file()
            && !hash_objects(git, &[], &[&entry.path]).await?.contains(&entry.object)
        {
            let (git, path) = (git_in(Some(root)), quoted(&entry.path));
            let clear = |flag| format!("{git} update-index --no-{flag} -- {path}");
            commands.extend(entry.is_assumed_unchanged().then(|| clear("assume-unchanged")));
            commands.extend(entry.skips_worktree().then(|| clear("skip-worktree")));
        }
    }
    Ok(commands)
}

/// Joined with `&&`, so that the work lands nowhere if the switch is refused.
fn on_branch(program: &str, branch: Option<&str>, command: &str) -> String {
    let switch = branch.map(|branch| format!("{program} switch {} && ", quote_if_needed(branch)));
    format!("{}{program} {command}", switch.unwrap_or_default())
}
