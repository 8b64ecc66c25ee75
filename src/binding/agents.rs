//! The built-in agents, and their methods as JavaScript calls them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use super::call::Call;
use super::callback::{Owner, Reply};
use super::js::Js;
use super::js_sandbox::JsSandbox;
use super::outcome::{Json, Outcome, Pending, later, now};
use crate::agent::session::{Roots, SessionStore, Transfer, rewrite};
use crate::agent::{Ask, Basics, Cli, claude, codex, copilot, cursor, opencode, pi};
use crate::error::Result;
use crate::sandbox::Sandbox;

/// The usual keys of the `sessionStorage` option.
const SESSIONS_DIRS: [&str; 2] = ["hostSessionsDir", "sandboxSessionsDir"];

/// Reads the options that all agents share, and leaves the rest to `cli`.
fn built_in<C: Cli + 'static>(
    (model, given): (Unknown<'_>, Unknown<'_>),
    sessions: fn(Roots) -> Arc<dyn SessionStore>,
    [host_key, sandbox_key]: [&str; 2],
    cli: impl FnOnce(Basics, &Js<'_>) -> Result<C>,
) -> Outcome<BuiltInAgent> {
    now(|| {
        let given = Js::options(given)?;
        given.env()?;
        given.flag("captureSessions")?;
        let storage = given.get("sessionStorage")?;
        let roots = Roots {
            host: storage.optional(host_key, Js::string)?.map(PathBuf::from),
            sandbox: storage.optional(sandbox_key, Js::string)?,
        };
        let basics = Basics {
            model: Js::new(model, "model").string()?,
            extra_args: given.each("extraArgs", Js::string)?,
        };
        let model = basics.model.clone();
        Ok(BuiltInAgent { model, inner: Arc::new(cli(basics, &given)?), sessions: sessions(roots) })
    })
}

/// An option that the CLI judges. An empty one is not set.
fn word(given: &Js<'_>, key: &str) -> Result<Option<String>> {
    Ok(given.optional(key, Js::string)?.filter(|word| !word.is_empty()))
}

#[napi]
pub fn claude_code(model: Unknown<'_>, given: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let dirs = ["hostProjectsDir", "sandboxProjectsDir"];
    built_in((model, given), claude::sessions, dirs, |basics, given| {
        let (effort, permission_mode) = (word(given, "effort")?, word(given, "permissionMode")?);
        Ok(claude::ClaudeCode { basics, effort, permission_mode })
    })
}

#[napi]
pub fn codex(model: Unknown<'_>, given: Unknown<'_>) -> Outcome<BuiltInAgent> {
    built_in((model, given), codex::sessions, SESSIONS_DIRS, |basics, given| {
        // Checked, since a misspelling would turn the reviews off without a word.
        let auto_review = match word(given, "approvalsReviewer")?.as_deref() {
            None | Some("user") => false,
            Some("auto_review") => true,
            Some(_) => {
                return Err(given.get("approvalsReviewer")?.refuse(r#""user" or "auto_review""#));
            }
        };
        Ok(codex::Codex { basics, effort: word(given, "effort")?, auto_review })
    })
}

#[napi]
pub fn pi(model: Unknown<'_>, given: Unknown<'_>) -> Outcome<BuiltInAgent> {
    built_in((model, given), pi::sessions, SESSIONS_DIRS, |basics, given| {
        Ok(pi::Pi { basics, thinking: word(given, "thinking")? })
    })
}

#[napi]
pub fn cursor(model: Unknown<'_>, given: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let dirs = ["hostChatsDir", "sandboxChatsDir"];
    built_in((model, given), cursor::sessions, dirs, |basics, _| Ok(cursor::Cursor { basics }))
}

#[napi]
pub fn opencode(model: Unknown<'_>, given: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let dirs = ["hostSessionsDir", "sandboxExportDir"];
    built_in((model, given), opencode::sessions, dirs, |basics, given| {
        let (variant, agent) = (word(given, "variant")?, word(given, "agent")?);
        Ok(opencode::OpenCode { basics, variant, agent })
    })
}

#[napi]
pub fn copilot(model: Unknown<'_>, given: Unknown<'_>) -> Outcome<BuiltInAgent> {
    built_in((model, given), copilot::sessions, SESSIONS_DIRS, |basics, given| {
        Ok(copilot::Copilot { basics, effort: word(given, "effort")? })
    })
}

#[napi]
pub fn encode_project_path(cwd: String) -> String {
    claude::encode_project_path(&cwd)
}

#[napi]
pub fn claude_sandbox_session_path(cwd: String, id: String, projects_dir: String) -> String {
    claude::sandbox_session_path(&cwd, &id, &projects_dir)
}

#[napi(catch_unwind)]
pub fn rewrite_session_cwd(jsonl: String, from: String, to: String) -> String {
    rewrite::replace(&jsonl, rewrite::CWD, from, to)
}

#[napi]
pub struct BuiltInAgent {
    pub(super) model: String,
    inner: Arc<dyn Cli>,
    sessions: Arc<dyn SessionStore>,
}

impl Owner for dyn Cli {
    fn behind(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<BuiltInAgent>().map(|agent| Arc::clone(&agent.inner))
    }
}

impl Owner for dyn SessionStore {
    fn behind(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<BuiltInAgent>().map(|agent| Arc::clone(&agent.sessions))
    }
}

fn ask(given: Unknown<'_>) -> Result<Ask> {
    let given = Js::options(given)?;
    Ok(Ask {
        prompt: given.optional("prompt", Js::string)?.unwrap_or_default(),
        dangerously_skip_permissions: given.flag("dangerouslySkipPermissions")?,
        resume_session: given.optional("resumeSession", Js::string)?,
        fork_session: given.flag("forkSession")?,
    })
}

#[derive(Clone, Copy)]
enum Direction {
    ToHost,
    IntoSandbox,
}

#[napi]
impl BuiltInAgent {
    #[napi(getter)]
    pub fn name(&self) -> &'static str {
        self.inner.name()
    }

    #[napi]
    pub fn build_print_command(&self, given: Unknown<'_>) -> Outcome<Json> {
        now(|| self.inner.print_command(&ask(given)?).map(Json::of))
    }

    #[napi]
    pub fn build_interactive_args(&self, given: Unknown<'_>) -> Outcome<Vec<String>> {
        now(|| Ok(self.inner.interactive_args(&ask(given)?)))
    }

    #[napi(catch_unwind)]
    pub fn parse_stream_line(&self, line: String) -> Json {
        Json::of(self.inner.parse_line(&line))
    }

    #[napi(catch_unwind)]
    pub fn parse_session_usage(&self, session: String) -> Json {
        Json::of(self.inner.session_usage(&session))
    }

    #[napi(catch_unwind)]
    pub fn parse_session_context_window(&self, session: String) -> Json {
        Json::of(self.inner.session_context_window(&session))
    }

    #[napi(catch_unwind)]
    pub fn host_session_file_path(&self, call: &Call, cwd: String, id: String) -> Json {
        Json::of(self.sessions.known_path(&call.caller.host, Path::new(&cwd), &id))
    }

    #[napi]
    pub fn exists_on_host<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        cwd: String,
        id: String,
    ) -> Pending<'env, bool> {
        let store = Arc::clone(&self.sessions);
        later(env, call, |caller| {
            Ok(async move { store.exists(&caller.host, Path::new(&cwd), &id).await })
        })
    }

    #[napi]
    pub fn read_host_session<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        cwd: String,
        id: String,
    ) -> Pending<'env, Json> {
        let store = Arc::clone(&self.sessions);
        later(env, call, |caller| {
            Ok(async move { store.read(&caller.host, Path::new(&cwd), &id).await.map(Json::of) })
        })
    }

    #[napi]
    pub fn find_by_id_on_host<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        id: String,
    ) -> Pending<'env, Json> {
        let store = Arc::clone(&self.sessions);
        later(env, call, |caller| {
            Ok(async move { store.find(&caller.host, &id).await.map(Json::of) })
        })
    }

    #[napi]
    pub fn capture_to_host<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        given: Unknown<'_>,
    ) -> Pending<'env, ()> {
        self.transfer(env, call, given, Direction::ToHost)
    }

    #[napi]
    pub fn resume_into_sandbox<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        given: Unknown<'_>,
    ) -> Pending<'env, ()> {
        self.transfer(env, call, given, Direction::IntoSandbox)
    }
}

impl BuiltInAgent {
    fn transfer<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        given: Unknown<'_>,
        direction: Direction,
    ) -> Pending<'env, ()> {
        later(env, call, |caller| {
            let (store, given) = (Arc::clone(&self.sessions), Js::options(given)?);
            let sandbox: Arc<dyn Sandbox> = Arc::new(JsSandbox::read(&given.get("handle")?)?);
            let text = |key| given.get(key)?.string();
            let (host_cwd, sandbox_cwd, id) =
                (text("hostCwd")?, text("sandboxCwd")?, text("sessionId")?);
            let fork = given.flag("forkSession")?;
            Ok(async move {
                let transfer = Transfer {
                    host: &caller.host,
                    console: &*caller.console,
                    sandbox: &sandbox,
                    host_cwd: Path::new(&host_cwd),
                    sandbox_cwd: &sandbox_cwd,
                    env: &crate::process::Env::new(),
                    id: &id,
                    fork,
                    cancel: &caller.cancel,
                };
                match direction {
                    Direction::ToHost => store.capture(&transfer).await,
                    Direction::IntoSandbox => store.resume(&transfer).await,
                }
            })
        })
    }
}
