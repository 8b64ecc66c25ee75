//! The branch that holds a backlog task's work, between its runs.

use super::merge::merge_tree::{MergeConflict, merge, merge_tree};
use super::query::worktrees::checked_out_at;
use super::switch::fast_forward;
use super::worktree::leftovers::project_dir_of;
use super::{Checkout, Head, Repo, names};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::state::digest;

/// `sandcastle/task-<id>`. An id that had to be changed gets a hash, to stay distinct.
pub fn task_branch_name(id: &str) -> String {
    let slug = format!("{:.60}", names::slug(id, "_-"));
    let hash = if slug == id { String::new() } else { format!("-{:.6}", digest(id)) };
    format!("sandcastle/task-{slug}{hash}")
}

pub struct TaskBranch<'a> {
    pub repo: &'a Repo,
    pub name: &'a str,
}

impl TaskBranch<'_> {
    pub async fn tip(&self) -> Result<Option<String>> {
        self.repo.reader(&self.repo.checkout)?.tip(self.name).await
    }

    /// The commits that none of `known` has, oldest first.
    pub async fn commits_beyond(&self, known: &[&str]) -> Result<Vec<String>> {
        let Some(tip) = self.tip().await? else { return Ok(Vec::new()) };
        self.repo.reader(&self.repo.checkout)?.commits(&tip, known).await
    }

    /// Deletes the branch if it is at or behind `commit`, unless a worktree is on it.
    pub async fn delete_if_within(&self, commit: &str) -> Result<()> {
        let (git, Some(tip)) = (self.repo.reader(&self.repo.checkout)?, self.tip().await?) else {
            return Ok(());
        };
        if git.contains(commit, &tip).await? && self.checkout().await?.is_none() {
            self.repo.git().await?.delete_branch(self.name, &tip).await?;
        }
        Ok(())
    }

    /// Brings `commit` into the branch, by a merge if the two have diverged. Returns false if they
    /// conflict.
    pub async fn merge_in(&self, commit: &str, message: &str) -> Result<bool> {
        let (git, tip) = (self.repo.git().await?, self.tip().await?);
        let merged = match &tip {
            Some(tip) if git.contains(tip, commit).await? => return Ok(true),
            Some(tip) if !git.contains(commit, tip).await? => {
                match merge(self.repo, &git, [tip, commit], message).await {
                    Err(error) if MergeConflict::of(&error).is_some() => return Ok(false),
                    merged => merged?,
                }
            }
            _ => commit.to_owned(),
        };
        if let Some((checkout, commit)) = self.checkout().await?.zip(tip.clone()) {
            let (git, from) = (
                self.repo.git_in(&checkout).await?,
                Head { branch: Some(self.name.into()), commit },
            );
            fast_forward(self.repo, &git, &from, &merged).await?;
        } else {
            let reference = format!("refs/heads/{}", self.name);
            git.run(&["update-ref", &reference, &merged, &tip.unwrap_or_default()]).await?;
        }
        Ok(true)
    }

    /// Git's list of the conflicts between the branch and `commit`, if there are any.
    pub async fn conflicts_with(&self, commit: &str) -> Result<Option<String>> {
        let Some(tip) = self.tip().await? else { return Ok(None) };
        match merge_tree(self.repo, &self.repo.git().await?, commit, &tip).await {
            Ok(_) => Ok(None),
            Err(error) => MergeConflict::of(&error).map(|it| Some(it.lines.clone())).ok_or(error),
        }
    }

    /// The lock of a git that was killed with its agent would block every later commit.
    pub async fn remove_index_lock(&self) -> Result<()> {
        let ours = self.checkout().await?.filter(|it| project_dir_of(&it.root).is_some());
        if let Some(checkout) = ours {
            std::fs::remove_file(checkout.git_dir.join("index.lock")).ok();
        }
        Ok(())
    }

    async fn checkout(&self) -> Result<Option<Checkout>> {
        let Checkout { root, common_dir, .. } = &self.repo.checkout;
        let _list = self.repo.lock_worktree_list(&Cancel::new()).await?;
        match checked_out_at(&self.repo.reader(&self.repo.checkout)?, self.name).await? {
            Some(path) if path == *root => Ok(Some(self.repo.checkout.clone())),
            Some(path) if path.exists() => Checkout::linked(&path, common_dir).map(Some),
            _ => Ok(None),
        }
    }
}
