//! `createWorktree()`: a worktree that lasts across calls, each with a sandbox of its own.

use std::path::PathBuf;
use std::sync::OnceLock;

use tokio::sync::RwLock;

use super::sandbox::{LOCK_HOLDER, OpenSandbox, close_worktree, closed_error, creation_failed};
use crate::error::Result;
use crate::process::Terminal;
use crate::run::interactive::interactive_in;
use crate::run::options::{
    Hooks, LoopOptions, PromptOptions, SetupOptions, Timeouts, WorktreeOptions,
};
use crate::run::scope::{Reuse, RunScope};
use crate::run::setup::{self, BranchPlan, LoadedPrompt, OpenMode, SandboxSpec, WorkingTree};
use crate::run::unattended::run_in;
use crate::run::{Caller, HandleInfo, InteractiveResult, RunFailure, RunResult};
use crate::sandbox::Provider;
use crate::workspace;

pub struct OpenWorktree {
    pub info: HandleInfo,
    /// The defaults for sandboxes made from it.
    pub timeouts: Timeouts,
    /// `None` once closed.
    tree: RwLock<Option<WorkingTree>>,
}

impl OpenWorktree {
    pub async fn create(caller: &Caller, options: WorktreeOptions) -> Result<Self, RunFailure> {
        let (dir, report) = (options.dir(&caller.host).await?, &caller.notice_reporter());
        let branches = BranchPlan::resolve(caller, dir, &options, None).await?;
        let mode = OpenMode { has_branch_lock: false, follows_remote: branches.follows_remote };
        let mut tree = WorkingTree::open(&branches, &options, mode, caller.context(report)).await?;
        let SetupOptions { copy, hooks, timeouts } = options.setup;
        let (context, hooks) = (caller.context(report), &hooks.worktree_ready);
        if let Err(error) = setup::prepare_worktree(context, &mut tree, &copy, hooks).await {
            // A host hook is not given `.env`, but may have printed it. Reading registers its secrets.
            setup::read_dotenv(&caller.host, &branches.repo.dir).await.ok();
            return Err(creation_failed(tree, error, report).await);
        }
        let (branch, worktree_path) = (branches.branch.clone(), tree.root().into());
        let info = HandleInfo { branch, worktree_path, sandbox_id: None };
        Ok(Self { info, timeouts, tree: RwLock::new(Some(tree)) })
    }

    pub async fn run(
        &self,
        caller: &Caller,
        provider: Provider,
        hooks: Hooks,
        prompt: PromptOptions,
        options: LoopOptions,
    ) -> Result<RunResult, RunFailure> {
        let tree = self.share().await?;
        let dir = &tree.branches.repo.dir;
        let prompt =
            LoadedPrompt::for_unattended(caller, prompt, &options, &provider, dir, false).await?;
        let scope = call_scope(caller, tree, provider, hooks, &prompt).await?;
        Box::pin(run_in(caller, scope, &prompt, &options)).await
    }

    pub async fn interactive(
        &self,
        caller: &Caller,
        provider: Provider,
        hooks: Hooks,
        prompt: PromptOptions,
        terminal: &Terminal,
    ) -> Result<InteractiveResult, RunFailure> {
        let tree = self.share().await?;
        let prompt = LoadedPrompt::for_interactive(caller, prompt).await?;
        let scope = call_scope(caller, tree, provider, hooks, &prompt).await?;
        Box::pin(interactive_in(caller, scope, &prompt, terminal)).await
    }

    pub async fn create_sandbox(
        &self,
        caller: &Caller,
        provider: Provider,
        mut setup: SetupOptions,
    ) -> Result<OpenSandbox, RunFailure> {
        let mut tree = self.share().await?;
        let branch_lock = tree.branches.lock_branch(LOCK_HOLDER)?;
        tree.timeouts = setup.timeouts;
        if !workspace::shares_files(&provider) {
            setup.copy.splice(..0, tree.copied_paths.clone());
        }
        setup.hooks.worktree_ready.clear();
        OpenSandbox::start(caller, tree, branch_lock, provider, setup).await
    }

    /// Returns the worktree's path, if it is kept for the work in it.
    pub async fn close(&self, caller: &Caller) -> Option<PathBuf> {
        let mut tree = self.tree.write().await;
        close_worktree(tree.take()?, &caller.notice_reporter()).await
    }

    async fn share(&self) -> Result<WorkingTree> {
        self.tree.read().await.as_ref().ok_or_else(|| closed_error("worktree"))?.share().await
    }
}

async fn call_scope(
    caller: &Caller,
    tree: WorkingTree,
    provider: Provider,
    hooks: Hooks,
    prompt: &LoadedPrompt,
) -> Result<RunScope> {
    let env = prompt.sandbox_env(&caller.host, &tree.branches.repo.dir, &provider).await?;
    // A sandbox that can't see the worktree needs its own copy of `copyToWorktree`.
    let setup = SetupOptions { hooks, copy: tree.copied_paths.clone(), timeouts: tree.timeouts };
    let spec = SandboxSpec::new(provider, env, setup);
    Ok(RunScope::new(spec, Reuse::Worktree(tree, OnceLock::new())))
}
