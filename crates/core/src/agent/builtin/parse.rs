//! Building events from the JSON fields that several agents' streams have in common.

use crate::agent::json::{Json, JsonExt};
use crate::agent::{AgentEvent, ContextWindow, Usage};

/// The tools whose calls are shown, and the argument to show for each.
pub const SHOWN_TOOLS: [(&str, &str); 4] =
    [("Bash", "command"), ("WebSearch", "query"), ("WebFetch", "url"), ("Agent", "description")];

pub fn session_id(id: &Json<'_>) -> Option<AgentEvent> {
    id.string().map(|session_id| AgentEvent::SessionId { session_id })
}

pub fn text(text: &Json<'_>) -> Option<AgentEvent> {
    text.string().map(|text| AgentEvent::Text { text })
}

/// A whole message is text, and also the result unless another follows.
pub fn message(content: &Json<'_>) -> Vec<AgentEvent> {
    text(content).into_iter().chain(content.string().map(AgentEvent::result)).collect()
}

/// The error message, from any of the fields that CLIs use for one.
pub fn error_message(line: &Json<'_>) -> Option<String> {
    let error = line.get("error");
    let fields =
        [error, error.get("message"), error.get("data").get("message"), line.get("message")];
    fields.into_iter().find_map(Json::string).filter(|message| !message.is_empty())
}

pub fn error(line: &Json<'_>) -> Option<AgentEvent> {
    error_message(line).map(|message| AgentEvent::Error { message })
}

pub fn tool_call(name: &str, args: &Json<'_>) -> Option<AgentEvent> {
    Some(AgentEvent::ToolCall { name: name.into(), args: args.string()? })
}

pub fn shown_tool(name: &str, input: &Json<'_>) -> Option<AgentEvent> {
    let (_, field) = SHOWN_TOOLS.into_iter().find(|(shown, _)| *shown == name)?;
    tool_call(name, input.get(field))
}

/// The size of a model call's input, whether cached or not.
pub fn context_window(usage: Option<Usage>) -> Option<AgentEvent> {
    let tokens = usage.map(|usage| usage.all_input_tokens()).filter(|tokens| *tokens > 0.0)?;
    Some(AgentEvent::ContextWindow { context_window: ContextWindow { tokens, limit: None } })
}
