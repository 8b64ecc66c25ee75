//! A built-in agent's methods, for JavaScript to call.

use std::path::Path;
use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::agent::session::{SessionStore, SessionTransfer};
use sandcastle_core::agent::{AgentCli, AgentRequest};
use sandcastle_core::error::Result;
use sandcastle_core::sandbox::Sandbox;

use crate::custom::sandbox::JsSandbox;
use crate::js::{BuiltIn, Call, FromJs, Js, Json, Outcome, Pending, async_export, sync_export};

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
