//! `noSandbox()`: commands run on the host, as the user.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;

use super::{Exec, Info, Launcher, Provider, Request, Sandbox, Session, Tag};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::{Capture, DEFAULT_TAIL_CHARS, Env, Host, Output, Scope, Spawn, os};

pub struct NoSandbox {
    pub tail_chars: usize,
}

/// `noSandbox()` with no options.
pub fn default_provider() -> Provider {
    let launcher = Arc::new(NoSandbox { tail_chars: DEFAULT_TAIL_CHARS });
    Provider { name: "no-sandbox".into(), tag: Tag::None, env: Env::new(), launcher }
}

#[async_trait]
impl Launcher for NoSandbox {
    async fn launch(&self, request: Request, _: &Cancel) -> Result<Arc<dyn Sandbox>> {
        // Git here reads the user's own configuration, unless it is pointed at another.
        let redirects = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
        let git_is_set_up = !redirects.iter().any(|key| request.env.contains_key(*key));
        let workspace = request.worktree_path.to_string_lossy().into();
        let mut env = request.host.env.clone();
        env.extend(request.env);
        Ok(Arc::new(HostSandbox {
            info: Info { workspace, git_is_set_up, ..Info::default() },
            scope: Scope::new(&request.host),
            host: request.host,
            env,
            tail_chars: self.tail_chars,
            is_closed: AtomicBool::new(false),
        }))
    }
}

struct HostSandbox {
    info: Info,
    host: Arc<Host>,
    env: Env,
    tail_chars: usize,
    scope: Scope,
    is_closed: AtomicBool,
}

impl HostSandbox {
    /// The folder and environment for a command.
    fn place(&self, cwd: Option<&str>, extra: Env, scope: &Scope) -> Result<(PathBuf, Env)> {
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(super::closed());
        }
        let mut env = self.env.clone();
        env.extend(extra);
        scope.add_to(&mut env);
        Ok((self.host.resolve(cwd.unwrap_or(&self.info.workspace)), env))
    }
}

#[async_trait]
impl Sandbox for HostSandbox {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        let (cwd, env) = self.place(exec.cwd.as_deref(), exec.env, &self.scope)?;
        let spawn = Spawn { stdin: exec.stdin, ..Spawn::shell(&exec.command, cwd, env) };
        spawn.run(Capture::new(exec.lines, self.tail_chars), cancel).await
    }

    async fn interactive(&self, session: Session<'_>, cancel: &Cancel) -> Result<i32> {
        let scope = Scope::new(&self.host);
        let (cwd, env) = self.place(session.cwd.as_deref(), session.env, &scope)?;
        let (name, args) =
            session.argv.split_first().ok_or_else(|| Error::plain("no program to run"))?;
        let program = os::find_command(name, &cwd, &env).ok_or_else(|| {
            Error::plain(format!(
                "`{name}` was not found (ENOENT). Install it, or add its folder to PATH."
            ))
        })?;
        let code =
            Spawn::new(program, cwd, env).args(args).run_on(session.terminal, cancel).await?;
        // An editor or browser that the user opened from the session is theirs to close.
        scope.disown();
        Ok(code)
    }

    async fn close(&self) -> Result<()> {
        self.is_closed.store(true, Ordering::SeqCst);
        self.scope.close().await;
        Ok(())
    }
}
