//! `noSandbox()`: commands run on the host, as the user.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Capabilities, Exec, InteractiveExec, LaunchRequest, Launcher, Provider, Sandbox, SandboxInfo,
};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::{Capture, DEFAULT_TAIL_CHARS, Env, Host, Output, ProcessScope, Spawn, os};

pub struct NoSandbox {
    pub tail_chars: usize,
}

/// `noSandbox()` with no options.
pub fn default_provider() -> Provider {
    let launcher = Arc::new(NoSandbox { tail_chars: DEFAULT_TAIL_CHARS });
    Provider::new("no-sandbox", Capabilities::HOST, launcher)
}

#[async_trait]
impl Launcher for NoSandbox {
    async fn launch(&self, request: LaunchRequest, _: &Cancel) -> Result<Arc<dyn Sandbox>> {
        // Git on the host reads the user's own config, unless a variable points it elsewhere.
        let redirects = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
        let git_is_set_up = !redirects.iter().any(|key| request.env.contains_key(*key));
        let workspace = request.worktree_path.to_string_lossy().into();
        let mut env = request.host.env.clone();
        env.extend(request.env);
        let info = SandboxInfo { workspace, git_is_set_up, ..SandboxInfo::default() };
        Ok(Arc::new(HostSandbox {
            info: SandboxInfo { streams_stdin: true, ..info },
            scope: ProcessScope::new(&request.host),
            host: request.host,
            env,
            tail_chars: self.tail_chars,
            closed: Cancel::new(),
        }))
    }
}

struct HostSandbox {
    info: SandboxInfo,
    host: Arc<Host>,
    env: Env,
    tail_chars: usize,
    scope: ProcessScope,
    closed: Cancel,
}

impl HostSandbox {
    /// A command's working directory and environment. Fails once the sandbox is closed.
    fn prepare(&self, cwd: Option<String>, extra: Env) -> Result<(PathBuf, Env)> {
        if self.closed.is_cancelled() {
            return Err(super::closed_error());
        }
        let cwd = self.host.resolve(cwd.as_ref().unwrap_or(&self.info.workspace));
        Ok((cwd, self.env.clone().into_iter().chain(extra).collect()))
    }
}

#[async_trait]
impl Sandbox for HostSandbox {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        let (cwd, mut env) = self.prepare(exec.cwd, exec.env)?;
        self.scope.add_to(&mut env);
        let spawn = Spawn { stdin: exec.stdin, ..Spawn::shell(&exec.command, cwd, env) };
        spawn.run(Capture::new(exec.stdout, self.tail_chars), cancel).await
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let (cwd, mut env) = self.prepare(exec.cwd, exec.env)?;
        let scope = ProcessScope::new(&self.host);
        scope.add_to(&mut env);
        let (name, args) = exec.argv.split_first().ok_or(Error::plain("no program to run"))?;
        let Some(program) = os::find_command(name, &cwd, &env) else {
            return Err(Error::plain(format!(
                "`{name}` was not found (ENOENT). Install it, or add its folder to PATH."
            )));
        };
        let spawn = Spawn::new(program, cwd, env).args(args);
        let code = spawn.run_on_terminal(exec.terminal, cancel).await?;
        // Leave running any editor or browser that the user opened from the session.
        scope.disown();
        Ok(code)
    }

    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        self.scope.close().await;
        Ok(())
    }
}
