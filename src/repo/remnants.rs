//! The worktrees that runs have left, and which of them can go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::{self, Entry};
use super::listing::Listed;
use super::release::TRASH_PREFIX;
use super::worktree::{lease_name, owner};
use super::{Checkout, Obstacle, Repo, Worktree, names};
use crate::error::Result;
use crate::report::{Reporter, some_of};

const IN_USE: &str = "it is in use by a run or an open handle";
pub(super) const DIALOGUE: &str = "it belongs to a dialogue, which may be waiting for an answer";
pub(super) const UNMERGED: &str = "it has unmerged commits";

/// Why something has to stay.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    InUse,
    /// It holds nothing else, but git can't bring these back.
    Ignored(Vec<String>),
    Other(String),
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
            Self::Other(text) => f.write_str(text),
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
        if repo.locks.is_held(&lease_name(&self.path)) {
            return Some(Reason::InUse);
        }
        self.examine(repo).await.unwrap_or_else(|error| Reason::some(error.message))
    }

    /// Removes it, unless by now there is a reason not to. `with_ignored` waives ignored files.
    pub async fn remove(
        &self,
        repo: &Arc<Repo>,
        with_ignored: bool,
        report: &Reporter,
    ) -> Result<Option<Reason>> {
        let Some(lease) = repo.locks.try_exclusive(&lease_name(&self.path))? else {
            return Ok(Some(Reason::InUse));
        };
        match self.examine(repo).await? {
            Some(Reason::Ignored(_)) if with_ignored => {}
            None => {}
            reason => return Ok(reason),
        }
        let worktree = Worktree {
            checkout: Checkout::linked(&self.path, &repo.checkout.common_dir)?,
            repo: Arc::clone(repo),
            path: self.path.clone(),
            branch: self.branch.clone().unwrap_or_default(),
            lease,
        };
        worktree.remove(report).await.map(|()| None)
    }

    async fn examine(&self, repo: &Repo) -> Result<Option<Reason>> {
        // Between two iterations, a run holds only its branch.
        if self.is_for(|branch| repo.is_branch_held(branch)) {
            return Ok(Some(Reason::InUse));
        }
        if self.is_for(|branch| branch.starts_with(names::DIALOGUE_PREFIX)) {
            return Ok(Reason::some(DIALOGUE));
        }
        if !self.path.exists() {
            return Ok(Reason::some("its folder is gone; `git worktree prune` drops the record"));
        }
        let checkout = Checkout::linked(&self.path, &repo.checkout.common_dir)?;
        match repo.obstacle(&checkout).await? {
            Some(Obstacle::Other(reason)) => return Ok(Reason::some(reason)),
            Some(Obstacle::Uncommitted) => return Ok(Reason::some("it has uncommitted changes")),
            None => {}
        }
        let git = repo.reader(&checkout)?;
        let head = git.head().await?;
        if !git.has_lasting_home(&head.commit, head.branch.as_deref()).await? {
            return Ok(Reason::some(UNMERGED));
        }
        if let Some(commit) = git.left_behind().await?.first() {
            return Ok(Reason::some(format!("only its reflog has the commit {commit}")));
        }
        let ignored = ignored_in(repo, &checkout).await?;
        Ok((!ignored.is_empty()).then_some(Reason::Ignored(ignored)))
    }
}

/// Its own and its submodules', with a wholly ignored folder as one entry.
async fn ignored_in(repo: &Repo, checkout: &Checkout) -> Result<Vec<String>> {
    let git = repo.git_in(checkout).await?;
    let status = [
        "--no-optional-locks",
        "status",
        "--porcelain",
        "-z",
        "--ignored",
        "--untracked-files=normal",
        "--ignore-submodules=all",
    ];
    let (status, listing) = tokio::try_join!(git.run(&status), git.run(&index::LIST))?;
    let mut paths: Vec<_> =
        status.split('\0').filter_map(|line| Some(line.strip_prefix("!! ")?.to_owned())).collect();
    for entry in Entry::all(&listing).filter(Entry::is_submodule).collect::<Vec<_>>() {
        let root = checkout.root.join(entry.path);
        if root.join(".git").exists() {
            let inner = Box::pin(ignored_in(repo, &Checkout::nested(&root)?)).await?;
            paths.extend(inner.iter().map(|path| format!("{}/{path}", entry.path)));
        }
    }
    Ok(paths)
}

impl Repo {
    /// In order of path, so one that holds another comes first.
    pub async fn remnants(&self) -> Result<Vec<Remnant>> {
        let _list = self.hold_list_to_read().await?;
        let mut all = self.all_worktrees().await?;
        all.retain(|Remnant { path, .. }| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            maker_of(path).is_some() && !name.starts_with(TRASH_PREFIX)
        });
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
