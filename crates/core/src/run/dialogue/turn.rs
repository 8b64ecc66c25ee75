//! One turn of a dialogue: start a sandbox, restore the session, run the agent, archive the session.

use std::sync::Arc;
use std::time::Duration;

use super::worktree::DialogueWorktree;
use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::agent::session::{SessionArchive, SessionSnapshot, SessionTransfer};
use crate::cancel::{Cancel, unless_cancelled, with_grace};
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Env, os};
use crate::prompt::output::OutputSpec;
use crate::run::agent::{Budget, RetryPolicy, bootstrap};
use crate::run::options::{Hooks, LoopOptions, PromptOptions, SetupOptions};
use crate::run::{Caller, OpenSandbox, PartialResult, RunFailure};
use crate::sandbox::Provider;
use crate::secrets;

/// How long an aborted turn still waits for the user's session store, which may never answer.
const STORE_GRACE: Duration = Duration::from_secs(3);

pub struct DialogueTurn {
    pub name: String,
    pub agent: Agent,
    pub provider: Provider,
    pub hooks: Hooks,
    /// Whether to install the agent's CLI in a sandbox that lacks it.
    pub bootstrap: bool,
    pub prompt: String,
    pub output: OutputSpec,
    pub retry: Option<RetryPolicy>,
    /// For this turn alone.
    pub budget: Budget,
    pub archive: SessionArchive,
    /// The session as the last turn left it.
    pub earlier: Option<SessionSnapshot>,
    /// From 1.
    pub turn: u64,
    /// Whether this turn was begun before.
    pub is_replay: bool,
}

pub struct DialogueTurnResult {
    pub spent: Spend,
    /// `None` if no session was captured.
    pub snapshot: Option<SessionSnapshot>,
}

impl DialogueWorktree {
    pub async fn run_turn(
        self,
        caller: &Caller,
        turn: DialogueTurn,
    ) -> Result<DialogueTurnResult, RunFailure> {
        let setup = SetupOptions { hooks: turn.hooks.clone(), ..SetupOptions::default() };
        let (tree, provider) = (self.tree.share().await?, turn.provider.clone());
        let handle = OpenSandbox::start(caller, tree, None, provider, setup).await?;
        let outcome = Box::pin(self.run_agent(caller, &handle, turn)).await;
        let closed = handle.close(caller).await;
        let result = outcome?;
        closed.map_err(|error| failure_after_run(error, result.spent))?;
        Ok(result)
    }

    async fn run_agent(
        &self,
        caller: &Caller,
        handle: &OpenSandbox,
        turn: DialogueTurn,
    ) -> Result<DialogueTurnResult, RunFailure> {
        let DialogueTurn { mut agent, provider, archive, earlier, turn: number, .. } = turn;
        let (sandbox, cancel) = (handle.active_sandbox().await?, &caller.cancel);
        secrets::register(&agent.env);
        let installed = match turn.bootstrap {
            true => bootstrap::install(&agent, &*sandbox.inner, cancel).await,
            false => Ok(Env::new()),
        };
        let env = installed.as_ref().cloned().unwrap_or_default();

        let sessions = agent.sessions.take().ok_or_else(|| Error::plain("no sessionStorage"))?;
        let home = agent.env.get(os::HOME_VARIABLE).or(provider.env.get(os::HOME_VARIABLE));
        let store =
            Arc::new(archive.wrap(sessions, !sandbox.capabilities.has_own_home, home.cloned()));
        agent.sessions = Some(Arc::clone(&store) as _);
        let transfer = SessionTransfer {
            host: &caller.host,
            console: &*caller.console,
            sandbox: &sandbox.inner,
            host_cwd: &self.tree.branches.repo.dir,
            sandbox_cwd: &sandbox.cwd,
            env: &agent.env.clone().into_iter().chain(env.clone()).collect(),
            id: "",
            fork: false,
            cancel,
        };
        if let Some(snapshot) = &earlier {
            let restore = store.restore(transfer, snapshot, number - 1, turn.is_replay);
            store_step("Session resume failed", &snapshot.conversation, cancel, restore).await?;
        }

        let prompt = PromptOptions::inline(agent, Some(turn.prompt));
        let prompt = PromptOptions { name: Some(turn.name), env, ..prompt };
        let options = LoopOptions {
            resume_session: earlier.map(|snapshot| snapshot.conversation),
            output: Some(turn.output),
            retry: turn.retry,
            budget: turn.budget,
            ..LoopOptions::default()
        };
        let result = handle.run(caller, prompt, options).await.map_err(|mut failure| {
            // A failed install matters only if the agent then fails: it may not have needed it.
            if let (Err(cause), ErrorKind::Agent { .. }) = (installed, &*failure.error.kind) {
                let message = failure.error.message.trim_end();
                failure.error.message = format!("{message}\n{}", secrets::redact_error(cause));
            }
            failure
        })?;

        let spent = result.spent;
        let Some(id) = result.iterations.iter().rev().find_map(|it| it.session_id.as_deref())
        else {
            return Ok(DialogueTurnResult { spent, snapshot: None });
        };
        let capture = store.snapshot(SessionTransfer { id, ..transfer }, number);
        match store_step("Session capture failed", id, cancel, capture).await {
            Ok(snapshot) => Ok(DialogueTurnResult { spent, snapshot }),
            Err(error) => Err(failure_after_run(error, spent)),
        }
    }
}

/// Runs a step of the session store, and drops it [`STORE_GRACE`] after an abort.
async fn store_step<T>(
    title: &str,
    session_id: &str,
    cancel: &Cancel,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let stoppable = |late| async move { unless_cancelled(&late, step).await? };
    with_grace(cancel, STORE_GRACE, stoppable).await.map_err(|error| {
        let kind = ErrorKind::SessionCapture { session_id: session_id.into() };
        secrets::redact_error(error.context(kind, title))
    })
}

fn failure_after_run(error: Error, spent: Spend) -> RunFailure {
    RunFailure::new(error, PartialResult { spent: Some(spent), ..PartialResult::default() })
}
