//! Agents: how to start one, how to read its output, and where it keeps its sessions.

pub mod acp;
pub mod builtin;
pub mod catalog;
pub mod failure;
mod json;
mod live;
pub mod meter;
pub mod session;

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;

use self::acp::Acp;
use self::json::Json;
pub use self::live::{InputState, LiveCommand, LiveInput, TurnEnd};
pub use self::meter::Usage;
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
    /// A new meter, for one turn.
    pub fn meter(&self) -> Box<dyn Meter> {
        self.driver.builtin_cli().map_or_else(|| Box::new(Unmetered) as _, AgentCli::meter)
    }

    /// Only such an agent itself knows which sessions it has.
    pub fn as_acp(&self) -> Option<&Acp> {
        self.driver.builtin_cli()?.as_acp()
    }
}

/// An agent provider's methods, any of which may be the user's JavaScript.
#[async_trait]
pub trait AgentDriver: Send + Sync {
    async fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand>;
    async fn interactive_args(&self, request: &AgentRequest) -> Result<Vec<String>>;
    /// The built-in agent that this is or wraps.
    fn builtin_cli(&self) -> Option<&dyn AgentCli>;
    /// `meter` gets a built-in CLI's lines even if JavaScript parses them.
    async fn read_lines(&self, lines: &[String], meter: &mut dyn Meter) -> Result<Vec<Events>>;

    /// The built-in agent, if the command is its own too.
    fn unwrapped_cli(&self) -> Option<&dyn AgentCli> {
        None
    }

    /// Whether a session is worth reading for [`Self::session_stats`].
    fn has_session_stats(&self) -> bool {
        false
    }

    async fn session_stats(&self, _text: &str) -> Result<(Option<Usage>, Option<ContextWindow>)> {
        Ok((None, None))
    }
}

/// A built-in agent's command line and output format.
pub trait AgentCli: Send + Sync {
    fn name(&self) -> &str;
    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand>;
    fn interactive_args(&self, request: &AgentRequest) -> Vec<String>;
    fn events(&self, line: &Json<'_>) -> Events;
    fn meter(&self) -> Box<dyn Meter>;

    fn as_acp(&self) -> Option<&Acp> {
        None
    }

    /// A POSIX command that replaces [`Self::print_command`], if the CLI takes messages while it works.
    fn live_command(&self, _request: &AgentRequest) -> Option<LiveCommand> {
        None
    }

    fn decode<'a>(&self, line: &'a str) -> Json<'a> {
        json::object(line)
    }

    fn parse_line(&self, line: &str) -> Events {
        self.events(&self.decode(line))
    }

    /// Decodes each line once, for both its events and `meter`.
    fn read_lines(&self, lines: &[String], meter: &mut dyn Meter) -> Vec<Events> {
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

/// The options that every built-in agent takes.
#[derive(Default)]
pub struct CommonOptions {
    pub model: String,
    pub extra_args: Vec<String>,
}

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
    pub fn unattended(prompt: String) -> Self {
        Self { prompt, dangerously_skip_permissions: true, ..Self::default() }
    }

    fn session(&self) -> Option<&String> {
        self.resume_session.as_ref().filter(|id| !id.is_empty())
    }

    fn forks(&self) -> bool {
        self.fork_session && self.session().is_some()
    }

    fn refuse_fork(&self, agent: &str) -> Result<()> {
        if self.forks() { Err(fork_not_supported(agent)) } else { Ok(()) }
    }
}

/// The shell command that runs an agent unattended.
#[derive(Debug, PartialEq, Serialize)]
pub struct PrintCommand {
    pub command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
}

pub fn fork_not_supported(name: &str) -> Error {
    let message = format!("{name} cannot fork a session: resume it instead, or start a new one");
    Error::new(ErrorKind::ForkNotSupported { agent_provider: name.into() }, message)
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum AgentEvent {
    /// Part of what the agent says, to be shown as it comes.
    Text { text: String },
    /// `args` is the argument that best describes the call.
    ToolCall { name: String, args: String },
    /// The agent's answer, unless a later one replaces it.
    Result {
        result: String,
        /// The agent has recovered from the errors that it reported earlier.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        recovered: bool,
    },
    /// The id with which the session can be resumed.
    SessionId { session_id: String },
    /// The turn's token counts.
    Usage { usage: Usage },
    /// Sent after a model call.
    ContextWindow { context_window: ContextWindow },
    /// A failure that the agent reported itself.
    Error { message: String },
}

/// The events of one line of stdout.
pub type Events = Vec<AgentEvent>;

impl AgentEvent {
    pub fn result(result: String) -> Self {
        Self::Result { result, recovered: false }
    }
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
