//! A sandbox handle that has methods written in JavaScript.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use napi::ValueType;
use napi::bindgen_prelude::PromiseRaw;
use napi_derive::napi;
use sandcastle_core::cancel::{self, Cancel, Timeout, unless_cancelled};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::{BATCH_LINES, Env, LineSender, Output, Stdin, Stdout};
use sandcastle_core::sandbox::env_file::{EnvFile, EnvLoader};
use sandcastle_core::sandbox::wrapped::WrappedLaunch;
use sandcastle_core::sandbox::{Exec, FileSharing, InteractiveExec, Sandbox, SandboxInfo};
use serde_json::json;
use tokio::sync::mpsc;

use crate::js::{Callback, FromJs, Js, Json, Method};

/// How long a provider's `close` may take. A cloud may need several tries.
const CLOSE_TIMEOUT: Timeout = Timeout::seconds(60.0);

/// How long `close` may take once the call is aborted.
const ABORTED_CLOSE_TIMEOUT: Timeout = Timeout::seconds(5.0);

/// How long a provider that read `signal` gets to kill a cancelled command.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct JsSandbox {
    /// The key under which the facade keeps the user's handle.
    pub key: Option<u32>,
    info: SandboxInfo,
    exec: Method<dyn Sandbox, Output, ExecArgs>,
    interactive: Option<Method<dyn Sandbox, ExitCode, ExecArgs>>,
    copy_in: Option<Method<dyn Sandbox, ()>>,
    copy_out: Option<Method<dyn Sandbox, ()>>,
    /// Absent for a borrowed handle, which Rust must not close.
    close: Option<Callback<()>>,
    is_closed: AtomicBool,
    /// Whether the provider has read a command's `signal`, and not since let one outlive it.
    obeys_signal: Arc<AtomicBool>,
    /// Absent for a borrowed handle, whose commands get no variables.
    env_loader: Option<EnvLoader>,
    /// The token of the call that started the sandbox.
    cancel: Cancel,
}

impl FromJs for JsSandbox {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.object("a sandbox handle")?;
        // Read first, so that a handle with another invalid member is still closed.
        let close = js.optional("close", Callback::read)?;
        let read = || {
            Ok(Self {
                key: js.optional("key", Js::count)?,
                info: SandboxInfo {
                    workspace: js.get("worktreePath")?.string()?,
                    id: js.optional("sandboxId", Js::text)?,
                    home: js.optional("sandboxHomedir", Js::string)?,
                    tmp: js.optional("sandboxTmpdir", Js::string)?,
                    ..SandboxInfo::default()
                },
                exec: Method::read(&js.get("exec")?)?,
                interactive: js.optional("interactiveExec", Method::read)?,
                copy_in: js.optional("copyFileIn", Method::read)?,
                copy_out: js.optional("copyFileOut", Method::read)?,
                close: close.clone(),
                is_closed: AtomicBool::new(false),
                obeys_signal: Arc::default(),
                env_loader: None,
                cancel: Cancel::new(),
            })
        };
        read().inspect_err(|_| close.iter().for_each(|close| close.send(Json::NO_ARGS)))
    }
}

impl JsSandbox {
    /// Prepares the handle for a run. `launched` is the built-in sandbox that its `create` started.
    pub(super) async fn adopt(
        &mut self,
        launch: &WrappedLaunch,
        launched: Option<&dyn Sandbox>,
    ) -> Result<()> {
        self.env_loader = Some(EnvLoader::new(&launch.request.host));
        self.cancel = launch.cancel.clone();
        let exec = self.exec.built_in();
        let wrapped = launched.or(exec).or(self.copy_out.as_ref().and_then(Method::built_in));
        let info = &mut self.info;
        if let Some(wrapped) =
            wrapped.map(Sandbox::info).filter(|it| it.workspace == info.workspace)
        {
            let own = std::mem::replace(info, wrapped.clone());
            info.id = own.id.or(info.id.take());
            info.home = own.home.or(info.home.take());
            info.tmp = own.tmp.or(info.tmp.take());
        }
        // A sandbox that was started outside the launch never got the run's git settings.
        info.git_is_set_up &= launched.is_some();
        info.streams_stdin = exec.is_some_and(|sandbox| sandbox.info().streams_stdin);
        if launch.files == FileSharing::Synced {
            info.has_own_programs = true;
            // Sessions are kept in the home folder, which an isolated handle need not declare.
            if info.home.is_none() {
                let home = self.exec(Exec::new(r#"echo "$HOME""#), &launch.cancel).await?.stdout;
                self.info.home = Some(home.trim().to_owned()).filter(|home| home.starts_with('/'));
            }
        }
        Ok(())
    }

    /// The handle's `close`, the first time only.
    fn take_close(&self) -> Option<&Callback<()>> {
        self.close.as_ref().filter(|_| !self.is_closed.swap(true, Ordering::SeqCst))
    }

    async fn env_file(&self, env: &Env, cancel: &Cancel) -> Result<EnvFile> {
        let Some(loader) = &self.env_loader else { return Ok(EnvFile::default()) };
        loader.write(self, env, cancel).await
    }
}

#[async_trait]
impl Sandbox for JsSandbox {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        let callback = match &self.exec {
            Method::BuiltIn(sandbox) => return sandbox.exec(exec, cancel).await,
            Method::Js(callback) => callback,
        };
        let stdin = match &exec.stdin {
            Stdin::Closed => None,
            Stdin::Bytes(bytes) => Some(String::from_utf8_lossy(bytes)),
            Stdin::Stream(_) => return Err(unsupported("keep stdin open")),
        };
        let lines = match exec.stdout {
            Stdout::Collect => None,
            Stdout::Lines(lines) => Some(lines),
            Stdout::Bytes(_) => return Err(unsupported("stream stdout as bytes")),
        };
        let env_file = self.env_file(&exec.env, cancel).await?;
        let command = [&*env_file.prelude, &exec.command].concat();
        let options = json!({ "cwd": exec.cwd, "stdin": stdin, "sudo": exec.sudo.then_some(true) });
        let args = (Json::of(command), Json::of(options));
        call_exec(callback, args, lines, &self.obeys_signal, cancel).await
    }

    fn can_kill(&self) -> bool {
        self.exec.built_in().map_or(self.obeys_signal.load(Ordering::SeqCst), Sandbox::can_kill)
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let missing = || Error::plain("the sandbox provider does not support interactiveExec");
        let callback = match self.interactive.as_ref().ok_or_else(missing)? {
            Method::BuiltIn(sandbox) => return sandbox.interactive(exec, cancel).await,
            Method::Js(callback) => callback,
        };
        let env_file = self.env_file(&exec.env, cancel).await?;
        let prelude = &env_file.prelude;
        let loader = vec!["sh".into(), "-c".into(), format!(r#"{prelude}exec "$@""#), "sh".into()];
        let argv = if prelude.is_empty() { exec.argv } else { [loader, exec.argv].concat() };
        let args = (Json::of(argv), Json::of(json!({ "cwd": exec.cwd })));
        Ok(call_exec(callback, args, None, &Arc::default(), cancel).await?.0)
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        match self.copy_in.as_ref().ok_or_else(|| missing_method("copyFileIn"))? {
            Method::BuiltIn(sandbox) => sandbox.copy_file_in(from, to, cancel).await,
            Method::Js(js) => unless_cancelled(cancel, js.call(Json::of((from, to)))).await?,
        }
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        match self.copy_out.as_ref().ok_or_else(|| missing_method("copyFileOut"))? {
            Method::BuiltIn(sandbox) => sandbox.copy_file_out(from, to, cancel).await,
            Method::Js(js) => unless_cancelled(cancel, js.call(Json::of((from, to)))).await?,
        }
    }

    async fn close(&self) -> Result<()> {
        let Some(close) = self.take_close() else { return Ok(()) };
        let closing = cancel::timeout(CLOSE_TIMEOUT.duration(), close.call(Json::NO_ARGS));
        let step = |grace: Cancel| grace.run_until_cancelled_owned(closing);
        let grace = ABORTED_CLOSE_TIMEOUT.duration();
        let timeout = match cancel::with_grace(&self.cancel, grace, step).await {
            Some(Ok(closed)) => return closed,
            Some(Err(_)) => CLOSE_TIMEOUT,
            None => ABORTED_CLOSE_TIMEOUT,
        };
        Err(Error::plain(format!(
            "the provider's close() has not returned after {timeout}, so it may still be running"
        )))
    }
}

fn missing_method(method: &str) -> Error {
    Error::plain(format!("the sandbox handle has no {method}"))
}

fn unsupported(what: &str) -> Error {
    Error::plain(format!("a sandbox whose exec is written in JavaScript can't {what}"))
}

impl Drop for JsSandbox {
    fn drop(&mut self) {
        if let Some(close) = self.take_close() {
            close.send(Json::NO_ARGS);
        }
    }
}

struct ExitCode(i32);

impl FromJs for ExitCode {
    fn read(js: &Js<'_>) -> Result<Self> {
        let code = js.object("an object with an exitCode")?.get("exitCode")?;
        match code.kind() {
            // Node reports `null` for a process that a signal killed, which is a failure.
            ValueType::Null => Ok(Self(1)),
            _ => Ok(Self(code.number("a number", f64::is_finite)? as i32)),
        }
    }
}

impl FromJs for Output {
    fn read(js: &Js<'_>) -> Result<Self> {
        let text = |key| js.optional(key, Js::text).map(Option::unwrap_or_default);
        let ExitCode(exit_code) = ExitCode::read(js)?;
        Ok(Self { exit_code, stdout: text("stdout")?, stderr: text("stderr")? })
    }
}

/// A command, its options, and its channel.
type ExecArgs = (Json, Json, ExecChannel);

/// Connects a JavaScript `exec` to its caller: lines of stdout one way, cancellation the other.
#[napi]
pub struct ExecChannel {
    lines: Option<mpsc::UnboundedSender<String>>,
    cancel: Cancel,
    finished: Cancel,
    /// Whether the provider has read `signal`.
    is_watched: Arc<AtomicBool>,
    obeys_signal: Arc<AtomicBool>,
}

#[napi]
impl ExecChannel {
    #[napi(getter)]
    pub fn wants_lines(&self) -> bool {
        self.lines.is_some()
    }

    #[napi]
    pub fn line(&self, line: String) {
        self.lines.iter().for_each(|lines| drop(lines.send(line.clone())));
    }

    /// Resolves to true on cancellation, or to false once the command has finished.
    #[napi]
    pub fn watch<'env>(&self, env: &'env napi::Env) -> napi::Result<PromiseRaw<'env, bool>> {
        self.is_watched.store(true, Ordering::SeqCst);
        self.obeys_signal.store(true, Ordering::SeqCst);
        let (cancel, finished) = (self.cancel.clone(), self.finished.clone());
        env.spawn_future(async move {
            cancel.run_until_cancelled(finished.cancelled()).await;
            Ok(cancel.is_cancelled())
        })
    }
}

async fn call_exec<R: FromJs>(
    callback: &Callback<R, ExecArgs>,
    (command, options): (Json, Json),
    lines: Option<LineSender>,
    obeys_signal: &Arc<AtomicBool>,
    cancel: &Cancel,
) -> Result<R> {
    cancel::check(cancel)?;
    // Unbounded, since `onLine` has no backpressure.
    let (sender, mut queue) = mpsc::unbounded_channel();
    let (finished, is_watched) = (Cancel::new(), Arc::new(AtomicBool::new(false)));
    let channel = ExecChannel {
        lines: lines.is_some().then_some(sender),
        cancel: cancel.clone(),
        finished: finished.clone(),
        is_watched: Arc::clone(&is_watched),
        obeys_signal: Arc::clone(obeys_signal),
    };
    let call = async {
        let _finished = finished.drop_guard_ref();
        let mut call = std::pin::pin!(callback.call((command, options, channel)));
        let result = unless_cancelled(cancel, &mut call).await;
        // A provider that never read the signal won't stop, so there is nothing to wait for.
        if result.is_err() {
            let has_stopped = is_watched.load(Ordering::SeqCst)
                && cancel::timeout(STOP_TIMEOUT, call).await.is_ok();
            obeys_signal.fetch_and(has_stopped, Ordering::SeqCst);
        }
        result.flatten()
    };
    let forward = async {
        let Some(lines) = lines else { return };
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                biased;
                1.. = queue.recv_many(&mut batch, BATCH_LINES) => drop(lines.send(batch).await),
                () = finished.cancelled() => return,
            }
        }
    };
    let result = tokio::join!(call, cancel.run_until_cancelled(forward)).0;
    cancel::check(cancel).and(result)
}
