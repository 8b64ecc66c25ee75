//! `createWorktree()` and `createSandbox()`: a worktree or a sandbox that lasts across calls.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{RwLock, RwLockReadGuard};

use super::caller::Caller;
use super::interactive::interactive_in;
use super::options::{Hooks, LoopOptions, PromptOptions, SetupOptions, Timeouts, WorktreeOptions};
use super::reporting::UnqueuedRun;
use super::result::{HandleInfo, InteractiveResult, PartialResult, RunFailure, RunResult};
use super::scope::RunScope;
use super::setup::{
    self, ActiveSandbox, BranchPlan, LoadedPrompt, OpenMode, PRESERVED, SandboxSpec, WorkingTree,
    load_interactive, load_unattended,
};
use super::unattended::run_in;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::events::Reporter;
use crate::process::{Env, Output, Terminal};
use crate::sandbox::{Exec, Provider};
use crate::state::Lock;
use crate::{secrets, workspace};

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
        let mode = OpenMode { has_branch_lock: false, may_fetch: true };
        let mut tree = WorkingTree::open(caller.context(report), &branches, mode).await?;
        let SetupOptions { copy, hooks, timeouts } = options.setup;
        tree.copied_paths.clone_from(&copy);
        let prepare = setup::prepare_worktree(caller.context(report), &tree, &copy, &hooks);
        if let Err(error) = prepare.await {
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
        let (dir, unqueued) =
            (tree.branches.repo.dir.clone(), UnqueuedRun::new(&prompt, &provider));
        let steps = async {
            let prompt = load_unattended(caller, prompt, &options, &provider, &dir, false).await?;
            Ok((call_scope(caller, tree, provider, hooks, &prompt).await?, prompt))
        };
        let (scope, prompt) = unqueued.prepare(caller, &dir, steps).await?;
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
        let (dir, unqueued) =
            (tree.branches.repo.dir.clone(), UnqueuedRun::new(&prompt, &provider));
        let steps = async {
            let prompt = load_interactive(caller, prompt).await?;
            Ok((call_scope(caller, tree, provider, hooks, &prompt).await?, prompt))
        };
        let (scope, prompt) = unqueued.prepare(caller, &dir, steps).await?;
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
    Ok(RunScope::reusing(tree, None, SandboxSpec::new(provider, env, setup)))
}

/// How the branch lock's holder is named to a run that is refused the branch.
const LOCK_HOLDER: &str = "an open sandbox";

pub struct OpenSandbox {
    pub info: HandleInfo,
    provider: Provider,
    /// `None` once closed. Calls hold the read lock, so closing waits for them to stop.
    resources: RwLock<Option<Resources>>,
    closing: Cancel,
    /// Whether `exec` may have made work that only closing syncs out.
    has_executed: AtomicBool,
}

struct Resources {
    tree: WorkingTree,
    sandbox: Arc<ActiveSandbox>,
    _branch_lock: Option<Lock>,
}

impl OpenSandbox {
    pub async fn create(
        caller: &Caller,
        options: WorktreeOptions,
        provider: Provider,
    ) -> Result<Self, RunFailure> {
        let (dir, report) = (options.dir(&caller.host).await?, caller.notice_reporter());
        let branches = BranchPlan::resolve(caller, dir, &options, None).await?;
        let branch_lock = branches.lock_branch(LOCK_HOLDER)?;
        let mode = OpenMode { has_branch_lock: true, may_fetch: true };
        let mut tree = WorkingTree::open(caller.context(&report), &branches, mode).await?;
        tree.notify_at_exit();
        Self::start(caller, tree, branch_lock, provider, options.setup).await
    }

    /// Sets a sandbox up on `tree`. A failure closes `tree`.
    pub(super) async fn start(
        caller: &Caller,
        mut tree: WorkingTree,
        branch_lock: Option<Lock>,
        provider: Provider,
        setup: SetupOptions,
    ) -> Result<Self, RunFailure> {
        let report = caller.notice_reporter();
        let started = Box::pin(async {
            let context = caller.context(&report);
            let env = setup::provider_env(&caller.host, &tree.branches.repo.dir, &provider).await?;
            let spec = SandboxSpec::new(provider.clone(), env, setup);
            let spec = &SandboxSpec { serial_hooks: true, ..spec };
            tree.copied_paths.extend_from_slice(spec.worktree_copies());
            setup::prepare_worktree(context, &tree, spec.worktree_copies(), &spec.hooks).await?;
            let sandbox = ActiveSandbox::start(context, &tree, spec).await?;
            let prepared = setup::prepare_sandbox(context, &tree, &sandbox, spec).await;
            if prepared.is_err() {
                sandbox.stop(&report).await;
            }
            prepared.map(|()| sandbox)
        });
        let sandbox = match started.await {
            Ok(sandbox) => sandbox,
            Err(error) => return Err(creation_failed(tree, error, &report).await),
        };
        let (branch, sandbox_id) = (tree.branches.branch.clone(), sandbox.inner.info().id.clone());
        let info = HandleInfo { branch, worktree_path: tree.root().into(), sandbox_id };
        let resources = RwLock::new(Some(Resources { tree, sandbox, _branch_lock: branch_lock }));
        Ok(Self { info, provider, resources, closing: Cancel::new(), has_executed: false.into() })
    }

    pub async fn run(
        &self,
        caller: &Caller,
        prompt: PromptOptions,
        options: LoopOptions,
    ) -> Result<RunResult, RunFailure> {
        let resources = self.resources().await?;
        let (provider, dir) = (&self.provider, &resources.tree.branches.repo.dir);
        let unqueued = UnqueuedRun::new(&prompt, provider);
        let steps = async {
            let prompt = load_unattended(caller, prompt, &options, provider, dir, false).await?;
            Ok((self.scope(&resources, &prompt).await?, prompt))
        };
        let (scope, prompt) = unqueued.prepare(caller, dir, steps).await?;
        self.until_closed(caller, run_in(caller, scope, &prompt, &options)).await
    }

    pub async fn interactive(
        &self,
        caller: &Caller,
        prompt: PromptOptions,
        terminal: &Terminal,
    ) -> Result<InteractiveResult, RunFailure> {
        let resources = self.resources().await;
        let (prompt, resources) = (load_interactive(caller, prompt).await?, resources?);
        let scope = self.scope(&resources, &prompt).await?;
        self.until_closed(caller, interactive_in(caller, scope, &prompt, terminal)).await
    }

    pub async fn exec(&self, caller: &Caller, mut exec: Exec) -> Result<Output> {
        let resources = self.resources().await?;
        let (Resources { tree, sandbox, .. }, report) = (&*resources, caller.notice_reporter());
        self.has_executed.store(true, Ordering::SeqCst);
        exec.cwd.get_or_insert_with(|| sandbox.cwd.clone());
        let sync = sandbox.sync(caller.context(&report), tree);
        let exec = async {
            let output = sync.around(sandbox.inner.exec(exec, &caller.cancel)).await?;
            sync.workspace.after_exec(sync.context).await;
            Ok(output)
        };
        self.until_closed(caller, exec).await.map_err(|failure| failure.error)
    }

    /// Stops calls in progress. Returns the worktree's path, if it is kept for the work in it.
    pub async fn close(&self, caller: &Caller) -> Result<Option<PathBuf>> {
        self.closing.cancel();
        let mut resources = self.resources.write().await;
        let Some(Resources { tree, sandbox, _branch_lock }) = resources.take() else {
            return Ok(None);
        };
        let report = caller.notice_reporter();
        let synced = sandbox.sync(caller.context(&report), &tree).sync_out().await;
        sandbox.stop(&report).await;
        let kept = close_worktree(tree, &report).await;
        match synced {
            Err(error) if self.has_executed.load(Ordering::SeqCst) => return Err(error),
            // Each run has synced its own work out, or has failed for it.
            Err(error) => report.notice(&error.message),
            Ok(()) => {}
        }
        Ok(kept)
    }

    pub(super) async fn active_sandbox(&self) -> Result<Arc<ActiveSandbox>> {
        Ok(Arc::clone(&self.resources().await?.sandbox))
    }

    async fn resources(&self) -> Result<RwLockReadGuard<'_, Resources>> {
        RwLockReadGuard::try_map(self.resources.read().await, Option::as_ref)
            .map_err(|_| closed_error("sandbox"))
    }

    async fn scope(&self, resources: &Resources, prompt: &LoadedPrompt) -> Result<RunScope> {
        // The sandbox is running and its hooks have run, so only the agent's variables are new.
        let mut spec = SandboxSpec::new(self.provider.clone(), Env::new(), SetupOptions::default());
        spec.agent_env = prompt.command_env(&self.provider)?;
        let (tree, sandbox) = (resources.tree.share().await?, Arc::clone(&resources.sandbox));
        Ok(RunScope::reusing(tree, Some(sandbox), spec))
    }

    /// Runs `call`. If the handle is closed meanwhile, cancels it and waits for it to stop.
    async fn until_closed<T>(
        &self,
        caller: &Caller,
        call: impl Future<Output = Result<T, RunFailure>>,
    ) -> Result<T, RunFailure> {
        let mut call = Box::pin(call);
        if let Some(result) = self.closing.run_until_cancelled(&mut call).await {
            return result;
        }
        caller.cancel.cancel();
        call.await.map_err(|failure| match failure.error.is_aborted() {
            true => RunFailure { error: closed_error("sandbox"), ..failure },
            false => failure,
        })
    }
}

/// Returns the worktree's path, if it is kept for the work in it.
async fn close_worktree(tree: WorkingTree, report: &Reporter) -> Option<PathBuf> {
    let kept = tree.close(None, report).await?;
    if kept.reason.is_some() {
        report.notice(&kept.notice(PRESERVED));
    }
    Some(kept.path)
}

/// Closes the worktree of a handle whose set-up failed with `error`.
async fn creation_failed(tree: WorkingTree, error: Error, report: &Reporter) -> RunFailure {
    let kept = tree.close(None, report).await;
    kept.iter().for_each(|kept| report.notice(&kept.notice(PRESERVED)));
    let preserved_worktree_path = kept.map(|kept| kept.path);
    let partial = PartialResult { preserved_worktree_path, ..PartialResult::default() };
    RunFailure::new(secrets::redact_error(error), partial)
}

fn closed_error(handle: &str) -> Error {
    Error::plain(format!("The {handle} is closed. Create a new one to carry on."))
}
