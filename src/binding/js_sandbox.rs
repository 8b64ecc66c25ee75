//! Sandbox providers and handles whose methods are in JavaScript, or some of them.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use napi::ValueType;
use serde_json::json;

use super::callback::{Callback, Method, Reply};
use super::js::Js;
use super::link::{Linked, call_linked};
use super::outcome::Json;
use crate::cancel::{self, Cancel, Limit, unless_cancelled};
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::process::{Env, Output};
use crate::sandbox::{Exec, Info, Launcher, Provider, Request, Sandbox, Session, Tag};

const PRELUDE_LIMIT: Limit = Limit::seconds(30.0);

pub fn provider(js: &Js<'_>) -> Result<Provider> {
    js.expect(ValueType::Object, "a sandbox provider, such as docker() or noSandbox()")?;
    let given_tag = js.get("tag")?;
    let tag = match given_tag.string().as_deref() {
        Ok("none") => Tag::None,
        Ok("bind-mount") => Tag::BindMount,
        Ok("isolated") => Tag::Isolated,
        _ => {
            return Err(given_tag.refuse(
                r#""bind-mount", "isolated" or "none", as the provider factories set it"#,
            ));
        }
    };
    let launcher: Arc<dyn Launcher> = match Method::<dyn Launcher, _>::read(&js.get("create")?)? {
        Method::BuiltIn(launcher) => launcher,
        Method::Js(create) => Arc::new(JsLauncher { create, tag }),
    };
    Ok(Provider { name: js.get("name")?.string()?, tag, env: js.env()?, launcher })
}

struct JsLauncher {
    create: Callback<JsSandbox>,
    tag: Tag,
}

#[async_trait]
impl Launcher for JsLauncher {
    async fn launch(&self, request: Request, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        cancel::check(cancel)?;
        let Request { worktree_path, host_repo_path, mounts, env, .. } = &request;
        let options = match self.tag {
            Tag::None => json!({ "worktreePath": worktree_path, "env": env }),
            Tag::BindMount => json!({
                "worktreePath": worktree_path,
                "hostRepoPath": host_repo_path,
                "mounts": mounts,
                "env": env,
            }),
            Tag::Isolated if request.interactive => json!({ "env": env, "interactive": true }),
            Tag::Isolated => json!({ "env": env }),
        };
        // It can't be interrupted. A sandbox that arrives too late is dropped, which closes it.
        let create = self.create.clone();
        let creating = tokio::spawn(async move { create.call(Json::of([options])).await });
        let mut sandbox = unless_cancelled(cancel, creating).await???;
        let ready = match self.tag {
            Tag::Isolated => sandbox.find_home(cancel).await,
            Tag::None | Tag::BindMount => Ok(()),
        };
        if let Err(error) = ready {
            sandbox.close().await.ok();
            return Err(error);
        }
        Ok(Arc::new(sandbox))
    }
}

pub struct JsSandbox {
    /// The facade's name for the user's handle.
    pub key: Option<u32>,
    info: Info,
    exec: Method<dyn Sandbox, Output, Linked>,
    interactive: Option<Method<dyn Sandbox, Exit, Linked>>,
    copy_in: Option<Method<dyn Sandbox, ()>>,
    copy_out: Option<Method<dyn Sandbox, ()>>,
    /// Absent for a handle that is only lent to us.
    close: Option<Callback<()>>,
    is_closed: AtomicBool,
}

impl Reply for JsSandbox {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.expect(ValueType::Object, "a sandbox handle")?;
        // First, so that a handle that is refused for anything else is still closed.
        let close = js.optional("close", Callback::read)?;
        let read = || {
            if js.get("worktreePath")?.is_absent() && !js.get("workspacePath")?.is_absent() {
                return Err(Error::plain(
                    "a handle's `workspacePath` is retired. Name it worktreePath.",
                ));
            }
            Ok(Self {
                key: js.optional("key", Js::count)?,
                info: Info {
                    workspace: js.get("worktreePath")?.string()?,
                    id: js.optional("sandboxId", Js::text)?,
                    home: js.optional("sandboxHomedir", Js::string)?,
                    tmp: js.optional("sandboxTmpdir", Js::string)?,
                    ..Info::default()
                },
                exec: Method::read(&js.get("exec")?)?,
                interactive: js.optional("interactiveExec", Method::read)?,
                copy_in: js.optional("copyFileIn", Method::read)?,
                copy_out: js.optional("copyFileOut", Method::read)?,
                close: close.clone(),
                is_closed: AtomicBool::new(false),
            })
        };
        read().inspect_err(|_| close.iter().for_each(|close| close.send(Json::of([(); 0]))))
    }
}

impl JsSandbox {
    /// Sessions are kept under the home, which an isolated handle doesn't have to declare.
    async fn find_home(&mut self, cancel: &Cancel) -> Result<()> {
        if self.info.home.is_none() {
            let printed = self.exec(Exec::new(r#"echo "$HOME""#), cancel).await?.stdout;
            self.info.home = Some(printed.trim().to_owned()).filter(|home| home.starts_with('/'));
        }
        Ok(())
    }

    /// Shell that loads `env`. A JavaScript `exec` takes no variables, and they must not go in a
    /// command, so they wait in a private file.
    async fn prelude(&self, env: &Env, cancel: &Cancel) -> Result<String> {
        if env.is_empty() {
            return Ok(String::new());
        }
        let exports: String =
            env.iter().map(|(key, value)| format!("export {key}={}\n", quote(value))).collect();
        let write = Exec {
            cwd: Some(self.info.workspace.clone()),
            stdin: Some(exports.into()),
            ..Exec::new(r#"file=$(mktemp) && cat > "$file" && [ -s "$file" ] && echo "$file""#)
        };
        let written =
            PRELUDE_LIMIT.run(cancel, |cancel| async move { self.exec(write, &cancel).await });
        let Some(Output { exit_code: 0, stdout, .. }) = written.await? else {
            return Err(Error::plain(
                "cannot pass the agent's env. The provider's exec must honour `stdin`, and have mktemp; \
                 or set the variables in the provider's env",
            ));
        };
        let file = quote(stdout.trim());
        Ok(format!(". {file}; rm -f {file}; "))
    }
}

#[async_trait]
impl Sandbox for JsSandbox {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        let callback = match &self.exec {
            Method::BuiltIn(sandbox) => return sandbox.exec(exec, cancel).await,
            Method::Js(callback) => callback,
        };
        let command = self.prelude(&exec.env, cancel).await? + &exec.command;
        let stdin = exec.stdin.as_deref().map(String::from_utf8_lossy);
        let options = json!({ "cwd": exec.cwd, "stdin": stdin, "sudo": exec.sudo.then_some(true) });
        call_linked(callback, (Json::of(command), Json::of(options)), exec.lines, cancel).await
    }

    async fn interactive(&self, session: Session<'_>, cancel: &Cancel) -> Result<i32> {
        let callback = match &self.interactive {
            Some(Method::BuiltIn(sandbox)) => return sandbox.interactive(session, cancel).await,
            Some(Method::Js(callback)) => callback,
            None => {
                return Err(Error::plain("the sandbox provider does not support interactiveExec"));
            }
        };
        let prelude = self.prelude(&session.env, cancel).await?;
        let loader = ["sh".into(), "-c".into(), format!(r#"{prelude}exec "$@""#), "sh".into()];
        let argv: Vec<String> =
            loader.into_iter().filter(|_| !prelude.is_empty()).chain(session.argv).collect();
        let args = (Json::of(argv), Json::of(json!({ "cwd": session.cwd })));
        Ok(call_linked(callback, args, None, cancel).await?.0)
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        match self.copy_in.as_ref().ok_or_else(|| lacks("copyFileIn"))? {
            Method::BuiltIn(sandbox) => sandbox.copy_file_in(from, to, cancel).await,
            Method::Js(callback) => {
                unless_cancelled(cancel, callback.call(Json::of((from, to)))).await?
            }
        }
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        match self.copy_out.as_ref().ok_or_else(|| lacks("copyFileOut"))? {
            Method::BuiltIn(sandbox) => sandbox.copy_file_out(from, to, cancel).await,
            Method::Js(callback) => {
                unless_cancelled(cancel, callback.call(Json::of((from, to)))).await?
            }
        }
    }

    async fn close(&self) -> Result<()> {
        match &self.close {
            Some(close) if !self.is_closed.swap(true, Ordering::SeqCst) => {
                close.call(Json::of([(); 0])).await
            }
            _ => Ok(()),
        }
    }
}

fn lacks(method: &str) -> Error {
    Error::plain(format!("the sandbox handle has no {method}"))
}

impl Drop for JsSandbox {
    fn drop(&mut self) {
        if let Some(close) = self.close.as_ref().filter(|_| !self.is_closed.load(Ordering::SeqCst))
        {
            close.send(Json::of([(); 0]));
        }
    }
}

struct Exit(i32);

impl Reply for Exit {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.expect(ValueType::Object, "an object with an exitCode")?;
        // Node reports `null` for a process that a signal killed, which is no success.
        let code = js.get("exitCode")?;
        Ok(Self(if code.kind() == ValueType::Null {
            1
        } else {
            code.number("a number", f64::is_finite)? as i32
        }))
    }
}

impl Reply for Output {
    fn read(js: &Js<'_>) -> Result<Self> {
        let text = |key| js.optional(key, Js::text).map(Option::unwrap_or_default);
        Ok(Self { exit_code: Exit::read(js)?.0, stdout: text("stdout")?, stderr: text("stderr")? })
    }
}
