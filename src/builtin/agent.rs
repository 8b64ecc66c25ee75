//! The built-in agents: their factories, their methods, and the public helpers for their sessions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::agent::acp::{self, Acp};
use sandcastle_core::agent::builtin::{claude, codex, copilot, cursor, opencode, pi};
use sandcastle_core::agent::session::{SessionDirs, SessionStore, SessionTransfer, rewrite};
use sandcastle_core::agent::{AgentCli, AgentRequest, CommonOptions};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::sandbox::Sandbox;
use sandcastle_core::sandbox::mounts::relative_folder;
use serde_json::json;

use crate::custom::sandbox::JsSandbox;
use crate::js::{BuiltIn, Call, FromJs, Js, Json, Outcome, Pending};
use crate::js::{async_export, sync_export, sync_with_options};

const USAGE: &str = "parseSessionUsage";
const CONTEXT_WINDOW: &str = "parseSessionContextWindow";
const SESSIONS_DIRS: [&str; 2] = ["hostSessionsDir", "sandboxSessionsDir"];

/// Calls the factory of that `name`, such as `claudeCode`.
#[napi]
pub fn built_in_agent(name: String, model: Unknown<'_>, js: Unknown<'_>) -> Outcome<BuiltInAgent> {
    sync_with_options(&format!("{name}()"), js, |js| {
        js.env()?;
        Ok(read_agent(&name, Js::new(model, "model").string()?, js)?)
    })
}

#[napi]
pub fn acp_agent(js: Unknown<'_>) -> Outcome<BuiltInAgent> {
    sync_with_options("acp()", js, |js| {
        js.env()?;
        let command = js.get("command")?.non_empty_string()?;
        let name = js.get("name")?.non_empty_string()?;
        let dirs = js.optional("sessionDirs", |dirs| dirs.list(home_folder))?;
        let info = json!({ "name": name, "captureSessions": captures(js)?, "canFork": true, "sessionParsers": [] });
        let (model, sessions) = (command.clone(), acp::sessions(&name, dirs));
        let cli = Arc::new(Acp { name, command, auth_method: js.string_if_set("authMethod")? });
        Ok(BuiltInAgent { model, info, cli, sessions })
    })
}

fn home_folder(js: &Js<'_>) -> Result<String> {
    let path = js.string()?;
    let expected = r#"a folder below the sandbox's home, such as ".gemini/tmp""#;
    relative_folder(path.strip_prefix("~/").unwrap_or(&path)).ok_or_else(|| js.invalid(expected))
}

fn captures(js: &Js<'_>) -> Result<bool> {
    Ok(js.optional("captureSessions", Js::boolean)?.unwrap_or(true))
}

fn read_agent(name: &str, model: String, js: &Js<'_>) -> Result<BuiltInAgent> {
    let storage = js.get("sessionStorage")?;
    let dirs = |keys: [&str; 2]| {
        let [host, sandbox] = keys.map(|key| storage.optional(key, Js::string));
        Ok::<_, Error>(SessionDirs { host: host?.map(PathBuf::from), sandbox: sandbox? })
    };
    let extra_args = js.optional_list("extraArgs", Js::string)?;
    let common = CommonOptions { model: model.clone(), extra_args };
    let text = |key| js.string_if_set(key);
    // `parsers` are the provider's optional methods, for the figures that its sessions hold.
    let (cli, sessions, parsers): (Arc<dyn AgentCli>, _, &[&str]) = match name {
        "claudeCode" => {
            let (effort, permission_mode) = (text("effort")?, text("permissionMode")?);
            let sessions = claude::sessions(dirs(["hostProjectsDir", "sandboxProjectsDir"])?);
            (Arc::new(claude::ClaudeCode { common, effort, permission_mode }), sessions, &[USAGE])
        }
        "codex" => {
            let auto_review = js.optional("approvalsReviewer", is_auto_review)?.unwrap_or(false);
            let cli = codex::Codex { common, effort: text("effort")?, auto_review };
            (Arc::new(cli), codex::sessions(dirs(SESSIONS_DIRS)?), &[USAGE, CONTEXT_WINDOW])
        }
        "pi" => {
            let cli = pi::Pi { common, thinking: text("thinking")? };
            (Arc::new(cli), pi::sessions(dirs(SESSIONS_DIRS)?), &[])
        }
        "cursor" => {
            let sessions = cursor::sessions(dirs(["hostChatsDir", "sandboxChatsDir"])?);
            (Arc::new(cursor::Cursor { common }), sessions, &[])
        }
        "opencode" => {
            let (variant, agent) = (text("variant")?, text("agent")?);
            let sessions = opencode::sessions(dirs(["hostSessionsDir", "sandboxExportDir"])?);
            (Arc::new(opencode::OpenCode { common, variant, agent }), sessions, &[])
        }
        "copilot" => {
            let cli = copilot::Copilot { common, effort: text("effort")? };
            (Arc::new(cli), copilot::sessions(dirs(SESSIONS_DIRS)?), &[CONTEXT_WINDOW])
        }
        _ => return Err(Error::plain(format!("{name} is not a built-in agent"))),
    };
    let info = json!({
        "name": cli.name(),
        "captureSessions": captures(js)?,
        "canFork": !matches!(name, "cursor" | "copilot"),
        "sessionParsers": parsers,
    });
    Ok(BuiltInAgent { model, info, cli, sessions })
}

/// Unlike an effort, this is checked, since a misspelling would silently turn the reviews off.
fn is_auto_review(js: &Js<'_>) -> Result<bool> {
    match js.string()?.as_str() {
        "" | "user" => Ok(false),
        "auto_review" => Ok(true),
        _ => Err(js.invalid(r#""user" or "auto_review""#)),
    }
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
    info: serde_json::Value,
    cli: Arc<dyn AgentCli>,
    sessions: Arc<dyn SessionStore>,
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
    pub fn read_host_session<'a>(&self, call: &'a Call, cwd: String, id: String) -> Pending<'a> {
        let store = Arc::clone(&self.sessions);
        async_export(call, |caller| {
            Ok(async move { Ok(Json::of(store.read(&caller.host, cwd.as_ref(), &id).await?)) })
        })
    }

    #[napi]
    pub fn find_by_id_on_host<'a>(&self, call: &'a Call, id: String) -> Pending<'a> {
        let store = Arc::clone(&self.sessions);
        async_export(call, |caller| {
            Ok(async move { Ok(Json::of(store.find(&caller.host, &id).await?)) })
        })
    }

    /// Copies a session to the host, or else into the sandbox.
    #[napi]
    pub fn transfer<'a>(&self, call: &'a Call, js: Unknown<'_>, to_host: bool) -> Pending<'a, ()> {
        async_export(call, |caller| {
            let (store, js) = (Arc::clone(&self.sessions), Js::options(js)?);
            let sandbox: Arc<dyn Sandbox> = Arc::new(JsSandbox::read(&js.get("handle")?)?);
            let text = |key| js.get(key)?.string();
            let (host_cwd, sandbox_cwd) = (text("hostCwd")?, text("sandboxCwd")?);
            let (id, fork) = (text("sessionId")?, js.flag("forkSession")?);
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
                let copy = if to_host { store.capture(&transfer) } else { store.resume(&transfer) };
                Ok(copy.await?)
            })
        })
    }
}
