//! One turn of a lasting conversation: a new sandbox on a [`Residence`], and one run in it.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::options::{Brief, Hooks, Looping, Setup};
use super::{Caller, OpenSandbox, Residence, bootstrap};
use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::agent::session::{Archive, Snapshot, Transfer};
use crate::cancel::{Cancel, unless_cancelled, with_grace};
use crate::error::{Error, Kind, Result};
use crate::process::{Env, os};
use crate::prompt::output::OutputSpec;
use crate::sandbox::{Provider, Tag};

pub struct Visit {
    pub name: String,
    pub agent: Agent,
    pub provider: Provider,
    pub hooks: Hooks,
    pub bootstrap: bool,
    pub prompt: String,
    pub output: OutputSpec,
    pub archive: Archive,
    /// The conversation as the last turn left it.
    pub earlier: Option<Snapshot>,
    /// From 1.
    pub turn: u64,
    /// Whether this turn was begun before.
    pub is_replay: bool,
}

impl Residence {
    /// Returns what the run spent, however it went, and the conversation if one was captured.
    pub async fn receive(self, caller: &Caller, visit: Visit) -> (Spend, Result<Option<Snapshot>>) {
        let mut spent = Spend::default();
        let received = async {
            let report = caller.silent_reporter();
            let setup = Setup { hooks: visit.hooks.clone(), ..Setup::default() };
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
        visit: Visit,
        spent: &mut Spend,
    ) -> Result<Option<Snapshot>> {
        let Visit { mut agent, provider, archive, earlier, turn, .. } = visit;
        crate::secrets::learn(&agent.env);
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
        let keeper = match provider.tag {
            Tag::None => archive.in_place(sessions, own_home),
            Tag::BindMount | Tag::Isolated => archive.around(sessions),
        };
        agent.sessions = Some(Arc::clone(&keeper) as _);
        let transfer = Transfer {
            host: &caller.host,
            console: &*caller.console,
            sandbox: &station.sandbox,
            host_cwd: &self.workspace.site.repo.dir,
            sandbox_cwd: &station.cwd,
            env: &command_env,
            id: "",
            fork: false,
            cancel: &caller.cancel,
        };
        let failed = |id: &str, what, error: Error| {
            crate::secrets::hide_in(
                error.during(Kind::SessionCapture { session_id: id.into() }, what),
            )
        };
        if let Some(snapshot) = &earlier {
            let restore = keeper.restore(transfer, snapshot, turn - 1, visit.is_replay);
            let restored = drop_if_stuck(&caller.cancel, restore).await;
            restored
                .map_err(|error| failed(&snapshot.conversation, "Session resume failed", error))?;
        }

        let brief = Brief {
            agent,
            name: Some(visit.name),
            prompt: Some(visit.prompt),
            prompt_file: None,
            prompt_args: Default::default(),
            may_combine: false,
            env,
        };
        let looping = Looping {
            resume: earlier.map(|snapshot| snapshot.conversation),
            output: Some(visit.output),
            ..Looping::default()
        };
        let result = sandbox.run(caller, brief, looping).await.map_err(|mut error| {
            *spent = Spend::deserialize(&*error.fields).unwrap_or_default();
            // A failed install matters only now: the agent's command may not have needed it.
            if let Some(cause) = installed.err().filter(|_| *error.kind == Kind::Agent) {
                error.message =
                    format!("{}\n{}", error.message.trim_end(), crate::secrets::hide_in(cause));
            }
            error
        })?;
        *spent = result.spent;
        let Some(id) = result.iterations.iter().rev().find_map(|one| one.session_id.as_deref())
        else {
            return Ok(None);
        };
        let kept =
            drop_if_stuck(&caller.cancel, keeper.keep(Transfer { id, ..transfer }, turn)).await;
        kept.map_err(|error| failed(id, "Session capture failed", error))
    }
}

/// The user's own store may never answer. Other steps see the abort, and stop by themselves.
async fn drop_if_stuck<T>(cancel: &Cancel, step: impl Future<Output = Result<T>>) -> Result<T> {
    let stoppable = |late| async move { unless_cancelled(&late, step).await? };
    with_grace(cancel, Duration::from_secs(3), stoppable).await
}
