//! GitHub Copilot. Its sessions are `~/.copilot/session-state/<id>/events.jsonl`.

use std::sync::Arc;

use super::command::{Argv, ShellCommand, as_argument};
use super::json::{self, Json};
use super::meter::Meter;
use super::session::rewrite::FieldPath;
use super::session::{FixedPathStore, SessionDirs, SessionLayout, SessionStore};
use super::{
    AgentCli, AgentEvent, AgentRequest, CommonOptions, ContextWindow, PrintCommand,
    fork_not_supported, meters,
};
use crate::error::Result;

const LAYOUT: SessionLayout = SessionLayout {
    root: ".copilot/session-state",
    folder: None,
    suffix: "/events.jsonl",
    cwd_fields: &[
        FieldPath(None, &["data", "context", "cwd"]),
        FieldPath(None, &["data", "context", "gitRoot"]),
    ],
};

#[derive(Default)]
pub struct Copilot {
    pub common: CommonOptions,
    pub effort: Option<String>,
}

pub fn sessions(roots: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(FixedPathStore { layout: &LAYOUT, roots })
}

impl AgentCli for Copilot {
    fn name(&self) -> &'static str {
        "copilot"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        if request.forks() {
            return Err(fork_not_supported(self.name()));
        }
        Ok(ShellCommand::new("copilot")
            .quoted("-p", as_argument(&request.prompt))
            .quoted("--output-format json --model", &self.common.model)
            .text(request.dangerously_skip_permissions.then_some("--allow-all-tools"))
            .option("--effort", &self.effort)
            .quoted("--resume=", request.session())
            .words(&self.common.extra_args)
            .or_stdin(&request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        Argv::new("copilot").common(&self.common).flagged_prompt(
            "-i",
            "--interactive",
            &request.prompt,
        )
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::CopilotMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let data = &line["data"];
        Vec::from_iter(match line["type"].as_str() {
            Some("assistant.message_delta") => json::text(&data["deltaContent"]),
            Some("assistant.message") => {
                data["content"].string().filter(|text| !text.is_empty()).map(AgentEvent::result)
            }
            Some("tool.execution_start") => data["toolName"].as_str().and_then(|name| {
                json::shown_tool(if name == "bash" { "Bash" } else { name }, &data["arguments"])
            }),
            Some("session.usage_checkpoint") => context_window(line)
                .map(|context_window| AgentEvent::ContextWindow { context_window }),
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
