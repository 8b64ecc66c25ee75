//! GitHub Copilot. Its sessions are `~/.copilot/session-state/<id>/events.jsonl`.

use std::sync::Arc;

use super::command::{Argv, Script, as_argument};
use super::json::{self, Json};
use super::meter::Meter;
use super::session::rewrite::Field;
use super::session::{Filed, Layout, Roots, SessionStore};
use super::{Ask, Basics, Cli, ContextWindow, Event, PrintCommand, cannot_fork, meters};
use crate::error::Result;

const LAYOUT: Layout = Layout {
    root: ".copilot/session-state",
    folder: None,
    suffix: "/events.jsonl",
    cwds: &[Field(None, &["data", "context", "cwd"]), Field(None, &["data", "context", "gitRoot"])],
};

#[derive(Default)]
pub struct Copilot {
    pub basics: Basics,
    pub effort: Option<String>,
}

pub fn sessions(roots: Roots) -> Arc<dyn SessionStore> {
    Arc::new(Filed { layout: &LAYOUT, roots })
}

impl Cli for Copilot {
    fn name(&self) -> &'static str {
        "copilot"
    }

    fn print_command(&self, ask: &Ask) -> Result<PrintCommand> {
        if ask.forks() {
            return Err(cannot_fork(self.name()));
        }
        Ok(Script::new("copilot")
            .quoted("-p", as_argument(&ask.prompt))
            .quoted("--output-format json --model", &self.basics.model)
            .text(ask.dangerously_skip_permissions.then_some("--allow-all-tools"))
            .option("--effort", &self.effort)
            .quoted("--resume=", ask.session())
            .words(&self.basics.extra_args)
            .or_stdin(&ask.prompt))
    }

    fn interactive_args(&self, ask: &Ask) -> Vec<String> {
        Argv::new("copilot").basics(&self.basics).flagged_prompt("-i", "--interactive", &ask.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::Copilot::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<Event> {
        let data = &line["data"];
        Vec::from_iter(match line["type"].as_str() {
            Some("assistant.message_delta") => json::text(&data["deltaContent"]),
            Some("assistant.message") => {
                data["content"].string().filter(|text| !text.is_empty()).map(Event::result)
            }
            Some("tool.execution_start") => data["toolName"].as_str().and_then(|name| {
                json::shown_tool(if name == "bash" { "Bash" } else { name }, &data["arguments"])
            }),
            Some("session.usage_checkpoint") => {
                context_window(line).map(|context_window| Event::ContextWindow { context_window })
            }
            Some("result") => json::session_id(&line["sessionId"]),
            Some("session.error") => json::error(data),
            Some("error" | "agent_error") => json::error(line),
            _ => None,
        })
    }

    /// The stream has no checkpoints when the model is another provider's.
    fn session_context_window(&self, session: &str) -> Option<ContextWindow> {
        json::latest_first(session).find_map(|entry| context_window(&entry))
    }
}

fn context_window(entry: &Json<'_>) -> Option<ContextWindow> {
    let tokens = entry["data"]["accountingSnapshot"]["lastCallInputTokens"].as_f64()?;
    (tokens > 0.0).then_some(ContextWindow { tokens, limit: None })
}
