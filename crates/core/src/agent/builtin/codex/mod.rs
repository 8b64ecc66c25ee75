//! OpenAI Codex.

mod rollout;
mod sessions;

use serde_json::Value;

pub use self::sessions::sessions;
use super::command::{Argv, ShellCommand};
use super::counts::{self, amount};
use super::parse;
use crate::agent::failure::FailureCause;
use crate::agent::json::{self, Json, JsonExt};
use crate::agent::meter::{Meter, MeterReading, Spend};
use crate::agent::{
    AgentCli, AgentEvent, AgentRequest, CommonOptions, ContextWindow, PrintCommand, Usage,
};
use crate::error::{FailureReason, Result};

/// Passed as settings: `codex exec` has no approval flag, and `resume` and `fork` no sandbox flag.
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
        Box::new(CodexMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let item = line.get("item");
        Vec::from_iter(match line.get("type").as_str() {
            Some("thread.started") => parse::session_id(line.get("thread_id")),
            Some("item.completed") if item.get("type").is("agent_message") => {
                return parse::message(item.get("text"));
            }
            Some("item.started") if item.get("type").is("command_execution") => {
                parse::tool_call("Bash", item.get("command"))
            }
            // Not fatal: Codex may recover, as it does from a dropped connection.
            Some("error") => parse::error_message(line).map(AgentEvent::result),
            Some("turn.failed") => Some(AgentEvent::Error {
                message: parse::error_message(line).unwrap_or_else(|| "codex turn failed".into()),
            }),
            Some("turn.completed") => {
                complete_usage(line.get("usage")).map(|usage| AgentEvent::Usage { usage })
            }
            _ => None,
        })
    }

    /// The usage of the last turn. The stream's figure includes a resumed session's earlier turns.
    fn session_usage(&self, session: &str) -> Option<Usage> {
        rollout::last_turn(session)
            .filter(|entry| entry.get("type").is("token_usage_record"))
            .find_map(|entry| complete_usage(entry.get("payload").get("turn_token_usage")))
    }

    fn session_context_window(&self, session: &str) -> Option<ContextWindow> {
        let positive = |count: &Json<'_>| count.as_f64().filter(|count| *count > 0.0);
        json::latest_first(session)
            .filter(|entry| rollout::is_event(entry, "token_count"))
            .find_map(|entry| {
                let info = entry.get("payload").get("info");
                let tokens = positive(info.get("last_token_usage").get("input_tokens"))?;
                Some(ContextWindow { tokens, limit: positive(info.get("model_context_window")) })
            })
    }
}

/// `None` if a count that every version reports is missing.
fn complete_usage(counts: &Json<'_>) -> Option<Usage> {
    let has_count = |key: &'static str| counts.get(key).is_number();
    usage(counts).filter(|_| has_count("cached_input_tokens") && has_count("output_tokens"))
}

/// The stream counts only successful turns, and includes a resumed session's earlier ones. The
/// session counts each turn separately, and gives a usage limit's end as Unix time.
#[derive(Default)]
struct CodexMeter {
    /// If this turn never started, the session's last turn is an earlier one.
    has_started: bool,
    usage: Option<Usage>,
    failure: Option<FailureCause>,
}

fn usage(tokens: &Json<'_>) -> Option<Usage> {
    let keys = ["input_tokens", "cache_write_input_tokens", "cached_input_tokens", "output_tokens"];
    counts::usage(keys.map(|key| tokens.get(key))).map(counts::without_cached_input)
}

impl Meter for CodexMeter {
    fn read(&mut self, line: &Json<'_>) {
        match line.get("type").as_str() {
            Some("turn.started") => self.has_started = true,
            Some("turn.completed") => self.usage = usage(line.get("usage")),
            _ => {}
        }
    }

    fn read_session(&mut self, session: &str) {
        let entries: Vec<_> =
            rollout::last_turn(session).take_while(|_| self.has_started).collect();
        let field = |key: &'static str| entries.iter().map(move |it| it.get("payload").get(key));
        self.usage = field("turn_token_usage").find_map(usage).or(self.usage);

        let is_limited =
            field("error").any(|it| it.get("codex_error_info").is("usage_limit_exceeded"));
        let limits = field("rate_limits").find(|limits| limits.is_object());
        let windows = limits.into_iter().flat_map(|it| [it.get("primary"), it.get("secondary")]);
        let full = windows.filter(|window| amount(window.get("used_percent")) >= 100.0);
        let resets_at = full.filter_map(|window| counts::unix_time(window.get("resets_at"))).max();
        // With no window full, credit may have run out, which only the error message can tell.
        self.failure = (is_limited && resets_at.is_some())
            .then_some(FailureCause { reason: FailureReason::UsageLimit, resets_at });
    }

    fn reading(&self) -> MeterReading {
        let (spent, failure) = (Spend { usage: self.usage, usd: None }, self.failure);
        MeterReading { spent, failure, needs_session: true, lacks_cost: true, ..Default::default() }
    }
}
