//! `acp()`: any agent that speaks version 1 of the Agent Client Protocol on stdin and stdout.
//!
//! Each turn starts the agent's command, and a [`Client`] takes it through one prompt.

mod client;
mod connection;
mod meter;
mod sessions;
#[cfg(test)]
mod tests;
mod updates;

use self::client::Client;
pub use self::sessions::sessions;
use super::json::{Json, JsonExt};
use super::meter::{Meter, Unmetered};
use super::{AgentCli, AgentEvent, AgentRequest, ContextWindow, Events, LiveCommand, PrintCommand};
use crate::error::Result;

#[derive(Clone)]
pub struct Acp {
    pub name: String,
    /// A shell command.
    pub command: String,
    /// The id of the method to authenticate with, for an agent that must be told.
    pub auth_method: Option<String>,
}

impl AgentCli for Acp {
    fn name(&self) -> &str {
        &self.name
    }

    fn print_command(&self, _: &AgentRequest) -> Result<PrintCommand> {
        Ok(PrintCommand { command: self.command.clone(), stdin: None })
    }

    fn interactive_args(&self, _: &AgentRequest) -> Vec<String> {
        Vec::new()
    }

    /// Only what a line means by itself. The [`Client`] adds what depends on earlier ones.
    fn events(&self, line: &Json<'_>) -> Events {
        let update = line.field("params").field("update");
        Vec::from_iter(match update.text("sessionUpdate") {
            "agent_message_chunk" => Some(update.field("content").text("text"))
                .filter(|text| !text.is_empty())
                .map(|text| AgentEvent::Text { text: text.into() }),
            "usage_update" => {
                let count = |key| update.field(key).as_f64().filter(|count| *count > 0.0);
                count("used").map(|tokens| AgentEvent::ContextWindow {
                    context_window: ContextWindow { tokens, limit: count("size") },
                })
            }
            _ => None,
        })
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(Unmetered)
    }

    fn as_acp(&self) -> Option<&Acp> {
        Some(self)
    }
}

impl Acp {
    /// A turn in `cwd`. `command` is [`Self::command`], as any wrapper has changed it.
    pub fn start(&self, command: String, request: &AgentRequest, cwd: &str) -> LiveCommand {
        let (client, stdin) = Client::start(self.clone(), request.clone(), cwd);
        LiveCommand { command, stdin, input: Box::new(client) }
    }
}
