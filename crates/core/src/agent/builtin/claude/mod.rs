//! Claude Code.

mod sessions;

pub use self::sessions::{encode_project_path, sandbox_session_path, sessions};
use super::command::{Argv, ShellCommand};
use super::json::{self, Json};
use super::meter::Meter;
use super::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand, Usage, meters};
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
    fn budget(&self, request: &AgentRequest) -> Option<String> {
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
            .option(BUDGET_FLAG, &self.budget(request))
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
        Box::new(meters::ClaudeMeter::default())
    }

    /// Tools' results are most of a stream's bytes, and tell us nothing.
    fn decode<'a>(&self, line: &'a str) -> Json<'a> {
        if line.starts_with(r#"{"type":"user","#) { Json::Null } else { json::object(line) }
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let mut events = stream_events(line);
        // A subagent has a context window of its own.
        if line["type"] == "assistant" && is_from_main_agent(line) {
            let usage = &line["message"]["usage"];
            let cached = [&usage["cache_creation_input_tokens"], &usage["cache_read_input_tokens"]];
            events.extend(json::context_window(&usage["input_tokens"], &cached));
        }
        events
    }

    /// That of the last model call.
    fn session_usage(&self, session: &str) -> Option<Usage> {
        json::latest_first(session).filter(|entry| entry["type"] == "assistant").find_map(|entry| {
            let count = |name| entry["message"]["usage"][name].as_f64();
            Some(Usage {
                input_tokens: count("input_tokens")?,
                cache_creation_input_tokens: count("cache_creation_input_tokens")?,
                cache_read_input_tokens: count("cache_read_input_tokens")?,
                output_tokens: count("output_tokens")?,
            })
        })
    }
}

pub(super) fn is_from_main_agent(line: &Json<'_>) -> bool {
    line["parent_tool_use_id"].as_str().is_none_or(str::is_empty)
}

/// The part of the stream's format that Cursor shares.
pub(super) fn stream_events(line: &Json<'_>) -> Vec<AgentEvent> {
    match line["type"].as_str() {
        Some("system") if line["subtype"] == "init" => {
            Vec::from_iter(json::session_id(&line["session_id"]))
        }
        Some("assistant") => content_events(&line["message"]["content"]),
        Some("result") => Vec::from_iter(result_event(line)),
        _ => Vec::new(),
    }
}

fn content_events(content: &Json<'_>) -> Vec<AgentEvent> {
    let mut events = Vec::new();
    for block in content.items() {
        match (block["type"].as_str(), block["text"].as_str(), events.last_mut()) {
            (Some("text"), Some(more), Some(AgentEvent::Text { text })) => text.push_str(more),
            (Some("text"), Some(text), _) => events.push(AgentEvent::Text { text: text.into() }),
            (Some("tool_use"), ..) => {
                events.extend(
                    block["name"].as_str().and_then(|name| json::shown_tool(name, &block["input"])),
                );
            }
            _ => {}
        }
    }
    events
}

fn result_event(line: &Json<'_>) -> Option<AgentEvent> {
    let result = line["result"].string();
    if line["is_error"] != true {
        return result.map(AgentEvent::result);
    }
    // A failure at start-up, such as an unknown session, has no `result`.
    let errors: Vec<_> = line["errors"].items().iter().filter_map(Json::as_str).collect();
    result
        .or_else(|| (!errors.is_empty()).then(|| errors.join("\n")))
        .map(|message| AgentEvent::Error { message })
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
