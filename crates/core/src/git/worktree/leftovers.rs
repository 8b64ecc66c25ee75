//! Lists the worktrees and temporary branches that runs have left, and removes those without work.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Worktree;
use super::create::owner;
use crate::error::Result;
use crate::events::{Reporter, abbreviated_list};
use crate::git::changes::{
    ChangeState, Changes, KeepReason, keep_reason_given, scan, setup_record, uncommitted_work,
};
use crate::git::command::quoted;
use crate::git::names::{self, lease_name};
use crate::git::query::worktrees::{self, WorktreeRecord, is_rebasing_or_bisecting};
use crate::git::rescue::{DETACHED_HEAD, abandoned_commits, rescue, rescue_abandoned};
use crate::git::trash::is_trash;
use crate::git::{Checkout, Repo};
use crate::process::os;

const UNMERGED: &str = "it has unmerged commits";

/// Why a leftover worktree or branch is not removed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SkipReason {
    #[error("it is in use by a run or an open handle")]
    InUse,
    /// It holds only these ignored files, which git can't bring back.
    #[error("it has ignored files: {}", abbreviated_list(.0, 3))]
    Ignored(Vec<String>),
    /// It holds work that could be saved on a branch.
    #[error("{0}")]
    Unsaved(String),
    #[error("{0}")]
    Other(String),
}

/// A claim on a branch and its worktree that lasts while no process is running.
pub enum Reservation {
    /// With the reason to show the user.
    Active(&'static str),
    /// The branch can be treated as a temporary one.
    Expired,
}

/// Looks up the reservation of a branch, if it has ever had one.
pub type Reservations = fn(&Repo, &str) -> Option<Reservation>;

#[derive(Clone, Copy)]
pub struct RemovalOptions {
    pub discard_ignored: bool,
    /// Whether to save work on rescue branches, rather than keep the worktree for it.
    pub save_work: bool,
    pub reservations: Reservations,
}

impl RemovalOptions {
    /// Options that keep everything that could matter.
    pub fn new(reservations: Reservations) -> Self {
        Self { discard_ignored: false, save_work: false, reservations }
    }
}

/// A worktree in some `.sandcastle/worktrees`.
pub struct LeftoverWorktree {
    pub path: PathBuf,
    /// The branch that it was created for, or else the one that it is on.
    pub branch: Option<String>,
    record: WorktreeRecord,
}

impl LeftoverWorktree {
    /// The branch that it was created for, and the one that it is on.
    fn branches(&self) -> impl Iterator<Item = &String> {
        self.branch.iter().chain(&self.record.branch)
    }

    /// Changes nothing, and blocks no run.
    pub async fn skip_reason(&self, repo: &Repo, options: RemovalOptions) -> Option<SkipReason> {
        if repo.locks.is_held(&lease_name(&self.path)) {
            return Some(SkipReason::InUse);
        }
        let reason = self.examine(repo, options).await;
        reason.unwrap_or_else(|error| Some(SkipReason::Other(error.message)))
    }

    /// Examines the worktree again under its lease, and removes it or returns why not.
    pub async fn remove(
        &self,
        repo: &Arc<Repo>,
        options: RemovalOptions,
        report: &Reporter,
    ) -> Result<Option<SkipReason>> {
        let Some(lease) = repo.locks.try_exclusive(&lease_name(&self.path))? else {
            return Ok(Some(SkipReason::InUse));
        };
        if let Some(reason) = self.examine(repo, options).await? {
            return Ok(Some(reason));
        }
        let checkout = Checkout::linked(&self.path, &repo.checkout.common_dir)?;
        let (repo, path) = (Arc::clone(repo), self.path.clone());
        let branch = self.branch.clone().unwrap_or_default();
        let worktree = Worktree { repo, path, branch, checkout, lease, is_new: false };
        if options.save_work {
            save_work(&worktree, report).await?;
        }
        worktree.remove(report).await.map(|()| None)
    }

    async fn examine(&self, repo: &Repo, options: RemovalOptions) -> Result<Option<SkipReason>> {
        let other = |why: String| Ok(Some(SkipReason::Other(why)));
        // Between two iterations, a run has only its branch locked.
        if self.branches().any(|branch| repo.is_branch_locked(branch)) {
            return Ok(Some(SkipReason::InUse));
        }
        for branch in self.branches() {
            if let Some(Reservation::Active(why)) = (options.reservations)(repo, branch) {
                return other(why.into());
            }
        }
        if !self.path.exists() {
            return other(self.explain_absence(repo).await?);
        }
        let checkout = Checkout::linked(&self.path, &repo.checkout.common_dir)?;
        let changes = scan(repo, &checkout).await?;
        let unsaved = match keep_reason_given(repo, &changes).await? {
            Some(KeepReason::Other(why)) => return other(why),
            Some(KeepReason::Hidden(why)) => Some(why),
            Some(KeepReason::Uncommitted) => Some("it has uncommitted changes".into()),
            None => unmerged_commits(repo, &checkout).await?,
        };
        if let Some(why) = unsaved {
            if let Some(nested) = nested_repo_with_work(&changes).await? {
                let changed = format!("it has uncommitted changes in {}", nested.display());
                return other(format!("{changed}, a repository of its own"));
            }
            if !options.save_work {
                return Ok(Some(SkipReason::Unsaved(why)));
            }
        }
        if options.discard_ignored {
            return Ok(None);
        }
        let (_, ignored) = setup_record::partition(&changes, |s| s == ChangeState::Ignored).await?;
        let paths: Vec<_> = ignored.iter().map(|it| it.path.display().to_string()).collect();
        Ok((!paths.is_empty()).then_some(SkipReason::Ignored(paths)))
    }

    async fn explain_absence(&self, repo: &Repo) -> Result<String> {
        let WorktreeRecord { path, head, branch, .. } = &self.record;
        if branch.is_none() && !repo.reader(&repo.checkout)?.is_on_a_ref(head).await? {
            return Ok(format!("its folder is gone, and only its record has the commit {head}"));
        }
        // Not `git worktree prune`, which would also drop the records of other worktrees.
        Ok(format!("its folder is gone; to drop the record: git worktree remove {}", quoted(path)))
    }
}

/// Sorted by path, so a worktree comes before any that is inside it.
pub async fn leftover_worktrees(repo: &Repo) -> Result<Vec<LeftoverWorktree>> {
    let _list = repo.lock_worktree_list_to_read().await?;
    let mut all = all_worktrees(repo).await?;
    all.retain(|it| project_dir_of(&it.path).is_some() && !is_trash(&it.path));
    all.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(all)
}

/// Every worktree of the repository, the user's included. The caller must lock the list.
async fn all_worktrees(repo: &Repo) -> Result<Vec<LeftoverWorktree>> {
    let describe = |record: WorktreeRecord| {
        let path = record.real_path();
        let checkout = Checkout::linked(&path, &repo.checkout.common_dir).ok();
        let branch = checkout.as_ref().and_then(owner).or(record.branch.clone());
        LeftoverWorktree { path, branch, record }
    };
    Ok(worktrees::list(&repo.reader(&repo.checkout)?).await?.into_iter().map(describe).collect())
}

/// The folder whose `.sandcastle/worktrees` holds the worktree at `root`.
pub fn project_dir_of(root: &Path) -> Option<&Path> {
    root.parent().filter(|folder| folder.ends_with(".sandcastle/worktrees"))?.parent()?.parent()
}

/// Saves the commits that only this worktree has, and its uncommitted changes.
async fn save_work(worktree: &Worktree, report: &Reporter) -> Result<()> {
    let Worktree { repo, checkout, path, .. } = worktree;
    worktree.leave_speculative(report).await?;
    rescue(repo, &repo.reader(checkout)?.head().await?.commit, DETACHED_HEAD, report).await?;
    rescue_abandoned(repo, checkout, report).await?;
    let work = uncommitted_work(&scan(repo, checkout).await?).await?;
    let paths: Vec<_> = work.into_iter().map(|change| change.path).collect();
    let description = format!("The uncommitted changes in {}", path.display());
    worktree.save_files(&paths, &description, report).await
}

async fn unmerged_commits(repo: &Repo, checkout: &Checkout) -> Result<Option<String>> {
    let git = repo.reader(checkout)?;
    let head = git.head().await?;
    if !git.is_on_user_branch(&head.commit, head.branch.as_deref()).await? {
        return Ok(Some(UNMERGED.into()));
    }
    let abandoned = abandoned_commits(&git).await?;
    Ok(abandoned.first().map(|commit| format!("only its reflog has the commit {commit}")))
}

/// A submodule or other nested repository with uncommitted work, which no rescue branch can hold.
async fn nested_repo_with_work(changes: &Changes) -> Result<Option<PathBuf>> {
    Ok(uncommitted_work(changes).await?.into_iter().find_map(|change| {
        let path = changes.top.root.join(&change.path);
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_folder && (change.state == ChangeState::Untracked || path.join(".git").exists()) {
            return Some(change.path);
        }
        let submodule = changes.submodules.iter().find(|it| path.starts_with(&it.root))?;
        Some(submodule.root.strip_prefix(&changes.top.root).ok()?.to_owned())
    }))
}

pub struct TemporaryBranch {
    pub name: String,
    pub reason_to_keep: Option<SkipReason>,
    tip: String,
}

impl TemporaryBranch {
    /// Fails if the branch has moved since it was listed.
    pub async fn remove(&self, repo: &Repo) -> Result<()> {
        repo.git().await?.delete_branch(&self.name, &self.tip).await
    }
}

/// Lists the temporary branches, each judged as if the worktrees at `gone` had been removed.
pub async fn temporary_branches(
    repo: &Repo,
    gone: &[PathBuf],
    reservations: Reservations,
) -> Result<Vec<TemporaryBranch>> {
    let git = repo.reader(&repo.checkout)?;
    let list = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads/sandcastle"];
    // A branch is created together with its worktree, under this lock.
    let (listing, mut worktrees) = {
        let _list = repo.lock_worktree_list_to_read().await?;
        (git.run(&list).await?, all_worktrees(repo).await?)
    };
    worktrees.retain(|worktree| !gone.contains(&worktree.path));
    let has_worktree = |name: &str| {
        is_rebasing_or_bisecting(&repo.checkout, name)
            || worktrees.iter().any(|worktree| worktree.branches().any(|branch| branch == name))
    };
    let other = |why: &str| Some(SkipReason::Other(why.into()));
    let mut branches = Vec::new();
    for (tip, name) in listing.lines().filter_map(|line| line.split_once(" refs/heads/")) {
        let reason_to_keep = match reservations(repo, name) {
            Some(Reservation::Active(why)) => other(why),
            None if !names::is_temporary(name) => continue,
            _ if repo.is_branch_locked(name) => Some(SkipReason::InUse),
            _ if !git.is_on_user_branch(tip, None).await? => other(UNMERGED),
            _ if has_worktree(name) => other("a worktree is using it"),
            _ => None,
        };
        branches.push(TemporaryBranch { name: name.into(), reason_to_keep, tip: tip.into() });
    }
    Ok(branches)
}

/// Whether there is a worktree at `path` that no run or handle has open.
pub fn is_left_over(repo: &Repo, path: &Path) -> bool {
    os::canonicalize(path).is_ok_and(|root| !repo.locks.is_held(&lease_name(&root)))
}

/// Deletes a temporary branch unless it has commits of its own. Returns whether it is gone.
///
/// `target` is the commit that it should have been merged into. A worktree that is `kept` on the
/// branch is detached, with its files left as they are.
pub async fn drop_temporary_branch(
    repo: &Repo,
    branch: &str,
    target: &str,
    kept: Option<&Checkout>,
) -> Result<bool> {
    let git = repo.reader(&repo.checkout)?;
    let Some(tip) = git.tip(branch).await? else { return Ok(true) };
    if !git.contains(target, &tip).await? && !git.is_on_user_branch(&tip, None).await? {
        return Ok(false);
    }
    if let Some(checkout) = kept {
        let git = repo.git_in(checkout).await?;
        if git.head().await?.branch.as_deref() == Some(branch) {
            git.run(&["update-ref", "--no-deref", "HEAD", &tip]).await?;
        }
    }
    repo.git().await?.delete_branch(branch, &tip).await.map(|()| true)
}
