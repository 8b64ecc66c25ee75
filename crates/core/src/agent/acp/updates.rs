//! Following a prompt's updates, for its tool calls and its final answer.

use agent_client_protocol::v1::schema::{
    ContentBlock, SessionUpdate, ToolCall, ToolCallStatus, ToolCallUpdate,
};
use serde_json::json;

use crate::agent::{AgentEvent, Events};

const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_HELD_CALLS: usize = 100;

/// The fields of a tool's input that best describe a call, in order.
const SHOWN_FIELDS: [&str; 7] =
    ["command", "query", "url", "pattern", "file_path", "filePath", "path"];

#[derive(Default)]
pub struct Updates {
    /// Whether the agent has said or done anything.
    pub has_begun: bool,
    /// The agent's latest message. A tool call ends a message.
    answer: String,
    is_answer_ended: bool,
    /// Calls that were announced while their input was still arriving.
    held: Vec<ToolCall>,
}

impl Updates {
    pub fn read(&mut self, update: SessionUpdate) -> Events {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                if let ContentBlock::Text(content) = chunk.content {
                    self.add_text(&content.text);
                }
                Vec::new()
            }
            SessionUpdate::ToolCall(call) => {
                (self.has_begun, self.is_answer_ended) = (true, true);
                let lacks_input = call.raw_input.is_some() && shown_field(&call).is_none();
                let is_early = call.status == ToolCallStatus::Pending && lacks_input;
                if is_early && self.held.len() < MAX_HELD_CALLS {
                    self.held.push(call);
                    return Vec::new();
                }
                vec![event(&call)]
            }
            SessionUpdate::ToolCallUpdate(update) => Vec::from_iter(self.on_tool_update(update)),
            _ => Vec::new(),
        }
    }

    /// The event of the held call that `update` completes.
    pub fn on_tool_update(&mut self, update: ToolCallUpdate) -> Option<AgentEvent> {
        let at = self.held.iter().position(|call| call.tool_call_id == update.tool_call_id)?;
        let mut call = self.held.remove(at);
        call.update(update.fields);
        Some(event(&call))
    }

    /// The events of the calls that are still held.
    pub fn flush(&mut self) -> Events {
        self.held.drain(..).map(|call| event(&call)).collect()
    }

    pub fn answer(&self) -> &str {
        &self.answer
    }

    pub fn forget_answer(&mut self) {
        self.answer.clear();
    }

    fn add_text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if std::mem::take(&mut self.is_answer_ended) {
            self.answer.clear();
        }
        if self.answer.len() > MAX_ANSWER_BYTES {
            let half = (self.answer.len() / 2..).find(|at| self.answer.is_char_boundary(*at));
            self.answer.drain(..half.unwrap_or(0));
        }
        self.has_begun = true;
        self.answer.push_str(text);
    }
}

fn shown_field(call: &ToolCall) -> Option<&str> {
    SHOWN_FIELDS.iter().find_map(|field| call.raw_input.as_ref()?.get(field)?.as_str())
}

/// An agent's title for a call is either the tool's name or a summary of its input.
fn event(call: &ToolCall) -> AgentEvent {
    let kind = || json!(call.kind).as_str().unwrap_or_default().to_owned();
    let (name, args) = match shown_field(call).filter(|input| !call.title.contains(input)) {
        Some(input) => (call.title.clone(), input),
        None => (call.name.clone().unwrap_or_else(kind), &*call.title),
    };
    AgentEvent::ToolCall { name, args: args.into() }
}
