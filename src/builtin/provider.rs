//! The built-in sandbox providers, and their handles as JavaScript sees them.

use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use serde_json::json;

use crate::custom::launcher::Launch;
use crate::custom::sandbox::JsSandbox;
use crate::js::Js;
use crate::js::{BuiltIn, Callback};
use crate::js::{Call, Terminal};
use crate::js::{Json, Outcome, Pending, async_export};
use crate::js::{async_with_options, sync_with_options};
use sandcastle_core::cancel::Cancel;
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::process::{self, DEFAULT_TAIL_CHARS, Output, Stdin, Stdout, line_channel};
use sandcastle_core::sandbox::host::NoSandbox;
use sandcastle_core::sandbox::mounts::Mount;
use sandcastle_core::sandbox::{
    Exec, InteractiveExec, LaunchRequest, Launcher, Sandbox, forward_notices,
};

#[napi]
pub fn no_sandbox(options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options("noSandbox()", options, |options| {
        let tail_chars = common_options(options)?;
        Ok(BuiltInProvider { inner: Arc::new(NoSandbox { tail_chars }) })
    })
}

/// Checks the options that every provider has, and returns `maxOutputTailChars`.
pub(crate) fn common_options(options: &Js<'_>) -> Result<usize> {
    options.env()?;
    let chars = options
        .optional("maxOutputTailChars", |js| js.number("a non-negative number", |n| n >= 0.0))?;
    Ok(chars.map_or(DEFAULT_TAIL_CHARS, |chars| chars as usize))
}

pub(crate) fn user_mounts(call: &Call, options: &Js<'_>) -> Result<Vec<Mount>> {
    options.optional_list("mounts", |js| {
        let path = |key| js.get(key)?.non_empty_string();
        Mount::resolve(
            &call.caller.host,
            &path("hostPath")?,
            &path("sandboxPath")?,
            js.flag("readonly")?,
        )
    })
}

#[napi]
pub struct BuiltInProvider {
    pub(crate) inner: Arc<dyn Launcher>,
}

impl BuiltIn for dyn Launcher {
    fn from_instance(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<BuiltInProvider>().map(|provider| Arc::clone(&provider.inner))
    }
}

#[napi]
impl BuiltInProvider {
    #[napi]
    pub fn create<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        options: Unknown<'_>,
        launch: Option<&Launch>,
    ) -> Pending<'env, RunningSandbox> {
        async_export(env, call, |caller| {
            let (launcher, options) = (Arc::clone(&self.inner), Js::options(options)?);
            let mount = |js: &Js<'_>| {
                let host_path = caller.host.resolve(js.get("hostPath")?.string()?);
                Ok(Mount {
                    host_path,
                    sandbox_path: js.get("sandboxPath")?.string()?,
                    readonly: js.flag("readonly")?,
                })
            };
            let worktree_path = caller.host.resolve(options.get("worktreePath")?.string()?);
            let (notices, noticed) = tokio::sync::mpsc::unbounded_channel();
            let request = LaunchRequest {
                repo: None,
                notices,
                host_repo_path: options
                    .optional("hostRepoPath", Js::string)?
                    .map_or_else(|| worktree_path.clone(), Into::into),
                host: Arc::clone(&caller.host),
                mounts: options.optional_list("mounts", mount)?,
                env: options.env()?,
                git: None,
                interactive: false,
                worktree_path,
            };
            let outer = launch.and_then(|launch| launch.context_for(&request));
            Ok(async move {
                if let Some(outer) = outer {
                    return Ok(RunningSandbox { inner: outer.launch(&*launcher, request).await? });
                }
                let say = |notice: &str| caller.console.err(format!("{notice}\n"));
                let launched =
                    forward_notices(noticed, say, launcher.launch(request, &caller.cancel)).await;
                Ok(RunningSandbox { inner: launched? })
            })
        })
    }
}

#[napi]
pub struct RunningSandbox {
    pub(crate) inner: Arc<dyn Sandbox>,
}

impl BuiltIn for dyn Sandbox {
    fn from_instance(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<RunningSandbox>().map(|sandbox| Arc::clone(&sandbox.inner))
    }
}

#[napi]
impl RunningSandbox {
    #[napi(getter)]
    pub fn info(&self) -> Json {
        let info = self.inner.info();
        Json::of(json!({
            "worktreePath": info.workspace,
            "sandboxId": info.id,
            "sandboxHomedir": info.home,
            "sandboxTmpdir": info.tmp,
        }))
    }

    /// Which of the user's own handles this stands for, if any.
    #[napi(getter)]
    pub fn handle_key(&self) -> Option<u32> {
        (&*self.inner as &dyn std::any::Any).downcast_ref::<JsSandbox>()?.key
    }

    #[napi]
    pub fn exec<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        command: Unknown<'_>,
        options: Unknown<'_>,
    ) -> Pending<'env, Json> {
        async_with_options(env, call, "exec()", options, |caller, options| {
            let (sandbox, exec) = (Arc::clone(&self.inner), ExecCall::read(command, options)?);
            Ok(
                async move { exec.run(&caller.cancel, |exec| sandbox.exec(exec, &caller.cancel)).await },
            )
        })
    }

    #[napi]
    pub fn interactive_exec<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        args: Unknown<'_>,
        cwd: Unknown<'_>,
        terminal: &Terminal,
    ) -> Pending<'env, i32> {
        async_export(env, call, |caller| {
            let (sandbox, terminal) = (Arc::clone(&self.inner), Arc::clone(&terminal.inner));
            let (argv, cwd) = (
                Js::new(args, "args").list(Js::string)?,
                Js::new(cwd, "cwd").if_present(Js::string)?,
            );
            Ok(async move {
                let session =
                    InteractiveExec { argv, cwd, env: process::Env::new(), terminal: &terminal };
                terminal.restoring(sandbox.interactive(session, &caller.cancel)).await
            })
        })
    }

    #[napi]
    pub fn copy_file_in<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        from: String,
        to: String,
    ) -> Pending<'env, ()> {
        let sandbox = Arc::clone(&self.inner);
        async_export(env, call, |caller| {
            Ok(async move {
                sandbox.copy_file_in(&caller.host.resolve(from), &to, &caller.cancel).await
            })
        })
    }

    #[napi]
    pub fn copy_file_out<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        from: String,
        to: String,
    ) -> Pending<'env, ()> {
        let sandbox = Arc::clone(&self.inner);
        async_export(env, call, |caller| {
            Ok(async move {
                sandbox.copy_file_out(&from, &caller.host.resolve(to), &caller.cancel).await
            })
        })
    }

    #[napi]
    pub fn close<'env>(&self, env: &'env Env, call: &Call) -> Pending<'env, ()> {
        let sandbox = Arc::clone(&self.inner);
        async_export(env, call, |_| Ok(async move { sandbox.close().await }))
    }
}

/// An `exec` that the user makes.
pub struct ExecCall {
    exec: Exec,
    on_lines: Option<Callback<()>>,
}

impl ExecCall {
    pub(crate) fn read(command: Unknown<'_>, options: &Js<'_>) -> Result<Self> {
        options.mark_read("signal");
        let exec = Exec {
            cwd: options.optional("cwd", Js::string)?,
            stdin: options.optional("stdin", Js::string)?.map_or(Stdin::Closed, Stdin::bytes),
            sudo: options.flag("sudo")?,
            ..Exec::new(Js::new(command, "command").string()?)
        };
        Ok(Self { exec, on_lines: options.optional("onLine", Callback::read)? })
    }

    /// If `onLine` throws, the command is cancelled and the call fails with what it threw.
    pub(crate) async fn run<F: Future<Output = Result<Output>>>(
        self,
        cancel: &Cancel,
        exec: impl FnOnce(Exec) -> F,
    ) -> Result<Json> {
        let (sender, mut lines) = line_channel();
        let running = exec(Exec {
            stdout: if self.on_lines.is_some() {
                Stdout::Lines(sender)
            } else {
                drop(sender);
                Stdout::Collect
            },
            ..self.exec
        });
        let forward = async move {
            while let Some(on_lines) = &self.on_lines
                && let Some(batch) = lines.recv().await
            {
                on_lines.call(Json::of(batch)).await.inspect_err(|_| cancel.cancel())?;
            }
            Ok::<_, Error>(())
        };
        let (output, forwarded) = tokio::join!(running, forward);
        forwarded?;
        output.map(Json::of).map_err(|error| match *error.kind {
            ErrorKind::Plain => error.context(ErrorKind::Plain, "exec failed"),
            _ => error,
        })
    }
}
