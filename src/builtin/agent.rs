//! The built-in agents: their factories, their methods, and the public helpers for their sessions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::agent::builtin::{claude, codex, copilot, cursor, opencode, pi};
use sandcastle_core::agent::session::{SessionDirs, SessionStore, SessionTransfer, rewrite};
use sandcastle_core::agent::{AgentCli, AgentRequest, CommonOptions};
use sandcastle_core::error::Result;
use sandcastle_core::sandbox::Sandbox;
use serde_json::json;

use crate::custom::sandbox::JsSandbox;
use crate::js::{BuiltIn, Call, FromJs, Js, Json, Outcome, Pending};
use crate::js::{async_export, sync_export, sync_with_options};

const USAGE: &str = "parseSessionUsage";
const CONTEXT_WINDOW: &str = "parseSessionContextWindow";

/// How one agent's factory, and the provider object that it returns, differ from the others.
struct Factory {
    callee: &'static str,
    sessions: fn(SessionDirs) -> Arc<dyn SessionStore>,
    /// The keys of the `sessionStorage` option: the host's folder, and the sandbox's.
    dir_keys: [&'static str; 2],
    /// The optional methods that the provider has, for the figures that its sessions hold.
    session_parsers: &'static [&'static str],
    can_fork: bool,
}

impl Factory {
    fn new(callee: &'static str, sessions: fn(SessionDirs) -> Arc<dyn SessionStore>) -> Self {
        let dir_keys = ["hostSessionsDir", "sandboxSessionsDir"];
        Self { callee, sessions, dir_keys, session_parsers: &[], can_fork: true }
    }

    /// Reads the options that all agents share, and leaves the rest to `read`.
    fn call<C: AgentCli + 'static>(
        self,
        model: Unknown<'_>,
        options: Unknown<'_>,
        read: impl FnOnce(CommonOptions, &Js<'_>) -> Result<C>,
    ) -> Outcome<BuiltInAgent> {
        sync_with_options(self.callee, options, |options| {
            options.env()?;
            let captures = options.optional("captureSessions", Js::boolean)?.unwrap_or(true);
            let storage = options.get("sessionStorage")?;
            let [host, sandbox] = self.dir_keys.map(|key| storage.optional(key, Js::string));
            let dirs = SessionDirs { host: host?.map(PathBuf::from), sandbox: sandbox? };
            let model = Js::new(model, "model").string()?;
            let extra_args = options.optional_list("extraArgs", Js::string)?;
            let cli = Arc::new(read(CommonOptions { model: model.clone(), extra_args }, options)?);
            let info = json!({
                "name": cli.name(),
                "captureSessions": captures,
                "canFork": self.can_fork,
                "sessionParsers": self.session_parsers,
            });
            Ok(BuiltInAgent { model, info, cli, sessions: (self.sessions)(dirs) })
        })
    }
}

#[napi]
pub fn claude_code(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let factory = Factory::new("claudeCode()", claude::sessions);
    let (dir_keys, session_parsers) = (["hostProjectsDir", "sandboxProjectsDir"], &[USAGE]);
    Factory { dir_keys, session_parsers, ..factory }.call(model, options, |common, options| {
        let effort = options.string_if_set("effort")?;
        let permission_mode = options.string_if_set("permissionMode")?;
        Ok(claude::ClaudeCode { common, effort, permission_mode })
    })
}

#[napi]
pub fn codex(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let factory = Factory::new("codex()", codex::sessions);
    let session_parsers = &[USAGE, CONTEXT_WINDOW];
    Factory { session_parsers, ..factory }.call(model, options, |common, options| {
        // Checked here, since a misspelling would silently turn the reviews off.
        let key = "approvalsReviewer";
        let auto_review = match options.string_if_set(key)?.as_deref() {
            None | Some("user") => false,
            Some("auto_review") => true,
            Some(_) => return Err(options.get(key)?.invalid(r#""user" or "auto_review""#)),
        };
        Ok(codex::Codex { common, effort: options.string_if_set("effort")?, auto_review })
    })
}

#[napi]
pub fn pi(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    Factory::new("pi()", pi::sessions).call(model, options, |common, options| {
        Ok(pi::Pi { common, thinking: options.string_if_set("thinking")? })
    })
}

#[napi]
pub fn cursor(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let factory = Factory::new("cursor()", cursor::sessions);
    let factory =
        Factory { dir_keys: ["hostChatsDir", "sandboxChatsDir"], can_fork: false, ..factory };
    factory.call(model, options, |common, _| Ok(cursor::Cursor { common }))
}

#[napi]
pub fn opencode(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let factory = Factory::new("opencode()", opencode::sessions);
    let dir_keys = ["hostSessionsDir", "sandboxExportDir"];
    Factory { dir_keys, ..factory }.call(model, options, |common, options| {
        let (variant, agent) = (options.string_if_set("variant")?, options.string_if_set("agent")?);
        Ok(opencode::OpenCode { common, variant, agent })
    })
}

#[napi]
pub fn copilot(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let factory = Factory::new("copilot()", copilot::sessions);
    let factory = Factory { session_parsers: &[CONTEXT_WINDOW], can_fork: false, ..factory };
    factory.call(model, options, |common, options| {
        Ok(copilot::Copilot { common, effort: options.string_if_set("effort")? })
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
    pub(crate) model: String,
    /// What the facade needs to build the provider object.
    pub(super) info: serde_json::Value,
    pub(super) cli: Arc<dyn AgentCli>,
    pub(super) sessions: Arc<dyn SessionStore>,
}

impl BuiltIn for dyn AgentCli {
    fn from_instance(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<BuiltInAgent>().map(|agent| Arc::clone(&agent.cli))
    }
}

impl BuiltIn for dyn SessionStore {
    fn from_instance(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<BuiltInAgent>().map(|agent| Arc::clone(&agent.sessions))
    }
}

fn request(options: Unknown<'_>) -> Result<AgentRequest> {
    let options = Js::options(options)?;
    Ok(AgentRequest {
        prompt: options.optional("prompt", Js::string)?.unwrap_or_default(),
        dangerously_skip_permissions: options.flag("dangerouslySkipPermissions")?,
        resume_session: options.optional("resumeSession", Js::string)?,
        fork_session: options.flag("forkSession")?,
        max_budget_usd: options.optional("maxBudgetUsd", Js::positive_number)?,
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
    pub fn info(&self) -> Json {
        Json::of(&self.info)
    }

    #[napi]
    pub fn build_print_command(&self, options: Unknown<'_>) -> Outcome<Json> {
        sync_export(|| Ok(Json::of(self.cli.print_command(&request(options)?)?)))
    }

    #[napi]
    pub fn build_interactive_args(&self, options: Unknown<'_>) -> Outcome<Vec<String>> {
        sync_export(|| Ok(self.cli.interactive_args(&request(options)?)))
    }

    #[napi(catch_unwind)]
    pub fn parse_stream_line(&self, line: String) -> Json {
        Json::of(self.cli.parse_line(&line))
    }

    #[napi(catch_unwind)]
    pub fn parse_session_usage(&self, session: String) -> Json {
        Json::of(self.cli.session_usage(&session))
    }

    #[napi(catch_unwind)]
    pub fn parse_session_context_window(&self, session: String) -> Json {
        Json::of(self.cli.session_context_window(&session))
    }

    #[napi(catch_unwind)]
    pub fn host_session_file_path(&self, call: &Call, cwd: String, id: String) -> Json {
        Json::of(self.sessions.known_path(&call.caller.host, Path::new(&cwd), &id))
    }

    #[napi]
    pub fn exists_on_host<'a>(&self, call: &'a Call, cwd: String, id: String) -> Pending<'a, bool> {
        let store = Arc::clone(&self.sessions);
        async_export(call, |caller| {
            Ok(async move { Ok(store.exists(&caller.host, cwd.as_ref(), &id).await?) })
        })
    }

    #[napi]
    pub fn read_host_session<'a>(
        &self,
        call: &'a Call,
        cwd: String,
        id: String,
    ) -> Pending<'a, Json> {
        let store = Arc::clone(&self.sessions);
        async_export(call, |caller| {
            Ok(async move { Ok(Json::of(store.read(&caller.host, cwd.as_ref(), &id).await?)) })
        })
    }

    #[napi]
    pub fn find_by_id_on_host<'a>(&self, call: &'a Call, id: String) -> Pending<'a, Json> {
        let store = Arc::clone(&self.sessions);
        async_export(call, |caller| {
            Ok(async move { Ok(Json::of(store.find(&caller.host, &id).await?)) })
        })
    }

    #[napi]
    pub fn capture_to_host<'a>(&self, call: &'a Call, options: Unknown<'_>) -> Pending<'a, ()> {
        self.transfer(call, options, Direction::ToHost)
    }

    #[napi]
    pub fn resume_into_sandbox<'a>(&self, call: &'a Call, options: Unknown<'_>) -> Pending<'a, ()> {
        self.transfer(call, options, Direction::IntoSandbox)
    }
}

impl BuiltInAgent {
    fn transfer<'a>(
        &self,
        call: &'a Call,
        options: Unknown<'_>,
        direction: Direction,
    ) -> Pending<'a, ()> {
        async_export(call, |caller| {
            let (store, options) = (Arc::clone(&self.sessions), Js::options(options)?);
            let sandbox: Arc<dyn Sandbox> = Arc::new(JsSandbox::read(&options.get("handle")?)?);
            let text = |key| options.get(key)?.string();
            let (host_cwd, sandbox_cwd, id) =
                (text("hostCwd")?, text("sandboxCwd")?, text("sessionId")?);
            let fork = options.flag("forkSession")?;
            Ok(async move {
                let transfer = SessionTransfer {
                    host: &caller.host,
                    console: &*caller.console,
                    sandbox: &sandbox,
                    host_cwd: Path::new(&host_cwd),
                    sandbox_cwd: &sandbox_cwd,
                    env: &sandcastle_core::process::Env::new(),
                    id: &id,
                    fork,
                    cancel: &caller.cancel,
                };
                match direction {
                    Direction::ToHost => Ok(store.capture(&transfer).await?),
                    Direction::IntoSandbox => Ok(store.resume(&transfer).await?),
                }
            })
        })
    }
}
