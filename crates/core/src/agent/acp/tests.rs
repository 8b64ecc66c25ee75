//! Tests of the client, on lines as real agents send them.

use futures_util::FutureExt;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::agent::{TurnEnd, Usage};
use crate::testing::seeded;

struct Conversation(LiveCommand);

impl Conversation {
    /// Takes a new session as far as its prompt, which is request 3.
    fn prompted() -> Self {
        let agent = Acp { name: "a".into(), command: String::new(), auth_method: None };
        let mut it = Self(agent.start(String::new(), &AgentRequest::default(), "/work"));
        it.send(json!({ "id": 1, "result": { "protocolVersion": 1 } }));
        it.send(json!({ "id": 2, "result": { "sessionId": "s" } }));
        assert_eq!(it.received().len(), 3);
        it
    }

    fn send(&mut self, mut message: Value) -> Events {
        message["jsonrpc"] = "2.0".into();
        self.0.input.read(&message.to_string()).unwrap_or_default()
    }

    fn update(&mut self, update: Value) -> Events {
        self.send(
            json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }),
        )
    }

    fn received(&mut self) -> Vec<Value> {
        let lines = std::iter::from_fn(|| self.0.stdin.next().now_or_never().flatten());
        lines.map(|line| serde_json::from_slice(&line).unwrap()).collect()
    }
}

#[test]
fn tokens_are_counted_once_whichever_way_an_agent_splits_them() {
    let counted = |usage: Value| {
        let mut it = Conversation::prompted();
        it.send(json!({ "id": 3, "result": { "stopReason": "end_turn", "usage": usage } }));
        let usage: Usage = it.0.input.reading().unwrap().spent.usage.unwrap();
        [usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens]
    };
    let usage = |input, output, total| json!({ "inputTokens": input, "cachedReadTokens": 300, "outputTokens": output, "thoughtTokens": 2, "totalTokens": total });
    let all = [usage(310, 5, 317), usage(10, 5, 317), usage(310, 7, 317)];
    assert_eq!(all.map(counted), [[10.0, 300.0, 7.0]; 3]);
}

#[test]
fn a_tool_call_is_shown_once_and_with_its_input() {
    let mut it = Conversation::prompted();
    let early =
        json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "bash", "rawInput": {} });
    let later = json!({ "sessionUpdate": "tool_call_update", "toolCallId": "t", "rawInput": { "command": "ls" } });
    let shown = AgentEvent::ToolCall { name: "bash".into(), args: "ls".into() };
    assert_eq!(
        [early, later.clone(), later].map(|update| it.update(update)),
        [vec![], vec![shown], vec![]]
    );
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_answer_is_the_last_message_however_it_is_split(chunks in prop::collection::vec("[a🏰\"\n]{1,3}", 1..5)) {
        let mut it = Conversation::prompted();
        let chunk = |text: &str| json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } });
        it.update(chunk("earlier"));
        it.update(json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "ls" }));
        chunks.iter().for_each(|text| drop(it.update(chunk(text))));
        let events = it.send(json!({ "id": 3, "result": { "stopReason": "end_turn" } }));
        prop_assert_eq!(events, [AgentEvent::result(chunks.concat())]);
    }

    #[test]
    fn only_a_proper_answer_ends_a_turn_well(
        keys in prop::collection::vec("id|method|params|result|error", 0..4),
        values in prop::collection::vec(r#"3|null|\[\]|\{\}|"session/update"|"session/request_permission"|\{"code":1,"message":""\}"#, 4),
    ) {
        let mut it = Conversation::prompted();
        let members = keys.into_iter().zip(values.iter().map(|text| text.parse::<Value>().unwrap()));
        prop_assert_eq!(it.send(Value::Object(members.collect())), []);
        prop_assert_ne!(it.0.input.end(), Some(&TurnEnd::Answered));
        prop_assert!(it.received().iter().all(|reply| reply["error"].is_object()));
    }
}
