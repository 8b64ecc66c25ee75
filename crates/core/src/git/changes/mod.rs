//! Finds the work that removing a worktree would lose.

mod scan;
pub mod setup_record;

use std::collections::BTreeSet;

use super::checkout::module_dirs;
use super::command::GitConfig;
use super::{Checkout, Repo};
use crate::cancel::blocking;
use crate::error::Result;

pub use self::scan::{Change, ChangeState, Changes, scan};

/// Why a worktree can't be removed.
#[derive(Debug, Clone, PartialEq)]
pub enum KeepReason {
    Uncommitted,
    /// Uncommitted changes that need explaining, since `git status` shows none.
    Hidden(String),
    /// Other work, or why its absence can't be shown.
    Other(String),
}

/// Whether the worktree certainly holds no work.
pub async fn is_clean(repo: &Repo, checkout: &Checkout) -> bool {
    let Ok(changes) = scan(repo, checkout).await else { return false };
    matches!(find_work(repo, &changes).await, Ok(None))
}

pub async fn keep_reason(repo: &Repo, checkout: &Checkout) -> Result<Option<KeepReason>> {
    keep_reason_given(repo, &scan(repo, checkout).await?).await
}

pub async fn keep_reason_given(repo: &Repo, changes: &Changes) -> Result<Option<KeepReason>> {
    match changes.top.inner_worktrees().next() {
        Some(inner) => other(format!("it holds another worktree, {}", inner.display())),
        None => find_work(repo, changes).await,
    }
}

async fn find_work(repo: &Repo, changes: &Changes) -> Result<Option<KeepReason>> {
    let checkouts = || std::iter::once(&changes.top).chain(&changes.submodules);
    if let Some(operation) = checkouts().find_map(Checkout::unfinished_operation) {
        return other(format!("it has an unfinished {operation}"));
    }
    if changes.top.git_dir.join("locked").exists() {
        return other("it is locked with `git worktree lock`".into());
    }
    let git_dirs: Vec<_> = checkouts().map(|checkout| checkout.git_dir.clone()).collect();
    let submodule_dirs = blocking(move || {
        let stored = git_dirs.iter().flat_map(|git_dir| module_dirs(git_dir));
        Ok(BTreeSet::from_iter(stored.chain(git_dirs.iter().skip(1).cloned())))
    });
    for git_dir in submodule_dirs.await? {
        let unpushed =
            ["rev-list", "-1", "HEAD", "--branches", "--reflog", "--not", "--remotes", "--"];
        let bare = Checkout::bare(&git_dir);
        if !repo.git_with(&bare, GitConfig::default()).run(&unpushed).await?.is_empty() {
            return other(format!("{} has commits that exist only there", bare.root.display()));
        }
    }
    let work = uncommitted_work(changes).await?;
    if work.iter().any(|change| change.state != ChangeState::Hidden) {
        return Ok(Some(KeepReason::Uncommitted));
    }
    Ok(work.first().map(|Change { path, .. }| {
        KeepReason::Hidden(format!("{} has changes that git status overlooks", path.display()))
    }))
}

/// The changes that count as work: neither ignored, nor as set-up left them.
pub async fn uncommitted_work(changes: &Changes) -> Result<Vec<Change>> {
    Ok(setup_record::partition(changes, |state| state != ChangeState::Ignored).await?.1)
}

fn other(reason: String) -> Result<Option<KeepReason>> {
    Ok(Some(KeepReason::Other(reason)))
}
