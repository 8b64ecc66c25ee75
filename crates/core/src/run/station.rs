//! A sandbox, started on a workspace and made ready for an agent.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;

use super::hooks::exec_failed;
use super::isolation;
use super::options::{Hooks, Setup};
use super::site::Site;
use super::watch::Watch;
use super::workspace::Workspace;
use crate::cancel::{Cancel, Limit, all_or_none};
use crate::error::{Error, Kind, Result};
use crate::process::{Env, Scope};
use crate::prompt::Prompt;
use crate::git::{Lookout}; use crate::state::{Lock};
use crate::events::{Reporter, tail};
use crate::sandbox::git_setup::GitSetup;
use crate::workspace::sync::Mirror;
use crate::sandbox::{Exec, Provider, Request, Sandbox, Tag, telling}; use crate::workspace::covers;

/// What a container's first commands can exit with while it is still coming up.
const NOT_READY_CODES: [i32; 2] = [126, 137];

/// How host hooks relate to each other.
#[derive(Clone, Copy, PartialEq)]
pub enum HostHooks {
    Together,
    InOrder,
}

/// How to start and prepare a sandbox.
pub struct Plan {
    pub provider: Provider,
    pub env: Env,
    pub setup: Setup,
    pub interactive: bool,
}

impl Plan {
    pub fn new(provider: Provider, env: Env, setup: Setup) -> Self {
        Self { provider, env, setup, interactive: false }
    }

    /// The paths for the worktree. An isolated sandbox is sent them directly instead.
    pub fn worktree_copies(&self) -> &[String] {
        if self.provider.tag == Tag::Isolated { &[] } else { &self.setup.copy }
    }
}

pub struct Station {
    pub sandbox: Arc<dyn Sandbox>,
    /// Where commands run, inside.
    pub cwd: String,
    /// Its `copyToWorktree`, which may have bypassed the worktree.
    pub copied: Vec<String>,
    site: Site,
    host_dir: PathBuf,
    /// What host hooks left running.
    scope: OnceLock<Scope>,
    mirror: Option<Mirror>,
    watch: Option<Watch>,
    /// Tells `sandcastle clean` that the sandbox has an owner.
    _lease: Option<Lock>,
}

impl Station {
    pub async fn start(
        workspace: &Workspace,
        plan: &Plan,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (repo, provider) = (&workspace.site.repo, &plan.provider);
        let git = GitSetup::new(repo, workspace.checkout(), provider.tag).await?;
        let (mut mounts, mut lookout) = (Vec::new(), None);
        if provider.tag == Tag::BindMount {
            let posted = lookout.insert(Lookout::post(repo, workspace.checkout()).await?);
            mounts = covers::mounts(repo, workspace.checkout(), posted.nested(), workspace.root());
        }
        let (notices, noticed) = tokio::sync::mpsc::unbounded_channel();
        let request = Request {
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
        let lease = match provider.tag {
            Tag::None => None,
            _ => Some(repo.lease_sandbox(&provider.name, workspace.root(), cancel).await?),
        };
        let launch = |cancel| async move { provider.launcher.launch(request, &cancel).await };
        let what = match provider.tag {
            Tag::Isolated => format!("Isolated provider '{}' setup failed", provider.name),
            Tag::None | Tag::BindMount => format!("Provider '{}' create failed", provider.name),
        };
        let limit = provider.launcher.start_limit();
        let launched = telling(noticed, |it| report.notice(it), limit.run(cancel, launch)).await;
        let launched = launched.map_err(|error| match *error.kind {
            Kind::ContainerStartTimeout { .. } => error,
            _ => error.during(Kind::SandboxStart, what),
        })?;
        let sandbox = launched.ok_or_else(|| {
            let message = format!(
                "Sandbox container start timed out after {limit} (provider '{}')",
                provider.name
            );
            Error::new(Kind::ContainerStartTimeout { timeout_ms: limit.ms }, message)
        })?;

        let mut cwd = sandbox.info().workspace.clone();
        cwd.extend(repo.prefix.iter().map(|folder| format!("/{}", folder.to_string_lossy())));
        let mut station = Self {
            sandbox,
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
            if provider.tag == Tag::Isolated {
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
    pub async fn hand_back(
        &self,
        workspace: &Workspace,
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
    pub async fn hand_over(
        &self,
        workspace: &Workspace,
        also: Option<&str>,
        cancel: &Cancel,
    ) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        let (host, worktree) = (&workspace.site.repo.host, workspace.worktree()?);
        let sent = mirror.sync_on(host, worktree, also, &*self.sandbox, cancel).await;
        sent.map_err(|error| error.during(Kind::Sync, "Could not update the sandbox's files"))
    }

    /// Gives an isolated sandbox the branches and tags that `prompt` names, if it may lack them.
    pub async fn share(
        &self,
        workspace: &Workspace,
        prompt: &Prompt,
        cancel: &Cancel,
    ) -> Result<()> {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        let (host, worktree) = (&workspace.site.repo.host, workspace.worktree()?);
        let is_named = |name: &str| prompt.mentions(name);
        let sent = mirror.share(host, worktree, is_named, &*self.sandbox, cancel).await;
        sent.map_err(|error| error.during(Kind::Sync, "Could not send the prompt's branches"))
    }

    async fn set_up_git(&self, git: &GitSetup, limit: Limit, cancel: &Cancel) -> Result<()> {
        let info = self.sandbox.info();
        if info.git_is_set_up {
            return Ok(());
        }
        let command = git.script(&info.workspace, &self.site.host.home());
        let mut retries = 2;
        loop {
            let exec = Exec { cwd: Some(info.workspace.clone()), ..Exec::new(&command) };
            let ran = limit
                .run(cancel, |cancel| async move { self.sandbox.exec(exec, &cancel).await })
                .await;
            let Some(output) = ran.map_err(|error| exec_failed(error, &command))? else {
                let message = format!(
                    "Git command timed out after {limit}: setting up git in the sandbox. \
                     Raise timeouts.gitSetupMs."
                );
                return Err(Error::new(
                    Kind::GitSetupTimeout { timeout_ms: limit.ms, command },
                    message,
                ));
            };
            match output.exit_code {
                0 => return Ok(()),
                code if retries > 0 && NOT_READY_CODES.contains(&code) => retries -= 1,
                code => {
                    let headline =
                        format!("Command failed (exit {code}): setting up git in the sandbox");
                    let kind = Kind::Exec { command, exit_code: Some(code) };
                    return Err(Error::new(kind, tail::with_output(&headline, &output)));
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Runs the `onSandboxReady` hooks of both sides, side by side.
    pub async fn run_hooks(&self, hooks: &Hooks, order: HostHooks, cancel: &Cancel) -> Result<()> {
        let siblings = &cancel.child_token();
        let lane_length = if order == HostHooks::InOrder { usize::MAX } else { 1 };
        let mut lanes = Vec::new();
        for lane in hooks.host_ready.chunks(lane_length) {
            let scope = self.scope.get_or_init(|| Scope::new(&self.site.host));
            let in_turn = async move {
                for hook in lane {
                    hook.run_on_host(&self.site.host, &self.host_dir, scope, siblings).await?;
                }
                Ok(())
            };
            lanes.push(in_turn.boxed());
        }
        for hook in &hooks.sandbox_ready {
            lanes.push(hook.run_in(&*self.sandbox, &self.cwd, siblings).boxed());
        }
        let ran = all_or_none(siblings, lanes).await;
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
        if let (Err(error), ()) = tokio::join!(self.sandbox.close(), host_side) {
            report.notice(&format!("The sandbox could not be closed: {error}"));
        }
        if let Some(watch) = &self.watch {
            watch.end(report).await;
        }
    }
}
