//! Reads an agent provider, and calls those of its methods that are written in JavaScript.

use std::sync::Arc;

use async_trait::async_trait;
use napi::ValueType;
use sandcastle_core::agent::meter::Meter;
use sandcastle_core::agent::{
    Agent, AgentCli, AgentDriver, AgentEvent, AgentRequest, ContextWindow, PrintCommand, Usage,
};
use sandcastle_core::error::{Error, ErrorKind, Result};

use super::sessions::JsSessionStore;
use crate::js::{BuiltIn, FromJs, Js, Json, Method};

pub fn read(js: &Js<'_>) -> Result<Agent> {
    js.object("an agent provider, such as claudeCode(model)")?;
    let driver = JsDriver {
        print: Method::read(&js.get("buildPrintCommand")?)?,
        parse: Method::read(&js.get("parseStreamLine")?)?,
        interactive: js.optional("buildInteractiveArgs", Method::read)?,
        usage: js.optional("parseSessionUsage", Method::read)?,
        context_window: js.optional("parseSessionContextWindow", Method::read)?,
        acp: BuiltIn::from_instance(&js.get("acp")?),
    };
    let storage = js.get("sessionStorage")?;
    Ok(Agent {
        name: js.optional("name", Js::string)?.unwrap_or_else(|| "agent".into()),
        env: js.env()?,
        capture_sessions: js.flag("captureSessions")?,
        can_fork: storage.optional("canFork", Js::boolean)?.unwrap_or(true),
        supports_interactive: driver.interactive.is_some(),
        sessions: storage.if_present(JsSessionStore::read)?.map(|sessions| Arc::new(sessions) as _),
        driver: Arc::new(driver),
    })
}

struct JsDriver {
    print: Method<dyn AgentCli, PrintCommand>,
    /// The facade wraps `parseStreamLine` to take a batch of lines.
    parse: Method<dyn AgentCli, Vec<LineEvents>>,
    interactive: Option<Method<dyn AgentCli, Vec<String>>>,
    usage: Option<Method<dyn AgentCli, Option<Usage>>>,
    context_window: Option<Method<dyn AgentCli, Option<ContextWindow>>>,
    /// Set for `acp()`, which speaks its protocol even if both of its methods are wrapped.
    acp: Option<Arc<dyn AgentCli>>,
}

/// Has the facade wrap what a method threw, so that the error can carry the run's partial result.
fn provider_error(mut error: Error) -> Error {
    if *error.kind == ErrorKind::Thrown {
        *error.kind = ErrorKind::Provider;
    }
    error
}

#[async_trait]
impl AgentDriver for JsDriver {
    async fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        match &self.print {
            Method::BuiltIn(cli) => cli.print_command(request),
            Method::Js(js) => js.call(Json::of([request])).await.map_err(provider_error),
        }
    }

    async fn interactive_args(&self, request: &AgentRequest) -> Result<Vec<String>> {
        match &self.interactive {
            Some(Method::BuiltIn(cli)) => Ok(cli.interactive_args(request)),
            Some(Method::Js(js)) => js.call(Json::of([request])).await.map_err(provider_error),
            None => Ok(Vec::new()),
        }
    }

    fn unwrapped_cli(&self) -> Option<&dyn AgentCli> {
        self.print.built_in()
    }

    /// If any method is still built in, the others are taken to wrap the same CLI.
    fn builtin_cli(&self) -> Option<&dyn AgentCli> {
        let interactive = self.interactive.as_ref().and_then(Method::built_in);
        self.parse.built_in().or(self.print.built_in()).or(interactive).or(self.acp.as_deref())
    }

    async fn read_lines(
        &self,
        lines: &[String],
        meter: &mut dyn Meter,
    ) -> Result<Vec<Vec<AgentEvent>>> {
        match &self.parse {
            Method::BuiltIn(cli) => Ok(cli.read_lines(lines, meter)),
            Method::Js(js) => {
                let parsed = js.call(Json::of(lines)).await.map_err(provider_error)?;
                if let Some(cli) = self.builtin_cli() {
                    lines.iter().for_each(|line| meter.read(&cli.decode(line)));
                }
                Ok(parsed.into_iter().map(|events| events.0).collect())
            }
        }
    }

    fn has_session_stats(&self) -> bool {
        self.usage.is_some() || self.context_window.is_some()
    }

    async fn session_stats(&self, session: &str) -> Result<(Option<Usage>, Option<ContextWindow>)> {
        let usage = match &self.usage {
            Some(Method::BuiltIn(cli)) => cli.session_usage(session),
            Some(Method::Js(js)) => js.call(Json::of([session])).await?,
            None => None,
        };
        let context_window = match &self.context_window {
            Some(Method::BuiltIn(cli)) => cli.session_context_window(session),
            Some(Method::Js(js)) => js.call(Json::of([session])).await?,
            None => None,
        };
        Ok((usage, context_window))
    }
}

impl FromJs for PrintCommand {
    fn read(js: &Js<'_>) -> Result<Self> {
        if js.kind() != ValueType::Object {
            // The value is not shown, since a command may hold a secret.
            return Err(Error::plain("it must return { command, stdin? }"));
        }
        Ok(Self { command: js.get("command")?.string()?, stdin: js.optional("stdin", Js::string)? })
    }
}

/// One line's events. The facade sends a single text event as a string.
struct LineEvents(Vec<AgentEvent>);

impl FromJs for LineEvents {
    fn read(js: &Js<'_>) -> Result<Self> {
        if js.kind() == ValueType::String {
            return Ok(Self(vec![AgentEvent::Text { text: js.text()? }]));
        }
        Ok(Self(js.list(read_event)?.into_iter().flatten().collect()))
    }
}

/// A parser usually passes on whatever its agent printed, so an event of an unknown type, or with
/// a missing field, is skipped.
fn read_event(js: &Js<'_>) -> Result<Option<AgentEvent>> {
    let text = |key| js.optional(key, Js::text);
    let text_or_empty = |key| text(key).map(Option::unwrap_or_default);
    Ok(match text("type")?.as_deref() {
        Some("text") => text("text")?.map(|text| AgentEvent::Text { text }),
        Some("result") => {
            let recovered = js.flag("recovered").unwrap_or(false);
            text("result")?.map(|result| AgentEvent::Result { result, recovered })
        }
        Some("session_id") => text("sessionId")?.map(|id| AgentEvent::SessionId { session_id: id }),
        Some("error") => Some(AgentEvent::Error { message: text_or_empty("message")? }),
        Some("tool_call") => {
            let (name, args) = (text_or_empty("name")?, text_or_empty("args")?);
            Some(AgentEvent::ToolCall { name, args })
        }
        Some("usage") => {
            js.optional("usage", Usage::read)?.map(|usage| AgentEvent::Usage { usage })
        }
        Some("context_window") => js
            .optional("contextWindow", ContextWindow::read)?
            .map(|context_window| AgentEvent::ContextWindow { context_window }),
        _ => None,
    })
}

fn finite_number(js: &Js<'_>, key: &str) -> Result<Option<f64>> {
    Ok(js.get(key)?.number("a number", f64::is_finite).ok())
}

impl FromJs for Usage {
    fn read(js: &Js<'_>) -> Result<Self> {
        let count = |key| finite_number(js, key).map(Option::unwrap_or_default);
        Ok(Self {
            input_tokens: count("inputTokens")?,
            cache_creation_input_tokens: count("cacheCreationInputTokens")?,
            cache_read_input_tokens: count("cacheReadInputTokens")?,
            output_tokens: count("outputTokens")?,
        })
    }
}

impl FromJs for ContextWindow {
    fn read(js: &Js<'_>) -> Result<Self> {
        let tokens = finite_number(js, "tokens")?.unwrap_or_default();
        Ok(Self { tokens, limit: finite_number(js, "limit")? })
    }
}
