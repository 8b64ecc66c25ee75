//! The work that only a worktree has, for which it must be kept.

use super::changes::{Change, ChangeState, Changes};
use super::checkout::module_dirs;
use super::config::GitConfig;
use super::{Checkout, Repo, set_up};
use crate::error::Result;

#[derive(Debug, Clone, PartialEq)]
pub enum KeepReason {
    Uncommitted,
    /// Uncommitted changes that need explaining, since `git status` shows none.
    Hidden(String),
    /// Other work, or why it can't be shown that there is none.
    Other(String),
}

fn other(reason: String) -> Result<Option<KeepReason>> {
    Ok(Some(KeepReason::Other(reason)))
}

impl Repo {
    /// Why the worktree at `checkout` can't be removed, if it can't.
    pub(super) async fn keep_reason(&self, checkout: &Checkout) -> Result<Option<KeepReason>> {
        self.keep_reason_given(checkout, &self.changes(checkout).await?).await
    }

    pub(super) async fn keep_reason_given(
        &self,
        checkout: &Checkout,
        changes: &Changes,
    ) -> Result<Option<KeepReason>> {
        if let Some(inner) = checkout.inner_worktree() {
            return other(format!("it holds another worktree, {}", inner.display()));
        }
        self.find_work_given(checkout, changes).await
    }

    pub(super) async fn find_work(&self, checkout: &Checkout) -> Result<Option<KeepReason>> {
        self.find_work_given(checkout, &self.changes(checkout).await?).await
    }

    async fn find_work_given(
        &self,
        checkout: &Checkout,
        changes: &Changes,
    ) -> Result<Option<KeepReason>> {
        let all = || std::iter::once(checkout).chain(&changes.submodules);
        if let Some(operation) = all().find_map(Checkout::unfinished_operation) {
            return other(format!("it has an unfinished {operation}"));
        }
        if checkout.git_dir.join("locked").exists() {
            return other("it is locked with `git worktree lock`".into());
        }
        let mut git_dirs: Vec<_> = all().flat_map(|it| module_dirs(&it.git_dir)).collect();
        git_dirs.extend(changes.submodules.iter().map(|nested| nested.git_dir.clone()));
        git_dirs.sort();
        git_dirs.dedup();
        for git_dir in git_dirs {
            let unpushed =
                ["rev-list", "-1", "HEAD", "--branches", "--reflog", "--not", "--remotes", "--"];
            let bare = Checkout { root: git_dir.clone(), common_dir: git_dir.clone(), git_dir };
            if !self.git_with(&bare, GitConfig::default()).run(&unpushed).await?.is_empty() {
                return other(format!("{} has commits that exist only there", bare.root.display()));
            }
        }
        let work = uncommitted(checkout, changes).await?;
        if work.iter().any(|change| change.state != ChangeState::Hidden) {
            return Ok(Some(KeepReason::Uncommitted));
        }
        Ok(work.first().map(|Change { path, .. }| {
            KeepReason::Hidden(format!("{} has changes that git status overlooks", path.display()))
        }))
    }
}

/// The changes that are work: neither ignored, nor as set-up left them.
pub(super) async fn uncommitted(checkout: &Checkout, changes: &Changes) -> Result<Vec<Change>> {
    let unignored = changes.all.iter().filter(|change| change.state != ChangeState::Ignored);
    Ok(set_up::split(checkout, Vec::from_iter(unignored.cloned())).await?.1)
}
