//! The worktrees that runs have left, and which of them can go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::changes::{ChangeState, Changes};
use super::listing::WorktreeRecord;
use super::trash::is_trash;
use super::worktree::{lease_name, owner};
use super::{Checkout, KeepReason, Repo, Worktree, obstacle, set_up};
use crate::error::Result;
use crate::events::{Reporter, abbreviated_list};
use crate::process::shell;

const IN_USE: &str = "it is in use by a run or an open handle";
pub(super) const UNMERGED: &str = "it has unmerged commits";

/// Why something has to stay.
#[derive(Debug, Clone, PartialEq)]
pub enum SkipReason {
    InUse,
    /// It holds nothing else, but git can't bring these back.
    Ignored(Vec<String>),
    /// It holds work that a branch could hold as well.
    Unsaved(String),
    Other(String),
}

/// The reasons to keep a worktree that the user has set aside.
#[derive(Clone, Copy, Default)]
pub struct RemovalOptions {
    pub discard_ignored: bool,
    /// Its work is saved on branches first.
    pub save_work: bool,
    pub ignore_reservation: bool,
}

impl SkipReason {
    pub(super) fn some(text: impl Into<String>) -> Option<Self> {
        Some(Self::Other(text.into()))
    }
}

impl std::fmt::Display for SkipReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 3;
        match self {
            Self::InUse => f.write_str(IN_USE),
            Self::Unsaved(text) | Self::Other(text) => f.write_str(text),
            Self::Ignored(paths) => {
                write!(f, "it has ignored files: {}", abbreviated_list(paths, SHOWN))
            }
        }
    }
}

/// A worktree in some `.sandcastle/worktrees`.
pub struct LeftoverWorktree {
    pub path: PathBuf,
    /// The branch that it was made for, or else the one that it is on.
    pub branch: Option<String>,
    listed: WorktreeRecord,
}

/// The folder whose `.sandcastle/worktrees` holds the worktree at `root`.
pub fn project_dir_of(root: &Path) -> Option<&Path> {
    root.parent().filter(|folder| folder.ends_with(".sandcastle/worktrees"))?.parent()?.parent()
}

impl LeftoverWorktree {
    pub(super) fn is_for(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.branch.iter().chain(&self.listed.branch).any(|branch| is_wanted(branch))
    }

    /// Changes nothing, and gets in no run's way.
    pub async fn reason_to_keep(&self, repo: &Repo) -> Option<SkipReason> {
        self.reason_despite(repo, RemovalOptions::default()).await
    }

    pub async fn reason_despite(&self, repo: &Repo, options: RemovalOptions) -> Option<SkipReason> {
        if repo.locks.is_held(&lease_name(&self.path)) {
            return Some(SkipReason::InUse);
        }
        self.examine(repo, options).await.unwrap_or_else(|error| SkipReason::some(error.message))
    }

    /// Removes it, unless by now there is a reason not to.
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
        let worktree = Worktree {
            checkout: Checkout::linked(&self.path, &repo.checkout.common_dir)?,
            repo: Arc::clone(repo),
            path: self.path.clone(),
            branch: self.branch.clone().unwrap_or_default(),
            lease,
            is_new: false,
        };
        if options.save_work {
            worktree.save_work(report).await?;
        }
        worktree.remove(report).await.map(|()| None)
    }

    async fn examine(&self, repo: &Repo, options: RemovalOptions) -> Result<Option<SkipReason>> {
        // Between two iterations, a run holds only its branch.
        if self.is_for(|branch| repo.is_branch_locked(branch)) {
            return Ok(Some(SkipReason::InUse));
        }
        let mut branches = self.branch.iter().chain(&self.listed.branch);
        if !options.ignore_reservation
            && let Some(reason) = branches.find_map(|branch| repo.dialogue_needs(branch))
        {
            return Ok(Some(reason));
        }
        if !self.path.exists() {
            return self.explain_absence(repo).await.map(SkipReason::some);
        }
        let checkout = Checkout::linked(&self.path, &repo.checkout.common_dir)?;
        let changes = repo.changes(&checkout).await?;
        let unsaved = match repo.keep_reason_given(&checkout, &changes).await? {
            Some(KeepReason::Other(reason)) => return Ok(SkipReason::some(reason)),
            Some(KeepReason::Hidden(reason)) => Some(reason),
            Some(KeepReason::Uncommitted) => Some("it has uncommitted changes".into()),
            None => unmerged(repo, &checkout).await?,
        };
        if let Some(unsaved) = unsaved {
            if let Some(inner) = inner_work(&checkout, &changes).await? {
                let why = format!(
                    "it has uncommitted changes in {}, a repository of its own",
                    inner.display()
                );
                return Ok(SkipReason::some(why));
            }
            if !options.save_work {
                return Ok(Some(SkipReason::Unsaved(unsaved)));
            }
        }
        if options.discard_ignored {
            return Ok(None);
        }
        let ignored = ignored_in(&checkout, changes).await?;
        Ok((!ignored.is_empty()).then_some(SkipReason::Ignored(ignored)))
    }

    /// Not `git worktree prune`, which would take the records of other worktrees along.
    async fn explain_absence(&self, repo: &Repo) -> Result<String> {
        let WorktreeRecord { path, head, branch, .. } = &self.listed;
        if branch.is_none() && !repo.reader(&repo.checkout)?.is_on_a_ref(head).await? {
            return Ok(format!("its folder is gone, and only its record has the commit {head}"));
        }
        let word = shell::quote_if_needed(&path.to_string_lossy());
        Ok(format!("its folder is gone; to drop the record: git worktree remove {word}"))
    }
}

async fn unmerged(repo: &Repo, checkout: &Checkout) -> Result<Option<String>> {
    let git = repo.reader(checkout)?;
    let head = git.head().await?;
    if !git.is_on_user_branch(&head.commit, head.branch.as_deref()).await? {
        return Ok(Some(UNMERGED.into()));
    }
    let left_behind = git.abandoned_commits().await?;
    Ok(left_behind.first().map(|commit| format!("only its reflog has the commit {commit}")))
}

/// A submodule or other nested repository with work, which no branch of ours could hold.
async fn inner_work(checkout: &Checkout, changes: &Changes) -> Result<Option<PathBuf>> {
    let work = obstacle::uncommitted(checkout, changes).await?;
    Ok(work.into_iter().find_map(|change| {
        let path = checkout.root.join(&change.path);
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_folder && (change.state == ChangeState::Untracked || path.join(".git").exists()) {
            return Some(change.path);
        }
        let submodule = changes.submodules.iter().find(|it| path.starts_with(&it.root))?;
        Some(submodule.root.strip_prefix(&checkout.root).ok()?.to_owned())
    }))
}

/// Less those that are as set-up left them.
async fn ignored_in(checkout: &Checkout, changes: Changes) -> Result<Vec<String>> {
    let ignored = changes.all.into_iter().filter(|change| change.state == ChangeState::Ignored);
    let (_, others) = set_up::split(checkout, Vec::from_iter(ignored)).await?;
    Ok(others.iter().map(|change| change.path.display().to_string()).collect())
}

impl Repo {
    /// In order of path, so one that holds another comes first.
    pub async fn leftover_worktrees(&self) -> Result<Vec<LeftoverWorktree>> {
        let _list = self.lock_worktree_list_to_read().await?;
        let mut all = self.all_worktrees().await?;
        all.retain(|LeftoverWorktree { path, .. }| {
            project_dir_of(path).is_some() && !is_trash(path)
        });
        all.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(all)
    }

    pub(super) async fn all_worktrees(&self) -> Result<Vec<LeftoverWorktree>> {
        let describe = |listed: WorktreeRecord| {
            let path = dunce::canonicalize(&listed.path).unwrap_or(listed.path.clone());
            let checkout = Checkout::linked(&path, &self.checkout.common_dir).ok();
            let branch = checkout.as_ref().and_then(owner).or(listed.branch.clone());
            LeftoverWorktree { path, branch, listed }
        };
        Ok(self.reader(&self.checkout)?.worktrees().await?.into_iter().map(describe).collect())
    }
}
