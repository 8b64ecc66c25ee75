//! The work that only a worktree has, for which it must be kept.
//!
//! Git is asked, not libgit2: the two differ on ignore rules, and this answer deletes files.

use std::fs;
use std::path::PathBuf;

use super::checkout::module_dirs;
use super::config::Config;
use super::index::{self, Entry};
use super::{Checkout, Repo};
use crate::error::Result;

#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    Uncommitted,
    /// Other work, or why it can't be shown that there is none.
    Other(String),
}

fn other(reason: String) -> Result<Option<Obstacle>> {
    Ok(Some(Obstacle::Other(reason)))
}

impl Repo {
    /// Why the worktree at `checkout` can't be removed, if it can't.
    pub(super) async fn obstacle(&self, checkout: &Checkout) -> Result<Option<Obstacle>> {
        match checkout.inner_worktree() {
            Some(inner) => other(format!("it holds another worktree, {}", inner.display())),
            None => self.work_in(checkout).await,
        }
    }

    pub(super) async fn work_in(&self, checkout: &Checkout) -> Result<Option<Obstacle>> {
        if let Some(operation) = checkout.unfinished_operation() {
            return other(format!("it has an unfinished {operation}"));
        }
        if checkout.git_dir.join("locked").exists() {
            return other("it is locked with `git worktree lock`".into());
        }
        let git = self.git_in(checkout).await?;
        // Git would enter a submodule with that one's own configuration, so they are visited below.
        let status = [
            "--no-optional-locks",
            "status",
            "--porcelain",
            "--untracked-files=normal",
            "--ignore-submodules=dirty",
        ];
        let (changes, listing) = tokio::try_join!(git.run(&status), git.run(&index::LIST))?;
        if !changes.is_empty() {
            return Ok(Some(Obstacle::Uncommitted));
        }
        let mut submodules = Vec::new();
        let unusual = Entry::all(&listing).filter(|it| it.is_submodule() || it.is_overlooked());
        for entry in unusual.collect::<Vec<_>>() {
            let (name, path) = (entry.path, checkout.root.join(entry.path));
            if entry.is_submodule() {
                submodules.push(path);
            } else if path.is_file() && git.run(&["hash-object", "--", name]).await? != entry.object
            {
                return other(format!("{name} has changes that git status was told to overlook"));
            }
        }
        self.work_in_submodules(checkout, submodules).await
    }

    async fn work_in_submodules(
        &self,
        checkout: &Checkout,
        mut roots: Vec<PathBuf>,
    ) -> Result<Option<Obstacle>> {
        roots.retain(|root| fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_some()));
        let nested = roots.iter().map(|root| Checkout::nested(root)).collect::<Result<Vec<_>>>()?;
        let mut git_dirs = module_dirs(&checkout.git_dir);
        git_dirs.extend(nested.iter().map(|nested| nested.git_dir.clone()));
        for git_dir in git_dirs {
            let unpushed =
                ["rev-list", "-1", "HEAD", "--branches", "--reflog", "--not", "--remotes", "--"];
            let bare = Checkout { root: git_dir.clone(), common_dir: git_dir.clone(), git_dir };
            if !self.gate(&bare, Config::default()).run(&unpushed).await?.is_empty() {
                return other(format!("{} has commits that exist only there", bare.root.display()));
            }
        }
        for (nested, root) in nested.iter().zip(roots) {
            if nested.root != root {
                return other(format!("{} is a link in place of a submodule", root.display()));
            }
            if let Some(obstacle) = Box::pin(self.work_in(nested)).await? {
                return Ok(Some(obstacle));
            }
        }
        Ok(None)
    }
}
