//! The agent's step of an iteration: unattended, or with the user at the keyboard.

use std::collections::BTreeMap;

use futures_util::TryFutureExt;

use super::agent::{AgentRunner, IterationResult, sessions};
use super::exec::exec_failed;
use super::iteration::Iteration;
use crate::agent::{Agent, AgentRequest};
use crate::cancel::unless_cancelled;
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
}

impl Task<'_, '_> {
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
}

/// What an unattended agent has done in the run so far.
#[derive(Default)]
pub struct Progress {
    pub iterations: Vec<IterationResult>,
    pub completion_signal: Option<String>,
    pub stdout: String,
    /// The latest text of each output tag, not yet validated.
    pub raw_tags: BTreeMap<String, String>,
    /// The iteration's prompt, for a repair that has no session to resume.
    prompt: String,
    resumable_session: Option<String>,
}

impl UnattendedAgent<'_> {
    async fn run(
        &mut self,
        iteration: &Iteration<'_>,
        prompt: &Prompt,
        resume: Option<Resume<'_>>,
    ) -> Result<()> {
        let (Self { runner, progress }, sandbox) = (self, iteration.agent_sandbox());
        // On a handle, all iterations share one sandbox, and so the sessions in it.
        let has_session = iteration.tree.is_shared && !progress.iterations.is_empty();
        if let Some(Resume { session_id, fork }) = resume.filter(|_| !has_session) {
            sessions::load(runner.context(sandbox), session_id, fork).await?;
        }
        progress.prompt = iteration.expand(prompt).await?;
        let request = request(progress.prompt.clone(), resume);
        let outcome = runner.run(sandbox, request, iteration.sync).await?;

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
        let (Self { runner, progress }, sandbox) = (self, iteration.agent_sandbox());
        let session = progress.resumable_session.as_deref();
        if session.is_none() {
            let task = format!("<task>\n{}\n</task>", progress.prompt);
            prompt = format!("You have worked on this task already:\n\n{task}\n\n{prompt}");
        }
        let request = request(prompt, session.map(|session_id| Resume { session_id, fork: false }));
        let outcome = runner.run(sandbox, request, iteration.sync).await?;
        // A repair belongs to its iteration, whose result names the latest session.
        if let (Some(_), Some(last)) = (&outcome.resumable, progress.iterations.last_mut()) {
            *last = outcome.iteration;
        }
        progress.resumable_session = outcome.resumable;
        Ok(())
    }
}

fn request(prompt: String, resume: Option<Resume<'_>>) -> AgentRequest {
    AgentRequest {
        prompt,
        dangerously_skip_permissions: true,
        resume_session: resume.map(|resume| resume.session_id.into()),
        fork_session: resume.is_some_and(|resume| resume.fork),
        max_budget_usd: None,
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
