//! Reading the fields that several agents' streams have in common: events, token counts and costs.

use jiff::Timestamp;

use crate::agent::json::{Json, JsonExt};
use crate::agent::meter::Spend;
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
    let error = line.field("error");
    let messages = [error, error.field("data"), line].map(|it| it.field("message"));
    [error].into_iter().chain(messages).find_map(Json::string).filter(|message| !message.is_empty())
}

pub fn error(line: &Json<'_>) -> Option<AgentEvent> {
    error_message(line).map(|message| AgentEvent::Error { message })
}

pub fn tool_call(name: &str, args: &Json<'_>) -> Option<AgentEvent> {
    Some(AgentEvent::ToolCall { name: name.into(), args: args.string()? })
}

pub fn shown_tool(name: &str, input: &Json<'_>) -> Option<AgentEvent> {
    let (_, field) = SHOWN_TOOLS.into_iter().find(|(shown, _)| *shown == name)?;
    tool_call(name, input.field(field))
}

/// The size of a model call's input, whether cached or not.
pub fn context_window(usage: Option<Usage>) -> Option<AgentEvent> {
    let tokens = usage.map(|usage| usage.all_input_tokens()).filter(|tokens| *tokens > 0.0)?;
    Some(AgentEvent::ContextWindow { context_window: ContextWindow { tokens, limit: None } })
}

/// Never negative: the sandbox wrote the figure, and could otherwise refund its budget.
pub fn amount(value: &Json<'_>) -> f64 {
    value.as_f64().unwrap_or(0.0).max(0.0)
}

/// From the counts of input, cache writes, cache reads and output. Only the first is required.
pub fn usage(counts: [&Json<'_>; 4]) -> Option<Usage> {
    let [input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens] =
        counts.map(amount);
    let usage =
        Usage { input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens };
    counts[0].is_number().then_some(usage)
}

/// For agents whose input count includes the cache's reads and writes.
pub fn without_cached_input(usage: Usage) -> Usage {
    let cached = usage.cache_creation_input_tokens + usage.cache_read_input_tokens;
    Usage { input_tokens: (usage.input_tokens - cached).max(0.0), ..usage }
}

pub fn unix_time(seconds: &Json<'_>) -> Option<Timestamp> {
    Timestamp::from_second(seconds.as_u64()?.try_into().ok()?).ok()
}

/// A sum of model calls.
#[derive(Clone, Copy, Default)]
pub struct CallTotals {
    sum: Spend,
    has_unpriced: bool,
}

impl CallTotals {
    pub fn add(&mut self, usage: Option<Usage>, usd: f64) {
        let call = Spend { usage, usd: Some(usd) };
        if call.tokens().is_some_and(|tokens| tokens > 0.0) {
            // A CLI reports 0 for a model that it has no price for.
            self.has_unpriced |= usd == 0.0;
            self.sum = self.sum + call;
        }
    }

    /// Has no cost if any call was unpriced, since a partial sum would mislead.
    pub fn spent(&self) -> Spend {
        Spend { usd: self.sum.usd.filter(|_| !self.has_unpriced), ..self.sum }
    }
}
