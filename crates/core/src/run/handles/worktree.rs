//! A worktree that lasts across calls, each with a sandbox of its own.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::RwLock;

use super::{HandleInfo, OpenSandbox, SANDBOX_HOLDER, close, closed, give_up};
use crate::error::Result;
use crate::process::{Env, Terminal};
use crate::run::Caller;
use crate::run::interactive::{self, InteractiveResult, Manner};
use crate::run::options::{
    Hooks, LoopOptions, PromptOptions, SetupOptions, Timeouts, WorktreeOptions,
};
use crate::run::scope::RunScope;
use crate::run::setup::branches::BranchPlan;
use crate::run::setup::prompt::{LoadedPrompt, read_dotenv};
use crate::run::setup::sandbox::SandboxSpec;
use crate::run::setup::worktree::WorkingTree;
use crate::run::unattended::{RunResult, iterate};
use crate::sandbox::{FileSharing, Provider};

pub struct OpenWorktree {
    pub info: HandleInfo,
    /// The defaults for sandboxes made from it.
    pub timeouts: Timeouts,
    /// Its `copyToWorktree`, which each isolated sandbox needs a copy of too.
    copies: Vec<String>,
    workspace: RwLock<Option<WorkingTree>>,
}

impl OpenWorktree {
    pub async fn create(caller: &Caller, place: WorktreeOptions) -> Result<Self> {
        let report = caller.silent_reporter();
        let site = BranchPlan::open(caller, place.dir(&caller.host)?, &place, None).await?;
        let mut workspace = WorkingTree::open(&site, false, &report, &caller.cancel).await?;
        let SetupOptions { copy: copies, hooks, timeouts } = place.setup;
        if let Err(error) =
            workspace.prepare(&copies, &hooks.worktree_ready, &report, &caller.cancel).await
        {
            // A host hook is not given `.env`, but may have read it.
            read_dotenv(&caller.host, &site.repo.dir).await.ok();
            let error = crate::secrets::redact_error(error);
            return Err(give_up(workspace, error, &report).await);
        }
        Ok(Self {
            info: HandleInfo::of(&workspace, None),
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
        brief: PromptOptions,
        looping: LoopOptions,
    ) -> Result<RunResult> {
        let workspace = self.share(caller).await?;
        let dir = &workspace.site.repo.dir;
        let briefing = LoadedPrompt::for_loop(caller, brief, &looping, provider.files, dir).await?;
        let env = briefing.sandbox_env(&caller.host, dir, &provider).await?;
        let venue = RunScope::in_worktree(workspace, self.plan(provider, env, hooks)).await?;
        Box::pin(iterate(caller, venue, &briefing, &looping)).await
    }

    pub async fn interactive(
        &self,
        caller: &Caller,
        provider: Provider,
        hooks: Hooks,
        brief: PromptOptions,
        terminal: &Terminal,
    ) -> Result<InteractiveResult> {
        let workspace = self.share(caller).await?;
        let briefing = LoadedPrompt::for_session(caller, brief).await?;
        let env = briefing.sandbox_env(&caller.host, &workspace.site.repo.dir, &provider).await?;
        let venue = RunScope::in_worktree(workspace, self.plan(provider, env, hooks)).await?;
        interactive::converse(caller, venue, &briefing, terminal, Manner::Framed).await
    }

    pub async fn create_sandbox(
        &self,
        caller: &Caller,
        provider: Provider,
        mut setup: SetupOptions,
    ) -> Result<OpenSandbox> {
        let report = caller.silent_reporter();
        let mut workspace = self.share(caller).await?;
        let hold = workspace.site.lock_branch(SANDBOX_HOLDER)?;
        workspace.site.timeouts = setup.timeouts;
        if provider.files == FileSharing::Synced {
            setup.copy.splice(..0, self.copies.clone());
        }
        setup.hooks.worktree_ready.clear();
        OpenSandbox::start(caller, workspace, hold, provider, setup, &report).await
    }

    /// The path, if the worktree is kept for the work in it.
    pub async fn close(&self, caller: &Caller) -> Option<PathBuf> {
        let mut workspace = self.workspace.write().await;
        close(workspace.take()?, &caller.silent_reporter()).await
    }

    fn plan(&self, provider: Provider, env: Env, hooks: Hooks) -> SandboxSpec {
        SandboxSpec::new(
            provider,
            env,
            SetupOptions { hooks, copy: self.copies.clone(), timeouts: self.timeouts },
        )
    }

    async fn share(&self, caller: &Caller) -> Result<WorkingTree> {
        let mut shared =
            self.workspace.read().await.as_ref().ok_or_else(|| closed("worktree"))?.share()?;
        shared.site.host = Arc::clone(&caller.host);
        Ok(shared)
    }
}
