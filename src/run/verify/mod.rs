//! `verify`: the target moves only to a commit on which the user's check has passed.
//!
//! One run at a time merges the target into its branch, checks the result, and lands that very
//! commit. A run that fails leaves the queue while its agent repairs the work.

mod check;
mod trial;

use super::landing::CaughtUp;
use super::roster::{Phase, Presence};
use super::venue::{Round, Venue};
use super::workspace::Workspace;
use crate::cancel::{Cancel, Limit};
use crate::error::{Error, Kind, Result};
use crate::repo::{Conflict, Merge};
use crate::report::{Reporter, Tone};
use crate::sandbox::Exec;

pub const DEFAULT_LIMIT: Limit = Limit::seconds(600.0);

/// The user, and runs without `verify`, can move the target during a check.
const MOST_CHECKS: u32 = 10;

#[derive(Debug, Clone)]
pub struct Verify {
    pub command: String,
    pub limit: Limit,
    pub max_repairs: u32,
}

/// Why the work can't land as it is.
pub enum Problem {
    Failed(check::Failure),
    /// With this commit of the target.
    Conflict {
        commit: String,
        output: String,
    },
    /// The worktree is not simply on its branch.
    Astray(String),
}

pub struct Gate<'a> {
    pub verify: &'a Verify,
    pub venue: &'a Venue,
    pub workspace: &'a Workspace,
    pub round: &'a Round,
    pub report: &'a Reporter,
    pub presence: &'a Presence,
    pub cancel: &'a Cancel,
}

impl Gate<'_> {
    /// Checks the round's work and, under merge-to-head, lands it if it passes.
    pub async fn pass(&self, caught_up: &mut CaughtUp) -> Result<Option<Problem>> {
        let (site, worktree) = (&self.venue.site, self.workspace.worktree()?);
        self.round.station.hand_back(self.workspace, self.report, self.cancel).await?;
        let (head, tip) = (worktree.gather(self.report).await?, self.workspace.tip().await?);
        if site.merges() && !self.workspace.has_news(&self.round.base, &tip).await? {
            return Ok(None);
        }
        if let Some(operation) = worktree.checkout.unfinished_operation() {
            return Ok(Some(Problem::Astray(format!("has an unfinished {operation}"))));
        }
        if head.commit != tip {
            return Ok(Some(Problem::Astray(format!("is on '{}' instead", head.name()))));
        }
        self.presence.enter(Phase::Verifying);
        if site.merges() {
            self.land(caught_up).await
        } else {
            Ok(self.try_out(&tip).await?.map(Problem::Failed))
        }
    }

    async fn land(&self, caught_up: &mut CaughtUp) -> Result<Option<Problem>> {
        let (site, target) = (&self.venue.site, self.venue.site.origin.name());
        let join = site.repo.join_merge_queue(self.cancel);
        let _turn = self.report.task("Waiting in the merge queue", join).await?;
        for _ in 0..MOST_CHECKS {
            let merge = Merge::new(&site.branch, self.workspace.tip().await?, &site.origin);
            let onto = site.origin_tip().await?;
            caught_up.target = Some(onto.clone());
            let merged = match merge.preview(&site.repo, &onto).await {
                Ok(merged) => merged,
                Err(error) => match Conflict::behind(&error) {
                    Some(Conflict(output)) => {
                        return Ok(Some(Problem::Conflict {
                            commit: onto,
                            output: output.clone(),
                        }));
                    }
                    None => return Err(error),
                },
            };
            if merged != merge.tip {
                caught_up.merges.push(merged.clone());
            }
            if let Some(failure) = self.try_out(&merged).await? {
                return Ok(Some(Problem::Failed(failure)));
            }
            let merge = Merge { tip: merged, only_onto: Some(onto), ..merge };
            let landing = merge.land(&site.repo, site.timeouts.merge, self.cancel);
            if self.report.task(&format!("Merging to {target}"), landing).await? {
                return Ok(None);
            }
            if merge.only_onto == Some(site.origin_tip().await?) {
                return Err(self.refusal("the checkout has left the commit that it was on", ""));
            }
            self.report.status(Tone::Info, &format!("'{target}' moved during the check"));
        }
        let why = format!("'{target}' moved during each of {MOST_CHECKS} checks");
        Err(self.refusal(&why, ""))
    }

    /// Readies the sandbox for a repair, and returns what the agent is to be told.
    pub async fn instructions(&self, problem: &Problem) -> Result<String> {
        let (site, station) = (&self.venue.site, &self.round.station);
        let task = match problem {
            Problem::Failed(_) => format!(
                "Fix the cause, without weakening the check, and commit the fix on '{}'. \
                 Only committed files are checked.",
                site.branch
            ),
            Problem::Conflict { commit, .. } => {
                station.hand_over(self.workspace, Some(commit), self.cancel).await?;
                let command = format!("git merge --no-commit --no-ff {commit}");
                let exec = Exec { cwd: Some(station.cwd.clone()), ..Exec::new(&command) };
                // It stops at the conflicts, or refuses to begin if changes are in its way.
                station.sandbox.exec(exec, self.cancel).await?;
                format!(
                    "The merge should be in progress here; if `git status` shows none, commit your \
                     changes and run `git merge {commit}`. Resolve the conflicts so that both \
                     sides' changes keep working, and commit the merge."
                )
            }
            Problem::Astray(_) => {
                format!("Put that right, and leave your work committed on '{}'.", site.branch)
            }
        };
        let (why, output) = self.describe(problem);
        let output =
            if output.is_empty() { "" } else { &format!("<output>\n{output}\n</output>\n\n") };
        Ok(format!("Your work is not accepted yet: {why}.\n\n{output}{task}"))
    }

    /// What went wrong, as a clause, and what was printed about it.
    pub fn describe<'p>(&self, problem: &'p Problem) -> (String, &'p str) {
        let site = &self.venue.site;
        let (branch, target) = (&site.branch, site.origin.name());
        match problem {
            Problem::Failed(check::Failure { how, output }) => {
                let merged =
                    if site.merges() { &format!(" with the latest '{target}'") } else { "" };
                let command = self.venue.secrets().hide(&self.verify.command);
                (format!("on '{branch}'{merged}, the check `{command}` {how}"), output)
            }
            Problem::Conflict { output, .. } => {
                (format!("'{branch}' conflicts with the latest '{target}'"), output)
            }
            Problem::Astray(how) => (format!("the worktree of '{branch}' {how}"), ""),
        }
    }

    pub fn refusal(&self, why: &str, output: &str) -> Error {
        let site = &self.venue.site;
        let untouched = if site.merges() {
            &format!(", and '{}' is untouched", site.origin.name())
        } else {
            ""
        };
        let said = format!("Verification failed: {why}.\n{output}");
        let message = format!(
            "{}\n\nThe work is safe on branch '{}'{untouched}.",
            said.trim_end(),
            site.branch
        );
        Error::new(Kind::Verification { output: output.into() }, message)
    }
}
