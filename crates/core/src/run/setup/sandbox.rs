//! A sandbox, started on a workspace and made ready for an agent.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;

use crate::cancel::{Cancel, Timeout, try_join_cancelling};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Reporter, tail};
use crate::git::TamperGuard;
use crate::process::{Env, ProcessScope};
use crate::prompt::Prompt;
use crate::run::isolation;
use crate::run::options::{Hooks, SetupOptions};
use crate::run::setup::branches::BranchPlan;
use crate::run::setup::hooks::exec_failed;
use crate::run::setup::worktree::WorkingTree;
use crate::run::watch::Watch;
use crate::sandbox::git_setup::GitSetup;
use crate::sandbox::{Exec, FileSharing, LaunchRequest, Provider, Sandbox, forward_notices};
use crate::state::Lock;
use crate::workspace::git_mounts;
use crate::workspace::synced::SyncedWorkspace;

/// What a container's first commands can exit with while it is still coming up.
const NOT_READY_CODES: [i32; 2] = [126, 137];

/// How host hooks relate to each other.
#[derive(Clone, Copy, PartialEq)]
pub enum HostHookOrder {
    Concurrent,
    Sequential,
}

/// How to start and prepare a sandbox.
pub struct SandboxSpec {
    pub provider: Provider,
    pub env: Env,
    pub setup: SetupOptions,
    pub interactive: bool,
}

impl SandboxSpec {
    pub fn new(provider: Provider, env: Env, setup: SetupOptions) -> Self {
        Self { provider, env, setup, interactive: false }
    }

    /// The paths for the worktree. An isolated sandbox is sent them directly instead.
    pub fn worktree_copies(&self) -> &[String] {
        if self.provider.files == FileSharing::Synced { &[] } else { &self.setup.copy }
    }
}

pub struct ActiveSandbox {
    pub inner: Arc<dyn Sandbox>,
    /// Where commands run, inside.
    pub cwd: String,
    /// Its `copyToWorktree`, which may have bypassed the worktree.
    pub copied: Vec<String>,
    site: BranchPlan,
    host_dir: PathBuf,
    /// What host hooks left running.
    scope: OnceLock<ProcessScope>,
    mirror: Option<SyncedWorkspace>,
    watch: Option<Watch>,
    /// Tells `sandcastle clean` that the sandbox has an owner.
    _lease: Option<Lock>,
}

impl ActiveSandbox {
    pub async fn start(
        workspace: &WorkingTree,
        plan: &SandboxSpec,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (repo, provider) = (&workspace.site.repo, &plan.provider);
        let git = GitSetup::new(repo, workspace.checkout(), provider.files).await?;
        let (mut mounts, mut lookout) = (Vec::new(), None);
        if provider.files == FileSharing::Mounted {
            let posted = lookout.insert(TamperGuard::new(repo, workspace.checkout()).await?);
            mounts =
                git_mounts::mounts(repo, workspace.checkout(), posted.nested(), workspace.root());
        }
        let (notices, noticed) = tokio::sync::mpsc::unbounded_channel();
        let request = LaunchRequest {
            repo: Some(Arc::clone(repo)),
            notices,
            host: Arc::clone(&workspace.site.host),
            worktree_path: workspace.root().into(),
            host_repo_path: repo.dir.clone(),
            mounts,
            env: git.env(&plan.env),
            git: Some(git.clone()),
            interactive: plan.interactive,
        };
        let lease = match provider.files {
            FileSharing::Host => None,
            _ => Some(repo.lease_sandbox(&provider.name, workspace.root(), cancel).await?),
        };
        let launch = |cancel| async move { provider.launcher.launch(request, &cancel).await };
        let what = match provider.files {
            FileSharing::Synced => format!("Isolated provider '{}' setup failed", provider.name),
            FileSharing::Host | FileSharing::Mounted => {
                format!("Provider '{}' create failed", provider.name)
            }
        };
        let limit = provider.launcher.start_timeout();
        let launched =
            forward_notices(noticed, |it| report.notice(it), limit.run(cancel, launch)).await;
        let launched = launched.map_err(|error| match *error.kind {
            ErrorKind::ContainerStartTimeout { .. } => error,
            _ => error.context(ErrorKind::SandboxStart, what),
        })?;
        let sandbox = launched.ok_or_else(|| {
            let message = format!(
                "Sandbox container start timed out after {limit} (provider '{}')",
                provider.name
            );
            Error::new(ErrorKind::ContainerStartTimeout { timeout_ms: limit.ms }, message)
        })?;

        let mut cwd = sandbox.info().workspace.clone();
        cwd.extend(repo.prefix.iter().map(|folder| format!("/{}", folder.to_string_lossy())));
        let mut station = Self {
            inner: sandbox,
            cwd,
            copied: plan.setup.copy.clone(),
            site: workspace.site.clone(),
            host_dir: workspace.dir(),
            scope: OnceLock::new(),
            mirror: None,
            _lease: lease,
            watch: lookout.map(|lookout| Watch::keep(&repo.host, lookout)),
        };
        let ready = async {
            if provider.files == FileSharing::Synced {
                station.mirror =
                    Some(isolation::fill(&station, workspace, &plan.setup, report, cancel).await?);
            }
            station.set_up_git(&git, workspace.site.timeouts.git_setup, cancel).await
        };
        if let Err(error) = ready.await {
            station.stop(report).await;
            return Err(error);
        }
        Ok(station)
    }

    /// Makes the worktree fit for the host's git: brings an isolated sandbox's work into it, or
    /// takes out what a sandbox that has it mounted has planted.
    pub async fn sync_out(
        &self,
        workspace: &WorkingTree,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        if let Some(watch) = &self.watch {
            watch.look(report).await;
        }
        match &self.mirror {
            Some(mirror) => isolation::drain(mirror, self, workspace, report, cancel).await,
            None => Ok(()),
        }
    }

    /// Gives an isolated sandbox what the host has changed since, and the commit `also`.
    pub async fn sync_in(
        &self,
        workspace: &WorkingTree,
        also: Option<&str>,
        cancel: &Cancel,
    ) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        let (host, worktree) = (&workspace.site.repo.host, workspace.worktree()?);
        let sent = mirror.sync_on(host, worktree, also, &*self.inner, cancel).await;
        sent.map_err(|error| error.context(ErrorKind::Sync, "Could not update the sandbox's files"))
    }

    /// Gives an isolated sandbox the branches and tags that `prompt` names, if it may lack them.
    pub async fn sync_refs(
        &self,
        workspace: &WorkingTree,
        prompt: &Prompt,
        cancel: &Cancel,
    ) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        let (host, worktree) = (&workspace.site.repo.host, workspace.worktree()?);
        let is_named = |name: &str| prompt.mentions(name);
        let sent = mirror.share(host, worktree, is_named, &*self.inner, cancel).await;
        sent.map_err(|error| error.context(ErrorKind::Sync, "Could not send the prompt's branches"))
    }

    async fn set_up_git(&self, git: &GitSetup, limit: Timeout, cancel: &Cancel) -> Result<()> {
        let info = self.inner.info();
        if info.git_is_set_up {
            return Ok(());
        }
        let command = git.script(&info.workspace, &self.site.host.home());
        let mut retries = 2;
        loop {
            let exec = Exec { cwd: Some(info.workspace.clone()), ..Exec::new(&command) };
            let ran = limit
                .run(cancel, |cancel| async move { self.inner.exec(exec, &cancel).await })
                .await;
            let Some(output) = ran.map_err(|error| exec_failed(error, &command))? else {
                let message = format!(
                    "Git command timed out after {limit}: setting up git in the sandbox. \
                     Raise timeouts.gitSetupMs."
                );
                return Err(Error::new(
                    ErrorKind::GitSetupTimeout { timeout_ms: limit.ms, command },
                    message,
                ));
            };
            match output.exit_code {
                0 => return Ok(()),
                code if retries > 0 && NOT_READY_CODES.contains(&code) => retries -= 1,
                code => {
                    let headline =
                        format!("Command failed (exit {code}): setting up git in the sandbox");
                    let kind = ErrorKind::Exec { command, exit_code: Some(code) };
                    return Err(Error::new(kind, tail::with_output(&headline, &output)));
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Runs the `onSandboxReady` hooks of both sides, side by side.
    pub async fn run_hooks(
        &self,
        hooks: &Hooks,
        order: HostHookOrder,
        cancel: &Cancel,
    ) -> Result<()> {
        let siblings = &cancel.child_token();
        let lane_length = if order == HostHookOrder::Sequential { usize::MAX } else { 1 };
        let mut lanes = Vec::new();
        for lane in hooks.host_ready.chunks(lane_length) {
            let scope = self.scope.get_or_init(|| ProcessScope::new(&self.site.host));
            let in_turn = async move {
                for hook in lane {
                    hook.run_on_host(&self.site.host, &self.host_dir, scope, siblings).await?;
                }
                Ok(())
            };
            lanes.push(in_turn.boxed());
        }
        for hook in &hooks.sandbox_ready {
            lanes.push(hook.run_in(&*self.inner, &self.cwd, siblings).boxed());
        }
        let ran = try_join_cancelling(siblings, lanes).await;
        if !hooks.host_ready.is_empty() {
            self.site.repo.approve_settings().await?;
        }
        ran.map(drop)
    }

    /// A sandbox that won't close is no reason to fail work that is done.
    pub async fn stop(&self, report: &Reporter) {
        let host_side = async {
            if let Some(scope) = self.scope.get() {
                scope.close().await;
            }
        };
        if let (Err(error), ()) = tokio::join!(self.inner.close(), host_side) {
            report.notice(&format!("The sandbox could not be closed: {error}"));
        }
        if let Some(watch) = &self.watch {
            watch.end(report).await;
        }
    }
}
