//! Starting a sandbox on a working tree, and stopping it.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures_util::future::OptionFuture;
use tokio_util::sync::DropGuard;

use super::branches::BranchPlan;
use super::egress;
use super::worktree::WorkingTree;
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Reporter, tail};
use crate::git::private::FolderRequest;
use crate::process::{Env, ProcessScope};
use crate::run::caller::RunContext;
use crate::run::exec::exec_failed;
use crate::run::options::{Hooks, SetupOptions};
use crate::sandbox::egress::{AgentEnv, SandboxEgress};
use crate::sandbox::git_setup::GitSetup;
use crate::sandbox::{
    Capabilities, Exec, FileSharing, LaunchRequest, Provider, Sandbox, forward_notices,
};
use crate::state::{Lock, SandboxLease};
use crate::workspace::{self, AttachOptions, Workspace, WorkspaceContext, WorkspaceSync};

/// What a container's first commands can exit with while it is still coming up.
const NOT_READY_CODES: [i32; 2] = [126, 137];
const NOT_READY_RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(250)).with_max_times(2);

/// How to start and prepare a sandbox.
pub struct SandboxSpec {
    pub provider: Provider,
    pub env: Env,
    /// The agent's own variables, if `env` lacks them. Each of its commands gets them instead.
    pub agent_env: Env,
    pub hooks: Hooks,
    /// Whether the host's `onSandboxReady` hooks wait for each other.
    pub serial_hooks: bool,
    /// `copyToWorktree`.
    pub copy: Vec<String>,
    pub interactive: bool,
    /// The name of the agent that is to work there, once that is known.
    pub agent: Option<String>,
}

impl SandboxSpec {
    pub fn new(provider: Provider, env: Env, setup: SetupOptions) -> Self {
        let (SetupOptions { hooks, copy, .. }, agent_env) = (setup, Env::new());
        Self {
            provider,
            env,
            agent_env,
            hooks,
            serial_hooks: false,
            copy,
            interactive: false,
            agent: None,
        }
    }

    /// The paths to copy into the worktree, where the sandbox sees them.
    pub fn worktree_copies(&self) -> &[String] {
        if workspace::shares_files(&self.provider) { &self.copy } else { &[] }
    }

    /// The paths to send straight to a sandbox that can't see the worktree.
    pub fn sandbox_copies(&self) -> &[String] {
        if workspace::shares_files(&self.provider) { &[] } else { &self.copy }
    }
}

/// A running sandbox that has the repository.
pub struct ActiveSandbox {
    pub inner: Arc<dyn Sandbox>,
    pub capabilities: Capabilities,
    pub workspace: Box<dyn Workspace>,
    pub egress: Option<Arc<SandboxEgress>>,
    /// Closes the proxy, which ends the relay and so lets go of the sandbox.
    _proxy: Option<DropGuard>,
    /// Where commands run, inside.
    pub cwd: String,
    /// Its `copyToWorktree`, which may have bypassed the worktree.
    pub copied_paths: Vec<String>,
    /// If so, its programs and its home folder may have been changed.
    pub has_had_agent: AtomicBool,
    /// What the host's `onSandboxReady` hooks left running.
    pub(super) hook_processes: OnceLock<ProcessScope>,
    /// Tells `sandcastle clean` that the sandbox has a live owner.
    _lease: Option<Lock>,
}

impl ActiveSandbox {
    /// Launches the sandbox, gives it the files and sets git up in it. A failure stops it again.
    pub async fn start(
        context @ RunContext { host, report, cancel }: RunContext<'_>,
        tree: &WorkingTree,
        spec: &SandboxSpec,
    ) -> Result<Arc<Self>> {
        let (repo, provider) = (&tree.branches.repo, &spec.provider);
        let capabilities = provider.capabilities();
        let git = GitSetup::new(repo, tree.checkout(), capabilities.files).await?;
        let (mut egress, mut env) = (None, spec.env.clone());
        if let Some(options) = provider.egress() {
            let create = egress::create(
                options,
                tree,
                spec.agent.as_deref(),
                &spec.env,
                spec.sandbox_copies(),
            );
            (egress, env) = Box::pin(create).await.map(|(egress, env)| (Some(egress), env))?;
        }
        let _proxy = egress.as_ref().map(|egress| egress.proxy.closed.clone().drop_guard());
        let acquire = SandboxLease::acquire(&repo.locks, &provider.name, tree.root(), cancel);
        let _lease = if capabilities.is_confined { Some(acquire.await?) } else { None };
        let BranchPlan { branch, origin, carry_over, .. } = &*tree.branches;
        let (checkout, target) = (tree.checkout(), origin.branch.as_deref());
        let folder = FolderRequest { checkout, branch, target, carry_over };
        let workspace = workspace::create(provider, repo, folder, tree.root(), report).await?;
        let (notices, received) = tokio::sync::mpsc::unbounded_channel();
        let request = LaunchRequest {
            repo: Some(Arc::clone(repo)),
            notices,
            host: Arc::clone(host),
            worktree_path: tree.root().into(),
            host_repo_path: repo.dir.clone(),
            mounts: workspace.mounts(),
            env: git.env(&env),
            egress: egress.clone(),
            git: Some(git.clone()),
            interactive: spec.interactive,
        };
        let launch = launch(provider, request, cancel);
        let inner = match forward_notices(received, |notice| report.notice(notice), launch).await {
            Ok(inner) => inner,
            Err(error) => {
                workspace.detach(report, true).await;
                return Err(error);
            }
        };

        let mut cwd = inner.info().workspace.clone();
        cwd.extend(repo.prefix.iter().map(|folder| format!("/{}", folder.to_string_lossy())));
        let (copied_paths, hook_processes) = (spec.copy.clone(), OnceLock::new());
        let sandbox = Self {
            inner,
            capabilities,
            workspace,
            egress,
            _proxy,
            cwd,
            copied_paths,
            has_had_agent: AtomicBool::new(false),
            hook_processes,
            _lease,
        };
        let options = AttachOptions {
            cwd: &sandbox.cwd,
            target_branch: target,
            copy: spec.sandbox_copies(),
            wants_submodules: tree.branches.options.submodules,
            timeout: tree.timeouts.worktree_create,
            copy_timeout: tree.timeouts.copy,
        };
        let ready = async {
            if let Some(egress) = &sandbox.egress {
                let connected =
                    Box::pin(egress.connect(&provider.name, &sandbox.inner, cancel)).await;
                connected.map_err(|error| {
                    error.context(ErrorKind::SandboxStart, "Cannot set egress up")
                })?;
            }
            sandbox.workspace.attach(sandbox.sync(context, tree).context, options).await?;
            set_up_git(context, &*sandbox.inner, &git, tree.timeouts.git_setup).await
        };
        if let Err(error) = ready.await {
            sandbox.stop(report).await;
            return Err(error);
        }
        Ok(Arc::new(sandbox))
    }

    /// Awaits `work`, and reports what `egress` refuses meanwhile.
    pub async fn reporting<T>(
        &self,
        report: &Reporter,
        work: Pin<Box<impl Future<Output = T>>>,
    ) -> T {
        match &self.egress {
            Some(egress) => egress.reporting(report, work).await,
            None => work.await,
        }
    }

    /// Lets `agent` work here. Returns the variables for its commands.
    pub async fn admit(
        &self,
        agent: &str,
        env: &AgentEnv,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Env> {
        match &self.egress {
            Some(egress) => Box::pin(egress.admit(agent, env, &*self.inner, report, cancel)).await,
            None => Ok(env.merged()),
        }
    }

    /// `command`, to be run in [`Self::cwd`].
    pub fn command(&self, command: &str) -> Exec {
        Exec { cwd: Some(self.cwd.clone()), ..Exec::new(command) }
    }

    /// [`Self::workspace`], as one call uses it.
    pub fn sync<'a>(
        &'a self,
        RunContext { report, cancel, .. }: RunContext<'a>,
        tree: &'a WorkingTree,
    ) -> WorkspaceSync<'a> {
        let (worktree, sandbox) = (tree.worktree.as_ref(), &self.inner);
        let context = WorkspaceContext { worktree, sandbox, report, cancel };
        WorkspaceSync { workspace: &*self.workspace, context }
    }

    /// Closes the sandbox and kills what its host hooks left running. A sandbox that won't close is
    /// only a notice: it is no reason to fail work that is done.
    pub async fn stop(&self, report: &Reporter) {
        self.stop_during_sync(None, report).await;
    }

    /// Like [`Self::stop`], beside a sync out that cancels `synced` when it ends. Only a sandbox that
    /// has its own copy of the files must stay for that.
    pub async fn stop_during_sync(&self, synced: Option<&Cancel>, report: &Reporter) {
        let sync_end = || OptionFuture::from(synced.map(Cancel::cancelled));
        if self.capabilities.files == FileSharing::Synced {
            sync_end().await;
        }
        let kill_hooks = OptionFuture::from(self.hook_processes.get().map(ProcessScope::close));
        let (closed, _) = tokio::join!(self.inner.close(), kill_hooks);
        self.egress.iter().for_each(|egress| egress.close(report));
        if let Err(error) = &closed {
            report.notice(&format!("The sandbox could not be closed: {error}"));
        }
        sync_end().await;
        self.workspace.detach(report, closed.is_ok()).await;
    }
}

async fn launch(
    provider: &Provider,
    request: LaunchRequest,
    cancel: &Cancel,
) -> Result<Arc<dyn Sandbox>> {
    let (name, timeout) = (&provider.name, provider.launcher.start_timeout());
    let launch = |cancel| async move { provider.launcher.launch(request, &cancel).await };
    match timeout.run(cancel, launch).await {
        Ok(Some(sandbox)) => Ok(sandbox),
        Ok(None) => Err(Error::new(
            ErrorKind::ContainerStartTimeout { timeout_ms: timeout.ms },
            format!("Sandbox container start timed out after {timeout} (provider '{name}')"),
        )),
        Err(error) if matches!(*error.kind, ErrorKind::ContainerStartTimeout { .. }) => Err(error),
        Err(error) => {
            let title = match workspace::shares_files(provider) {
                true => format!("Provider '{name}' create failed"),
                false => format!("Isolated provider '{name}' setup failed"),
            };
            Err(error.context(ErrorKind::SandboxStart, title))
        }
    }
}

async fn set_up_git(
    RunContext { host, cancel, .. }: RunContext<'_>,
    sandbox: &dyn Sandbox,
    git: &GitSetup,
    timeout: Timeout,
) -> Result<()> {
    let info = sandbox.info();
    if info.git_is_set_up {
        return Ok(());
    }
    let script = &git.script(&info.workspace, &host.home());
    let attempt = || async move {
        let exec = Exec { cwd: Some(info.workspace.clone()), ..Exec::new(script) };
        let run = |cancel| async move { sandbox.exec(exec, &cancel).await };
        let (command, step) = (script.clone(), "setting up git in the sandbox");
        match timeout.run(cancel, run).await.map_err(|error| exec_failed(error, script))? {
            Some(output) if output.exit_code == 0 => Ok(()),
            Some(output) => {
                let headline = format!("Command failed (exit {}): {step}", output.exit_code);
                let kind = ErrorKind::Exec { command, exit_code: Some(output.exit_code) };
                Err(Error::new(kind, tail::with_output(&headline, &output)))
            }
            None => {
                let problem = format!("Git command timed out after {timeout}: {step}");
                let kind = ErrorKind::GitSetupTimeout { timeout_ms: timeout.ms, command };
                Err(Error::new(kind, format!("{problem}. Raise timeouts.gitSetupMs.")))
            }
        }
    };
    let is_not_ready = |error: &Error| match *error.kind {
        ErrorKind::Exec { exit_code: Some(code), .. } => NOT_READY_CODES.contains(&code),
        _ => false,
    };
    attempt.retry(NOT_READY_RETRIES).when(is_not_ready).await
}
