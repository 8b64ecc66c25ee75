//! The agent's step of an iteration: unattended, or with the user at the keyboard.

use std::collections::BTreeMap;

use super::agent::{AgentRunner, IterationResult};
use super::exec::exec_failed;
use super::iteration::Iteration;
use super::options::VerifyOptions;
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

impl<'a> Task<'_, 'a> {
    pub fn verify_options(&self) -> Option<&'a VerifyOptions> {
        match self {
            Self::Unattended(agent, ..) => agent.runner.options.verify.as_ref(),
            Self::Interactive(..) => None,
        }
    }
}

/// An unattended agent, and what it has answered in the run so far.
pub struct UnattendedAgent<'a> {
    pub runner: AgentRunner<'a>,
    pub answers: Answers,
    /// Whether all iterations share one sandbox, and so the sessions in it.
    pub keeps_sandbox: bool,
    /// The iteration's prompt, for a repair that has no session to resume.
    prompt: String,
    resumable_session: Option<String>,
}

#[derive(Default)]
pub struct Answers {
    pub iterations: Vec<IterationResult>,
    pub completion_signal: Option<String>,
    pub stdout: String,
    /// The latest text of each output tag, not yet validated.
    pub raw_tags: BTreeMap<String, String>,
}

impl<'a> UnattendedAgent<'a> {
    pub fn new(runner: AgentRunner<'a>, keeps_sandbox: bool) -> Self {
        let answers = Answers::default();
        Self { runner, answers, keeps_sandbox, prompt: String::new(), resumable_session: None }
    }

    pub async fn run(
        &mut self,
        iteration: &Iteration<'_>,
        prompt: &Prompt,
        resume: Option<Resume<'_>>,
    ) -> Result<()> {
        let sandbox_has_session = self.keeps_sandbox && !self.answers.iterations.is_empty();
        if let Some(Resume { session_id, fork }) = resume.filter(|_| !sandbox_has_session) {
            self.runner.load_session(iteration.agent_sandbox(), session_id, fork).await?;
        }
        self.prompt = iteration.expand(prompt).await?;
        let request = request(self.prompt.clone(), resume);
        let outcome =
            self.runner.run(iteration.agent_sandbox(), request, || iteration.sync_out()).await?;

        self.resumable_session = outcome.resumable;
        let answers = &mut self.answers;
        answers.iterations.push(outcome.iteration);
        answers.completion_signal = outcome.signal.or(answers.completion_signal.take());
        answers.stdout += &outcome.answer.result;
        if let Some(output) = &self.runner.options.output {
            output.shape.collect(&outcome.answer, &mut answers.raw_tags);
        }
        Ok(())
    }

    /// Gives the agent the verifier's `instructions`, in the iteration's session if it can.
    pub async fn repair(&mut self, iteration: &Iteration<'_>, instructions: String) -> Result<()> {
        let request = match &self.resumable_session {
            Some(session_id) => request(instructions, Some(Resume { session_id, fork: false })),
            None => {
                let task = &self.prompt;
                let reminder =
                    format!("You have worked on this task already:\n\n<task>\n{task}\n</task>");
                request(format!("{reminder}\n\n{instructions}"), None)
            }
        };
        let outcome =
            self.runner.run(iteration.agent_sandbox(), request, || iteration.sync_out()).await?;
        self.resumable_session = outcome.resumable;
        // A repair belongs to its iteration, whose result names the latest session.
        if self.resumable_session.is_some()
            && let Some(last) = self.answers.iterations.last_mut()
        {
            *last = outcome.iteration;
        }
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
    pub async fn run(&mut self, iteration: &Iteration<'_>, prompt: &Prompt) -> Result<()> {
        let (sandbox, cancel, terminal) = (iteration.sandbox, iteration.cancel, self.terminal);
        let request = AgentRequest {
            prompt: iteration.expand(prompt).await?,
            // On the host, only the agent's permission prompts guard the user's files.
            dangerously_skip_permissions: sandbox.capabilities.is_confined,
            ..AgentRequest::default()
        };
        let argv = unless_cancelled(cancel, self.agent.driver.interactive_args(&request)).await??;
        let Some(program) = argv.first().cloned() else {
            return Err(Error::plain("buildInteractiveArgs returned no program"));
        };
        let (cwd, env) = (Some(sandbox.cwd.clone()), iteration.agent_env.clone());
        iteration.report.emit(EventKind::TerminalAttached);
        // Our own lines must be on the screen before the agent takes it over.
        iteration.report.flush().await;
        let session =
            sandbox.inner.interactive(InteractiveExec { argv, cwd, env, terminal }, cancel);
        self.exit_code =
            terminal.restoring(session).await.map_err(|error| exec_failed(error, &program))?;
        Ok(())
    }
}
