//! `createWorktree()` and `createSandbox()`: a worktree or a sandbox that lasts across calls.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use tokio::sync::RwLock;

use super::Caller;
use super::brief::{Briefing, provider_env};
use super::converse::{self, Conversation, Manner};
use super::iterate::{RunResult, iterate};
use super::options::{Brief, Hooks, Looping, Placement, Setup, Timeouts};
use super::secrets::Secrets;
use super::site::Site;
use super::station::{HostHooks, Plan, Station};
use super::venue::Venue;
use super::workspace::{PRESERVED, Workspace};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::{Env, Output, Terminal};
use crate::repo::Lock;
use crate::report::Reporter;
use crate::sandbox::{Exec, Provider, Tag};

/// A handle's own fields.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    branch: String,
    worktree_path: PathBuf,
    sandbox_id: Option<String>,
}

impl Facts {
    fn of(workspace: &Workspace, sandbox_id: Option<String>) -> Self {
        Self {
            branch: workspace.site.branch.clone(),
            worktree_path: workspace.root().into(),
            sandbox_id,
        }
    }
}

pub struct OpenWorktree {
    pub facts: Facts,
    /// The defaults for sandboxes made from it.
    pub timeouts: Timeouts,
    /// Its `copyToWorktree`, which each isolated sandbox needs a copy of too.
    copies: Vec<String>,
    workspace: RwLock<Option<Workspace>>,
}

impl OpenWorktree {
    pub async fn create(caller: &Caller, place: Placement) -> Result<Self> {
        let report = Reporter::silent(Arc::clone(&caller.console));
        let site = Site::open(caller, place.dir(&caller.host)?, &place, None).await?;
        let mut workspace = Workspace::open(&site, false, &report, &caller.cancel).await?;
        let Setup { copy: copies, hooks, timeouts } = place.setup;
        if let Err(error) =
            workspace.furnish(&copies, &hooks.worktree_ready, &report, &caller.cancel).await
        {
            let error = Secrets::among([&caller.host.env]).hide_in(error);
            return Err(give_up(workspace, error, &report).await);
        }
        Ok(Self {
            facts: Facts::of(&workspace, None),
            timeouts,
            copies,
            workspace: RwLock::new(Some(workspace)),
        })
    }

    pub async fn run(
        &self,
        caller: &Caller,
        provider: Provider,
        hooks: Hooks,
        brief: Brief,
        looping: Looping,
    ) -> Result<RunResult> {
        let workspace = self.share(caller).await?;
        let dir = &workspace.site.repo.dir;
        let briefing = Briefing::for_loop(caller, brief, &looping, provider.tag, dir).await?;
        let env = briefing.sandbox_env(&caller.host, dir, &provider).await?;
        let venue = Venue::in_worktree(workspace, self.plan(provider, env, hooks)).await?;
        Box::pin(iterate(caller, venue, &briefing, &looping)).await
    }

    pub async fn interactive(
        &self,
        caller: &Caller,
        provider: Provider,
        hooks: Hooks,
        brief: Brief,
        terminal: &Terminal,
    ) -> Result<Conversation> {
        let workspace = self.share(caller).await?;
        let briefing = Briefing::for_session(caller, brief, &provider).await?;
        let env = briefing.sandbox_env(&caller.host, &workspace.site.repo.dir, &provider).await?;
        let venue = Venue::in_worktree(workspace, self.plan(provider, env, hooks)).await?;
        converse::converse(caller, venue, &briefing, terminal, Manner::Framed).await
    }

    pub async fn create_sandbox(
        &self,
        caller: &Caller,
        provider: Provider,
        mut setup: Setup,
    ) -> Result<OpenSandbox> {
        let report = Reporter::silent(Arc::clone(&caller.console));
        let mut workspace = self.share(caller).await?;
        let hold = workspace.site.hold(SANDBOX_HOLDER)?;
        workspace.site.timeouts = setup.timeouts;
        if provider.tag == Tag::Isolated {
            setup.copy.splice(..0, self.copies.clone());
        }
        setup.hooks.worktree_ready.clear();
        OpenSandbox::start(caller, workspace, hold, provider, setup, &report).await
    }

    /// The path, if the worktree is kept for the work in it.
    pub async fn close(&self, caller: &Caller) -> Option<PathBuf> {
        let mut workspace = self.workspace.write().await;
        close(workspace.take()?, &Reporter::silent(Arc::clone(&caller.console))).await
    }

    fn plan(&self, provider: Provider, env: Env, hooks: Hooks) -> Plan {
        Plan::new(
            provider,
            env,
            Setup { hooks, copy: self.copies.clone(), timeouts: self.timeouts },
        )
    }

    async fn share(&self, caller: &Caller) -> Result<Workspace> {
        let mut shared =
            self.workspace.read().await.as_ref().ok_or_else(|| closed("worktree"))?.share()?;
        shared.site.host = Arc::clone(&caller.host);
        Ok(shared)
    }
}

const SANDBOX_HOLDER: &str = "an open sandbox";

pub struct OpenSandbox {
    pub facts: Facts,
    provider: Provider,
    sandbox_env: Env,
    /// Calls read it, so closing waits for them to stop.
    open: RwLock<Option<Open>>,
    closing: Cancel,
    /// Whether `exec` may have made work that only closing fetches.
    has_executed: AtomicBool,
}

struct Open {
    workspace: Workspace,
    station: Arc<Station>,
    _hold: Option<Lock>,
}

impl OpenSandbox {
    pub async fn create(caller: &Caller, place: Placement, provider: Provider) -> Result<Self> {
        let report = Reporter::silent(Arc::clone(&caller.console));
        let site = Site::open(caller, place.dir(&caller.host)?, &place, None).await?;
        let hold = site.hold(SANDBOX_HOLDER)?;
        let mut workspace = Workspace::open(&site, true, &report, &caller.cancel).await?;
        workspace.mention_at_exit();
        Self::start(caller, workspace, hold, provider, place.setup, &report).await
    }

    pub(super) async fn start(
        caller: &Caller,
        mut workspace: Workspace,
        hold: Option<Lock>,
        provider: Provider,
        setup: Setup,
        report: &Reporter,
    ) -> Result<Self> {
        let mut plan = Plan::new(provider, Env::new(), setup);
        let started = async {
            plan.env = provider_env(&caller.host, &workspace.site.repo.dir, &plan.provider).await?;
            let hooks = &plan.setup.hooks;
            workspace
                .furnish(plan.worktree_copies(), &hooks.worktree_ready, report, &caller.cancel)
                .await?;
            let station = Station::start(&workspace, &plan, report, &caller.cancel).await?;
            if let Err(error) = station.run_hooks(hooks, HostHooks::InOrder, &caller.cancel).await {
                station.stop(report).await;
                return Err(error);
            }
            Ok(Arc::new(station))
        };
        match started.await {
            Ok(station) => Ok(Self {
                facts: Facts::of(&workspace, station.sandbox.info().id.clone()),
                provider: plan.provider,
                sandbox_env: plan.env,
                open: RwLock::new(Some(Open { workspace, station, _hold: hold })),
                closing: Cancel::new(),
                has_executed: AtomicBool::new(false),
            }),
            Err(error) => {
                let error = Secrets::among([&plan.env, &caller.host.env]).hide_in(error);
                Err(give_up(workspace, error, report).await)
            }
        }
    }

    pub async fn run(&self, caller: &Caller, brief: Brief, looping: Looping) -> Result<RunResult> {
        let open = self.open.read().await;
        let open = open.as_ref().ok_or_else(|| closed("sandbox"))?;
        let briefing = Briefing::for_loop(
            caller,
            brief,
            &looping,
            self.provider.tag,
            &open.workspace.site.repo.dir,
        )
        .await?;
        let venue = self.venue(open, &briefing).await?;
        self.until_closed(caller, Box::pin(iterate(caller, venue, &briefing, &looping))).await
    }

    pub async fn interactive(
        &self,
        caller: &Caller,
        brief: Brief,
        terminal: &Terminal,
    ) -> Result<Conversation> {
        let open = self.open.read().await;
        let briefing = Briefing::for_session(caller, brief, &self.provider).await?;
        let venue = self.venue(open.as_ref().ok_or_else(|| closed("sandbox"))?, &briefing).await?;
        self.until_closed(
            caller,
            Box::pin(converse::converse(caller, venue, &briefing, terminal, Manner::Bare)),
        )
        .await
    }

    pub async fn exec(&self, caller: &Caller, mut exec: Exec) -> Result<Output> {
        let open = self.open.read().await;
        let station = &open.as_ref().ok_or_else(|| closed("sandbox"))?.station;
        self.has_executed.store(true, Ordering::SeqCst);
        exec.cwd.get_or_insert_with(|| station.cwd.clone());
        self.until_closed(caller, station.sandbox.exec(exec, &caller.cancel)).await
    }

    /// Stops calls in progress. Returns the path, if the worktree is kept for the work in it.
    pub async fn close(&self, caller: &Caller) -> Result<Option<PathBuf>> {
        self.closing.cancel();
        let mut open = self.open.write().await;
        let Some(Open { workspace, station, _hold }) = open.take() else { return Ok(None) };
        let report = Reporter::silent(Arc::clone(&caller.console));
        let handed_back = station.hand_back(&workspace, &report, &caller.cancel).await;
        station.stop(&report).await;
        let kept = close(workspace, &report).await;
        match handed_back {
            Err(error) if self.has_executed.load(Ordering::SeqCst) => return Err(error),
            // A run's work is back already, or that run has failed for it.
            Err(error) => report.notice(&error.message),
            Ok(()) => {}
        }
        Ok(kept)
    }

    pub(super) async fn station(&self) -> Result<Arc<Station>> {
        Ok(Arc::clone(&self.open.read().await.as_ref().ok_or_else(|| closed("sandbox"))?.station))
    }

    async fn venue(&self, open: &Open, briefing: &Briefing) -> Result<Venue> {
        let env = briefing.command_env(&self.provider)?;
        let plan = Plan::new(self.provider.clone(), self.sandbox_env.clone(), Setup::default());
        Venue::in_sandbox(open.workspace.share()?, Arc::clone(&open.station), plan, env).await
    }

    async fn until_closed<T>(
        &self,
        caller: &Caller,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut call = std::pin::pin!(call);
        if let Some(result) = self.closing.run_until_cancelled(&mut call).await {
            return result;
        }
        caller.cancel.cancel();
        call.await.map_err(|error| {
            if error.is_aborted() {
                Error { fields: error.fields, ..closed("sandbox") }
            } else {
                error
            }
        })
    }
}

fn closed(handle: &str) -> Error {
    Error::plain(format!("The {handle} is closed. Create a new one to carry on."))
}

async fn close(workspace: Workspace, report: &Reporter) -> Option<PathBuf> {
    let kept = workspace.close(report).await;
    if let Some(kept) = kept.as_ref().filter(|kept| kept.reason.is_some()) {
        report.notice(&kept.notice(PRESERVED));
    }
    kept.map(|kept| kept.path)
}

/// Closes a workspace whose handle will never exist.
async fn give_up(workspace: Workspace, error: Error, report: &Reporter) -> Error {
    let Some(kept) = workspace.close(report).await else { return error };
    report.notice(&kept.notice(PRESERVED));
    error.with_fields(serde_json::json!({ "preservedWorktreePath": kept.path }))
}
