//! Claude Code.

mod meter;
mod sessions;
pub(super) mod stream;

pub use self::sessions::{encode_project_path, sandbox_session_path, sessions};
use super::command::{Argv, ShellCommand};
use super::parse;
use crate::agent::json::{self, Json, JsonExt};
use crate::agent::meter::Meter;
use crate::agent::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand, Usage};
use crate::error::Result;

const BUDGET_FLAG: &str = "--max-budget-usd";

#[derive(Default)]
pub struct ClaudeCode {
    pub common: CommonOptions,
    pub effort: Option<String>,
    pub permission_mode: Option<String>,
}

impl ClaudeCode {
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
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        Ok(ShellCommand::new("claude --print --verbose")
            .words(&self.permission_args(request))
            .quoted("--output-format stream-json --model", &self.common.model)
            .option("--effort", &self.effort)
            .quoted("--resume", request.session())
            .text(request.forks().then_some("--fork-session"))
            .words(&self.common.extra_args)
            .option(BUDGET_FLAG, &self.max_budget_usd(request))
            .text("-p -")
            .with_stdin(&request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        Argv::new("claude")
            .args(self.permission_args(request))
            .common(&self.common)
            .option("--effort", &self.effort)
            .prompt(&request.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meter::ClaudeMeter::default())
    }

    /// Skips tool results, which are most of a stream's bytes and give no events.
    fn decode<'a>(&self, line: &'a str) -> Json<'a> {
        if line.starts_with(r#"{"type":"user","#) { Json::Null } else { json::object(line) }
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let mut events = stream::events(line);
        // A subagent has a context window of its own.
        if line.get("type").is("assistant") && stream::is_from_main_agent(line) {
            events.extend(parse::context_window(stream::usage(line.get("message"))));
        }
        events
    }

    /// The usage of the last model call that has all four counts.
    fn session_usage(&self, session: &str) -> Option<Usage> {
        let mut calls =
            json::latest_first(session).filter(|entry| entry.get("type").is("assistant"));
        calls.find_map(|entry| {
            let message = entry.get("message");
            let has_count = |key: &&str| message.get("usage").get(*key).is_number();
            stream::usage(message).filter(|_| stream::USAGE_KEYS.iter().all(has_count))
        })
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
}
