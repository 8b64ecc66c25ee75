//! Works out which of a branch's commits are to land.
//!
//! A run's branch holds the target's commits too. If the user drops or rewrites one of those
//! meanwhile, a plain merge would bring it back.

use std::collections::{BTreeSet, HashSet};

use super::target::TargetBranch;
use crate::error::Result;
use crate::git::{Git, Repo, Worktree};

/// The commits of a branch that the target lacks.
pub struct PendingCommits {
    pub tip: String,
    /// The target's commit.
    pub onto: String,
    /// The target's name.
    pub target: String,
    /// The commits that are to land, oldest first.
    pub own: Vec<String>,
    /// The commits that were dropped from the target, or have landed as copies.
    pub left_out: HashSet<String>,
}

impl PendingCommits {
    /// Sorts the commits of `tip`, which was made in `worktree`, that `onto` lacks.
    pub async fn find(
        repo: &Repo,
        target: &TargetBranch,
        worktree: Option<&Worktree>,
        tip: &str,
        onto: &str,
    ) -> Result<Self> {
        let git = repo.reader(&repo.checkout)?;
        let all = git.commits(tip, &[onto]).await?;
        let (mut handled, mut former) = (target.handled(), target.former_tips(repo).await?);
        handled.insert(onto.into());
        let mut own = commits_beyond(&git, tip, &(&handled | &former)).await?;
        if let Some(worktree) = worktree.filter(|_| own.len() < all.len()) {
            // The agent's commits are still to land if the user only tried merging them, and undid it.
            let unhandled = commits_beyond(&git, tip, &handled).await?;
            let mut made = worktree.commits_made().await?.unwrap_or_default();
            made.retain(|commit| unhandled.contains(commit) && !own.contains(commit));
            for old_tip in former.clone() {
                for commit in &made {
                    if git.contains(&old_tip, commit).await? {
                        former.remove(&old_tip);
                    }
                }
            }
            own = commits_beyond(&git, tip, &(&handled | &former)).await?;
        }
        let mut left_out: HashSet<_> = all.into_iter().collect();
        own.iter().for_each(|commit| _ = left_out.remove(commit));
        Ok(Self { tip: tip.into(), onto: onto.into(), target: target.name().into(), own, left_out })
    }
}

async fn commits_beyond(git: &Git, tip: &str, known: &BTreeSet<String>) -> Result<Vec<String>> {
    git.commits(tip, &Vec::from_iter(known.iter().map(String::as_str))).await
}

/// The user's choice among git's `--ff`, `--ff-only` and `--no-ff`.
#[derive(PartialEq)]
pub enum FastForward {
    IfPossible,
    Only,
    Never,
}

impl FastForward {
    /// For a merge into `branch`, whose own options override `merge.ff`.
    pub fn of(git: &Git, branch: &str) -> Self {
        let options = git.config.get(&format!("branch.{branch}.mergeoptions")).unwrap_or("");
        let chosen = options.split_whitespace().rev().find_map(|option| match option {
            "--ff" => Some(Self::IfPossible),
            "--ff-only" => Some(Self::Only),
            "--no-ff" => Some(Self::Never),
            _ => None,
        });
        chosen.unwrap_or(match git.config.flag("merge.ff") {
            Some(false) => Self::Never,
            _ if git.config.get("merge.ff") == Some("only") => Self::Only,
            _ => Self::IfPossible,
        })
    }
}
