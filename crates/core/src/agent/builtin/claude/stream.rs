//! Claude Code's `stream-json` format, which Cursor uses too.

use crate::agent::builtin::{counts, parse};
use crate::agent::json::{Json, JsonExt};
use crate::agent::{AgentEvent, Usage};

pub const USAGE_KEYS: [&str; 4] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];

/// The usage of a message or a result.
pub fn usage(message: &Json<'_>) -> Option<Usage> {
    let usage = message.get("usage");
    counts::usage(USAGE_KEYS.map(|key| usage.get(key)))
}

pub fn is_from_main_agent(line: &Json<'_>) -> bool {
    line.get("parent_tool_use_id").as_str().is_none_or(str::is_empty)
}

pub fn events(line: &Json<'_>) -> Vec<AgentEvent> {
    Vec::from_iter(match line.get("type").as_str() {
        Some("system") if line.get("subtype").is("init") => {
            parse::session_id(line.get("session_id"))
        }
        Some("assistant") => return content_events(line.get("message").get("content")),
        Some("result") => result_event(line),
        _ => None,
    })
}

fn content_events(content: &Json<'_>) -> Vec<AgentEvent> {
    let mut events = Vec::new();
    for block in content.items() {
        match (block.get("type").as_str(), block.get("text").as_str(), events.last_mut()) {
            (Some("text"), Some(more), Some(AgentEvent::Text { text })) => text.push_str(more),
            (Some("text"), Some(text), _) => events.push(AgentEvent::Text { text: text.into() }),
            (Some("tool_use"), ..) => {
                let name = block.get("name").as_str().unwrap_or_default();
                events.extend(parse::shown_tool(name, block.get("input")));
            }
            _ => {}
        }
    }
    events
}

fn result_event(line: &Json<'_>) -> Option<AgentEvent> {
    let result = line.get("result").string();
    if line.get("is_error").as_bool() != Some(true) {
        return result.map(AgentEvent::result);
    }
    // A failure at start-up, such as an unknown session, has no `result`.
    let errors: Vec<_> = line.get("errors").items().iter().filter_map(Json::as_str).collect();
    let message = result.or_else(|| (!errors.is_empty()).then(|| errors.join("\n")))?;
    Some(AgentEvent::Error { message })
}
