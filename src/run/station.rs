//! A sandbox, started on a workspace and made ready for an agent.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;

use super::hooks::exec_failed;
use super::options::Hooks;
use super::workspace::Workspace;
use crate::cancel::{Cancel, Limit, all_or_none};
use crate::error::{Error, Kind, Result};
use crate::process::{Env, Host, Scope};
use crate::report::Reporter;
use crate::sandbox::git_setup::GitSetup;
use crate::sandbox::{Exec, Provider, Request, Sandbox, Tag, mounts};

const START_LIMIT: Limit = Limit::seconds(120.0);

/// What a container's first commands can exit with while it is still coming up.
const NOT_READY_CODES: [i32; 2] = [126, 137];

/// How host hooks relate to each other.
#[derive(Clone, Copy, PartialEq)]
pub enum HostHooks {
    Together,
    InOrder,
}

pub struct Station {
    pub sandbox: Arc<dyn Sandbox>,
    /// Where commands run, inside.
    pub cwd: String,
    host: Arc<Host>,
    host_dir: PathBuf,
    /// What host hooks left running.
    scope: OnceLock<Scope>,
}

impl Station {
    pub async fn start(
        workspace: &Workspace,
        provider: &Provider,
        env: Env,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        let repo = &workspace.site.repo;
        let git = GitSetup { identity: repo.identity(), state_dir: repo.checkout.state_dir() };
        let request = Request {
            host: Arc::clone(&repo.host),
            worktree_path: workspace.root().into(),
            host_repo_path: repo.dir.clone(),
            mounts: match provider.tag {
                Tag::None => Vec::new(),
                Tag::BindMount => mounts::for_checkout(workspace.checkout(), workspace.root()),
            },
            env,
            git: Some(git.clone()),
        };
        let launch = |cancel| async move { provider.launcher.launch(request, &cancel).await };
        let launched = START_LIMIT.run(cancel, launch).await;
        let launched = launched.map_err(|error| {
            error.during(Kind::Worktree, format!("Provider '{}' create failed", provider.name))
        })?;
        let sandbox = launched.ok_or_else(|| {
            let message =
                format!("Starting the '{}' sandbox timed out after {START_LIMIT}", provider.name);
            Error::new(Kind::ContainerStartTimeout { timeout_ms: START_LIMIT.ms }, message)
        })?;

        let mut cwd = sandbox.info().workspace.clone();
        cwd.extend(repo.prefix.iter().map(|folder| format!("/{}", folder.to_string_lossy())));
        let station = Self {
            sandbox,
            cwd,
            host: Arc::clone(&repo.host),
            host_dir: workspace.dir(),
            scope: OnceLock::new(),
        };
        if let Err(error) =
            station.set_up_git(&git, workspace.site.timeouts.git_setup, cancel).await
        {
            station.stop_or_warn(report).await;
            return Err(error);
        }
        Ok(station)
    }

    async fn set_up_git(&self, git: &GitSetup, limit: Limit, cancel: &Cancel) -> Result<()> {
        let info = self.sandbox.info();
        if info.git_is_set_up {
            return Ok(());
        }
        let command = git.script(&info.workspace, &self.host.home());
        let mut retries = 2;
        loop {
            let exec = Exec { cwd: Some(info.workspace.clone()), ..Exec::new(&command) };
            let ran = limit
                .run(cancel, |cancel| async move { self.sandbox.exec(exec, &cancel).await })
                .await;
            let Some(output) = ran.map_err(|error| exec_failed(error, &command))? else {
                let message = format!(
                    "Git set-up in the sandbox timed out after {limit}. Raise timeouts.gitSetupMs."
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
                    let message = format!(
                        "Command failed (exit {code}): setting up git in the sandbox\n{}",
                        output.stderr
                    );
                    return Err(Error::new(
                        Kind::Exec { command, exit_code: Some(code) },
                        message.trim_end(),
                    ));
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
            let scope = self.scope.get_or_init(|| Scope::new(&self.host));
            let in_turn = async move {
                for hook in lane {
                    hook.run_on_host(&self.host, &self.host_dir, scope, siblings).await?;
                }
                Ok(())
            };
            lanes.push(in_turn.boxed());
        }
        for hook in &hooks.sandbox_ready {
            lanes.push(hook.run_in(&*self.sandbox, &self.cwd, siblings).boxed());
        }
        all_or_none(siblings, lanes).await.map(drop)
    }

    pub async fn stop(&self) -> Result<()> {
        let host_side = async {
            if let Some(scope) = self.scope.get() {
                scope.close().await;
            }
        };
        tokio::join!(self.sandbox.close(), host_side).0
    }

    /// For when the work is done, and a sandbox that won't close is no reason to fail it.
    pub async fn stop_or_warn(&self, report: &Reporter) {
        if let Err(error) = self.stop().await {
            report.notice(&format!("The sandbox could not be closed: {error}"));
        }
    }
}
