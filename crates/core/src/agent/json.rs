//! Lenient parsing of agents' JSON lines.

use serde::Deserialize;
/// Borrows from its line. `serde_json::Value` allocates every key, which dominates a stream's cost.
pub use serde_json_borrow::Value as Json;

pub trait JsonExt: Sized {
    /// `Null` if absent. The last of a repeated key wins, as in JavaScript; `get` takes the first.
    fn field(&self, key: &str) -> &Self;
    /// A field's string. Empty unless it is one.
    fn text(&self, key: &str) -> &str;
    fn string(&self) -> Option<String>;
    /// Empty unless this is an array.
    fn items(&self) -> &[Self];
}

impl JsonExt for Json<'_> {
    fn field(&self, key: &str) -> &Self {
        let Self::Object(fields) = self else { return &Self::Null };
        let found = fields.as_vec().iter().rfind(|(name, _)| *name == key);
        found.map_or(&Self::Null, |(_, value)| value)
    }

    fn text(&self, key: &str) -> &str {
        self.field(key).as_str().unwrap_or_default()
    }

    fn string(&self) -> Option<String> {
        self.as_str().map(str::to_owned)
    }

    fn items(&self) -> &[Self] {
        self.as_array().unwrap_or_default()
    }
}

/// The object on `line`, or `Null`, in which every lookup finds nothing.
pub fn object(line: &str) -> Json<'_> {
    if !line.starts_with('{') {
        return Json::Null;
    }
    serde_json::from_str(line).unwrap_or_else(|_| {
        // Parsed through a reader, so that the value borrows nothing from `repaired`.
        let repaired = without_lone_surrogates(line);
        let mut reader = serde_json::Deserializer::from_reader(repaired.as_bytes());
        Json::deserialize(&mut reader).ok().filter(|_| reader.end().is_ok()).unwrap_or_default()
    })
}

/// JavaScript writes a lone surrogate when it truncates a string in an emoji, and serde rejects it.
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

/// A session's first entry, which is its header.
pub fn first(jsonl: &str) -> Json<'_> {
    object(jsonl.lines().next().unwrap_or_default())
}

/// A session's entries, in reverse.
pub fn latest_first(jsonl: &str) -> impl Iterator<Item = Json<'_>> {
    jsonl.lines().rev().map(object)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_lone_surrogate_does_not_lose_the_line() {
        assert_eq!(
            object(r#"{"a":"\ud83c \ud83c\udff0 \\ud83c \udff0"}"#).field("a").as_str(),
            Some("\u{fffd} 🏰 \\ud83c \u{fffd}")
        );
    }

    #[test]
    fn a_line_with_more_than_an_object_is_none() {
        assert_eq!(object(r#"{"a":"b"} and so on"#).field("a").as_str(), None);
    }

    #[test]
    fn a_line_nested_without_end_does_not_overflow_the_stack() {
        assert!(matches!(object(&r#"{"a":["#.repeat(100_000)), Json::Null));
    }

    const TEXT: &str = "[aé🏰\"\\\\\n]{0,3}";

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<i16>().prop_map(|halves| json!(f64::from(halves) / 2.0)),
            TEXT.prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 16, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((TEXT, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_lookup_finds_what_serde_json_finds(key in TEXT, other in TEXT, first in values(), last in values()) {
            let line = format!("{{{0}:{first},{0}:{last}}}", json!(key));
            let (ours, theirs) = (object(&line), line.parse::<Value>()?);
            prop_assert_eq!(json!(ours.field(&key)), last);
            prop_assert_eq!(&json!(ours.field(&key).field(&other)), &theirs[&key][&other]);
        }

        /// Codex's sessions are written back through `Json`.
        #[test]
        fn a_value_is_written_as_it_was_read(value in values()) {
            let line = value.to_string();
            prop_assert_eq!(json!(serde_json::from_str::<Json<'_>>(&line)?).to_string(), line);
        }

        #[test]
        fn any_string_that_javascript_writes_is_read(text in r#"(\\ud83c|\\udff0|\\\\|\\"|\\u00e9|ud83c|é){0,8}"#) {
            let line = format!(r#"{{"a":"{text}"}}"#);
            prop_assert!(object(&line).field("a").as_str().is_some());
        }

        #[test]
        fn text_without_surrogates_is_left_alone(text in r"[\\ué0a+]{0,16}") {
            prop_assert_eq!(without_lone_surrogates(&text), text);
        }
    }
}
