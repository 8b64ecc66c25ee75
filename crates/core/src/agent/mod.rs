//! Agents: how to start one, how to read what it prints, and where it keeps its sessions.

pub mod builtin;
pub mod catalog;
pub mod failure;
mod json;
pub mod meter;
pub mod session;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use self::json::Json;
use self::meter::{Meter, Unmetered};
use self::session::SessionStore;
use crate::error::{Error, ErrorKind, Result};
use crate::process::Env;

#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub env: Env,
    pub capture_sessions: bool,
    pub can_fork: bool,
    pub supports_interactive: bool,
    pub driver: Arc<dyn AgentDriver>,
    pub sessions: Option<Arc<dyn SessionStore>>,
}

impl Agent {
    /// A meter for one command.
    pub fn meter(&self) -> Box<dyn Meter> {
        self.driver.builtin_cli().map_or_else(|| Box::new(Unmetered) as _, AgentCli::meter)
    }
}

/// An agent's methods as the pipeline calls them. Any of them may be in JavaScript.
#[async_trait]
pub trait AgentDriver: Send + Sync {
    async fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand>;
    async fn interactive_args(&self, request: &AgentRequest) -> Result<Vec<String>>;
    /// The built-in agent whose stream this is, if any.
    fn builtin_cli(&self) -> Option<&dyn AgentCli>;
    /// The events of each line. Whoever parses them, `meter` sees the speaker's lines too.
    async fn read_lines(
        &self,
        lines: &[String],
        meter: &mut dyn Meter,
    ) -> Result<Vec<Vec<AgentEvent>>>;
    /// Whether [`Self::session_figures`] can find any, and so whether a session is worth reading.
    fn has_session_stats(&self) -> bool;
    async fn session_stats(&self, session: &str) -> Result<(Option<Usage>, Option<ContextWindow>)>;
}

/// A built-in agent's command line.
pub trait AgentCli: Send + Sync {
    fn name(&self) -> &'static str;
    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand>;
    fn interactive_args(&self, request: &AgentRequest) -> Vec<String>;
    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent>;
    fn meter(&self) -> Box<dyn Meter>;

    fn decode<'a>(&self, line: &'a str) -> Json<'a> {
        json::object(line)
    }

    fn parse_line(&self, line: &str) -> Vec<AgentEvent> {
        self.events(&self.decode(line))
    }

    /// Decodes each line once, for both its events and `meter`.
    fn read_lines(&self, lines: &[String], meter: &mut dyn Meter) -> Vec<Vec<AgentEvent>> {
        let decoded = lines.iter().map(|line| self.decode(line));
        decoded.inspect(|line| meter.read(line)).map(|line| self.events(&line)).collect()
    }

    fn session_usage(&self, _session: &str) -> Option<Usage> {
        None
    }

    fn session_context_window(&self, _session: &str) -> Option<ContextWindow> {
        None
    }
}

/// What every built-in agent is given.
#[derive(Default)]
pub struct CommonOptions {
    pub model: String,
    pub extra_args: Vec<String>,
}

pub fn fork_not_supported(name: &str) -> Error {
    let message = format!("{name} cannot fork a session: resume it instead, or start a new one");
    Error::new(ErrorKind::ForkNotSupported { agent_provider: name.into() }, message)
}

/// What an agent is asked to do.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentRequest {
    pub prompt: String,
    pub dangerously_skip_permissions: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_session: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fork_session: bool,
    /// What is left of `budget.usd`, for a CLI that can stop itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_budget_usd: Option<f64>,
}

impl AgentRequest {
    fn session(&self) -> Option<&String> {
        self.resume_session.as_ref().filter(|id| !id.is_empty())
    }

    fn forks(&self) -> bool {
        self.fork_session && self.session().is_some()
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub struct PrintCommand {
    pub command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum AgentEvent {
    Text {
        text: String,
    },
    ToolCall {
        name: String,
        args: String,
    },
    Result {
        result: String,
        /// The agent got over the errors that it has reported so far.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        recovered: bool,
    },
    SessionId {
        session_id: String,
    },
    Usage {
        usage: Usage,
    },
    ContextWindow {
        context_window: ContextWindow,
    },
    Error {
        message: String,
    },
}

impl AgentEvent {
    pub fn result(result: String) -> Self {
        Self::Result { result, recovered: false }
    }
}

/// Token counts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "IterationUsage", optional_fields))]
pub struct Usage {
    /// Input tokens that were neither read from the prompt cache nor written to it.
    pub input_tokens: f64,
    /// Input tokens written to the prompt cache.
    pub cache_creation_input_tokens: f64,
    /// Input tokens read from the prompt cache.
    pub cache_read_input_tokens: f64,
    pub output_tokens: f64,
}

/// How full the agent's context window is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct ContextWindow {
    /// The size of the agent's last request to its model.
    pub tokens: f64,
    /// The model's maximum, if the agent reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<f64>,
}

impl std::fmt::Display for ContextWindow {
    /// `47k` or `47k / 200k`, rounded so that the room left is never overstated.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}k", (self.tokens / 1000.0).ceil())?;
        self.limit.map_or(Ok(()), |limit| write!(f, " / {}k", (limit / 1000.0).floor()))
    }
}
