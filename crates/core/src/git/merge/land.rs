//! Bringing a worktree's commits onto the branch that the run started from.
//!
//! The result is worked out away from the user's files, which then only see a fast-forward. So a
//! conflict or a crash can't leave their checkout mid-merge, and there is nothing to abort.

use std::time::Duration;

use super::replay::ReplayedCommits;
use super::target::{FastForward, PendingCommits};
use super::{Git, Head, MergeConflict, TargetBranch, Worktree, combine};
use crate::cancel::{Cancel, Timeout, unless_cancelled};
use crate::error::{Error, ErrorKind, Result};

/// An editor's `git status` holds `index.lock` for a moment, and the user may commit meanwhile.
const ATTEMPTS: u32 = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Merge<'a> {
    pub worktree: &'a Worktree,
    /// The commit of the worktree's branch that is to land.
    pub tip: String,
    pub target: &'a TargetBranch,
    /// Covers everything but the wait for other merges.
    pub timeout: Timeout,
    /// Whether the worktree lasts, whatever it holds.
    pub is_shared: bool,
}

/// What the target is to become.
pub struct MergeResult {
    pub commit: String,
    /// The target's commit that it follows from.
    pub onto: String,
    /// Given if the commits were replayed rather than merged.
    pub replayed: Option<ReplayedCommits>,
}

impl Merge<'_> {
    /// Whether the branch has no commit of its own for the target, at `onto`. It can then be
    /// deleted, even if it holds commits that were dropped from the target.
    pub async fn skip_if_empty(&self, onto: &str) -> Result<bool> {
        let is_empty = self.pending(onto).await?.own.is_empty();
        if is_empty {
            self.target.mark_handled(&self.tip);
        }
        Ok(is_empty)
    }

    /// Whether the tip may have been committed in the worktree, and not merely fetched into it.
    pub async fn tip_may_be_agents(&self) -> Result<bool> {
        Ok(self.worktree.commits_made().await?.is_none_or(|made| made.contains(&self.tip)))
    }

    /// What landing on the target's commit `onto` would give. No ref moves.
    pub async fn preview(&self, onto: &str, cancel: &Cancel) -> Result<MergeResult> {
        self.with_timeout(cancel, |git| async move { self.merged_with(&git, onto).await }).await
    }

    pub async fn land(&self, cancel: &Cancel) -> Result<MergeResult> {
        self.with_merge_lock(cancel, |git, onto| async move {
            let merged = self.merged_with(&git, &onto).await?;
            self.advance(&git, &merged).await.map(|()| merged)
        })
        .await
    }

    /// Lands a [preview](Self::preview) as it is. Returns false if the target has moved since.
    pub async fn land_exactly(&self, merged: &MergeResult, cancel: &Cancel) -> Result<bool> {
        self.with_merge_lock(cancel, |git, onto| async move {
            if onto == merged.onto {
                self.advance(&git, merged).await?;
            }
            Ok(onto == merged.onto)
        })
        .await
    }

    /// Waits for other merges, then makes `attempt` on the target's commit until no race spoils it.
    async fn with_merge_lock<T, F: Future<Output = Result<T>>>(
        &self,
        cancel: &Cancel,
        attempt: impl Fn(Git, String) -> F,
    ) -> Result<T> {
        let _turn = self.worktree.repo.locks.exclusive("merge", cancel).await?;
        self.with_timeout(cancel, |git| async move {
            for _ in 1..ATTEMPTS {
                let before = (self.target_tip().await?, git.current_branch().await?);
                let error = match attempt(git.clone(), before.0.clone()).await {
                    Err(error) => error,
                    landed => return landed,
                };
                let after = (self.target_tip().await?, git.current_branch().await?);
                if after == before && !error.message.contains("index.lock") {
                    return Err(error);
                }
                unless_cancelled(git.cancel(), tokio::time::sleep(RETRY_PAUSE)).await?;
            }
            attempt(git.clone(), self.target_tip().await?).await
        })
        .await
    }

    /// Runs `step`, and says of any failure how to finish by hand.
    async fn with_timeout<T, F: Future<Output = Result<T>>>(
        &self,
        cancel: &Cancel,
        step: impl FnOnce(Git) -> F,
    ) -> Result<T> {
        let (timeout, repo) = (self.timeout, &self.worktree.repo);
        let (source, target) = (&self.worktree.branch, self.target.name());
        let title = format!("Merge of '{source}' onto '{target}'");
        let step =
            |cancel: Cancel| async move { step(repo.git().await?.with_cancel(&cancel)).await };
        let mut error = match Box::pin(timeout.run(cancel, step)).await {
            Ok(Some(value)) => return Ok(value),
            Err(error) if error.is_aborted() => return Err(error),
            Err(error) => error.context(ErrorKind::Sync, format!("{title} failed")),
            Ok(None) => Error::new(
                ErrorKind::MergeToHostTimeout {
                    timeout_ms: timeout.ms,
                    source_branch: source.clone(),
                    target_branch: target.into(),
                },
                format!(
                    "{title} timed out after {timeout}. Git may have been waiting for a signing \
                     program or a filter; if it only needs longer, raise timeouts.mergeToHostMs."
                ),
            ),
        };
        error.message += &Box::pin(self.recovery(cancel)).await;
        Err(error)
    }

    async fn target_tip(&self) -> Result<String> {
        self.target.tip(&self.worktree.repo).await?.ok_or_else(|| match self.target.start.branch {
            Some(_) => Error::plain("that branch no longer exists"),
            None => left_detached_head(),
        })
    }

    pub(super) async fn pending(&self, onto: &str) -> Result<PendingCommits> {
        self.target.pending(&self.worktree.repo, Some(self.worktree), &self.tip, onto).await
    }

    async fn merged_with(&self, git: &Git, onto: &str) -> Result<MergeResult> {
        let (repo, pending) = (&self.worktree.repo, self.pending(onto).await?);
        let merged = |commit, replayed| MergeResult { commit, onto: onto.into(), replayed };
        if pending.own.is_empty() {
            return Ok(merged(onto.into(), None));
        }
        if let Some(replay) = pending.replay(git).await? {
            let (commit, replayed) = replay.run(repo, git).await.inspect_err(|error| {
                // An agent that resolves the conflict merges this commit, which is not to land.
                MergeConflict::of(error)
                    .inspect(|conflict| self.target.mark_handled(&conflict.merged_with));
            })?;
            return Ok(merged(commit, Some(replayed)));
        }
        if FastForward::of(git, self.target.name()) != FastForward::Never
            && git.contains(&self.tip, onto).await?
        {
            return Ok(merged(self.tip.clone(), None));
        }
        let branch = self.target.start.branch.iter();
        let into = branch.filter(|name| !["main", "master"].contains(&name.as_str()));
        let into: String = into.map(|name| format!(" into {name}")).collect();
        let message = format!("Merge branch '{}'{into}", self.worktree.branch);
        Ok(merged(combine::commit(repo, git, onto, &self.tip, &message).await?, None))
    }

    /// Moves the target, unless that would disturb the user.
    async fn advance(&self, git: &Git, merged: &MergeResult) -> Result<()> {
        let Head { branch, commit: origin } = &self.target.start;
        let from = Head { branch: branch.clone(), commit: merged.onto.clone() };
        match branch {
            _ if merged.commit == merged.onto => {}
            Some(branch) if git.current_branch().await?.as_ref() != Some(branch) => {
                self.advance_elsewhere(git, branch, merged).await?;
            }
            None if !git.contains(&merged.onto, origin).await? => return Err(left_detached_head()),
            _ => match git.unfinished_operation().await? {
                Some(operation) => return Err(in_progress(operation)),
                None => git.fast_forward(&self.worktree.repo, &from, &merged.commit).await?,
            },
        }
        self.target.mark_handled(&self.tip);
        self.target.mark_handled(&merged.commit);
        Ok(())
    }

    /// Moves a target that the user's checkout has left.
    async fn advance_elsewhere(&self, git: &Git, branch: &str, merged: &MergeResult) -> Result<()> {
        let _list = self.worktree.repo.lock_worktree_list(git.cancel()).await?;
        if let Some(path) = git.checked_out_at(branch).await? {
            return Err(Error::plain(format!(
                "that branch is now checked out at {}",
                path.display()
            )));
        }
        if git.is_rebasing_or_bisecting(branch) {
            return Err(in_progress("rebase or bisect of that branch"));
        }
        let (reference, MergeResult { commit, onto, .. }) = (self.target.reference(), merged);
        let reason = format!("merge {}", self.worktree.branch);
        let moved = git.run(&["update-ref", "-m", &reason, &reference, commit, onto]).await;
        let git = git.with_cancel(&Cancel::new());
        if moved.is_err() && git.tip(branch).await?.as_ref() != Some(commit) {
            return moved.map(drop);
        }
        // The user switched to it in that instant, and their files may be from before the move.
        if git.current_branch().await?.as_deref() == Some(branch)
            && let Err(error) = git.run(&["read-tree", "-m", "-u", onto, commit]).await
        {
            git.run(&["update-ref", "-m", "reset: undo the merge", &reference, onto, commit])
                .await?;
            return Err(error);
        }
        Ok(())
    }
}

fn left_detached_head() -> Error {
    Error::plain("the checkout has left the detached HEAD that the run started from")
}

fn in_progress(operation: &str) -> Error {
    Error::plain(format!("a {operation} is in progress there; finish it first"))
}

impl Git {
    /// Like the [checkout's](super::Checkout::unfinished_operation), with the two markers that
    /// reftable keeps as refs and not as files.
    pub async fn unfinished_operation(&self) -> Result<Option<&'static str>> {
        for (marker, name) in [("CHERRY_PICK_HEAD", "cherry-pick"), ("REVERT_HEAD", "revert")] {
            if self.resolve(marker).await?.is_some() {
                return Ok(self.checkout.unfinished_operation().or(Some(name)));
            }
        }
        Ok(self.checkout.unfinished_operation())
    }

    pub(super) async fn checked_out_at(&self, branch: &str) -> Result<Option<std::path::PathBuf>> {
        let mut worktrees = self.worktrees().await?.into_iter();
        Ok(worktrees.find(|it| it.branch.as_deref() == Some(branch)).map(|it| it.path))
    }
}
