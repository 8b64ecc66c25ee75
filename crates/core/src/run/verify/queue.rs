//! One run's way through the merge queue.
//!
//! The run at the front checks its merge with the target, and lands that very commit. A run behind
//! it may check speculatively, on top of the runs ahead. Whatever comes of that counts only once the
//! run is at the front, with the target where it was expected to be.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::check::{Check, check_commit};
use super::rejection::{Rejection, failure};
use crate::cancel::{self, Cancel, unless_cancelled};
use crate::error::{Error, Result};
use crate::events::Level;
use crate::git::{Merge, MergeConflict, MergeResult};
use crate::run::iteration::Iteration;
use crate::run::land::{Merges, report_landed};
use crate::run::options::{LoopOptions, VerifyOptions};
use crate::state::{QueueBase, QueueStage, RunsAhead, Ticket};

/// At the front. The user, and runs without `verify`, can move the target during a check.
const MAX_CHECKS: u32 = 10;

/// Polls begin quickly, since runs that were checked together land one right after another.
const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(25);

/// While the queue stands still, only the user moves the target, and reading it may take a process.
const TARGET_POLL: Duration = Duration::from_secs(1);

enum Verdict {
    Passed(MergeResult),
    Rejected(Rejection),
    /// The run must try again.
    Undecided,
}

impl Verdict {
    fn of(merged: MergeResult, rejection: Option<Rejection>) -> Self {
        rejection.map_or(Self::Passed(merged), Self::Rejected)
    }
}

/// Returns why the work has not landed, if it has not.
pub async fn check_and_land(
    iteration @ Iteration { tree, report, cancel, .. }: &Iteration<'_>,
    options: &LoopOptions,
    merges: &mut Merges,
) -> Result<Option<Rejection>> {
    let (target, check) = (tree.branches.origin.name(), options.verify.as_ref());
    let join = async {
        let locks = &tree.branches.repo.locks;
        let ticket = Ticket::take(locks, target, concurrency(iteration, options), cancel).await?;
        let queue = QueuedRun { iteration, ticket };
        queue.base().await.map(|_| queue)
    };
    let (queue, mut checks) = (report.task("Waiting in the merge queue", join).await?, 0);
    while checks < MAX_CHECKS {
        let (base, tip) = (queue.base().await?, tree.tip().await?);
        let merge = tree.merge(&tip)?;
        let verdict = match check.filter(|_| base.is_speculative) {
            Some(check) => Box::pin(queue.speculate(check, &merge, &base.commit, merges)).await?,
            None => {
                checks += 1;
                Box::pin(queue.check_at_front(check, &merge, &base.commit, merges)).await?
            }
        };
        let merged = match verdict {
            Verdict::Passed(merged) => merged,
            Verdict::Rejected(rejection) => return Ok(Some(rejection)),
            Verdict::Undecided => continue,
        };
        if let Some(task) = &options.task {
            task.before_landing(&merged.commit).await?;
        }
        let landing = Box::pin(merge.land_exactly(&merged, cancel));
        let title = format!("Merging to {target}");
        if report.checked_task(&title, landing, |has_landed| *has_landed).await? {
            report_landed(iteration, &merged);
            merges.landed = Some(merged.commit);
            return Ok(None);
        }
        report.status(Level::Info, &format!("'{target}' moved during the check"));
    }
    Err(failure(tree, &format!("'{target}' moved during each of {MAX_CHECKS} checks"), "").await)
}

/// Checks that share a network may need the same port, so by default they take turns.
fn concurrency(Iteration { sandbox, .. }: &Iteration<'_>, options: &LoopOptions) -> u32 {
    let Some(check) = &options.verify else { return 1 };
    let task = options.task.as_ref().filter(|_| sandbox.inner.info().has_own_network);
    check.concurrency.or(task.map(|task| task.max_parallel())).unwrap_or(1)
}

struct QueuedRun<'a> {
    iteration: &'a Iteration<'a>,
    ticket: Ticket,
}

impl QueuedRun<'_> {
    async fn check_at_front(
        &self,
        check: Option<&VerifyOptions>,
        merge: &Merge<'_>,
        onto: &str,
        merges: &mut Merges,
    ) -> Result<Verdict> {
        let merged = match self.merge_with(merge, onto).await {
            Ok(merged) => merged,
            Err(error) => {
                let Some(conflict) = MergeConflict::of(&error) else { return Err(error) };
                let (commit, output) = (conflict.merged_with.clone(), conflict.lines.clone());
                return Ok(Verdict::Rejected(Rejection::Conflict { commit, output }));
            }
        };
        merges.record(self.iteration, &merge.tip, &merged).await?;
        let checked = check_commit(self.iteration, check, &merge.tip, &merged.commit, Some(onto));
        checked.await.map(|rejection| Verdict::of(merged, rejection))
    }

    /// A conflict or an error may be due to a run ahead, so it is left for the front to find.
    async fn speculate(
        &self,
        options: &VerifyOptions,
        merge: &Merge<'_>,
        onto: &str,
        merges: &mut Merges,
    ) -> Result<Verdict> {
        let Iteration { tree, report, cancel, .. } = self.iteration;
        let mut check = Check::speculative(self.iteration, options)?;
        let outdated = check.outdated.clone();
        let attempt = async {
            let merged = self.merge_with(merge, onto).await?;
            let rejection = Box::pin(check.run(&merge.tip, &merged.commit, Some(onto))).await?;
            Ok::<_, Error>((merged, rejection))
        };
        let outcome = tokio::select! {
            outcome = attempt => outcome,
            never = self.stop_if_outdated(onto, &outdated) => match never {},
        };
        let confirm = async {
            cancel::check(cancel)?;
            outcome.as_ref().err().inspect(|error| report.status(Level::Info, &obstacle(error)));
            let is_passing = matches!(outcome, Ok((_, None)));
            if outdated.is_cancelled() || !self.reaches_front(onto, is_passing).await? {
                report
                    .status(Level::Info, "The runs ahead did not land as expected. Checking again");
                return Ok(false);
            }
            let Ok((merged, _)) = &outcome else { return Ok(false) };
            check.confirm(&merge.tip).await?;
            merges.record(self.iteration, &merge.tip, merged).await.map(|()| true)
        };
        let is_confirmed = confirm.await;
        check.finish().await;
        match (is_confirmed?, outcome) {
            (true, Ok((merged, rejection))) => Ok(Verdict::of(merged, rejection)),
            (_, Err(error)) if tree.worktree()?.is_speculative() => Err(error),
            _ => tree.worktree()?.leave_speculative(report).await.map(|()| Verdict::Undecided),
        }
    }

    /// A command that can't be killed is left to end, or it would run beside the next check.
    async fn stop_if_outdated(&self, onto: &str, outdated: &Cancel) -> Infallible {
        self.poll(|base| base.is_none_or(|it| it.commit != onto).then_some(())).await.ok();
        if self.iteration.sandbox.inner.can_kill() {
            outdated.cancel();
        }
        std::future::pending().await
    }

    /// Computes the merge, and tells the runs behind.
    async fn merge_with(&self, merge: &Merge<'_>, onto: &str) -> Result<MergeResult> {
        let merged = Box::pin(merge.preview(onto, self.iteration.cancel)).await?;
        let (onto, commit) = (onto.into(), merged.commit.clone());
        self.ticket.publish(QueueStage::Checking { onto, commit }).await.map(|()| merged)
    }

    /// Waits for the runs ahead. Returns whether they have left the target at `onto`.
    async fn reaches_front(&self, onto: &str, is_passing: bool) -> Result<bool> {
        if !is_passing {
            self.ticket.publish(QueueStage::Failing { onto: onto.into() }).await?;
        }
        let wait = self.poll(|base| match base.filter(|it| it.commit == onto) {
            Some(base) => (!base.is_speculative).then_some(true),
            None => Some(false),
        });
        self.iteration.report.task("Waiting for the runs ahead", wait).await
    }

    /// Waits until the run may begin a check.
    async fn base(&self) -> Result<QueueBase> {
        self.poll(|base| base).await
    }

    /// Polls the run's base, which may be unknown, until `decide` returns something.
    async fn poll<T>(&self, decide: impl Fn(Option<QueueBase>) -> Option<T>) -> Result<T> {
        let Iteration { tree, cancel, .. } = self.iteration;
        let (mut interval, mut last) = (FIRST_POLL, None::<(RunsAhead, Instant)>);
        loop {
            let ahead = self.ticket.runs_ahead().await?;
            if last.as_ref().is_none_or(|(seen, at)| *seen != ahead || at.elapsed() > TARGET_POLL) {
                let base = ahead.base(&tree.branches.origin_tip().await?);
                if let Some(decision) = decide(base) {
                    return Ok(decision);
                }
                last = Some((ahead, Instant::now()));
            }
            unless_cancelled(cancel, tokio::time::sleep(interval)).await?;
            interval = SLOWEST_POLL.min(interval * 2);
        }
    }
}

/// A merge's own error goes on to say how to finish it by hand, which is not yet called for.
fn obstacle(error: &Error) -> String {
    let why = match MergeConflict::of(error) {
        Some(conflict) => &conflict.lines,
        None => error.message.lines().next().unwrap_or_default(),
    };
    format!("Cannot check on top of the runs ahead: {why}")
}
