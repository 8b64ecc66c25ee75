//! Rescue branches for work that has come home during a turn, but is not in the worktree.
//!
//! They are made without a notice, and deleted once the work is elsewhere. Only a crash leaves one.

use super::export::WorktreeState;
use crate::error::Result;
use crate::git::Repo;
use crate::git::rescue::rescue_branch_name;
use crate::git::staging::commit_snapshot;

#[derive(Default)]
pub struct BackupBranches {
    /// Each branch's name, and its commit.
    branches: Vec<(String, String)>,
}

impl BackupBranches {
    /// Puts each of `commits` on a branch, unless it has one of these already.
    pub(super) async fn add(&mut self, repo: &Repo, commits: &[&str]) -> Result<()> {
        for commit in commits {
            if !self.branches.iter().any(|(_, tip)| tip == commit) {
                self.create(repo, commit, "").await?;
            }
        }
        Ok(())
    }

    /// Puts `state`, with its uncommitted work if it has any, on a branch. Returns the branch's tip.
    pub(super) async fn add_state(&mut self, repo: &Repo, state: &WorktreeState) -> Result<String> {
        let (git, WorktreeState { commit, tree }) = (repo.git().await?, state);
        if git.tree_of(commit).await? == *tree {
            return self.add(repo, &[commit]).await.map(|()| commit.clone());
        }
        let snapshot = commit_snapshot(&git, tree, &[commit]).await?;
        self.create(repo, &snapshot, "-uncommitted").await.map(|()| snapshot)
    }

    async fn create(&mut self, repo: &Repo, commit: &str, suffix: &str) -> Result<()> {
        let branch = rescue_branch_name(repo).await? + suffix;
        repo.git().await?.run(&["branch", &branch, commit]).await?;
        self.branches.push((branch, commit.into()));
        Ok(())
    }

    /// Deletes the branches of all commits but `kept`. One that the user has moved stays theirs.
    pub(super) async fn retain(&mut self, repo: &Repo, kept: &[&str]) -> Result<()> {
        let is_stale = |(_, tip): &(String, String)| !kept.contains(&tip.as_str());
        while let Some(at) = self.branches.iter().position(is_stale) {
            let (git, (branch, tip)) = (repo.git().await?, &self.branches[at]);
            if git.tip(branch).await?.as_ref() == Some(tip) {
                git.delete_branch(branch, tip).await?;
            }
            self.branches.remove(at);
        }
        Ok(())
    }
}
