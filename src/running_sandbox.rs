//! A running sandbox, with methods for JavaScript to call.

use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::cancel::Cancel;
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::process::{self, Output, Stdin, Stdout, line_channel};
use sandcastle_core::sandbox::{Exec, InteractiveExec, Sandbox};
use serde_json::json;

use crate::js::{
    BuiltIn, Call, Callback, Failure, Js, Json, Pending, Terminal, async_export, async_with_options,
};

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

    #[napi]
    pub fn exec<'a>(&self, call: &'a Call, command: Unknown<'_>, js: Unknown<'_>) -> Pending<'a> {
        let sandbox = Arc::clone(&self.inner);
        async_with_options(call, "exec()", js, |caller, js| {
            let (exec, cancel) = (ExecCall::read(command, js)?, caller.cancel);
            Ok(async move { exec.run(&cancel, |exec| sandbox.exec(exec, &cancel)).await })
        })
    }

    #[napi]
    pub fn interactive_exec<'a>(
        &self,
        call: &'a Call,
        args: Unknown<'_>,
        cwd: Unknown<'_>,
        terminal: &Terminal,
    ) -> Pending<'a, i32> {
        let (sandbox, terminal) = (Arc::clone(&self.inner), Arc::clone(&terminal.inner));
        async_export(call, |caller| {
            let argv = Js::new(args, "args").list(Js::string)?;
            let (cwd, env) = (Js::new(cwd, "cwd").if_present(Js::string)?, process::Env::new());
            Ok(async move {
                let exec = InteractiveExec { argv, cwd, env, terminal: &terminal };
                Ok(terminal.restoring(sandbox.interactive(exec, &caller.cancel)).await?)
            })
        })
    }

    #[napi]
    pub fn copy_file_in<'a>(&self, call: &'a Call, from: String, to: String) -> Pending<'a, ()> {
        let (sandbox, from) = (Arc::clone(&self.inner), call.caller.host.resolve(from));
        async_export(call, |caller| {
            Ok(async move { Ok(sandbox.copy_file_in(&from, &to, &caller.cancel).await?) })
        })
    }

    #[napi]
    pub fn copy_file_out<'a>(&self, call: &'a Call, from: String, to: String) -> Pending<'a, ()> {
        let (sandbox, to) = (Arc::clone(&self.inner), call.caller.host.resolve(to));
        async_export(call, |caller| {
            Ok(async move { Ok(sandbox.copy_file_out(&from, &to, &caller.cancel).await?) })
        })
    }

    #[napi]
    pub fn close<'a>(&self, call: &'a Call) -> Pending<'a, ()> {
        let sandbox = Arc::clone(&self.inner);
        async_export(call, |_| Ok(async move { Ok(sandbox.close().await?) }))
    }
}

/// A call of `exec` from JavaScript.
pub struct ExecCall {
    exec: Exec,
    /// `onLine`, which the facade wraps to take a batch of lines.
    on_lines: Option<Callback<()>>,
}

impl ExecCall {
    pub fn read(command: Unknown<'_>, options: &Js<'_>) -> Result<Self> {
        options.mark_read("signal");
        let exec = Exec {
            cwd: options.optional("cwd", Js::string)?,
            stdin: options.optional("stdin", Js::string)?.map_or(Stdin::Closed, Stdin::bytes),
            sudo: options.flag("sudo")?,
            ..Exec::new(Js::new(command, "command").string()?)
        };
        Ok(Self { exec, on_lines: options.optional("onLine", Callback::read)? })
    }

    /// If `onLine` throws, the command is killed and the call fails with what was thrown.
    pub async fn run<F: Future<Output = Result<Output>>>(
        self,
        cancel: &Cancel,
        exec: impl FnOnce(Exec) -> F,
    ) -> Result<Json, Failure> {
        let (sender, mut lines) = line_channel();
        let stdout = if self.on_lines.is_some() { Stdout::Lines(sender) } else { Stdout::Collect };
        let running = exec(Exec { stdout, ..self.exec });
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
        Ok(Json::of(output.map_err(|error| match *error.kind {
            ErrorKind::Plain => error.context(ErrorKind::Plain, "exec failed"),
            _ => error,
        })?))
    }
}
