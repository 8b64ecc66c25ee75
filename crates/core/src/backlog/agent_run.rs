//! One agent's run on a task: what it is given, what is stored meanwhile, and what its end means.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;

use super::claim::Claim;
use super::context::Backlog;
use super::prompt;
use super::record::{Step, TaskRecord};
use super::spending::BUDGET_SPENT;
use crate::cancel::{self, Cancel, unless_cancelled};
use crate::error::{Error, ErrorKind, FailureReason, Result};
use crate::events::{EventKind, EventListener, Phase, RunEvent, RunId, Spend, Style, plural};
use crate::forge::Task;
use crate::git::TaskBranch;
use crate::run::options::{BLOCKED_SIGNAL, TaskProgress};
use crate::run::pull_request::summary_of;
use crate::run::{Caller, RunFailure, RunResult, RunTemplate, TaskRun};

/// The merge queue waits for this question, so an outage is not waited out.
const OPEN_CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// How a job ended, beyond what the task's record says.
pub enum JobEnd {
    Normal,
    /// The tracker no longer has the task open.
    Withdrawn,
    /// Something failed that is no fault of the task's, and may work next time.
    Outage(String),
    /// No other task could succeed either.
    Halt(String),
}

pub struct AgentRun {
    backlog: Arc<Backlog>,
    claim: Arc<Claim>,
    task: Task,
    step: Step,
    /// Stops this run alone.
    cancel: Cancel,
    /// Stops the attempt, because its task has been withdrawn.
    withdrawn: Cancel,
    spent_before: Spend,
    is_repairing: AtomicBool,
}

impl AgentRun {
    pub fn new(
        backlog: &Arc<Backlog>,
        claim: &Arc<Claim>,
        task: &Task,
        withdrawn: &Cancel,
    ) -> Arc<Self> {
        let TaskRecord { step, spent: spent_before, .. } = claim.record();
        let (backlog, claim, task) = (Arc::clone(backlog), Arc::clone(claim), task.clone());
        let (cancel, withdrawn, is_repairing) =
            (withdrawn.child_token(), withdrawn.clone(), false.into());
        Arc::new(Self { backlog, claim, task, step, cancel, withdrawn, spent_before, is_repairing })
    }

    /// Leaves the outcome in the record, unsaved. Returns `None` if the attempt goes on.
    pub async fn run(self: Arc<Self>, has_work: bool) -> Result<Option<JobEnd>> {
        let ran = Box::pin(self.start(&self.claim.record(), has_work)).await;
        self.backlog.display.set_phase(&self.task, None);
        self.conclude(ran, has_work).await
    }

    fn template(&self) -> &RunTemplate {
        let reviewer = self.backlog.reviewer.as_ref().filter(|_| self.step == Step::Review);
        reviewer.unwrap_or(&self.backlog.implementer)
    }

    /// Work on a pull request's feedback has people for reviewers.
    fn is_last(&self) -> bool {
        let has_reviewer =
            self.backlog.reviewer.is_some() && self.claim.record().review.feedback.is_empty();
        self.step == Step::Review || !has_reviewer
    }

    async fn start(
        self: &Arc<Self>,
        record: &TaskRecord,
        has_work: bool,
    ) -> Result<RunResult, RunFailure> {
        let Self { backlog, task, cancel, .. } = &**self;
        let (template, repo, origin, branch) =
            (self.template(), &backlog.repo, record.origin(), record.branch());
        let budget = backlog.spending.left().or(record.is_agent_done.then(Default::default));
        let budget = budget.ok_or_else(Error::aborted)?;
        let comments = backlog.retry(cancel).run(|| backlog.tracker.comments(&task.id)).await?;
        let git = repo.reader(&repo.checkout)?;
        let fork_point = match git.tip(&branch).await? {
            Some(tip) if backlog.publisher.is_some() => {
                git.merge_base(&tip, &origin.commit).await?
            }
            Some(tip) => git.merge_base(&tip, &backlog.target_tip(cancel).await?).await?,
            None => None,
        };
        let args =
            prompt::args(task, &comments, record, fork_point.as_ref().unwrap_or(&origin.commit));
        let follow_up = prompt::follow_up(record, &template.options.completion_signals[0]);

        let (verb, suffix) =
            if self.step == Step::Review { ("reviewing", "-review") } else { ("started", "") };
        backlog.display.announce((verb, Style::Blue), task, None);
        let run = TaskRun {
            id: task.id.clone(),
            name: format!("{}{suffix}", branch.trim_start_matches("sandcastle/")),
            lands: self.is_last() && backlog.publisher.is_none(),
            is_checked: self.is_last(),
            appendix: prompt::appendix(template.prompt.text(), &args, record, has_work),
            // The session may be why an attempt failed.
            resume: record
                .session_id
                .clone()
                .zip(follow_up)
                .filter(|_| record.failed_attempts == 0),
            progress: Arc::clone(self) as _,
            listener: Arc::clone(self) as _,
            branch,
            origin,
            args,
            budget,
        };
        let caller = Caller { cancel: cancel.clone(), ..backlog.caller.clone() };
        cancel::scope(cancel, template.run(&caller, run)).await
    }

    async fn conclude(
        &self,
        ran: Result<RunResult, RunFailure>,
        had_work: bool,
    ) -> Result<Option<JobEnd>> {
        let Self { backlog, claim, .. } = self;
        let record = claim.record();
        // A run can fail after its landing, as when it is stopped.
        if backlog.has_landed(&record).await? {
            claim.edit(|record| record.go_to(Step::Close));
            return Ok(Some(JobEnd::Normal));
        }
        let result = match ran {
            Ok(result) => result,
            Err(failure) => return Ok(Some(self.after_error(&failure.error, had_work))),
        };
        if let Some(last) = result.iterations.last().filter(|_| self.step == Step::Implement) {
            // The next run begins with the first agent, which can't resume a fallback's session.
            let session = last.session_id.clone().filter(|_| last.fallback.is_none());
            claim.edit(|record| record.session_id = session);
        }
        let (target, base) = (backlog.target_tip(&self.cancel).await?, record.origin().commit);
        let branch = TaskBranch { repo: &backlog.repo, name: &record.branch() };
        let is_empty = branch.commits_beyond(&[&target, &base]).await?.is_empty();
        let problem = match (&result.completion_signal, &result.git.preserved_worktree_path) {
            (None, _) => self.unfinished_reason(&result),
            (_, Some(path)) if is_empty => {
                format!("The agent committed nothing. Its changes are in {}", path.display())
            }
            _ if is_empty && backlog.publisher.is_some() => {
                let summary = &record.summary;
                claim.edit(|it| {
                    it.give_up(&format!("The agent found nothing to change:\n{summary}"))
                });
                return Ok(Some(JobEnd::Normal));
            }
            _ if is_empty => {
                branch.delete_if_within(&target).await?;
                claim.edit(|record| record.go_to(Step::Close));
                claim.edit(|record| record.set_reason("It needed no change."));
                return Ok(Some(JobEnd::Normal));
            }
            _ if !self.is_last() => {
                claim.edit(|record| record.go_to(Step::Review));
                return Ok(None);
            }
            _ if backlog.publisher.is_some() => {
                claim.edit(|record| record.go_to(Step::Publish));
                return Ok(Some(JobEnd::Normal));
            }
            _ => format!("The work on '{}' did not land.", branch.name),
        };
        self.count_failure(&problem, true);
        Ok(Some(JobEnd::Normal))
    }

    fn unfinished_reason(&self, result: &RunResult) -> String {
        let who = if self.step == Step::Review { "The reviewer" } else { "The agent" };
        let signals = &self.template().options.completion_signals;
        let what = match result.last_answer.contains(BLOCKED_SIGNAL) {
            true => "said that the task can't be finished".into(),
            false => format!(
                "gave no completion signal in {}",
                plural(result.iterations.len(), "iteration")
            ),
        };
        let answer = summary_of(&result.last_answer.replace(BLOCKED_SIGNAL, ""), signals);
        format!("{who} {what}{}{answer}", if answer.is_empty() { "." } else { ":\n" })
    }

    fn after_error(&self, error: &Error, had_work: bool) -> JobEnd {
        let message = error.message.clone();
        match *error.kind {
            ErrorKind::Stopped => self.claim.edit(|record| record.give_up(&message)),
            ErrorKind::Aborted if self.withdrawn.is_cancelled() => return JobEnd::Withdrawn,
            ErrorKind::Aborted | ErrorKind::BudgetExceeded { .. } => {
                return JobEnd::Halt(BUDGET_SPENT.into());
            }
            ErrorKind::Agent {
                reason: FailureReason::Auth | FailureReason::UsageLimit, ..
            }
            | ErrorKind::UnusableAgent
            | ErrorKind::NativeSandboxUnavailable { .. } => return JobEnd::Halt(message),
            ErrorKind::Agent { reason: FailureReason::Overloaded, .. }
            | ErrorKind::Agent { is_missing: true, .. }
            | ErrorKind::SandboxStart
            | ErrorKind::ContainerStartTimeout { .. }
            | ErrorKind::GitSetupTimeout { .. } => return JobEnd::Outage(message),
            // With no work on the branch, a hook has failed on the target itself.
            ErrorKind::Exec { exit_code: Some(_), .. } | ErrorKind::HookTimeout { .. }
                if !had_work =>
            {
                return JobEnd::Outage(message);
            }
            ErrorKind::Verification { .. } => self.count_failure(&message, true),
            _ => self.count_failure(&message, false),
        }
        JobEnd::Normal
    }

    /// If the work `is_rejected`, the implementer is next. Otherwise the same step is tried again.
    fn count_failure(&self, reason: &str, is_rejected: bool) {
        self.claim.edit(|record| {
            if is_rejected {
                record.go_to(Step::Implement);
            }
            record.failed_attempts += 1;
            match record.failed_attempts < self.backlog.max_attempts {
                true => record.set_reason(reason),
                false => record.give_up(reason),
            }
        });
    }
}

#[async_trait]
impl TaskProgress for AgentRun {
    fn max_parallel(&self) -> u32 {
        self.backlog.places as u32
    }

    async fn run_started(&self, run: RunId) -> Result<()> {
        self.claim
            .save(|record| {
                record.owner = Some(self.backlog.id.clone());
                record.run_ids.push(run);
            })
            .await
    }

    fn is_agent_done(&self) -> bool {
        self.claim.record().is_agent_done
    }

    async fn agent_answered(&self, answer: &str, is_done: bool) -> Result<()> {
        let summary = summary_of(answer, &self.template().options.completion_signals);
        self.claim
            .save(|record| {
                record.is_agent_done = is_done;
                // A repair's answer says little of the task.
                if self.step == Step::Implement
                    && is_done
                    && !self.is_repairing.load(Ordering::SeqCst)
                {
                    record.summary = summary;
                }
            })
            .await
    }

    async fn repair_started(&self) -> Result<()> {
        self.is_repairing.store(true, Ordering::SeqCst);
        self.claim.save(|record| record.is_agent_done = false).await
    }

    async fn before_landing(&self, commit: &str) -> Result<()> {
        let is_open =
            cancel::timeout(OPEN_CHECK_TIMEOUT, self.backlog.tracker.is_open(&self.task.id));
        if let Ok(Ok(false)) = unless_cancelled(&self.cancel, is_open).await? {
            self.withdrawn.cancel();
            return Err(Error::aborted());
        }
        self.claim.save(|record| record.landing = Some(commit.into())).await
    }

    fn needed_commit(&self) -> Option<String> {
        self.claim.record().review.conflicting
    }
}

#[async_trait]
impl EventListener for AgentRun {
    fn send(&self, events: Vec<RunEvent>) {
        for event in events.iter().filter(|it| !matches!(it.kind, EventKind::Stream(_))) {
            self.backlog.spending.observe(event, &self.cancel);
            if let Some(phase) = Phase::of(&event.kind) {
                self.backlog.display.set_phase(&self.task, Some(&phase));
            }
            if let EventKind::Usage { total_usage: usage, cost_usd: usd } = event.kind {
                self.claim.edit(|record| record.spent = self.spent_before + Spend { usage, usd });
            }
        }
        if let Some(listener) = &self.backlog.implementer.prompt.listener {
            listener.send(events);
        }
    }

    async fn flush(&self) {
        if let Some(listener) = &self.backlog.implementer.prompt.listener {
            listener.flush().await;
        }
    }
}
