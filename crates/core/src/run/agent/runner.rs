//! Running the agent on one prompt: its turns, what comes between them, and their totals.

use jiff::Timestamp;

use super::fallback::AgentList;
use super::retry::{self, RetryDecision};
use super::sandbox::AgentSandbox;
use super::sessions;
use super::steering::{CARRY_ON, Messages};
use super::transcript::{IterationResult, Transcript};
use super::turn::{Turn, TurnContext};
use crate::agent::AgentRequest;
use crate::agent::failure::FailureCause;
use crate::agent::meter::Spend;
use crate::cancel;
use crate::error::{Error, ErrorKind, FailureReason, Result};
use crate::events::{Delivery, Level, Reporter, RetryReason};
use crate::prompt::output::AgentAnswer;
use crate::run::caller::Caller;
use crate::run::options::LoopOptions;
use crate::workspace::WorkspaceSync;

const CONTINUE_PROMPT: &str = "An error of the model's API interrupted you, and has now passed. \
    Carry on with the task from where you were, and finish it as first instructed.";

pub struct AgentRunner<'a> {
    pub caller: &'a Caller,
    pub report: &'a Reporter,
    pub agents: AgentList<'a>,
    pub options: &'a LoopOptions,
    pub totals: RunTotals,
}

/// What a run's turns add up to, failed ones included.
#[derive(Default)]
pub struct RunTotals {
    /// From the latest turn that reported a session.
    pub session: IterationResult,
    pub spent: Spend,
    /// The part of `spent` that has yet to be put down to an agent.
    pub uncredited: Spend,
    has_warned_of_budget: bool,
    messages: Messages,
}

pub enum RunStep {
    Answered(Box<AgentOutcome>),
    /// The agent at `next` in the list is to take over.
    HandOver {
        next: usize,
        /// `None` if a fallback's key was refused.
        reason: Option<RetryReason>,
    },
}

pub struct AgentOutcome {
    pub iteration: IterationResult,
    pub answer: AgentAnswer,
    pub signal: Option<String>,
    /// The session's id, if the agent can resume it in this iteration's sandbox.
    pub resumable: Option<String>,
}

impl<'a> AgentRunner<'a> {
    pub fn context<'s>(&self, sandbox: AgentSandbox<'s>) -> TurnContext<'s>
    where
        'a: 's,
    {
        let Self { caller, report, options, .. } = *self;
        TurnContext { caller, report, agent: self.agents.current(), options, sandbox }
    }

    /// Runs turns until one succeeds with no message left for the agent, or fails in a way that
    /// a wait does not mend. `failures` counts the tries of this prompt, by any agent.
    pub async fn run(
        &mut self,
        sandbox: AgentSandbox<'_>,
        mut request: AgentRequest,
        sync: WorkspaceSync<'_>,
        failures: &mut u32,
        may_hand_over: bool,
    ) -> Result<RunStep> {
        let context = self.context(sandbox);
        let TurnContext { report, options, .. } = context;
        let mut delivery = Delivery::Prompt;
        loop {
            request.max_budget_usd = options.budget.usd_left(&self.totals.spent)?;
            while self.totals.messages.take(report, delivery) {}
            let with_messages = self.totals.messages.added_to(&request);
            let turn = Box::pin(self.run_turn(context, &with_messages));
            let ((output, transcript, resumable), synced) = sync.around_without_sync(turn).await?;
            let is_steered = report.inbox.peek().is_some() || self.totals.messages.has_unread();
            // A session that ended before any tool call or answer may not have kept its prompt.
            let has_answered = output.as_ref().is_ok_and(|answer| !answer.is_empty());
            let has_prompt = transcript.has_called_tool || has_answered;
            let carry_on = match sync.first_error(output, synced) {
                Ok(_) if is_steered => CARRY_ON,
                Ok(result) => {
                    self.warn_if_unmeasured();
                    self.agents.end_round();
                    let signal = transcript.signal(&result).cloned();
                    let answer = AgentAnswer { result, earlier_text: transcript.text };
                    let iteration = transcript.iteration;
                    let outcome = AgentOutcome { iteration, answer, signal, resumable };
                    return Ok(RunStep::Answered(outcome.into()));
                }
                Err(error) => match self.recover(error, failures, may_hand_over, sync).await? {
                    (next, _) if next == self.agents.position() => CONTINUE_PROMPT,
                    (next, reason) => return Ok(RunStep::HandOver { next, reason }),
                },
            };
            let is_known = has_prompt || transcript.iteration.session_file_path.is_some();
            if let Some(id) = resumable
                && sessions::was_written(context, &id, is_known).await
            {
                (request.resume_session, request.fork_session) = (Some(id), false);
                if has_prompt {
                    request.prompt = carry_on.into();
                }
            }
            delivery = match (carry_on, &request.resume_session) {
                (CONTINUE_PROMPT, _) => Delivery::Prompt,
                (_, Some(_)) => Delivery::Resumed,
                (_, None) => Delivery::Restarted,
            };
        }
    }

    /// Finds the agent to go on with after `error`, and waits if all have failed. Or else fails with it.
    async fn recover(
        &mut self,
        mut error: Error,
        failures: &mut u32,
        may_hand_over: bool,
        sync: WorkspaceSync<'_>,
    ) -> Result<(usize, Option<RetryReason>)> {
        let Self { caller, report, options, .. } = *self;
        let ErrorKind::Agent { reason, resets_at, .. } = *error.kind else { return Err(error) };
        let (cause, now) = (FailureCause { reason, resets_at }, Timestamp::now());
        let is_dropped =
            reason == FailureReason::Auth && may_hand_over && self.agents.position() > 0;
        let reason = retry::reason_to_retry(reason);
        let Some(policy) = options.retry.as_ref().filter(|_| reason.is_some() || is_dropped) else {
            return Err(error);
        };
        options.budget.check(&self.totals.spent)?;
        if is_dropped {
            let name = &self.agents.current().name;
            report.notice(&format!(
                "The fallback {name} can't log in, so the run goes on without it."
            ));
            self.agents.drop_current();
        } else {
            self.agents.note_failure(cause, now);
        }
        if let Some(next) = self.agents.next_to_try(now).filter(|_| may_hand_over) {
            report.status(Level::Warning, &error.message);
            return Ok((next, reason));
        }

        *failures += 1;
        let soonest = self.agents.soonest().filter(|_| may_hand_over);
        let (next, cause) = soonest.unwrap_or((self.agents.position(), cause));
        let wait = match policy.decide(cause, *failures, now, fastrand::f64(), &caller.host) {
            RetryDecision::Wait(wait) => wait,
            RetryDecision::GiveUp(why) => {
                error.message += &format!("\n{why}");
                return Err(error);
            }
        };
        report.status(Level::Warning, &error.message);
        // A remote sandbox may not survive the wait.
        sync.sync_out().await?;
        let awaited = retry::reason_to_retry(cause.reason).unwrap_or(RetryReason::Overloaded);
        retry::wait(awaited, wait, report, &caller.cancel).await?;
        self.agents.forget_failures(Timestamp::now());
        Ok((next, reason))
    }

    /// Runs a turn and captures its session. Also returns the session's id, if it can be resumed.
    async fn run_turn<'s>(
        &mut self,
        context: TurnContext<'s>,
        request: &AgentRequest,
    ) -> (Result<String>, Transcript<'s>, Option<String>) {
        let TurnContext { caller, agent, .. } = context;
        // On a signal, the sandbox must stay until the session has been copied out.
        let exit_delay = (agent.capture_sessions && agent.sessions.is_some())
            .then(|| caller.host.cleanup.delay_exit());
        let mut turn = Turn::new(context, self.totals.spent);
        let output = turn.run(request, &mut self.totals.messages).await;
        // Captured even after a failure or an abort, so that the user can resume the session.
        let session = Box::pin(sessions::capture(context, &mut turn.transcript.iteration)).await;
        drop(exit_delay);
        let output = output.and_then(|output| cancel::check(&caller.cancel).map(|()| output));
        let output = turn.finish(output, session.as_ref().ok().and_then(Option::as_deref));

        turn.report_usage();
        self.totals.spent = turn.spent();
        self.totals.uncredited = self.totals.uncredited + turn.own_spend();
        context.sandbox.meter.inspect(|meter| meter.reset());
        if turn.transcript.has_called_tool || (output.is_ok() && !turn.was_interrupted) {
            self.totals.messages.mark_read(turn.unread_messages());
        }
        turn.transcript.iteration.fallback = self.agents.fallback_index();
        let iteration = &turn.transcript.iteration;
        if iteration.session_id.is_some() {
            self.totals.session = iteration.clone();
        }
        let can_resume = session.is_ok() && agent.sessions.is_some() && turn.can_resume();
        let resumable = iteration.session_id.clone().filter(|_| can_resume);
        // An agent that was interrupted early has no session yet, and starts afresh.
        let session = if turn.was_interrupted { Ok(None) } else { session };
        (output.and_then(|output| session.map(|_| output)), turn.transcript, resumable)
    }

    /// Adds to the totals what the sandbox has spent since the last turn, as a check may.
    pub fn count_proxied(&mut self, sandbox: AgentSandbox<'_>) {
        let Some(meter) = sandbox.meter else { return };
        let usage @ Some(_) = meter.usage() else { return };
        meter.reset();
        self.totals.spent = self.totals.spent + Spend { usage, usd: None };
        self.report.emit(self.totals.spent.into());
    }

    /// Judges the current agent alone: an earlier one's figures say nothing of a fallback's.
    fn warn_if_unmeasured(&mut self) {
        let keys = self.options.budget.unmeasured(&self.totals.uncredited).join(" and ");
        if !keys.is_empty() && !std::mem::replace(&mut self.totals.has_warned_of_budget, true) {
            let name = &self.agents.current().name;
            let text = format!("{keys} has no effect so far: {name} has reported no such figure.");
            self.report.notice(&text);
        }
    }
}
