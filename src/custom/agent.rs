//! Agent providers as users pass them: each method is either still built in, or in JavaScript.

use std::sync::Arc;

use async_trait::async_trait;
use napi::ValueType;

use super::sessions::JsSessionStore;
use crate::js::Js;
use crate::js::Json;
use crate::js::{FromJs, Method};
use sandcastle_core::agent::meter::Meter;
use sandcastle_core::agent::{
    Agent, AgentCli, AgentDriver, AgentEvent, AgentRequest, ContextWindow, PrintCommand, Usage,
};
use sandcastle_core::error::{Error, ErrorKind, Result};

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
        supports_interactive: driver.interactive.is_some(),
        sessions: storage.if_present(JsSessionStore::read)?.map(|sessions| Arc::new(sessions) as _),
        driver: Arc::new(driver),
    })
}

struct JsDriver {
    print: Method<dyn AgentCli, PrintCommand>,
    /// In JavaScript, takes a batch of lines.
    parse: Method<dyn AgentCli, Vec<LineEvents>>,
    interactive: Option<Method<dyn AgentCli, Vec<String>>>,
    usage: Option<Method<dyn AgentCli, Option<Usage>>>,
    context_window: Option<Method<dyn AgentCli, Option<ContextWindow>>>,
}

/// Lets a run's error carry its commits, which the value that the method threw could not.
fn as_provider_error(mut error: Error) -> Error {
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
            Method::Js(callback) => {
                callback.call(Json::of([request])).await.map_err(as_provider_error)
            }
        }
    }

    async fn interactive_args(&self, request: &AgentRequest) -> Result<Vec<String>> {
        match &self.interactive {
            Some(Method::BuiltIn(cli)) => Ok(cli.interactive_args(request)),
            Some(Method::Js(callback)) => {
                callback.call(Json::of([request])).await.map_err(as_provider_error)
            }
            None => Ok(Vec::new()),
        }
    }

    /// The one that any method still belongs to. A wrapper of the others runs the same CLI.
    fn builtin_cli(&self) -> Option<&dyn AgentCli> {
        let interactive = self.interactive.as_ref().and_then(Method::built_in);
        self.parse.built_in().or(self.print.built_in()).or(interactive)
    }

    async fn read_lines(
        &self,
        lines: &[String],
        meter: &mut dyn Meter,
    ) -> Result<Vec<Vec<AgentEvent>>> {
        match &self.parse {
            Method::BuiltIn(cli) => Ok(cli.read_lines(lines, meter)),
            Method::Js(callback) => {
                let parsed = callback.call(Json::of(lines)).await.map_err(as_provider_error)?;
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

impl FromJs for PrintCommand {
    fn read(js: &Js<'_>) -> Result<Self> {
        if js.kind() != ValueType::Object {
            // Not echoed: a command may hold a secret.
            return Err(Error::plain("it must return { command, stdin? }"));
        }
        Ok(Self { command: js.get("command")?.string()?, stdin: js.optional("stdin", Js::string)? })
    }
}

/// A list of events, or the string of a lone text event.
struct LineEvents(Vec<AgentEvent>);

impl FromJs for LineEvents {
    fn read(js: &Js<'_>) -> Result<Self> {
        if js.kind() == ValueType::String {
            return Ok(Self(vec![AgentEvent::Text { text: js.text()? }]));
        }
        Ok(Self(js.list(KnownEvent::read)?.into_iter().filter_map(|known| known.0).collect()))
    }
}

/// An event of a type that we don't know is `None`.
struct KnownEvent(Option<AgentEvent>);

impl FromJs for KnownEvent {
    fn read(js: &Js<'_>) -> Result<Self> {
        // A parser usually passes on whatever its agent printed, so a missing field is not fatal.
        let text = |key| js.optional(key, Js::text);
        Ok(Self(match text("type")?.as_deref() {
            Some("text") => text("text")?.map(|text| AgentEvent::Text { text }),
            Some("result") => {
                let recovered = js.flag("recovered").unwrap_or(false);
                text("result")?.map(|result| AgentEvent::Result { result, recovered })
            }
            Some("session_id") => {
                text("sessionId")?.map(|session_id| AgentEvent::SessionId { session_id })
            }
            Some("error") => {
                Some(AgentEvent::Error { message: text("message")?.unwrap_or_default() })
            }
            Some("tool_call") => Some(AgentEvent::ToolCall {
                name: text("name")?.unwrap_or_default(),
                args: text("args")?.unwrap_or_default(),
            }),
            Some("usage") => {
                js.optional("usage", Usage::read)?.map(|usage| AgentEvent::Usage { usage })
            }
            Some("context_window") => js
                .optional("contextWindow", ContextWindow::read)?
                .map(|context_window| AgentEvent::ContextWindow { context_window }),
            _ => None,
        }))
    }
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
        Ok(Self {
            tokens: finite_number(js, "tokens")?.unwrap_or_default(),
            limit: finite_number(js, "limit")?,
        })
    }
}
