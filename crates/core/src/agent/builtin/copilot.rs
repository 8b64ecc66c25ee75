//! GitHub Copilot. Its sessions are `~/.copilot/session-state/<id>/events.jsonl`.

use std::sync::Arc;

use jiff::Timestamp;

use super::command::{Argv, ShellCommand, as_argument};
use super::parse;
use crate::agent::failure::{self, FailureCause};
use crate::agent::json::{self, Json, JsonExt};
use crate::agent::meter::{Meter, MeterReading, Spend, Usage};
use crate::agent::session::layout::{FixedPathStore, SessionLayout};
use crate::agent::session::rewrite::FieldPath;
use crate::agent::session::{SessionDirs, SessionStore};
use crate::agent::{
    AgentCli, AgentEvent, AgentRequest, CommonOptions, ContextWindow, PrintCommand,
};
use crate::error::{FailureReason, Result};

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

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(FixedPathStore { layout: &LAYOUT, dirs })
}

impl AgentCli for Copilot {
    fn name(&self) -> &str {
        "copilot"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        request.refuse_fork(self.name())?;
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
        let args = Argv::new("copilot").common(&self.common);
        args.flagged_prompt("-i", "--interactive", &request.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(CopilotMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let data = line.field("data");
        let (content, tool) = (data.text("content"), data.text("toolName"));
        let tool = if tool == "bash" { "Bash" } else { tool };
        Vec::from_iter(match line.text("type") {
            "assistant.message_delta" => parse::text(data.field("deltaContent")),
            "assistant.message" if !content.is_empty() => Some(AgentEvent::result(content.into())),
            "tool.execution_start" => parse::shown_tool(tool, data.field("arguments")),
            "session.usage_checkpoint" => context_window(line)
                .map(|context_window| AgentEvent::ContextWindow { context_window }),
            "result" => parse::session_id(line.field("sessionId")),
            "session.error" => parse::error(data),
            "error" | "agent_error" => parse::error(line),
            _ => None,
        })
    }

    /// Needed because the stream has no checkpoints when the model is another provider's.
    fn session_context_window(&self, session: &str) -> Option<ContextWindow> {
        json::latest_first(session).find_map(|entry| context_window(&entry))
    }
}

fn context_window(entry: &Json<'_>) -> Option<ContextWindow> {
    let snapshot = entry.field("data").field("accountingSnapshot");
    let tokens = snapshot.field("lastCallInputTokens").as_f64()?;
    (tokens > 0.0).then_some(ContextWindow { tokens, limit: None })
}

/// Only the session has token counts, and its `cost` is not in dollars.
#[derive(Default)]
struct CopilotMeter {
    /// If this turn never started, the session's last calls are an earlier turn's.
    has_started: bool,
    usage: Option<Usage>,
    failure: Option<FailureCause>,
}

impl Meter for CopilotMeter {
    fn read(&mut self, line: &Json<'_>) {
        let (kind, error) = (line.text("type"), line.field("data"));
        self.has_started |= kind == "user.message";
        if kind == "session.error" {
            let reason = match error.text("errorType") {
                "rate_limit" => Some(FailureReason::UsageLimit),
                "authentication" => Some(FailureReason::Auth),
                _ => error.field("statusCode").as_u64().and_then(failure::reason_for_status),
            };
            let cause = reason.map(|reason| FailureCause { reason, resets_at: None });
            self.failure = cause.map(|it| it.refine(error.text("message"), Timestamp::now()));
        }
    }

    fn read_session(&mut self, session: &str) {
        let keys = ["inputTokens", "cacheWriteTokens", "cacheReadTokens", "outputTokens"];
        let usage = |counts: &Json<'_>| parse::usage(keys.map(|key| counts.field(key)));
        self.usage = json::latest_first(session)
            .take_while(|entry| self.has_started && entry.text("type") != "session.resume")
            .filter(|entry| entry.text("type") == "session.usage_record")
            .filter_map(|entry| usage(entry.field("data").field("usage")))
            .map(parse::without_cached_input)
            .reduce(|sum, call| sum + call);
    }

    fn reading(&self) -> MeterReading {
        let (spent, failure) = (Spend { usage: self.usage, usd: None }, self.failure);
        MeterReading { spent, failure, needs_session: true, lacks_cost: true, ..Default::default() }
    }
}
