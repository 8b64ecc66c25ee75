//! One turn of a lasting conversation: a new sandbox on a [`DialogueWorktree`], and one run in it.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::agent::session::{SessionArchive, SessionSnapshot, SessionTransfer};
use crate::cancel::{Cancel, unless_cancelled, with_grace};
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Env, os};
use crate::prompt::output::OutputSpec;
use crate::run::agent::bootstrap;
use crate::run::options::{Hooks, LoopOptions, PromptOptions, SetupOptions};
use crate::run::{Caller, DialogueWorktree, OpenSandbox};
use crate::sandbox::{FileSharing, Provider};

pub struct DialogueTurn {
    pub name: String,
    pub agent: Agent,
    pub provider: Provider,
    pub hooks: Hooks,
    pub bootstrap: bool,
    pub prompt: String,
    pub output: OutputSpec,
    pub archive: SessionArchive,
    /// The conversation as the last turn left it.
    pub earlier: Option<SessionSnapshot>,
    /// From 1.
    pub turn: u64,
    /// Whether this turn was begun before.
    pub is_replay: bool,
}

impl DialogueWorktree {
    /// Returns what the run spent, however it went, and the conversation if one was captured.
    pub async fn run_turn(
        self,
        caller: &Caller,
        visit: DialogueTurn,
    ) -> (Spend, Result<Option<SessionSnapshot>>) {
        let mut spent = Spend::default();
        let received = async {
            let report = caller.silent_reporter();
            let setup = SetupOptions { hooks: visit.hooks.clone(), ..SetupOptions::default() };
            let (shared, provider) = (self.workspace.share()?, visit.provider.clone());
            let sandbox =
                OpenSandbox::start(caller, shared, None, provider, setup, &report).await?;
            let talked = self.talk(caller, &sandbox, visit, &mut spent).await;
            let closed = sandbox.close(caller).await;
            talked.and_then(|snapshot| closed.map(|_| snapshot))
        };
        let received = received.await;
        (spent, received)
    }

    async fn talk(
        &self,
        caller: &Caller,
        sandbox: &OpenSandbox,
        visit: DialogueTurn,
        spent: &mut Spend,
    ) -> Result<Option<SessionSnapshot>> {
        let DialogueTurn { mut agent, provider, archive, earlier, turn, .. } = visit;
        crate::secrets::register(&agent.env);
        let station = sandbox.station().await?;
        let mut installed = Ok(Env::new());
        if visit.bootstrap {
            installed = bootstrap::install(&agent, &provider, &station, &caller.cancel).await;
        }
        let env = installed.as_ref().cloned().unwrap_or_default();
        let command_env = agent.env.clone().into_iter().chain(env.clone()).collect();

        // With no sandbox, the agent keeps its working copy under whichever home it is given.
        let own_home =
            [&agent.env, &provider.env].iter().find_map(|env| env.get(os::HOME_VARIABLE)).cloned();
        let sessions = agent.sessions.take().ok_or_else(|| Error::plain("no sessionStorage"))?;
        let keeper = match provider.files {
            FileSharing::Host => archive.wrap_for_host(sessions, own_home),
            FileSharing::Mounted | FileSharing::Synced => archive.wrap_for_sandbox(sessions),
        };
        agent.sessions = Some(Arc::clone(&keeper) as _);
        let transfer = SessionTransfer {
            host: &caller.host,
            console: &*caller.console,
            sandbox: &station.inner,
            host_cwd: &self.workspace.site.repo.dir,
            sandbox_cwd: &station.cwd,
            env: &command_env,
            id: "",
            fork: false,
            cancel: &caller.cancel,
        };
        let failed = |id: &str, what, error: Error| {
            crate::secrets::redact_error(
                error.context(ErrorKind::SessionCapture { session_id: id.into() }, what),
            )
        };
        if let Some(snapshot) = &earlier {
            let restore = keeper.restore(transfer, snapshot, turn - 1, visit.is_replay);
            let restored = drop_if_stuck(&caller.cancel, restore).await;
            restored
                .map_err(|error| failed(&snapshot.conversation, "Session resume failed", error))?;
        }

        let brief = PromptOptions {
            agent,
            name: Some(visit.name),
            prompt: Some(visit.prompt),
            prompt_file: None,
            prompt_args: Default::default(),
            allows_prompt_and_file: false,
            env,
        };
        let looping = LoopOptions {
            resume_session: earlier.map(|snapshot| snapshot.conversation),
            output: Some(visit.output),
            ..LoopOptions::default()
        };
        let result = sandbox.run(caller, brief, looping).await.map_err(|mut error| {
            *spent = Spend::deserialize(&*error.fields).unwrap_or_default();
            // A failed install matters only now: the agent's command may not have needed it.
            if let Some(cause) =
                installed.err().filter(|_| matches!(*error.kind, ErrorKind::Agent { .. }))
            {
                error.message = format!(
                    "{}\n{}",
                    error.message.trim_end(),
                    crate::secrets::redact_error(cause)
                );
            }
            error
        })?;
        *spent = result.spent;
        let Some(id) = result.iterations.iter().rev().find_map(|one| one.session_id.as_deref())
        else {
            return Ok(None);
        };
        let kept = drop_if_stuck(
            &caller.cancel,
            keeper.snapshot(SessionTransfer { id, ..transfer }, turn),
        )
        .await;
        kept.map_err(|error| failed(id, "Session capture failed", error))
    }
}

/// The user's own store may never answer. Other steps see the abort, and stop by themselves.
async fn drop_if_stuck<T>(cancel: &Cancel, step: impl Future<Output = Result<T>>) -> Result<T> {
    let stoppable = |late| async move { unless_cancelled(&late, step).await? };
    with_grace(cancel, Duration::from_secs(3), stoppable).await
}
