//! The built-in agents, a module each.

pub mod claude;
mod claude_input;
pub mod codex;
mod command;
pub mod copilot;
pub mod cursor;
#[cfg(test)]
mod meter_tests;
pub mod opencode;
mod parse;
pub mod pi;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;

use super::acp::Acp;
use super::catalog;
use super::meter::Meter;
use super::{Agent, AgentCli, AgentDriver, AgentRequest, CommonOptions, Events, PrintCommand};
use crate::error::{Error, Result};
use crate::process::Env;

/// The agent that the [catalog](super::catalog) calls `name`, without options or session storage.
pub fn agent(name: &str, model: String) -> Result<Agent> {
    let common = CommonOptions { model, ..Default::default() };
    let cli: Box<dyn AgentCli> = match name {
        "claude-code" => Box::new(claude::ClaudeCode { common, ..Default::default() }),
        "codex" => Box::new(codex::Codex { common, ..Default::default() }),
        "copilot" => Box::new(copilot::Copilot { common, ..Default::default() }),
        "cursor" => Box::new(cursor::Cursor { common }),
        "opencode" => Box::new(opencode::OpenCode { common, ..Default::default() }),
        "pi" => Box::new(pi::Pi { common, ..Default::default() }),
        _ => {
            let command = catalog::find(name).and_then(|entry| entry.acp_command(&common.model));
            let unknown = || Error::plain(format!("There is no built-in agent \"{name}\""));
            Box::new(Acp {
                name: name.into(),
                command: command.ok_or_else(unknown)?,
                auth_method: None,
            })
        }
    };
    Ok(Agent {
        name: cli.name().into(),
        env: Env::new(),
        capture_sessions: false,
        can_fork: false,
        supports_interactive: cli.as_acp().is_none(),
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

    fn unwrapped_cli(&self) -> Option<&dyn AgentCli> {
        self.builtin_cli()
    }

    fn builtin_cli(&self) -> Option<&dyn AgentCli> {
        Some(&*self.0)
    }

    async fn read_lines(&self, lines: &[String], meter: &mut dyn Meter) -> Result<Vec<Events>> {
        Ok(self.0.read_lines(lines, meter))
    }
}
