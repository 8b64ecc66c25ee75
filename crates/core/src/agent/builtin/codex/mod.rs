//! OpenAI Codex.

mod rollout;
mod sessions;

use serde_json::Value;

pub use self::sessions::sessions;
use super::command::{Argv, ShellCommand};
use super::json::{self, Json};
use super::meter::Meter;
use super::{
    AgentCli, AgentEvent, AgentRequest, CommonOptions, ContextWindow, PrintCommand, Usage, meters,
};
use crate::error::Result;

/// As settings, since `codex exec` has no flag for the first, nor `resume` and `fork` for the second.
const AUTO_REVIEW: &str = "-c 'approval_policy=\"on-request\"' \
    -c 'sandbox_mode=\"danger-full-access\"' -c 'approvals_reviewer=\"auto_review\"'";
const NO_REVIEW: &str = "--dangerously-bypass-approvals-and-sandbox";

#[derive(Default)]
pub struct Codex {
    pub common: CommonOptions,
    pub effort: Option<String>,
    pub auto_review: bool,
}

impl AgentCli for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        // A JSON string is also a TOML one.
        let setting = |effort| format!("model_reasoning_effort={}", Value::from(effort));
        Ok(ShellCommand::new("codex exec")
            .quoted(if request.forks() { "fork" } else { "resume" }, request.session())
            .text("--json")
            .text(if self.auto_review { AUTO_REVIEW } else { NO_REVIEW })
            .words(&self.common.extra_args)
            .quoted("-m", &self.common.model)
            .quoted("-c", &self.effort.as_deref().map(setting))
            .text(request.session().map(|_| "-"))
            .with_stdin(&request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        Argv::new("codex").common(&self.common).prompt(&request.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::CodexMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let item = &line["item"];
        Vec::from_iter(match line["type"].as_str() {
            Some("thread.started") => json::session_id(&line["thread_id"]),
            Some("item.completed") if item["type"] == "agent_message" => {
                return json::message(&item["text"]);
            }
            Some("item.started") if item["type"] == "command_execution" => {
                json::tool_call("Bash", &item["command"])
            }
            // Codex may yet get over this, as it does a dropped connection.
            Some("error") => json::error_message(line).map(AgentEvent::result),
            Some("turn.failed") => Some(AgentEvent::Error {
                message: json::error_message(line).unwrap_or_else(|| "codex turn failed".into()),
            }),
            Some("turn.completed") => {
                usage(&line["usage"]).map(|usage| AgentEvent::Usage { usage })
            }
            _ => None,
        })
    }

    /// That of the last turn. The stream's figure counts a resumed session's earlier turns too.
    fn session_usage(&self, session: &str) -> Option<Usage> {
        json::latest_first(session)
            .take_while(|entry| entry["payload"]["type"] != "task_started")
            .filter(|entry| entry["type"] == "token_usage_record")
            .find_map(|entry| usage(&entry["payload"]["turn_token_usage"]))
    }

    fn session_context_window(&self, session: &str) -> Option<ContextWindow> {
        let positive = |count: &Json<'_>| count.as_f64().filter(|count| *count > 0.0);
        json::latest_first(session)
            .filter(|entry| rollout::is_event(entry, "token_count"))
            .find_map(|entry| {
                let info = &entry["payload"]["info"];
                let tokens = positive(&info["last_token_usage"]["input_tokens"])?;
                Some(ContextWindow { tokens, limit: positive(&info["model_context_window"]) })
            })
    }
}

/// Codex's input count includes what was read from the cache and written to it.
fn usage(counts: &Json<'_>) -> Option<Usage> {
    let count = |name| counts[name].as_f64();
    let (read, written) =
        (count("cached_input_tokens")?, count("cache_write_input_tokens").unwrap_or(0.0));
    Some(Usage {
        input_tokens: count("input_tokens")? - read - written,
        cache_creation_input_tokens: written,
        cache_read_input_tokens: read,
        output_tokens: count("output_tokens")?,
    })
}
