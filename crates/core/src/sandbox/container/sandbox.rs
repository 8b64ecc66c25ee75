//! A running container, as a [`Sandbox`].

use std::path::Path;

use async_trait::async_trait;

use super::engine::Engine;
use super::spec::ContainerSpec;
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{ErrorKind, Result};
use crate::process::{Capture, CleanupGuard, Env, Output};
use crate::sandbox::{Exec, InteractiveExec, Sandbox, SandboxInfo, remove};

pub struct Container {
    pub engine: Engine,
    pub name: String,
    pub info: SandboxInfo,
    /// `uid:gid`
    pub user: String,
    /// Variables for commands that run as root.
    pub root_env: Env,
    pub oom_message: String,
    pub removal: CleanupGuard,
    pub closed: Cancel,
    tail_chars: usize,
}

impl Container {
    pub fn new(engine: Engine, spec: &ContainerSpec<'_>, removal: CleanupGuard) -> Self {
        Self {
            engine,
            name: spec.name.clone(),
            info: SandboxInfo {
                workspace: spec.workspace.clone(),
                id: Some(spec.name.clone()),
                git_is_set_up: spec.root_env.is_some(),
                has_own_programs: true,
                streams_stdin: true,
                ..SandboxInfo::default()
            },
            user: spec.user.to_string(),
            root_env: spec.root_env.clone().unwrap_or_default(),
            oom_message: spec.options.limits.oom_message(),
            removal,
            closed: Cancel::new(),
            tail_chars: spec.options.tail_chars,
        }
    }
}

#[async_trait]
impl Sandbox for Container {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, mut exec: Exec, cancel: &Cancel) -> Result<Output> {
        let mut capture = Capture::new(std::mem::take(&mut exec.stdout), self.tail_chars);
        let code = self.run(exec, &mut capture, cancel).await?;
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        self.run_interactive(exec, cancel).await
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (in) failed", self.engine.command());
        self.copy_in(from, to, cancel).await.map_err(|error| error.context(ErrorKind::Plain, what))
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (out) failed", self.engine.command());
        self.copy_out(from, to, cancel).await.map_err(|error| error.context(ErrorKind::Plain, what))
    }

    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        remove(&self.removal).await
    }
}
