//! The functions that make the built-in agents, and their helpers for sessions.

use std::path::PathBuf;
use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use super::agent::BuiltInAgent;
use crate::js::Js;
use crate::js::Outcome;
use crate::js::sync_with_options;
use sandcastle_core::agent::session::{SessionDirs, SessionStore, rewrite};
use sandcastle_core::agent::{
    AgentCli, CommonOptions, claude, codex, copilot, cursor, opencode, pi,
};
use sandcastle_core::error::Result;

/// The usual keys of the `sessionStorage` option.
const SESSIONS_DIRS: [&str; 2] = ["hostSessionsDir", "sandboxSessionsDir"];

/// Reads the options that all agents share, and leaves the rest to `cli`.
fn built_in<C: AgentCli + 'static>(
    (callee, model, options): (&str, Unknown<'_>, Unknown<'_>),
    sessions: fn(SessionDirs) -> Arc<dyn SessionStore>,
    [host_key, sandbox_key]: [&str; 2],
    cli: impl FnOnce(CommonOptions, &Js<'_>) -> Result<C>,
) -> Outcome<BuiltInAgent> {
    sync_with_options(callee, options, |options| {
        options.env()?;
        options.flag("captureSessions")?;
        let storage = options.get("sessionStorage")?;
        let roots = SessionDirs {
            host: storage.optional(host_key, Js::string)?.map(PathBuf::from),
            sandbox: storage.optional(sandbox_key, Js::string)?,
        };
        let common = CommonOptions {
            model: Js::new(model, "model").string()?,
            extra_args: options.optional_list("extraArgs", Js::string)?,
        };
        let model = common.model.clone();
        Ok(BuiltInAgent {
            model,
            inner: Arc::new(cli(common, options)?),
            sessions: sessions(roots),
        })
    })
}

/// An option that the CLI judges. An empty one is not set.
fn cli_option(options: &Js<'_>, key: &str) -> Result<Option<String>> {
    Ok(options.optional(key, Js::string)?.filter(|cli_option| !cli_option.is_empty()))
}

#[napi]
pub fn claude_code(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let dirs = ["hostProjectsDir", "sandboxProjectsDir"];
    built_in(("claudeCode()", model, options), claude::sessions, dirs, |common, options| {
        let (effort, permission_mode) =
            (cli_option(options, "effort")?, cli_option(options, "permissionMode")?);
        Ok(claude::ClaudeCode { common, effort, permission_mode })
    })
}

#[napi]
pub fn codex(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    built_in(("codex()", model, options), codex::sessions, SESSIONS_DIRS, |common, options| {
        // Checked, since a misspelling would turn the reviews off without a word.
        let auto_review = match cli_option(options, "approvalsReviewer")?.as_deref() {
            None | Some("user") => false,
            Some("auto_review") => true,
            Some(_) => {
                return Err(options
                    .get("approvalsReviewer")?
                    .invalid(r#""user" or "auto_review""#));
            }
        };
        Ok(codex::Codex { common, effort: cli_option(options, "effort")?, auto_review })
    })
}

#[napi]
pub fn pi(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    built_in(("pi()", model, options), pi::sessions, SESSIONS_DIRS, |common, options| {
        Ok(pi::Pi { common, thinking: cli_option(options, "thinking")? })
    })
}

#[napi]
pub fn cursor(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let dirs = ["hostChatsDir", "sandboxChatsDir"];
    built_in(("cursor()", model, options), cursor::sessions, dirs, |common, _| {
        Ok(cursor::Cursor { common })
    })
}

#[napi]
pub fn opencode(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    let dirs = ["hostSessionsDir", "sandboxExportDir"];
    built_in(("opencode()", model, options), opencode::sessions, dirs, |common, options| {
        let (variant, agent) = (cli_option(options, "variant")?, cli_option(options, "agent")?);
        Ok(opencode::OpenCode { common, variant, agent })
    })
}

#[napi]
pub fn copilot(model: Unknown<'_>, options: Unknown<'_>) -> Outcome<BuiltInAgent> {
    built_in(("copilot()", model, options), copilot::sessions, SESSIONS_DIRS, |common, options| {
        Ok(copilot::Copilot { common, effort: cli_option(options, "effort")? })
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
