//! Getting the agent through one task: its turns, their sessions, retries, and what they cost.

use chrono::Utc;

use super::retry::{self, RetryDecision};
use super::sessions::{IterationResult, SessionSync};
use super::turn::Turn;
use crate::agent::meter::{FailureCause, Spend};
use crate::agent::{Agent, AgentRequest};
use crate::cancel::{self, unless_cancelled};
use crate::error::{Error, Result};
use crate::events::{Level, Reporter};
use crate::prompt::output::AgentAnswer;
use crate::run::Caller;
use crate::run::iteration::Iteration;
use crate::run::options::LoopOptions;
use crate::sandbox::FileSharing;

const CONTINUE_PROMPT: &str = "An error of the model's API interrupted you, and has now passed. \
    Carry on with the task from where you were, and finish it as first instructed.";

pub struct AgentRunner<'a> {
    pub caller: &'a Caller,
    pub agent: &'a Agent,
    pub looping: &'a LoopOptions,
    pub report: &'a Reporter,
    pub totals: RunTotals,
}

/// What outlasts a turn, even one that failed.
#[derive(Default)]
pub struct RunTotals {
    /// The latest one seen.
    pub session: IterationResult,
    pub spent: Spend,
    has_warned: bool,
}

pub struct AgentOutcome {
    pub iteration: IterationResult,
    pub answer: AgentAnswer,
    pub signal: Option<String>,
    /// The session, if the agent can go on with it in this round's sandbox.
    pub resumable: Option<String>,
}

struct TurnFailure {
    error: Error,
    trouble: Option<FailureCause>,
    resumable: Option<String>,
    has_called_tool: bool,
}

impl AgentRunner<'_> {
    /// Waits out limits and overloads, as far as `retry` allows.
    pub async fn run(
        &mut self,
        round: &Iteration<'_>,
        mut request: AgentRequest,
    ) -> Result<AgentOutcome> {
        let report = self.report;
        let mut tries = 0;
        loop {
            tries += 1;
            request.max_budget_usd = self.looping.budget.usd_left(&self.totals.spent)?;
            let TurnFailure { mut error, trouble, resumable, has_called_tool } =
                match self.turn(round, &request).await {
                    Ok(done) => return Ok(done),
                    Err(failed) => *failed,
                };
            let Some((retry, trouble)) = self.looping.retry.zip(trouble) else { return Err(error) };
            self.looping.budget.check(&self.totals.spent)?;
            let wait = match retry.decide(trouble, tries, Utc::now(), retry::jitter()) {
                RetryDecision::Wait(wait) => wait,
                RetryDecision::TooLate(at) => {
                    error.message += &format!("\n{}", retry.too_late(&self.caller.host, at));
                    return Err(error);
                }
                RetryDecision::GiveUp(why) => {
                    error.message.extend(why.map(|why| format!("\n{why}")));
                    return Err(error);
                }
            };
            report.status(Level::Warning, &error.message);
            // A remote sandbox may not outlast the wait.
            round.sync_out().await?;
            retry::wait(trouble.reason, wait, report, self.caller).await?;
            if resumable.is_some() {
                // A session that failed at once may not have kept its prompt.
                let prompt = if has_called_tool { CONTINUE_PROMPT.into() } else { request.prompt };
                request = AgentRequest {
                    prompt,
                    resume_session: resumable,
                    fork_session: false,
                    ..request
                };
            }
        }
    }

    async fn turn(
        &mut self,
        round: &Iteration<'_>,
        request: &AgentRequest,
    ) -> Result<AgentOutcome, Box<TurnFailure>> {
        let cancel = &self.caller.cancel;
        // On a signal, the sandbox has to stay until the session is out of it.
        let exit_delay = (self.agent.capture_sessions && self.agent.sessions.is_some())
            .then(|| self.caller.host.cleanup.delay_exit());
        let mut turn = Turn::new(self);
        let output = turn.run(round, request, cancel).await;
        let said = &turn.transcript;
        let mut iteration = IterationResult {
            session_id: said.session_id.clone(),
            session_file_path: None,
            usage: said.usage,
            context_window: said.context_window,
        };
        // A failed or stopped agent's session is worth keeping too: the user can resume it.
        let captured = Box::pin(self.session_sync(round).capture(&mut iteration)).await;
        drop(exit_delay);
        let output = output.and_then(|output| cancel::check(cancel).map(|()| output));
        let output = turn.finish(output, captured.as_ref().ok().and_then(Option::as_deref));
        let (spent, trouble, said) = (turn.spent(), turn.trouble(), turn.transcript);
        let can_resume = captured.is_ok() && self.agent.sessions.is_some();
        let resumable = said.session_id.clone().filter(|_| can_resume);
        if iteration.session_id.is_some() {
            self.totals.session = iteration.clone();
        }
        self.totals.spent = spent;
        match output.and_then(|output| captured.map(|_| output)) {
            Ok(result) => {
                self.warn_if_unmeasured();
                let signal = said.signal(&result).cloned();
                let answer = AgentAnswer { result, earlier_text: said.text };
                Ok(AgentOutcome { iteration, answer, signal, resumable })
            }
            Err(error) => {
                let is_lost = trouble.is_some() && self.is_lost(round, resumable.as_deref()).await;
                let resumable = resumable.filter(|_| !is_lost);
                Err(Box::new(TurnFailure {
                    error,
                    trouble,
                    resumable,
                    has_called_tool: said.has_called_tool,
                }))
            }
        }
    }

    /// On the host nothing is captured, which elsewhere shows whether a session was ever written.
    async fn is_lost(&self, round: &Iteration<'_>, session: Option<&str>) -> bool {
        let Some((store, id)) = self.agent.sessions.as_ref().zip(session) else { return false };
        let found = unless_cancelled(&self.caller.cancel, store.find(&self.caller.host, id));
        self.looping.retry.is_some()
            && round.sandbox.capabilities.files == FileSharing::Host
            && found.await.flatten().is_ok_and(|found| found.path.is_none())
    }

    fn warn_if_unmeasured(&mut self) {
        let unmeasured = self.looping.budget.unmeasured(&self.totals.spent);
        if !unmeasured.is_empty() && !std::mem::replace(&mut self.totals.has_warned, true) {
            self.report.notice(&format!(
                "budget.{} has no effect so far: {} has reported no such figure.",
                unmeasured.join(" and budget."),
                self.agent.name
            ));
        }
    }

    pub fn session_sync<'a>(&'a self, round: &'a Iteration<'_>) -> SessionSync<'a> {
        SessionSync {
            caller: self.caller,
            agent: self.agent,
            report: self.report,
            station: round.sandbox,
            env: round.agent_env,
            tag: round.sandbox.capabilities.files,
            dir: round.repo_dir(),
            idle: self.looping.idle_timeout,
        }
    }
}
