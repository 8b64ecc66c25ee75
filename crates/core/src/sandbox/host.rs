//! `noSandbox()`: commands run on the host, as the user.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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
        Ok(Arc::new(HostSandbox {
            info: SandboxInfo {
                workspace,
                git_is_set_up,
                streams_stdin: true,
                ..SandboxInfo::default()
            },
            scope: ProcessScope::new(&request.host),
            host: request.host,
            env,
            tail_chars: self.tail_chars,
            is_closed: AtomicBool::new(false),
        }))
    }
}

struct HostSandbox {
    info: SandboxInfo,
    host: Arc<Host>,
    env: Env,
    tail_chars: usize,
    scope: ProcessScope,
    is_closed: AtomicBool,
}

impl HostSandbox {
    fn cwd_and_env(
        &self,
        cwd: Option<&str>,
        extra: Env,
        scope: &ProcessScope,
    ) -> Result<(PathBuf, Env)> {
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(super::closed_error());
        }
        let mut env = self.env.clone();
        env.extend(extra);
        scope.add_to(&mut env);
        Ok((self.host.resolve(cwd.unwrap_or(&self.info.workspace)), env))
    }
}

#[async_trait]
impl Sandbox for HostSandbox {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        let (cwd, env) = self.cwd_and_env(exec.cwd.as_deref(), exec.env, &self.scope)?;
        let spawn = Spawn { stdin: exec.stdin, ..Spawn::shell(&exec.command, cwd, env) };
        spawn.run(Capture::new(exec.stdout, self.tail_chars), cancel).await
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let scope = ProcessScope::new(&self.host);
        let (cwd, env) = self.cwd_and_env(exec.cwd.as_deref(), exec.env, &scope)?;
        let (name, args) =
            exec.argv.split_first().ok_or_else(|| Error::plain("no program to run"))?;
        let program = os::find_command(name, &cwd, &env).ok_or_else(|| {
            Error::plain(format!(
                "`{name}` was not found (ENOENT). Install it, or add its folder to PATH."
            ))
        })?;
        let code =
            Spawn::new(program, cwd, env).args(args).run_on_terminal(exec.terminal, cancel).await?;
        // Leave running any editor or browser that the user opened from the session.
        scope.disown();
        Ok(code)
    }

    async fn close(&self) -> Result<()> {
        self.is_closed.store(true, Ordering::SeqCst);
        self.scope.close().await;
        Ok(())
    }
}
