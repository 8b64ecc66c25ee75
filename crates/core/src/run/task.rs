//! The agent's step of an iteration: unattended, or with the user at the keyboard.

use std::collections::BTreeMap;

use futures_util::TryFutureExt;

use super::agent::{AgentOutcome, AgentRunner, IterationResult, sessions};
use super::exec::exec_failed;
use super::handover::Handovers;
use super::iteration::Iteration;
use super::options::BLOCKED_SIGNAL;
use crate::agent::{Agent, AgentRequest};
use crate::cancel::unless_cancelled;
use crate::egress::TokenLimit;
use crate::error::{Error, Result};
use crate::events::EventKind;
use crate::process::Terminal;
use crate::prompt::Prompt;
use crate::sandbox::InteractiveExec;

pub enum Task<'t, 'a> {
    Unattended(&'t mut UnattendedAgent<'a>, &'t Prompt, Option<Resume<'t>>),
    Interactive(&'t mut InteractiveAgent<'a>, &'t Prompt),
}

/// The session that an iteration continues.
#[derive(Clone, Copy)]
pub struct Resume<'a> {
    pub session_id: &'a str,
    pub fork: bool,
    /// What the session is told in place of the prompt.
    pub follow_up: Option<&'a str>,
}

impl<'a> Resume<'a> {
    pub fn of(session_id: &'a str) -> Self {
        Self { session_id, fork: false, follow_up: None }
    }
}

impl Task<'_, '_> {
    /// Has the sandbox's proxy refuse model calls beyond the budget, also those of the check.
    pub fn limit_tokens(&self, iteration: &Iteration<'_>) -> Option<TokenLimit> {
        let Self::Unattended(UnattendedAgent { runner, .. }, ..) = self else { return None };
        let left =
            runner.options.budget.tokens.map(|it| it - runner.totals.spent.tokens().unwrap_or(0.0));
        Some(iteration.agent_sandbox().meter?.limit_to(left))
    }

    pub async fn run(&mut self, iteration: &Iteration<'_>) -> Result<()> {
        match self {
            Self::Unattended(agent, prompt, resume) => agent.run(iteration, prompt, *resume).await,
            Self::Interactive(agent, prompt) => agent.run(iteration, prompt).await,
        }
    }
}

pub struct UnattendedAgent<'a> {
    pub runner: AgentRunner<'a>,
    pub progress: Progress,
    pub handovers: Handovers,
}

/// What an unattended agent has done in the run so far.
#[derive(Default)]
pub struct Progress {
    pub iterations: Vec<IterationResult>,
    pub completion_signal: Option<String>,
    pub stdout: String,
    /// Which may be a repair's.
    pub last_answer: String,
    /// The latest text of each output tag, not yet validated.
    pub raw_tags: BTreeMap<String, String>,
    /// The iteration's prompt, for a repair that has no session to resume.
    prompt: String,
    /// Whether `prompt` continues a conversation, which a fallback would not know.
    is_continuation: bool,
    pub resumable_session: Option<String>,
}

impl UnattendedAgent<'_> {
    async fn run(
        &mut self,
        iteration: &Iteration<'_>,
        prompt: &Prompt,
        resume: Option<Resume<'_>>,
    ) -> Result<()> {
        let Self { runner, progress, handovers } = self;
        Box::pin(handovers.prepare(runner, iteration)).await?;
        let follow_up = resume.and_then(|it| it.follow_up);
        progress.is_continuation = resume.is_some() && follow_up.is_none();
        if resume.is_none() {
            handovers.choose_agent(runner);
        }
        let sandbox = handovers.sandbox(runner, iteration);
        // On a handle, all iterations share one sandbox, and so the sessions in it.
        let has_session = iteration.tree.is_shared && !progress.iterations.is_empty();
        if let Some(Resume { session_id, fork, .. }) = resume.filter(|_| !has_session) {
            sessions::load(runner.context(sandbox), session_id, fork).await?;
        }
        progress.prompt = iteration.expand(prompt).await?;
        if let Some(task) = &runner.options.task {
            if task.is_agent_done() {
                progress.completion_signal = runner.options.completion_signals.first().cloned();
                return Ok(());
            }
            if let Some(commit) = task.needed_commit() {
                iteration.sync.sync_in(&[&commit]).await?;
            }
        }
        let request = request(follow_up.unwrap_or(&progress.prompt).into(), resume);
        let task = Some(&*progress.prompt).filter(|_| !progress.is_continuation);
        let mut outcome = handovers.run(runner, iteration, request, task).await?;
        self.record_answer(iteration, &mut outcome).await?;

        let Self { runner, progress, .. } = self;
        progress.resumable_session = outcome.resumable;
        progress.iterations.push(outcome.iteration);
        progress.completion_signal = outcome.signal.or(progress.completion_signal.take());
        progress.stdout += &outcome.answer.result;
        if let Some(output) = &runner.options.output {
            output.shape.collect(&outcome.answer, &mut progress.raw_tags);
        }
        Ok(())
    }

    /// Gives the agent the verifier's instructions, in the iteration's session if it can.
    pub async fn repair(&mut self, iteration: &Iteration<'_>, mut prompt: String) -> Result<()> {
        let Self { runner, progress, handovers } = self;
        if let Some((task, signal)) =
            runner.options.task.as_ref().zip(runner.options.completion_signals.first())
        {
            task.repair_started().await?;
            prompt += &format!(" Once that is done, end your answer with {signal}");
        }
        let with_task =
            |intro| format!("{intro}:\n\n<task>\n{}\n</task>\n\n{prompt}", progress.prompt);
        let request = match progress.resumable_session.as_deref() {
            Some(session_id) => request(prompt.clone(), Some(Resume::of(session_id))),
            None => request(with_task("You have worked on this task already"), None),
        };
        let task = (!progress.is_continuation).then(|| with_task("The task is this"));
        let mut outcome = handovers.run(runner, iteration, request, task.as_deref()).await?;
        self.record_answer(iteration, &mut outcome).await?;

        let progress = &mut self.progress;
        // A repair belongs to its iteration, whose result names the latest session.
        if let Some(last) = progress.iterations.last_mut()
            && (outcome.resumable.is_some() || last.fallback != outcome.iteration.fallback)
        {
            *last = outcome.iteration;
        }
        progress.resumable_session = outcome.resumable;
        Ok(())
    }

    /// Whether its work is a task's, and must wait for the agent to finish.
    pub fn has_unfinished_task(&self) -> bool {
        self.runner.options.task.is_some() && self.progress.completion_signal.is_none()
    }

    /// For a task, only the last answer counts, and the backlog stores it.
    async fn record_answer(
        &mut self,
        iteration: &Iteration<'_>,
        outcome: &mut AgentOutcome,
    ) -> Result<()> {
        let answer = &outcome.answer.result;
        self.progress.last_answer.clone_from(answer);
        let Some(task) = &self.runner.options.task else { return Ok(()) };
        outcome.signal.take_if(|signal| is_blocked(answer, signal));
        self.progress.completion_signal.clone_from(&outcome.signal);
        if outcome.signal.is_some() {
            iteration.sync.sync_out().await?;
        }
        task.agent_answered(answer, outcome.signal.is_some()).await
    }
}

fn is_blocked(answer: &str, signal: &str) -> bool {
    answer.rfind(BLOCKED_SIGNAL).is_some_and(|at| answer.rfind(signal) <= Some(at))
}

fn request(prompt: String, resume: Option<Resume<'_>>) -> AgentRequest {
    AgentRequest {
        resume_session: resume.map(|resume| resume.session_id.into()),
        fork_session: resume.is_some_and(|resume| resume.fork),
        ..AgentRequest::unattended(prompt)
    }
}

/// An agent's own interface, on the user's terminal.
pub struct InteractiveAgent<'a> {
    pub agent: &'a Agent,
    pub terminal: &'a Terminal,
    /// Set when the agent exits.
    pub exit_code: i32,
}

impl InteractiveAgent<'_> {
    async fn run(&mut self, iteration: &Iteration<'_>, prompt: &Prompt) -> Result<()> {
        let (sandbox, cancel, terminal) = (iteration.sandbox, iteration.cancel, self.terminal);
        let request = AgentRequest {
            prompt: iteration.expand(prompt).await?,
            // On the host, only the agent's permission prompts guard the user's files.
            dangerously_skip_permissions: sandbox.capabilities.is_confined,
            ..AgentRequest::default()
        };
        let argv = unless_cancelled(cancel, self.agent.driver.interactive_args(&request)).await??;
        let no_program = || Error::plain("buildInteractiveArgs returned no program");
        let program = argv.first().cloned().ok_or_else(no_program)?;
        let (cwd, env) = (Some(sandbox.cwd.clone()), iteration.agent_env.clone());
        iteration.report.emit(EventKind::TerminalAttached);
        // Our own lines must be on the screen before the agent takes it over.
        iteration.report.flush().await;
        let exec = InteractiveExec { argv, cwd, env, terminal };
        let session = terminal.restoring(sandbox.inner.interactive(exec, cancel));
        let session = session.map_err(|error| exec_failed(error, &program));
        self.exit_code = iteration.sync.around(Box::pin(session)).await?;
        Ok(())
    }
}
