//! Agent providers as users pass them: each method is either still built in, or in JavaScript.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use napi::ValueType;
use serde_json::json;

use super::callback::{Callback, Method, Reply};
use super::js::Js;
use super::outcome::Json;
use super::sandboxes::RunningSandbox;
use crate::agent::meter::{Figures, Meter};
use crate::agent::session::{Lookup, SessionStore, Transfer};
use crate::agent::{Agent, Ask, Cli, ContextWindow, Driver, Event, PrintCommand, Usage};
use crate::cancel::unless_cancelled;
use crate::error::{Error, Kind, Result};
use crate::process::Host;

pub fn read(js: &Js<'_>) -> Result<Agent> {
    js.expect(ValueType::Object, "an agent provider, such as claudeCode(model)")?;
    let driver = JsDriver {
        print: Method::read(&js.get("buildPrintCommand")?)?,
        parse: Method::read(&js.get("parseStreamLine")?)?,
        interactive: js.optional("buildInteractiveArgs", Method::read)?,
        usage: js.optional("parseSessionUsage", Method::read)?,
        context_window: js.optional("parseSessionContextWindow", Method::read)?,
    };
    let storage = js.get("sessionStorage")?;
    Ok(Agent {
        name: js.optional("name", Js::string)?.unwrap_or_else(|| "agent".into()),
        env: js.env()?,
        capture_sessions: js.flag("captureSessions")?,
        can_fork: storage.optional("canFork", Js::boolean)?.unwrap_or(true),
        is_interactive: driver.interactive.is_some(),
        sessions: storage.maybe(JsSessions::read)?.map(|sessions| Arc::new(sessions) as _),
        driver: Arc::new(driver),
    })
}

struct JsDriver {
    print: Method<dyn Cli, PrintCommand>,
    /// In JavaScript, takes a batch of lines.
    parse: Method<dyn Cli, Vec<LineEvents>>,
    interactive: Option<Method<dyn Cli, Vec<String>>>,
    usage: Option<Method<dyn Cli, Option<Usage>>>,
    context_window: Option<Method<dyn Cli, Option<ContextWindow>>>,
}

impl JsDriver {
    /// The built-in agent whose stream this is: it still reads the stream, or still starts the CLI.
    fn speaker(&self) -> Option<&dyn Cli> {
        match (&self.parse, &self.print) {
            (Method::BuiltIn(cli), _) | (_, Method::BuiltIn(cli)) => Some(&**cli),
            (Method::Js(_), Method::Js(_)) => None,
        }
    }
}

/// Lets a run's error carry its commits, which the value that the method threw could not.
fn wrapped(mut error: Error) -> Error {
    if *error.kind == Kind::Thrown {
        *error.kind = Kind::Provider;
    }
    error
}

#[async_trait]
impl Driver for JsDriver {
    async fn print_command(&self, ask: &Ask) -> Result<PrintCommand> {
        match &self.print {
            Method::BuiltIn(cli) => cli.print_command(ask),
            Method::Js(callback) => callback.call(Json::of([ask])).await.map_err(wrapped),
        }
    }

    async fn interactive_args(&self, ask: &Ask) -> Result<Vec<String>> {
        match &self.interactive {
            Some(Method::BuiltIn(cli)) => Ok(cli.interactive_args(ask)),
            Some(Method::Js(callback)) => callback.call(Json::of([ask])).await.map_err(wrapped),
            None => Ok(Vec::new()),
        }
    }

    async fn parse_lines(&self, lines: &[String]) -> Result<Vec<Vec<Event>>> {
        match &self.parse {
            Method::BuiltIn(cli) => Ok(lines.iter().map(|line| cli.parse_line(line)).collect()),
            Method::Js(callback) => {
                let parsed = callback.call(Json::of(lines)).await.map_err(wrapped)?;
                Ok(parsed.into_iter().map(|events| events.0).collect())
            }
        }
    }

    fn meter(&self) -> Option<Box<dyn Meter>> {
        self.speaker().map(Cli::meter)
    }

    fn figures(&self) -> Figures {
        self.speaker().map(Cli::figures).unwrap_or_default()
    }

    fn reads_sessions(&self) -> bool {
        self.usage.is_some() || self.context_window.is_some()
    }

    async fn session_figures(
        &self,
        session: &str,
    ) -> Result<(Option<Usage>, Option<ContextWindow>)> {
        let usage = match &self.usage {
            Some(Method::BuiltIn(cli)) => cli.session_usage(session),
            Some(Method::Js(callback)) => callback.call(Json::of([session])).await?,
            None => None,
        };
        let context_window = match &self.context_window {
            Some(Method::BuiltIn(cli)) => cli.session_context_window(session),
            Some(Method::Js(callback)) => callback.call(Json::of([session])).await?,
            None => None,
        };
        Ok((usage, context_window))
    }
}

/// A method that is missing fails only when it is needed.
type Storage<R, A = Json> = Option<Method<dyn SessionStore, R, A>>;

struct JsSessions {
    capture: Storage<(), (Json, RunningSandbox)>,
    resume: Storage<(), (Json, RunningSandbox)>,
    read: Storage<Option<String>>,
    exists: Storage<bool>,
    path: Storage<Option<String>>,
    find: Storage<Lookup>,
}

impl JsSessions {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self {
            capture: js.optional("captureToHost", Method::read)?,
            resume: js.optional("resumeIntoSandbox", Method::read)?,
            read: js.optional("readHostSession", Method::read)?,
            exists: js.optional("existsOnHost", Method::read)?,
            path: js.optional("hostSessionFilePath", Method::read)?,
            find: js.optional("findByIdOnHost", Method::read)?,
        })
    }

    /// The built-in store, unless the user's own code says where sessions are on the host.
    fn in_place(&self) -> Option<&dyn SessionStore> {
        match &self.find {
            Some(Method::BuiltIn(store)) => Some(&**store),
            Some(Method::Js(_)) | None => None,
        }
    }
}

fn needed<'a, M>(method: &'a Option<M>, name: &str) -> Result<&'a M> {
    method
        .as_ref()
        .ok_or_else(|| Error::plain(format!("agent.sessionStorage.{name} must be a function")))
}

async fn hand_over(
    callback: &Callback<(), (Json, RunningSandbox)>,
    transfer: &Transfer<'_>,
) -> Result<()> {
    let mut fields = json!({
        "hostCwd": transfer.host_cwd,
        "sandboxCwd": transfer.sandbox_cwd,
        "sessionId": transfer.id,
    });
    if transfer.fork {
        fields["forkSession"] = true.into();
    }
    let sandbox = RunningSandbox { inner: Arc::clone(transfer.sandbox) };
    unless_cancelled(transfer.cancel, callback.call((Json::of(fields), sandbox))).await?
}

#[async_trait]
impl SessionStore for JsSessions {
    async fn capture(&self, transfer: &Transfer<'_>) -> Result<()> {
        match needed(&self.capture, "captureToHost")? {
            Method::BuiltIn(store) => store.capture(transfer).await,
            Method::Js(callback) => hand_over(callback, transfer).await,
        }
    }

    async fn resume(&self, transfer: &Transfer<'_>) -> Result<()> {
        match needed(&self.resume, "resumeIntoSandbox")? {
            Method::BuiltIn(store) => store.resume(transfer).await,
            Method::Js(callback) => hand_over(callback, transfer).await,
        }
    }

    async fn relocate(&self, transfer: &Transfer<'_>) -> Result<()> {
        match self.in_place() {
            Some(store) => store.relocate(transfer).await,
            None => Ok(()),
        }
    }

    async fn export(&self, transfer: &Transfer<'_>) -> Result<Option<PathBuf>> {
        match self.in_place() {
            Some(store) => store.export(transfer).await,
            None => Ok(self.find(transfer.host, transfer.id).await?.path),
        }
    }

    async fn forget(&self, transfer: &Transfer<'_>) -> Result<()> {
        match self.in_place() {
            Some(store) => store.forget(transfer).await,
            None => Ok(()),
        }
    }

    async fn read_in_place(&self, host: &Host, id: &str) -> Result<Option<String>> {
        match self.in_place() {
            Some(store) => store.read_in_place(host, id).await,
            None => Ok(None),
        }
    }

    async fn path(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        match needed(&self.path, "hostSessionFilePath")? {
            Method::BuiltIn(store) => store.path(host, cwd, id).await,
            Method::Js(callback) => {
                Ok(callback.call(Json::of((cwd, id))).await?.map(PathBuf::from))
            }
        }
    }

    async fn find(&self, host: &Host, id: &str) -> Result<Lookup> {
        match needed(&self.find, "findByIdOnHost")? {
            Method::BuiltIn(store) => store.find(host, id).await,
            Method::Js(callback) => callback.call(Json::of([id])).await,
        }
    }

    async fn exists(&self, host: &Host, cwd: &Path, id: &str) -> Result<bool> {
        match needed(&self.exists, "existsOnHost")? {
            Method::BuiltIn(store) => store.exists(host, cwd, id).await,
            Method::Js(callback) => callback.call(Json::of((cwd, id))).await,
        }
    }

    async fn read(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<String>> {
        match needed(&self.read, "readHostSession")? {
            Method::BuiltIn(store) => store.read(host, cwd, id).await,
            Method::Js(callback) => callback.call(Json::of((cwd, id))).await,
        }
    }
}

impl Reply for PrintCommand {
    fn read(js: &Js<'_>) -> Result<Self> {
        if js.kind() != ValueType::Object {
            // Not echoed: a command may hold a secret.
            return Err(Error::plain("it must return { command, stdin? }"));
        }
        Ok(Self { command: js.get("command")?.string()?, stdin: js.optional("stdin", Js::string)? })
    }
}

/// A list of events, or the string of a lone text event.
struct LineEvents(Vec<Event>);

impl Reply for LineEvents {
    fn read(js: &Js<'_>) -> Result<Self> {
        if js.kind() == ValueType::String {
            return Ok(Self(vec![Event::Text { text: js.text()? }]));
        }
        Ok(Self(js.list(Known::read)?.into_iter().filter_map(|known| known.0).collect()))
    }
}

/// An event of a type that we don't know is `None`.
struct Known(Option<Event>);

impl Reply for Known {
    fn read(js: &Js<'_>) -> Result<Self> {
        // A parser usually passes on whatever its agent printed, so a missing field is not fatal.
        let text = |key| js.optional(key, Js::text);
        Ok(Self(match text("type")?.as_deref() {
            Some("text") => text("text")?.map(|text| Event::Text { text }),
            Some("result") => {
                let recovered = js.flag("recovered").unwrap_or(false);
                text("result")?.map(|result| Event::Result { result, recovered })
            }
            Some("session_id") => {
                text("sessionId")?.map(|session_id| Event::SessionId { session_id })
            }
            Some("error") => Some(Event::Error { message: text("message")?.unwrap_or_default() }),
            Some("tool_call") => Some(Event::ToolCall {
                name: text("name")?.unwrap_or_default(),
                args: text("args")?.unwrap_or_default(),
            }),
            Some("usage") => js.optional("usage", Usage::read)?.map(|usage| Event::Usage { usage }),
            Some("context_window") => js
                .optional("contextWindow", ContextWindow::read)?
                .map(|context_window| Event::ContextWindow { context_window }),
            _ => None,
        }))
    }
}

fn figure(js: &Js<'_>, key: &str) -> Result<Option<f64>> {
    Ok(js.get(key)?.number("a number", f64::is_finite).ok())
}

impl Reply for Usage {
    fn read(js: &Js<'_>) -> Result<Self> {
        let count = |key| figure(js, key).map(Option::unwrap_or_default);
        Ok(Self {
            input_tokens: count("inputTokens")?,
            cache_creation_input_tokens: count("cacheCreationInputTokens")?,
            cache_read_input_tokens: count("cacheReadInputTokens")?,
            output_tokens: count("outputTokens")?,
        })
    }
}

impl Reply for ContextWindow {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self { tokens: figure(js, "tokens")?.unwrap_or_default(), limit: figure(js, "limit")? })
    }
}

impl Reply for Lookup {
    fn read(js: &Js<'_>) -> Result<Self> {
        let path = |key| Ok::<_, Error>(js.optional(key, Js::string)?.map(PathBuf::from));
        Ok(Self { path: path("path")?, searched_root: path("searchedRoot")?.unwrap_or_default() })
    }
}
