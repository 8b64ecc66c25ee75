//! Saves work on rescue branches: commits that no ref reaches, and uncommitted changes.

use super::query::refs::reflog;
use super::{Checkout, Git, Repo, names};
use crate::error::Result;
use crate::events::Reporter;

/// The place that a notice names for commits that were on no branch.
pub const DETACHED_HEAD: &str = "a detached HEAD";

pub async fn rescue_branch_name(repo: &Repo) -> Result<String> {
    // Git can't have both `sandcastle` and `sandcastle/x`, and saving work must not fail.
    let is_taken = repo.reader(&repo.checkout)?.tip("sandcastle").await?.is_some();
    let separator = if is_taken { '-' } else { '/' };
    Ok(format!("sandcastle{separator}rescued-{}", names::stamp(&repo.host)))
}

/// Puts `commit`, which was made on `place`, on a rescue branch unless a ref reaches it already.
pub async fn rescue(repo: &Repo, commit: &str, place: &str, report: &Reporter) -> Result<()> {
    let git = repo.git().await?;
    if !git.is_on_a_ref(commit).await? {
        let branch = rescue_branch_name(repo).await?;
        git.run(&["branch", &branch, commit]).await?;
        report.notice(&format!("Commits made on {place} are saved on branch '{branch}'"));
    }
    Ok(())
}

pub async fn rescue_abandoned(repo: &Repo, checkout: &Checkout, report: &Reporter) -> Result<()> {
    for commit in abandoned_commits(&repo.reader(checkout)?).await? {
        rescue(repo, &commit, DETACHED_HEAD, report).await?;
    }
    Ok(())
}

/// The detached commits that the agent switched away from. Only the checkout's reflog has them.
pub async fn abandoned_commits(git: &Git) -> Result<Vec<String>> {
    let mut commits = Vec::new();
    for entry in reflog(git, "HEAD").await? {
        if let Some(from) = entry.left_commit()
            && !git.is_on_a_ref(from).await?
        {
            commits.push(from.to_owned());
        }
    }
    Ok(commits)
}

/// Creates a rescue branch at `stash` in `git`'s repository, and returns its name.
pub async fn save_stash(repo: &Repo, git: &Git, stash: &str) -> Result<String> {
    let branch = format!("{}-uncommitted", rescue_branch_name(repo).await?);
    git.run(&["branch", &branch, stash]).await.map(|_| branch)
}

/// Tells the user how to get `changes` back from `branch`. `git` is how the command begins.
pub fn saved_notice(changes: &str, branch: &str, git: &str) -> String {
    format!(
        "{changes} are saved on branch '{branch}'.\n  \
         To apply them: {git} cherry-pick --no-commit -m 1 {branch}"
    )
}
