//! Claude Code. Its sessions are `~/.claude/projects/<encoded cwd>/<id>.jsonl`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::claude_input;
use super::command::{Argv, ShellCommand};
use super::parse::{self, CallTotals, amount};
use crate::agent::failure::FailureCause;
use crate::agent::json::{self, Json, JsonExt};
use crate::agent::meter::{Meter, MeterReading, Spend};
use crate::agent::session::layout::{FixedPathStore, SessionLayout};
use crate::agent::session::rewrite::CWD;
use crate::agent::session::transfer::{is_file_name, write_file};
use crate::agent::session::{SessionDirs, SessionLookup, SessionStore, SessionTransfer};
use crate::agent::{
    AgentCli, AgentEvent, AgentRequest, CommonOptions, LiveCommand, PrintCommand, Usage,
};
use crate::error::FailureReason::{self, Auth, Other, Overloaded, UsageLimit};
use crate::error::Result;
use crate::git::names;
use crate::process::Host;
use crate::process::shell::quote;

const BUDGET_FLAG: &str = "--max-budget-usd";
const MAX_FOLDER_CHARS: usize = 200;

#[derive(Default)]
pub struct ClaudeCode {
    pub common: CommonOptions,
    pub effort: Option<String>,
    pub permission_mode: Option<String>,
}

impl ClaudeCode {
    /// `input` is the flags that say how stdin is read.
    fn command(&self, request: &AgentRequest, input: &str) -> PrintCommand {
        ShellCommand::new("claude --print --verbose")
            .words(&self.permission_args(request))
            .quoted("--output-format stream-json --model", &self.common.model)
            .option("--effort", &self.effort)
            .quoted("--resume", request.session())
            .text(request.forks().then_some("--fork-session"))
            .words(&self.common.extra_args)
            .option(BUDGET_FLAG, &self.max_budget_usd(request))
            .text(input)
            .with_stdin(&request.prompt)
    }

    /// The CLI obeys the last such flag, so ours must not raise a limit in `extraArgs`.
    fn max_budget_usd(&self, request: &AgentRequest) -> Option<String> {
        let (left, args) = (request.max_budget_usd?, &self.common.extra_args);
        let own = args.iter().enumerate().rev().find_map(|(at, arg)| {
            let rest = arg.strip_prefix(BUDGET_FLAG)?;
            rest.strip_prefix('=').or(args.get(at + 1).map(String::as_str))?.parse::<f64>().ok()
        });
        Some(own.map_or(left, |own| own.min(left)).to_string())
    }

    fn permission_args(&self, request: &AgentRequest) -> Vec<&str> {
        match &self.permission_mode {
            Some(mode) => vec!["--permission-mode", mode],
            None if request.dangerously_skip_permissions => vec!["--dangerously-skip-permissions"],
            None => Vec::new(),
        }
    }
}

impl AgentCli for ClaudeCode {
    fn name(&self) -> &str {
        "claude-code"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        Ok(self.command(request, "-p -"))
    }

    fn live_command(&self, request: &AgentRequest) -> Option<LiveCommand> {
        let [live, plain] = [claude_input::FLAGS, "-p -"].map(|it| self.command(request, it));
        let has_own_format =
            self.common.extra_args.iter().any(|it| it.starts_with("--input-format"));
        (!has_own_format)
            .then(|| claude_input::command(&live.command, &plain.command, &request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        Argv::new("claude")
            .args(self.permission_args(request))
            .common(&self.common)
            .option("--effort", &self.effort)
            .prompt(&request.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(ClaudeMeter::default())
    }

    /// Skips tool results, which are most of a stream's bytes and give no events.
    fn decode<'a>(&self, line: &'a str) -> Json<'a> {
        if line.starts_with(r#"{"type":"user","#) { Json::Null } else { json::object(line) }
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let mut events = stream_events(line);
        // A subagent has a context window of its own.
        if line.text("type") == "assistant" && is_from_main_agent(line) {
            events.extend(parse::context_window(usage(line.field("message"))));
        }
        events
    }

    /// The usage of the last model call that has all four counts.
    fn session_usage(&self, session: &str) -> Option<Usage> {
        json::latest_first(session).find_map(|entry| {
            let message = entry.field("message");
            let has_count = |key: &&str| message.field("usage").field(key).is_number();
            let is_call = entry.text("type") == "assistant" && USAGE_KEYS.iter().all(has_count);
            usage(message).filter(|_| is_call)
        })
    }
}

const USAGE_KEYS: [&str; 4] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];

/// The usage of a message or a result.
fn usage(message: &Json<'_>) -> Option<Usage> {
    parse::usage(USAGE_KEYS.map(|key| message.field("usage").field(key)))
}

fn is_from_main_agent(line: &Json<'_>) -> bool {
    line.text("parent_tool_use_id").is_empty()
}

/// The events of the `stream-json` format, which Cursor uses too.
pub(super) fn stream_events(line: &Json<'_>) -> Vec<AgentEvent> {
    Vec::from_iter(match line.text("type") {
        "system" if line.text("subtype") == "init" => parse::session_id(line.field("session_id")),
        "assistant" => return content_events(line.field("message").field("content")),
        "result" => result_event(line),
        _ => None,
    })
}

fn content_events(content: &Json<'_>) -> Vec<AgentEvent> {
    let tool_call = |block: &Json<'_>| parse::shown_tool(block.text("name"), block.field("input"));
    let mut events = Vec::new();
    for block in content.items() {
        match (block.text("type"), block.field("text").as_str(), events.last_mut()) {
            ("text", Some(more), Some(AgentEvent::Text { text })) => text.push_str(more),
            ("text", Some(text), _) => events.push(AgentEvent::Text { text: text.into() }),
            ("tool_use", ..) => events.extend(tool_call(block)),
            _ => {}
        }
    }
    events
}

fn result_event(line: &Json<'_>) -> Option<AgentEvent> {
    let result = line.field("result").string();
    if line.field("is_error").as_bool() != Some(true) {
        return result.map(AgentEvent::result);
    }
    // A failure at start-up, such as an unknown session, has no `result`.
    let errors: Vec<_> = line.field("errors").items().iter().filter_map(Json::as_str).collect();
    let message = result.or_else(|| (!errors.is_empty()).then(|| errors.join("\n")))?;
    Some(AgentEvent::Error { message })
}

const MODEL_USAGE_KEYS: [&str; 4] =
    ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];

/// The stream has each call's input as it starts, and totals with each result.
#[derive(Default)]
struct ClaudeMeter {
    /// The calls up to the last result.
    finished: CallTotals,
    /// The calls since, by message id, because a message is repeated for each of its blocks.
    in_flight: HashMap<String, Usage>,
    /// Why the main agent's last call failed.
    last_error: Option<FailureReason>,
    limited_until: Option<Timestamp>,
    failure: Option<FailureCause>,
    has_hit_budget: bool,
}

impl ClaudeMeter {
    fn read_message(&mut self, line: &Json<'_>) {
        let message = line.field("message");
        if let Some(usage) = usage(message) {
            let id = message.field("id").string();
            self.in_flight.insert(id.unwrap_or_else(|| self.in_flight.len().to_string()), usage);
        }
        if is_from_main_agent(line) {
            self.last_error = match line.text("error") {
                "rate_limit" => Some(UsageLimit),
                "server_error" | "overloaded" => Some(Overloaded),
                "authentication_failed" => Some(Auth),
                "billing_error" => Some(Other),
                _ => None,
            };
        }
    }

    fn read_totals(&mut self, result: &Json<'_>) {
        // Preferred, because the other totals include what a resumed session had spent before.
        let recent = result.field("model_usage_since_last_result").as_object();
        let mut totals = if recent.is_some() { self.finished } else { CallTotals::default() };
        if let Some(models) = recent.or(result.field("modelUsage").as_object()) {
            for (_, model) in models.iter() {
                // The CLI prices an unknown model as if it were another.
                let is_priced = model.text("costBasis") != "unknown";
                let usd = if is_priced { amount(model.field("costUSD")) } else { 0.0 };
                totals.add(parse::usage(MODEL_USAGE_KEYS.map(|key| model.field(key))), usd);
            }
        } else {
            let Some(usage) = usage(result) else { return };
            totals.add(Some(usage), amount(result.field("total_cost_usd")));
        }
        self.finished = totals;
        self.in_flight.clear();
    }
}

impl Meter for ClaudeMeter {
    fn read(&mut self, line: &Json<'_>) {
        match line.text("type") {
            "assistant" => self.read_message(line),
            "rate_limit_event" => {
                let limit = line.field("rate_limit_info");
                let resets_at = parse::unix_time(limit.field("resetsAt"));
                self.limited_until = resets_at.filter(|_| limit.text("status") == "rejected");
            }
            "result" => {
                self.read_totals(line);
                self.has_hit_budget |= line.text("subtype") == "error_max_budget_usd";
                let is_error = line.field("is_error").as_bool() == Some(true);
                self.failure = self.last_error.filter(|_| is_error).map(|reason| {
                    let resets_at = self.limited_until.filter(|_| reason == UsageLimit);
                    FailureCause { reason, resets_at }.refine(line.text("result"), Timestamp::now())
                });
            }
            _ => {}
        }
    }

    fn reading(&self) -> MeterReading {
        let usage = self.in_flight.values().copied().reduce(|sum, call| sum + call);
        let spent = self.finished.spent() + Spend { usage, usd: None };
        let Self { failure, has_hit_budget, .. } = *self;
        MeterReading { spent, failure, has_hit_budget, ..Default::default() }
    }
}

const LAYOUT: SessionLayout = SessionLayout {
    root: ".claude/projects",
    folder: Some(encode_project_path),
    suffix: ".jsonl",
    cwd_fields: CWD,
};

/// The name of the folder in which Claude Code keeps the sessions of `cwd`.
pub fn encode_project_path(cwd: &str) -> String {
    let is_root = cwd == "/"
        || matches!(cwd.as_bytes(), [drive, b':', b'/' | b'\\'] if drive.is_ascii_alphabetic());
    let cwd = if is_root { cwd } else { cwd.trim_end_matches(['/', '\\']) };
    let encoded = names::dashed(cwd, "");
    if encoded.len() <= MAX_FOLDER_CHARS {
        return encoded;
    }
    // The CLI shortens a long name with a base-36 hash of the path.
    let mix = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = cwd.encode_utf16().fold(0, mix).unsigned_abs();
    let places = std::iter::successors(Some(hash), |rest| Some(rest / 36).filter(|it| *it > 0));
    let digits: Vec<_> = places.filter_map(|place| char::from_digit(place % 36, 36)).collect();
    format!("{}-{}", &encoded[..MAX_FOLDER_CHARS], digits.iter().rev().collect::<String>())
}

pub fn sandbox_session_path(cwd: &str, id: &str, projects_dir: &str) -> String {
    format!("{}/{}", projects_dir.trim_end_matches('/'), LAYOUT.file(cwd, id))
}

/// Also captures the transcripts of a session's subagents.
struct ClaudeSessions(FixedPathStore);

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(ClaudeSessions(FixedPathStore { layout: &LAYOUT, dirs }))
}

#[async_trait]
impl SessionStore for ClaudeSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, in_sandbox) = self.0.paths(transfer)?;
        let folder = format!("{}/subagents", in_sandbox.trim_end_matches(".jsonl"));
        let list = format!("find {} -type f -name 'agent-*.jsonl' 2>/dev/null", quote(&folder));
        let (main, subagents) = tokio::join!(self.0.capture(transfer), transfer.run(&list));
        main?;
        for file in subagents.unwrap_or_default().lines() {
            let name = file.rsplit('/').next().filter(|name| is_file_name(name));
            let Some(name) = name else { continue };
            let to = on_host.with_extension("").join("subagents").join(name);
            let copy = async { write_file(to, self.0.download(transfer, file).await?).await };
            if let Err(error) = copy.await {
                let line = format!("Could not capture the subagent transcript {name:?}: {error}\n");
                transfer.console.err(line);
            }
        }
        Ok(())
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        self.0.resume(transfer).await
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.known_path(host, cwd, id)
    }

    /// Scripts for 0.13.0 expect `usage` only from a captured session.
    async fn read_in_place(&self, _host: &Host, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        self.0.find(host, id).await
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::seeded;

    fn parse(line: &Value) -> Value {
        json!(ClaudeCode::default().parse_line(&line.to_string()))
    }

    #[test]
    fn the_command_text_is_stable_since_users_edit_it() {
        let claude = ClaudeCode {
            common: CommonOptions { model: "it's".into(), ..CommonOptions::default() },
            effort: Some("max".into()),
            ..ClaudeCode::default()
        };
        let request = AgentRequest {
            dangerously_skip_permissions: true,
            resume_session: Some("s".into()),
            fork_session: true,
            ..AgentRequest::default()
        };
        assert_eq!(
            claude.print_command(&request).unwrap().command,
            "claude --print --verbose --dangerously-skip-permissions --output-format stream-json \
             --model 'it'\\''s' --effort max --resume 's' --fork-session -p -"
        );
    }

    #[test]
    fn front_matter_is_not_taken_for_an_option() {
        let args = ClaudeCode::default()
            .interactive_args(&AgentRequest { prompt: "---\na".into(), ..AgentRequest::default() });
        assert_eq!(args, ["claude", "--model", "", "--", "---\na"]);
    }

    #[test]
    fn texts_join_across_hidden_tools_and_a_subagents_usage_is_ignored() {
        let content = json!([
            { "type": "text", "text": "a" },
            { "type": "tool_use", "name": "Read", "input": {} },
            { "type": "text", "text": "b" },
            { "type": "tool_use", "name": "WebFetch", "input": { "url": "u" } },
        ]);
        let message = json!({ "content": content, "usage": { "input_tokens": 5 } });
        assert_eq!(
            parse(&json!({ "type": "assistant", "message": message, "parent_tool_use_id": "t" })),
            json!([{ "type": "text", "text": "ab" }, { "type": "tool_call", "name": "WebFetch", "args": "u" }])
        );
    }

    #[test]
    fn a_start_up_failure_is_an_error() {
        assert_eq!(
            parse(
                &json!({ "type": "result", "is_error": true, "errors": ["No conversation found"] })
            ),
            json!([{ "type": "error", "message": "No conversation found" }])
        );
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_field_of_the_wrong_type_gives_no_event(kind in "system|assistant|result", odd in "null|true|1|\\[1\\]|\\{\\}") {
            let odd: Value = serde_json::from_str(&odd).unwrap();
            let line = json!({ "type": kind, "subtype": "init", "session_id": odd, "result": odd, "message": { "content": odd, "usage": odd } });
            prop_assert_eq!(parse(&line), json!([]));
        }
    }

    #[test]
    fn paths_are_encoded_as_the_cli_encodes_them() {
        assert_eq!(encode_project_path("/a/my_repo.v1/"), "-a-my-repo-v1");
        assert_eq!(encode_project_path(r"C:\"), "C--");
        assert_eq!(encode_project_path("/🏰"), "---");
        assert_eq!(
            encode_project_path(&format!("/{}", "a".repeat(200))),
            format!("-{}-b6ymvl", "a".repeat(199))
        );
    }
}
