//! The work that only a worktree has, for which it must be kept.

use super::changes::{Change, Changes, State};
use super::checkout::module_dirs;
use super::config::Config;
use super::{Checkout, Repo, set_up};
use crate::error::Result;

#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    Uncommitted,
    /// Uncommitted changes that need explaining, since `git status` shows none.
    Hidden(String),
    /// Other work, or why it can't be shown that there is none.
    Other(String),
}

fn other(reason: String) -> Result<Option<Obstacle>> {
    Ok(Some(Obstacle::Other(reason)))
}

impl Repo {
    /// Why the worktree at `checkout` can't be removed, if it can't.
    pub(super) async fn obstacle(&self, checkout: &Checkout) -> Result<Option<Obstacle>> {
        self.obstacle_among(checkout, &self.changes(checkout).await?).await
    }

    pub(super) async fn obstacle_among(
        &self,
        checkout: &Checkout,
        changes: &Changes,
    ) -> Result<Option<Obstacle>> {
        if let Some(inner) = checkout.inner_worktree() {
            return other(format!("it holds another worktree, {}", inner.display()));
        }
        self.work_among(checkout, changes).await
    }

    pub(super) async fn work_in(&self, checkout: &Checkout) -> Result<Option<Obstacle>> {
        self.work_among(checkout, &self.changes(checkout).await?).await
    }

    async fn work_among(&self, checkout: &Checkout, changes: &Changes) -> Result<Option<Obstacle>> {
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
            if !self.gate(&bare, Config::default()).run(&unpushed).await?.is_empty() {
                return other(format!("{} has commits that exist only there", bare.root.display()));
            }
        }
        let work = uncommitted(checkout, changes).await?;
        if work.iter().any(|change| change.state != State::Hidden) {
            return Ok(Some(Obstacle::Uncommitted));
        }
        Ok(work.first().map(|Change { path, .. }| {
            Obstacle::Hidden(format!("{} has changes that git status overlooks", path.display()))
        }))
    }
}

/// The changes that are work: neither ignored, nor as set-up left them.
pub(super) async fn uncommitted(checkout: &Checkout, changes: &Changes) -> Result<Vec<Change>> {
    let unignored = changes.all.iter().filter(|change| change.state != State::Ignored);
    Ok(set_up::split(checkout, Vec::from_iter(unignored.cloned())).await?.1)
}
