//! The worktrees that runs have left, and which of them can go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::changes::{Changes, State};
use super::listing::Listed;
use super::trash::is_trash;
use super::worktree::{lease_name, owner};
use super::{Checkout, Obstacle, Repo, Worktree, obstacle, set_up};
use crate::error::Result;
use crate::process::shell;
use crate::events::{Reporter, some_of};

const IN_USE: &str = "it is in use by a run or an open handle";
pub(super) const UNMERGED: &str = "it has unmerged commits";

/// Why something has to stay.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    InUse,
    /// It holds nothing else, but git can't bring these back.
    Ignored(Vec<String>),
    /// It holds work that a branch could hold as well.
    Unsaved(String),
    Other(String),
}

/// The reasons to keep a worktree that the user has set aside.
#[derive(Clone, Copy, Default)]
pub struct Waived {
    pub ignored: bool,
    /// Its work is saved on branches first.
    pub unsaved: bool,
    pub dialogue: bool,
}

impl Reason {
    pub(super) fn some(text: impl Into<String>) -> Option<Self> {
        Some(Self::Other(text.into()))
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 3;
        match self {
            Self::InUse => f.write_str(IN_USE),
            Self::Unsaved(text) | Self::Other(text) => f.write_str(text),
            Self::Ignored(paths) => write!(f, "it has ignored files: {}", some_of(paths, SHOWN)),
        }
    }
}

/// A worktree in some `.sandcastle/worktrees`.
pub struct Remnant {
    pub path: PathBuf,
    /// The branch that it was made for, or else the one that it is on.
    pub branch: Option<String>,
    listed: Listed,
}

/// The folder whose `.sandcastle/worktrees` holds the worktree at `root`.
pub fn maker_of(root: &Path) -> Option<&Path> {
    root.parent().filter(|folder| folder.ends_with(".sandcastle/worktrees"))?.parent()?.parent()
}

impl Remnant {
    pub(super) fn is_for(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.branch.iter().chain(&self.listed.branch).any(|branch| is_wanted(branch))
    }

    /// Changes nothing, and gets in no run's way.
    pub async fn reason_to_keep(&self, repo: &Repo) -> Option<Reason> {
        self.reason_despite(repo, Waived::default()).await
    }

    pub async fn reason_despite(&self, repo: &Repo, waived: Waived) -> Option<Reason> {
        if repo.locks.is_held(&lease_name(&self.path)) {
            return Some(Reason::InUse);
        }
        self.examine(repo, waived).await.unwrap_or_else(|error| Reason::some(error.message))
    }

    /// Removes it, unless by now there is a reason not to.
    pub async fn remove(
        &self,
        repo: &Arc<Repo>,
        waived: Waived,
        report: &Reporter,
    ) -> Result<Option<Reason>> {
        let Some(lease) = repo.locks.try_exclusive(&lease_name(&self.path))? else {
            return Ok(Some(Reason::InUse));
        };
        if let Some(reason) = self.examine(repo, waived).await? {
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
        if waived.unsaved {
            worktree.save_work(report).await?;
        }
        worktree.remove(report).await.map(|()| None)
    }

    async fn examine(&self, repo: &Repo, waived: Waived) -> Result<Option<Reason>> {
        // Between two iterations, a run holds only its branch.
        if self.is_for(|branch| repo.is_branch_held(branch)) {
            return Ok(Some(Reason::InUse));
        }
        let mut branches = self.branch.iter().chain(&self.listed.branch);
        if !waived.dialogue
            && let Some(reason) = branches.find_map(|branch| repo.dialogue_needs(branch))
        {
            return Ok(Some(reason));
        }
        if !self.path.exists() {
            return self.explain_absence(repo).await.map(Reason::some);
        }
        let checkout = Checkout::linked(&self.path, &repo.checkout.common_dir)?;
        let changes = repo.changes(&checkout).await?;
        let unsaved = match repo.obstacle_among(&checkout, &changes).await? {
            Some(Obstacle::Other(reason)) => return Ok(Reason::some(reason)),
            Some(Obstacle::Hidden(reason)) => Some(reason),
            Some(Obstacle::Uncommitted) => Some("it has uncommitted changes".into()),
            None => unmerged(repo, &checkout).await?,
        };
        if let Some(unsaved) = unsaved {
            if let Some(inner) = inner_work(&checkout, &changes).await? {
                let why = format!(
                    "it has uncommitted changes in {}, a repository of its own",
                    inner.display()
                );
                return Ok(Reason::some(why));
            }
            if !waived.unsaved {
                return Ok(Some(Reason::Unsaved(unsaved)));
            }
        }
        if waived.ignored {
            return Ok(None);
        }
        let ignored = ignored_in(&checkout, changes).await?;
        Ok((!ignored.is_empty()).then_some(Reason::Ignored(ignored)))
    }

    /// Not `git worktree prune`, which would take the records of other worktrees along.
    async fn explain_absence(&self, repo: &Repo) -> Result<String> {
        let Listed { path, head, branch, .. } = &self.listed;
        if branch.is_none() && !repo.reader(&repo.checkout)?.is_on_a_ref(head).await? {
            return Ok(format!("its folder is gone, and only its record has the commit {head}"));
        }
        let word = shell::word(&path.to_string_lossy());
        Ok(format!("its folder is gone; to drop the record: git worktree remove {word}"))
    }
}

async fn unmerged(repo: &Repo, checkout: &Checkout) -> Result<Option<String>> {
    let git = repo.reader(checkout)?;
    let head = git.head().await?;
    if !git.has_lasting_home(&head.commit, head.branch.as_deref()).await? {
        return Ok(Some(UNMERGED.into()));
    }
    let left_behind = git.left_behind().await?;
    Ok(left_behind.first().map(|commit| format!("only its reflog has the commit {commit}")))
}

/// A submodule or other nested repository with work, which no branch of ours could hold.
async fn inner_work(checkout: &Checkout, changes: &Changes) -> Result<Option<PathBuf>> {
    let work = obstacle::uncommitted(checkout, changes).await?;
    Ok(work.into_iter().find_map(|change| {
        let path = checkout.root.join(&change.path);
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_folder && (change.state == State::Untracked || path.join(".git").exists()) {
            return Some(change.path);
        }
        let submodule = changes.submodules.iter().find(|it| path.starts_with(&it.root))?;
        Some(submodule.root.strip_prefix(&checkout.root).ok()?.to_owned())
    }))
}

/// Less those that are as set-up left them.
async fn ignored_in(checkout: &Checkout, changes: Changes) -> Result<Vec<String>> {
    let ignored = changes.all.into_iter().filter(|change| change.state == State::Ignored);
    let (_, others) = set_up::split(checkout, Vec::from_iter(ignored)).await?;
    Ok(others.iter().map(|change| change.path.display().to_string()).collect())
}

impl Repo {
    /// In order of path, so one that holds another comes first.
    pub async fn remnants(&self) -> Result<Vec<Remnant>> {
        let _list = self.hold_list_to_read().await?;
        let mut all = self.all_worktrees().await?;
        all.retain(|Remnant { path, .. }| maker_of(path).is_some() && !is_trash(path));
        all.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(all)
    }

    pub(super) async fn all_worktrees(&self) -> Result<Vec<Remnant>> {
        let describe = |listed: Listed| {
            let path = dunce::canonicalize(&listed.path).unwrap_or(listed.path.clone());
            let checkout = Checkout::linked(&path, &self.checkout.common_dir).ok();
            let branch = checkout.as_ref().and_then(owner).or(listed.branch.clone());
            Remnant { path, branch, listed }
        };
        Ok(self.reader(&self.checkout)?.worktrees().await?.into_iter().map(describe).collect())
    }
}
