//! `verify`: the target moves only to a commit on which the user's check has passed.
//!
//! One run at a time merges the target into its branch, checks the result, and lands that very
//! commit. A run that fails leaves the queue while its agent repairs the work.

mod check;
mod trial;

use super::land::TargetMerges;
use super::roster::{Phase, Presence};
use super::scope::{Iteration, RunScope};
use super::setup::worktree::WorkingTree;
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Level, Reporter};
use crate::git::MergeConflict;
use crate::sandbox::Exec;

pub const DEFAULT_TIMEOUT: Timeout = Timeout::seconds(600.0);

/// The user, and runs without `verify`, can move the target during a check.
const MAX_CHECKS: u32 = 10;

#[derive(Debug, Clone)]
pub struct VerifyOptions {
    pub command: String,
    pub timeout: Timeout,
    pub max_repairs: u32,
}

/// Why the work can't land as it is.
pub enum Rejection {
    Failed(check::CheckFailure),
    /// With this commit of the target.
    Conflict {
        commit: String,
        output: String,
    },
    /// The worktree is not simply on its branch.
    OffBranch(String),
}

pub struct Verifier<'a> {
    pub verify: &'a VerifyOptions,
    pub venue: &'a RunScope,
    pub workspace: &'a WorkingTree,
    pub round: &'a Iteration,
    pub report: &'a Reporter,
    pub presence: &'a Presence,
    pub cancel: &'a Cancel,
}

impl Verifier<'_> {
    /// Checks the round's work and, under merge-to-head, lands it if it passes.
    pub async fn pass(&self, caught_up: &mut TargetMerges) -> Result<Option<Rejection>> {
        let (site, worktree) = (&self.venue.site, self.workspace.worktree()?);
        self.round.sandbox.sync_out(self.workspace, self.report, self.cancel).await?;
        let (head, tip) = (worktree.reattach_head(self.report).await?, self.workspace.tip().await?);
        if site.merges() && !self.needs_check(&tip).await? {
            return Ok(None);
        }
        let git = site.repo.reader(&worktree.checkout)?;
        if let Some(operation) = git.unfinished_operation().await? {
            return Ok(Some(Rejection::OffBranch(format!("has an unfinished {operation}"))));
        }
        if head.commit != tip {
            return Ok(Some(Rejection::OffBranch(format!("is on '{}' instead", head.name()))));
        }
        self.presence.enter(Phase::Verifying);
        if site.merges() {
            self.land(caught_up).await
        } else {
            Ok(self.try_out(&tip, &tip).await?.map(Rejection::Failed))
        }
    }

    /// Only a round that made no commits goes unchecked.
    async fn needs_check(&self, tip: &str) -> Result<bool> {
        let (site, base) = (&self.venue.site, &self.round.base);
        if site.target.undo_agent_move(self.workspace.worktree()?).await? {
            let target = site.origin.name();
            self.report
                .notice(&format!("The agent moved '{target}' past the check. It was moved back."));
        }
        let merge = self.workspace.merge(tip)?;
        Ok(self.workspace.has_work(base, tip)
            && (!merge.skip_if_empty(&site.origin_tip().await?).await?
                || (tip != base && merge.tip_may_be_agents().await?)))
    }

    async fn land(&self, caught_up: &mut TargetMerges) -> Result<Option<Rejection>> {
        let (site, target) = (&self.venue.site, self.venue.site.origin.name());
        let join = site.repo.join_merge_queue(self.cancel);
        let _turn = self.report.task("Waiting in the merge queue", join).await?;
        for _ in 0..MAX_CHECKS {
            let (tip, onto) = (self.workspace.tip().await?, site.origin_tip().await?);
            let merge = self.workspace.merge(&tip)?;
            let merged = match Box::pin(merge.preview(&onto, self.cancel)).await {
                Ok(merged) => merged,
                Err(error) => {
                    let Some(MergeConflict { lines, merged_with: with }) =
                        MergeConflict::of(&error)
                    else {
                        return Err(error);
                    };
                    return Ok(Some(Rejection::Conflict {
                        commit: with.clone(),
                        output: lines.clone(),
                    }));
                }
            };
            self.workspace.catch_up(caught_up, &self.round.base, &tip, &merged).await?;
            if merged.replayed.is_some() {
                self.report.status(Level::Info, &self.workspace.replay_note());
            }
            if let Some(failure) = self.try_out(&tip, &merged.commit).await? {
                return Ok(Some(Rejection::Failed(failure)));
            }
            let landing = Box::pin(merge.land_exactly(&merged, self.cancel));
            let title = format!("Merging to {target}");
            if self.report.checked_task(&title, landing, |has_landed| *has_landed).await? {
                caught_up.landed = Some(merged.commit);
                return Ok(None);
            }
            self.report.status(Level::Info, &format!("'{target}' moved during the check"));
        }
        let why = format!("'{target}' moved during each of {MAX_CHECKS} checks");
        Err(self.refusal(&why, "").await)
    }

    /// Readies the sandbox for a repair, and returns what the agent is to be told.
    pub async fn instructions(&self, problem: &Rejection) -> Result<String> {
        let (site, station) = (&self.venue.site, &self.round.sandbox);
        let task = match problem {
            Rejection::Failed(_) => format!(
                "Fix the cause, without weakening the check, and commit the fix on '{}'. \
                 Only committed files are checked.",
                site.branch
            ),
            Rejection::Conflict { commit, .. } => {
                station.sync_in(self.workspace, Some(commit), self.cancel).await?;
                let command = format!("git merge --no-commit --no-ff {commit}");
                let exec = Exec { cwd: Some(station.cwd.clone()), ..Exec::new(&command) };
                // It stops at the conflicts, or refuses to begin if changes are in its way.
                station.inner.exec(exec, self.cancel).await?;
                format!(
                    "The merge should be in progress here; if `git status` shows none, commit your \
                     changes and run `git merge --no-ff {commit}`. Resolve the conflicts so that both \
                     sides' changes keep working, and commit the merge."
                )
            }
            Rejection::OffBranch(_) => {
                format!("Put that right, and leave your work committed on '{}'.", site.branch)
            }
        };
        let (why, output) = self.describe(problem);
        let output =
            if output.is_empty() { "" } else { &format!("<output>\n{output}\n</output>\n\n") };
        Ok(format!("Your work is not accepted yet: {why}.\n\n{output}{task}"))
    }

    /// What went wrong, as a clause, and what was printed about it.
    pub fn describe<'p>(&self, problem: &'p Rejection) -> (String, &'p str) {
        let site = &self.venue.site;
        let (branch, target) = (&site.branch, site.origin.name());
        match problem {
            Rejection::Failed(check::CheckFailure { how, output }) => {
                let merged =
                    if site.merges() { &format!(" with the latest '{target}'") } else { "" };
                let command = &self.verify.command;
                (format!("on '{branch}'{merged}, the check `{command}` {how}"), output)
            }
            Rejection::Conflict { output, .. } => {
                (format!("'{branch}' conflicts with the latest '{target}'"), output)
            }
            Rejection::OffBranch(how) => (format!("the worktree of '{branch}' {how}"), ""),
        }
    }

    pub async fn refusal(&self, why: &str, output: &str) -> Error {
        let site = &self.venue.site;
        let is_merged = async {
            let git = site.repo.reader(&site.repo.checkout)?;
            git.contains(&site.origin_tip().await?, &self.workspace.tip().await?).await
        };
        let target = site.origin.name();
        let place = match site.merges() {
            true if is_merged.await.unwrap_or(false) => {
                format!(
                    "The work is on '{target}' all the same: it was merged there before the check."
                )
            }
            true => format!(
                "The work is safe on branch '{}', and '{target}' is untouched.",
                site.branch
            ),
            false => format!("The work is safe on branch '{}'.", site.branch),
        };
        let said = format!("Verification failed: {why}.\n{output}");
        let message = format!("{}\n\n{place}", said.trim_end());
        Error::new(ErrorKind::Verification { output: output.into() }, message)
    }
}
