//! Running the agent on one prompt: its turns, what comes between them, and their totals.

use jiff::Timestamp;

use super::retry::{self, RetryDecision};
use super::sessions;
use super::steering::{CARRY_ON, Messages};
use super::transcript::{IterationResult, Transcript};
use super::turn::{AgentSandbox, Turn, TurnContext};
use crate::agent::failure::FailureCause;
use crate::agent::meter::Spend;
use crate::agent::{Agent, AgentRequest};
use crate::cancel;
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Delivery, EventKind, Level, Reporter};
use crate::prompt::output::AgentAnswer;
use crate::run::caller::Caller;
use crate::run::options::LoopOptions;
use crate::workspace::WorkspaceSync;

const CONTINUE_PROMPT: &str = "An error of the model's API interrupted you, and has now passed. \
    Carry on with the task from where you were, and finish it as first instructed.";

pub struct AgentRunner<'a> {
    pub caller: &'a Caller,
    pub report: &'a Reporter,
    pub agent: &'a Agent,
    pub options: &'a LoopOptions,
    pub totals: RunTotals,
}

/// What a run's turns add up to, failed ones included.
#[derive(Default)]
pub struct RunTotals {
    /// From the latest turn that reported a session.
    pub session: IterationResult,
    pub spent: Spend,
    has_warned_of_budget: bool,
    messages: Messages,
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
        let Self { caller, report, agent, options, .. } = *self;
        TurnContext { caller, report, agent, options, sandbox }
    }

    /// Runs turns until one succeeds with no message left for the agent, or fails in a way that
    /// `retry` does not cover.
    pub async fn run(
        &mut self,
        sandbox: AgentSandbox<'_>,
        mut request: AgentRequest,
        sync: WorkspaceSync<'_>,
    ) -> Result<AgentOutcome> {
        let context = self.context(sandbox);
        let TurnContext { report, options, .. } = context;
        let (mut failures, mut delivery) = (0, Delivery::Prompt);
        loop {
            request.max_budget_usd = options.budget.usd_left(&self.totals.spent)?;
            while self.totals.messages.take(report, delivery) {}
            let with_messages = self.totals.messages.added_to(&request);
            let turn = Box::pin(self.run_turn(context, &with_messages));
            let ((output, transcript, resumable), synced) = sync.around_any(turn).await?;
            let is_steered = report.inbox.peek().is_some() || self.totals.messages.has_unread();
            // A session that ended before any tool call or answer may not have kept its prompt.
            let has_answered = output.as_ref().is_ok_and(|answer| !answer.is_empty());
            let has_prompt = transcript.has_called_tool || has_answered;
            let carry_on = match sync.first_error(output, synced) {
                Ok(_) if is_steered => CARRY_ON,
                Ok(result) => {
                    self.warn_if_unmeasured();
                    let signal = transcript.signal(&result).cloned();
                    let answer = AgentAnswer { result, earlier_text: transcript.text };
                    let iteration = transcript.iteration;
                    return Ok(AgentOutcome { iteration, answer, signal, resumable });
                }
                Err(error) => {
                    failures += 1;
                    self.wait_to_retry(error, failures, sync).await?;
                    CONTINUE_PROMPT
                }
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

    /// Waits out `error`, the agent's latest of `failures`, or else fails with it.
    async fn wait_to_retry(
        &self,
        mut error: Error,
        failures: u32,
        sync: WorkspaceSync<'_>,
    ) -> Result<()> {
        let Self { caller, report, options, .. } = *self;
        let ErrorKind::Agent { reason, resets_at } = *error.kind else { return Err(error) };
        let Some(policy) = options.retry else { return Err(error) };
        options.budget.check(&self.totals.spent)?;
        let (cause, now) = (FailureCause { reason, resets_at }, Timestamp::now());
        let wait = match policy.decide(cause, failures, now, fastrand::f64(), &caller.host) {
            RetryDecision::Wait(wait) => wait,
            RetryDecision::GiveUp(why) => {
                error.message.extend(why.map(|why| format!("\n{why}")));
                return Err(error);
            }
        };
        report.status(Level::Warning, &error.message);
        // A remote sandbox may not survive the wait.
        sync.sync_out().await?;
        retry::wait(reason, wait, report, &caller.cancel).await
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
        context.sandbox.meter.inspect(|meter| meter.reset());
        if turn.transcript.has_called_tool || (output.is_ok() && !turn.was_interrupted) {
            self.totals.messages.mark_read(turn.unread_messages());
        }
        let iteration = &turn.transcript.iteration;
        if iteration.session_id.is_some() {
            self.totals.session = iteration.clone();
        }
        let can_resume = session.is_ok() && agent.sessions.is_some();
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
        let Spend { usage: total_usage, usd: cost_usd } = self.totals.spent;
        self.report.emit(EventKind::Usage { total_usage, cost_usd });
    }

    fn warn_if_unmeasured(&mut self) {
        let keys = self.options.budget.unmeasured(&self.totals.spent).join(" and ");
        if !keys.is_empty() && !std::mem::replace(&mut self.totals.has_warned_of_budget, true) {
            let name = &self.agent.name;
            let text = format!("{keys} has no effect so far: {name} has reported no such figure.");
            self.report.notice(&text);
        }
    }
}
