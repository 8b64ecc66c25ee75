//! A sandbox that lasts across calls.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::RwLock;

use super::{HandleInfo, SANDBOX_HOLDER, close, closed, give_up};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::events::Reporter;
use crate::process::{Env, Output, Terminal};
use crate::run::Caller;
use crate::run::interactive::{self, InteractiveResult, Manner};
use crate::run::options::{LoopOptions, PromptOptions, SetupOptions, WorktreeOptions};
use crate::run::scope::RunScope;
use crate::run::setup::branches::BranchPlan;
use crate::run::setup::prompt::{LoadedPrompt, provider_env};
use crate::run::setup::sandbox::{ActiveSandbox, HostHookOrder, SandboxSpec};
use crate::run::setup::worktree::WorkingTree;
use crate::run::unattended::{RunResult, iterate};
use crate::sandbox::{Exec, Provider};
use crate::state::Lock;

pub struct OpenSandbox {
    pub info: HandleInfo,
    provider: Provider,
    sandbox_env: Env,
    /// Calls read it, so closing waits for them to stop.
    open: RwLock<Option<Open>>,
    closing: Cancel,
    /// Whether `exec` may have made work that only closing fetches.
    has_executed: AtomicBool,
}

struct Open {
    workspace: WorkingTree,
    station: Arc<ActiveSandbox>,
    _hold: Option<Lock>,
}

impl OpenSandbox {
    pub async fn create(
        caller: &Caller,
        place: WorktreeOptions,
        provider: Provider,
    ) -> Result<Self> {
        let report = caller.silent_reporter();
        let site = BranchPlan::open(caller, place.dir(&caller.host)?, &place, None).await?;
        let hold = site.lock_branch(SANDBOX_HOLDER)?;
        let mut workspace = WorkingTree::open(&site, true, &report, &caller.cancel).await?;
        workspace.mention_at_exit();
        Self::start(caller, workspace, hold, provider, place.setup, &report).await
    }

    pub(in crate::run) async fn start(
        caller: &Caller,
        mut workspace: WorkingTree,
        hold: Option<Lock>,
        provider: Provider,
        setup: SetupOptions,
        report: &Reporter,
    ) -> Result<Self> {
        let mut plan = SandboxSpec::new(provider, Env::new(), setup);
        let started = async {
            plan.env = provider_env(&caller.host, &workspace.site.repo.dir, &plan.provider).await?;
            let hooks = &plan.setup.hooks;
            workspace
                .prepare(plan.worktree_copies(), &hooks.worktree_ready, report, &caller.cancel)
                .await?;
            let station = ActiveSandbox::start(&workspace, &plan, report, &caller.cancel).await?;
            let prepared = station.prepare(
                &workspace,
                &plan,
                HostHookOrder::Sequential,
                report,
                &caller.cancel,
            );
            if let Err(error) = prepared.await {
                station.stop(report).await;
                return Err(error);
            }
            Ok(Arc::new(station))
        };
        match started.await {
            Ok(station) => Ok(Self {
                info: HandleInfo::of(&workspace, station.inner.info().id.clone()),
                provider: plan.provider,
                sandbox_env: plan.env,
                open: RwLock::new(Some(Open { workspace, station, _hold: hold })),
                closing: Cancel::new(),
                has_executed: AtomicBool::new(false),
            }),
            Err(error) => {
                let error = crate::secrets::redact_error(error);
                Err(give_up(workspace, error, report).await)
            }
        }
    }

    pub async fn run(
        &self,
        caller: &Caller,
        brief: PromptOptions,
        looping: LoopOptions,
    ) -> Result<RunResult> {
        let open = self.open.read().await;
        let open = open.as_ref().ok_or_else(|| closed("sandbox"))?;
        let briefing = LoadedPrompt::for_loop(
            caller,
            brief,
            &looping,
            self.provider.files,
            &open.workspace.site.repo.dir,
        )
        .await?;
        let venue = self.venue(open, &briefing).await?;
        self.until_closed(caller, Box::pin(iterate(caller, venue, &briefing, &looping))).await
    }

    pub async fn interactive(
        &self,
        caller: &Caller,
        brief: PromptOptions,
        terminal: &Terminal,
    ) -> Result<InteractiveResult> {
        let open = self.open.read().await;
        let briefing = LoadedPrompt::for_session(caller, brief).await?;
        let venue = self.venue(open.as_ref().ok_or_else(|| closed("sandbox"))?, &briefing).await?;
        self.until_closed(
            caller,
            Box::pin(interactive::converse(caller, venue, &briefing, terminal, Manner::Bare)),
        )
        .await
    }

    pub async fn exec(&self, caller: &Caller, mut exec: Exec) -> Result<Output> {
        let open = self.open.read().await;
        let station = &open.as_ref().ok_or_else(|| closed("sandbox"))?.station;
        self.has_executed.store(true, Ordering::SeqCst);
        exec.cwd.get_or_insert_with(|| station.cwd.clone());
        self.until_closed(caller, station.inner.exec(exec, &caller.cancel)).await
    }

    /// Stops calls in progress. Returns the path, if the worktree is kept for the work in it.
    pub async fn close(&self, caller: &Caller) -> Result<Option<PathBuf>> {
        self.closing.cancel();
        let mut open = self.open.write().await;
        let Some(Open { workspace, station, _hold }) = open.take() else { return Ok(None) };
        let report = caller.silent_reporter();
        let handed_back = station.sync_out(&workspace, &report, &caller.cancel).await;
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

    pub(in crate::run) async fn station(&self) -> Result<Arc<ActiveSandbox>> {
        Ok(Arc::clone(&self.open.read().await.as_ref().ok_or_else(|| closed("sandbox"))?.station))
    }

    async fn venue(&self, open: &Open, briefing: &LoadedPrompt) -> Result<RunScope> {
        let env = briefing.command_env(&self.provider)?;
        let plan = SandboxSpec::new(
            self.provider.clone(),
            self.sandbox_env.clone(),
            SetupOptions::default(),
        );
        RunScope::in_sandbox(open.workspace.share()?, Arc::clone(&open.station), plan, env).await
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
