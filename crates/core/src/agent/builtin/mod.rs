//! A built-in agent with no options, and no JavaScript behind it.

pub mod claude;
pub mod codex;
mod command;
pub mod copilot;
pub mod cursor;
mod meters;
pub mod opencode;
pub mod pi;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;

use self::claude::ClaudeCode;
use self::codex::Codex;
use self::copilot::Copilot;
use self::cursor::Cursor;
use self::opencode::OpenCode;
use self::pi::Pi;
use super::meter::{self, Meter};
use super::{
    Agent, AgentCli, AgentDriver, AgentEvent, AgentRequest, CommonOptions, ContextWindow,
    PrintCommand, Usage,
};
use super::{fork_not_supported, json, session};
use crate::error::{Error, Result};
use crate::process::Env;

/// The agent that the [catalog](super::catalog) calls `name`. Its sessions stay where it puts them.
pub fn agent(name: &str, model: String) -> Result<Agent> {
    let common = CommonOptions { model, ..CommonOptions::default() };
    let cli: Box<dyn AgentCli> = match name {
        "claude-code" => Box::new(ClaudeCode { common, ..ClaudeCode::default() }),
        "codex" => Box::new(Codex { common, ..Codex::default() }),
        "copilot" => Box::new(Copilot { common, ..Copilot::default() }),
        "cursor" => Box::new(Cursor { common }),
        "opencode" => Box::new(OpenCode { common, ..OpenCode::default() }),
        "pi" => Box::new(Pi { common, ..Pi::default() }),
        _ => return Err(Error::plain(format!("There is no built-in agent \"{name}\""))),
    };
    Ok(Agent {
        name: cli.name().into(),
        env: Env::new(),
        capture_sessions: false,
        can_fork: false,
        supports_interactive: true,
        driver: Arc::new(CliDriver(cli)),
        sessions: None,
    })
}

struct CliDriver(Box<dyn AgentCli>);

#[async_trait]
impl AgentDriver for CliDriver {
    async fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        self.0.print_command(request)
    }

    async fn interactive_args(&self, request: &AgentRequest) -> Result<Vec<String>> {
        Ok(self.0.interactive_args(request))
    }

    fn builtin_cli(&self) -> Option<&dyn AgentCli> {
        Some(&*self.0)
    }

    async fn read_lines(
        &self,
        lines: &[String],
        meter: &mut dyn Meter,
    ) -> Result<Vec<Vec<AgentEvent>>> {
        Ok(self.0.read_lines(lines, meter))
    }

    fn has_session_stats(&self) -> bool {
        false
    }

    async fn session_stats(&self, _: &str) -> Result<(Option<Usage>, Option<ContextWindow>)> {
        Ok((None, None))
    }
}
