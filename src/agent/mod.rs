//! Agents: how to start one, how to read what it prints, and where it keeps its sessions.

pub mod claude;
mod json;
pub mod session;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;

use self::session::SessionStore;
use crate::error::Result;
use crate::process::{Env, Host};

#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub env: Env,
    pub capture_sessions: bool,
    pub can_fork: bool,
    pub is_interactive: bool,
    pub driver: Arc<dyn Driver>,
    pub sessions: Option<Arc<dyn SessionStore>>,
}

/// An agent's methods as the pipeline calls them. Any of them may be in JavaScript.
#[async_trait]
pub trait Driver: Send + Sync {
    async fn print_command(&self, ask: &Ask) -> Result<PrintCommand>;
    async fn interactive_args(&self, ask: &Ask) -> Result<Vec<String>>;
    /// The events of each line.
    async fn parse_lines(&self, lines: &[String]) -> Result<Vec<Vec<Event>>>;
    /// Whether [`Self::session_figures`] can find any, and so whether a session is worth reading.
    fn reads_sessions(&self) -> bool;
    async fn session_figures(
        &self,
        session: &str,
    ) -> Result<(Option<Usage>, Option<ContextWindow>)>;
}

/// A built-in agent's command line.
pub trait Cli: Send + Sync {
    fn name(&self) -> &'static str;
    fn print_command(&self, ask: &Ask) -> Result<PrintCommand>;
    fn interactive_args(&self, ask: &Ask) -> Vec<String>;
    fn parse_line(&self, line: &str) -> Vec<Event>;
    fn sessions(&self) -> Arc<dyn SessionStore>;
    /// Where a captured session is kept on the host.
    fn session_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf>;

    fn session_usage(&self, _session: &str) -> Option<Usage> {
        None
    }

    fn session_context_window(&self, _session: &str) -> Option<ContextWindow> {
        None
    }
}

/// What an agent is asked to do.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ask {
    pub prompt: String,
    pub dangerously_skip_permissions: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_session: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fork_session: bool,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct PrintCommand {
    pub command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Event {
    Text { text: String },
    ToolCall { name: String, args: String },
    Result { result: String },
    SessionId { session_id: String },
    Usage { usage: Usage },
    ContextWindow { context_window: ContextWindow },
    Error { message: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub input_tokens: f64,
    pub cache_creation_input_tokens: f64,
    pub cache_read_input_tokens: f64,
    pub output_tokens: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct ContextWindow {
    pub tokens: f64,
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
