//! Reading agents' JSON lines, which are only as well-formed as JavaScript makes them.

mod tree;

use serde::Deserialize;

pub use self::tree::Json;
use super::{AgentEvent, ContextWindow};

/// The object on `line`, or `Null`, in which every lookup finds nothing.
pub fn object(line: &str) -> Json<'_> {
    if !line.starts_with('{') {
        return Json::Null;
    }
    serde_json::from_str(line).unwrap_or_else(|_| {
        // Through a reader, so that it borrows nothing from the mended text.
        let repaired = without_lone_surrogates(line);
        let mut reader = serde_json::Deserializer::from_reader(repaired.as_bytes());
        Json::deserialize(&mut reader).ok().filter(|_| reader.end().is_ok()).unwrap_or_default()
    })
}

/// JavaScript writes half an emoji when it cuts a string short. That must not cost the whole line.
fn without_lone_surrogates(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut out = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        out += &rest[..at];
        rest = &rest[at..];
        let (length, replacement) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
            (Some(0xd800..=0xdfff), _) => (6, Some("\u{fffd}")),
            _ => (1 + usize::from(rest.starts_with(r"\\")), None),
        };
        out += replacement.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    out + rest
}

/// A session's header.
pub fn first(jsonl: &str) -> Json<'_> {
    object(jsonl.lines().next().unwrap_or_default())
}

/// The entries of a session.
pub fn latest_first(jsonl: &str) -> impl Iterator<Item = Json<'_>> {
    jsonl.lines().rev().map(object)
}

pub fn session_id(id: &Json<'_>) -> Option<AgentEvent> {
    id.string().map(|session_id| AgentEvent::SessionId { session_id })
}

pub fn text(text: &Json<'_>) -> Option<AgentEvent> {
    text.string().map(|text| AgentEvent::Text { text })
}

/// A whole message, which is the result unless another follows.
pub fn message(content: &Json<'_>) -> Vec<AgentEvent> {
    text(content).into_iter().chain(content.string().map(AgentEvent::result)).collect()
}

/// What went wrong, from any of the places where CLIs put that.
pub fn error_message(line: &Json<'_>) -> Option<String> {
    let error = &line["error"];
    let places = [error, &error["message"], &error["data"]["message"], &line["message"]];
    places.into_iter().find_map(Json::string).filter(|message| !message.is_empty())
}

pub fn error(line: &Json<'_>) -> Option<AgentEvent> {
    error_message(line).map(|message| AgentEvent::Error { message })
}

pub fn tool_call(name: &str, args: &Json<'_>) -> Option<AgentEvent> {
    Some(AgentEvent::ToolCall { name: name.into(), args: args.string()? })
}

/// The sum of a model call's input counts. The first must be there.
pub fn context_window(first: &Json<'_>, others: &[&Json<'_>]) -> Option<AgentEvent> {
    let tokens = first.as_f64()? + others.iter().filter_map(|count| count.as_f64()).sum::<f64>();
    (tokens > 0.0).then_some(AgentEvent::ContextWindow {
        context_window: ContextWindow { tokens, limit: None },
    })
}

/// The few tools that are worth showing, and the field that says what each was asked.
pub const SHOWN_TOOLS: [(&str, &str); 4] =
    [("Bash", "command"), ("WebSearch", "query"), ("WebFetch", "url"), ("Agent", "description")];

pub fn shown_tool(name: &str, input: &Json<'_>) -> Option<AgentEvent> {
    let (_, field) = SHOWN_TOOLS.into_iter().find(|(shown, _)| *shown == name)?;
    tool_call(name, &input[field])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn half_an_emoji_does_not_lose_the_line() {
        assert_eq!(
            object(r#"{"a":"\ud83c \ud83c\udff0 \\ud83c \udff0"}"#)["a"].as_str(),
            Some("\u{fffd} 🏰 \\ud83c \u{fffd}")
        );
    }

    #[test]
    fn a_line_with_more_than_an_object_is_none() {
        assert_eq!(object(r#"{"a":"b"} and so on"#)["a"].as_str(), None);
    }

    #[test]
    fn a_line_nested_without_end_does_not_overflow_the_stack() {
        assert!(matches!(object(&r#"{"a":["#.repeat(100_000)), Json::Null));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_string_that_javascript_writes_is_read(text in r#"(\\ud83c|\\udff0|\\\\|\\"|\\u00e9|ud83c|é){0,8}"#) {
            let line = format!(r#"{{"a":"{text}"}}"#);
            prop_assert!(object(&line)["a"].as_str().is_some());
        }

        #[test]
        fn text_without_surrogates_is_left_alone(text in r"[\\ué0a+]{0,16}") {
            prop_assert_eq!(without_lone_surrogates(&text), text);
        }
    }
}
