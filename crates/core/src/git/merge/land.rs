//! Computes the merge of a worktree's branch, and moves the target branch to it.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use super::merge_tree::{MergeConflict, merge};
use super::recovery::recovery_steps;
use super::replay::{Replay, ReplayedCommits};
use super::target::{PendingCommits, TargetBranch};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::git::query::worktrees;
use crate::git::switch::fast_forward;
use crate::git::{Git, GitError, Head, Worktree};

/// An editor's `git status` holds `index.lock` for a moment, and the user may commit meanwhile.
const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(19);

/// The landing of one commit of a worktree's branch.
pub struct Merge<'a> {
    pub worktree: &'a Worktree,
    /// The commit that is to land.
    pub tip: String,
    pub target: &'a TargetBranch,
    /// Covers everything but the wait for other merges.
    pub timeout: Timeout,
    /// Whether the worktree is a handle's, and so outlives the call.
    pub is_shared: bool,
}

pub struct MergeResult {
    /// The target's new commit.
    pub commit: String,
    /// The target's commit that it was computed from.
    pub onto: String,
    /// Given if the commits were replayed rather than merged.
    pub replayed: Option<ReplayedCommits>,
}

impl Merge<'_> {
    pub async fn land(&self, cancel: &Cancel) -> Result<MergeResult> {
        self.with_merge_lock(cancel, |git, onto| async move {
            let merged = self.compute(&git, &onto).await?;
            self.advance_target(&git, &merged).await.map(|()| merged)
        })
        .await
    }

    /// The result of landing on the target's commit `onto`. No ref moves.
    pub async fn preview(&self, onto: &str, cancel: &Cancel) -> Result<MergeResult> {
        self.with_timeout(cancel, |git| async move { self.compute(&git, onto).await }).await
    }

    /// Lands a [preview](Self::preview) as it is. Returns false if the target has moved since.
    pub async fn land_exactly(&self, merged: &MergeResult, cancel: &Cancel) -> Result<bool> {
        self.with_merge_lock(cancel, |git, onto| async move {
            if onto == merged.onto {
                self.advance_target(&git, merged).await?;
            }
            Ok(onto == merged.onto)
        })
        .await
    }

    /// Whether the branch has no commit of its own to land on `onto`. If so, it is marked as handled,
    /// and can be deleted even if it holds commits that were dropped from the target.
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

    /// Waits for other merges, then runs `step` on the target's tip, again if it loses a race.
    async fn with_merge_lock<T, F: Future<Output = Result<T>>>(
        &self,
        cancel: &Cancel,
        step: impl Fn(Git, String) -> F,
    ) -> Result<T> {
        let _lock = self.worktree.repo.locks.exclusive("merge", cancel).await?;
        let step = &step;
        self.with_timeout(cancel, |git| async move {
            let git = &git;
            let state = || async { Ok((self.target_tip().await?, git.current_branch().await?)) };
            // An error says whether a race caused it.
            let attempt = || async {
                let is_final = |error: Error| (error, false);
                cancel::check(&git.cancel).map_err(is_final)?;
                let before = state().await.map_err(is_final)?;
                let error = match step(git.clone(), before.0.clone()).await {
                    Ok(landed) => return Ok(landed),
                    Err(error) => error,
                };
                let is_race = state().await.map_err(is_final)? != before
                    || GitError::of(&error).is_some_and(GitError::is_index_locked);
                Err((error, is_race))
            };
            attempt.retry(RETRIES).when(|(_, is_race)| *is_race).await.map_err(|(error, _)| error)
        })
        .await
    }

    /// Runs `step`, and adds to any failure the commands that finish the merge by hand.
    async fn with_timeout<T, F: Future<Output = Result<T>>>(
        &self,
        cancel: &Cancel,
        step: impl FnOnce(Git) -> F,
    ) -> Result<T> {
        let Self { worktree, tip, target, timeout, is_shared } = self;
        let Worktree { repo, branch, .. } = worktree;
        let title = format!("Merge of '{branch}' onto '{}'", target.name());
        let step = |cancel| async move { step(repo.git().await?.with_cancel(&cancel)).await };
        let mut error = match Box::pin(timeout.run(cancel, step)).await {
            Ok(Some(value)) => return Ok(value),
            Err(error) if error.is_aborted() => return Err(error),
            Err(error) => error.context(ErrorKind::Sync, format!("{title} failed")),
            Ok(None) => Error::new(
                ErrorKind::MergeToHostTimeout {
                    timeout_ms: timeout.ms,
                    source_branch: branch.clone(),
                    target_branch: target.name().into(),
                },
                format!(
                    "{title} timed out after {timeout}. Git may have been waiting for a signing \
                     program or a filter; if it only needs longer, raise timeouts.mergeToHostMs."
                ),
            ),
        };
        error.message += &format!("\n\nThe work is safe on branch '{branch}'.");
        let steps = Box::pin(recovery_steps(worktree, tip, target, *is_shared, cancel));
        if let Ok(steps) = steps.await {
            let (dir, steps) = (repo.dir.display(), steps.join("\n  "));
            error.message += &format!(" To finish, in {dir}:\n  {steps}");
        }
        Err(error)
    }

    async fn target_tip(&self) -> Result<String> {
        self.target.tip(&self.worktree.repo).await?.ok_or_else(|| match self.target.start.branch {
            Some(_) => Error::plain("that branch no longer exists"),
            None => left_detached_head(),
        })
    }

    async fn pending(&self, onto: &str) -> Result<PendingCommits> {
        let Self { worktree, target, tip, .. } = self;
        PendingCommits::find(&worktree.repo, target, Some(worktree), tip, onto).await
    }

    /// Replays, fast-forwards or merges, as the target's history and the user's settings require.
    async fn compute(&self, git: &Git, onto: &str) -> Result<MergeResult> {
        let (repo, pending) = (&self.worktree.repo, self.pending(onto).await?);
        let result = |commit, replayed| MergeResult { commit, onto: onto.into(), replayed };
        if pending.own.is_empty() {
            return Ok(result(onto.into(), None));
        }
        if let Some(replay) = Replay::if_needed(git, &pending).await? {
            let (commit, replayed) = replay.run(repo, git).await.inspect_err(|error| {
                // An agent that resolves the conflict merges this stand-in, which must not land.
                let conflict = MergeConflict::of(error).filter(|_| self.target.has_been_at(onto));
                conflict.inspect(|it| self.target.mark_handled(&it.merged_with));
            })?;
            return Ok(result(commit, Some(replayed)));
        }
        if pending.can_fast_forward(git).await? {
            return Ok(result(self.tip.clone(), None));
        }
        // As in git's own message.
        let into = match self.target.name() {
            "main" | "master" | "HEAD" => String::new(),
            name => format!(" into {name}"),
        };
        let message = format!("Merge branch '{}'{into}", self.worktree.branch);
        Ok(result(merge(repo, git, [onto, &self.tip], &message).await?, None))
    }

    /// Moves the target branch, unless that would disturb the user.
    async fn advance_target(&self, git: &Git, merged: &MergeResult) -> Result<()> {
        let Head { branch, commit: start } = &self.target.start;
        let from = Head { branch: branch.clone(), commit: merged.onto.clone() };
        match branch {
            _ if merged.commit == merged.onto => {}
            Some(branch) if !git.is_on_branch(branch).await? => {
                self.advance_ref(git, branch, merged).await?;
            }
            None if !git.contains(&merged.onto, start).await? => return Err(left_detached_head()),
            _ => match git.unfinished_operation().await? {
                Some(operation) => return Err(in_progress(operation)),
                None => fast_forward(&self.worktree.repo, git, &from, &merged.commit).await?,
            },
        }
        self.target.mark_handled(&self.tip);
        self.target.mark_handled(&merged.commit);
        Ok(())
    }

    /// Moves a target branch that the user has switched away from.
    async fn advance_ref(&self, git: &Git, branch: &str, merged: &MergeResult) -> Result<()> {
        let _list = self.worktree.repo.lock_worktree_list(&git.cancel).await?;
        if let Some(path) = worktrees::checked_out_at(git, branch).await? {
            let path = path.display();
            return Err(Error::plain(format!("that branch is now checked out at {path}")));
        }
        if worktrees::is_rebasing_or_bisecting(&git.checkout, branch) {
            return Err(in_progress("rebase or bisect of that branch"));
        }
        let (reference, MergeResult { commit, onto, .. }) = (self.target.reference(), merged);
        let reason = format!("merge {}", self.worktree.branch);
        let moved = git.run(&["update-ref", "-m", &reason, &reference, commit, onto]).await;
        let git = git.with_cancel(&Cancel::new());
        if moved.is_err() && git.tip(branch).await?.as_ref() != Some(commit) {
            return moved.map(drop);
        }
        // If the user switched back in that instant, their files may be from before the move.
        if git.is_on_branch(branch).await?
            && let Err(error) = git.run(&["read-tree", "-m", "-u", onto, commit]).await
        {
            let undo = ["update-ref", "-m", "reset: undo the merge", &reference, onto, commit];
            git.run(&undo).await?;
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
