//! A built-in agent with no options, and no JavaScript behind it.

use std::sync::Arc;

use async_trait::async_trait;

use super::claude::ClaudeCode;
use super::codex::Codex;
use super::copilot::Copilot;
use super::cursor::Cursor;
use super::meter::Meter;
use super::opencode::OpenCode;
use super::pi::Pi;
use super::{Agent, Ask, Basics, Cli, ContextWindow, Driver, Event, PrintCommand, Usage};
use crate::error::{Error, Result};
use crate::process::Env;

/// The agent that the [catalog](super::catalog) calls `name`. Its sessions stay where it puts them.
pub fn agent(name: &str, model: String) -> Result<Agent> {
    let basics = Basics { model, ..Basics::default() };
    let cli: Box<dyn Cli> = match name {
        "claude-code" => Box::new(ClaudeCode { basics, ..ClaudeCode::default() }),
        "codex" => Box::new(Codex { basics, ..Codex::default() }),
        "copilot" => Box::new(Copilot { basics, ..Copilot::default() }),
        "cursor" => Box::new(Cursor { basics }),
        "opencode" => Box::new(OpenCode { basics, ..OpenCode::default() }),
        "pi" => Box::new(Pi { basics, ..Pi::default() }),
        _ => return Err(Error::plain(format!("There is no built-in agent \"{name}\""))),
    };
    Ok(Agent {
        name: cli.name().into(),
        env: Env::new(),
        capture_sessions: false,
        can_fork: false,
        is_interactive: true,
        driver: Arc::new(Plain(cli)),
        sessions: None,
    })
}

struct Plain(Box<dyn Cli>);

#[async_trait]
impl Driver for Plain {
    async fn print_command(&self, ask: &Ask) -> Result<PrintCommand> {
        self.0.print_command(ask)
    }

    async fn interactive_args(&self, ask: &Ask) -> Result<Vec<String>> {
        Ok(self.0.interactive_args(ask))
    }

    fn speaker(&self) -> Option<&dyn Cli> {
        Some(&*self.0)
    }

    async fn read_lines(&self, lines: &[String], meter: &mut dyn Meter) -> Result<Vec<Vec<Event>>> {
        Ok(self.0.read_lines(lines, meter))
    }

    fn reads_sessions(&self) -> bool {
        false
    }

    async fn session_figures(&self, _: &str) -> Result<(Option<Usage>, Option<ContextWindow>)> {
        Ok((None, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::catalog::AGENTS;

    #[tokio::test]
    async fn each_listed_agent_starts_its_own_program_on_the_model() {
        for listing in &AGENTS {
            let agent = agent(listing.name, "m-1".into()).unwrap();
            let argv = agent.driver.interactive_args(&Ask::default()).await.unwrap();
            assert_eq!([&agent.name, &argv[0]], [listing.name, listing.program]);
            assert!(argv.contains(&"m-1".into()), "{argv:?}");
        }
    }
}
