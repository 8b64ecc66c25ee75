//! Replacing single values in JSON lines, while leaving every other byte unchanged.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// The `type` of the lines to look at (`None` for all), and the keys that lead to a value.
pub struct FieldPath(pub Option<&'static str>, pub &'static [&'static str]);

/// Where Claude Code and Codex record the working directory.
pub const CWD: &[FieldPath] =
    &[FieldPath(None, &["cwd"]), FieldPath(Some("session_meta"), &["payload", "cwd"])];

fn members(json: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(json).unwrap_or_default()
}

fn equals(json: &str, value: &Value) -> bool {
    serde_json::from_str::<Value>(json).is_ok_and(|read| read == *value)
}

impl FieldPath {
    fn find_in<'a>(&self, line: &BTreeMap<String, &'a RawValue>) -> Option<&'a str> {
        if let Some(kind) = self.0 {
            line.get("type").filter(|raw| equals(raw.get(), &kind.into()))?;
        }
        let (first, rest) = self.1.split_first()?;
        let step = |json, key: &&str| Some(members(json).remove(*key)?.get());
        rest.iter().try_fold(line.get(*first).copied()?.get(), step)
    }
}

/// Sets each of `fields` that equals `from` to `to`.
pub fn replace(
    jsonl: &str,
    fields: &[FieldPath],
    from: impl Into<Value>,
    to: impl Into<Value>,
) -> String {
    let (from, to) = (from.into(), to.into().to_string());
    let (mut out, mut copied) = (String::with_capacity(jsonl.len()), 0);
    for line in jsonl.lines().map(members) {
        let values = fields.iter().filter_map(|field| field.find_in(&line));
        let mut values: Vec<_> = values.filter(|value| equals(value, &from)).collect();
        values.sort_by_key(|value| value.as_ptr());
        for value in values {
            // A raw value is a slice of the text that it was read from.
            let start = value.as_ptr().addr() - jsonl.as_ptr().addr();
            out.extend([&jsonl[copied..start], &to]);
            copied = start + value.len();
        }
    }
    out + &jsonl[copied..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn only_the_cwd_changes(from in "/[a\"\\\\é]{1,6}", to in "/[b\"\\\\$]{1,6}") {
            let session = |cwd: &str| {
                let (cwd, old) = (json!(cwd), json!(from));
                format!(
                    "{{ \"n\": 1.0e2, \"cwd\" : {cwd}, \"text\": {old}, \"cut\": \"\\ud83c\" }}\r\n\n\
                     {{\"payload\":{{\"cwd\":{cwd}}},\"type\":\"session_meta\",\"cwd\":{cwd}}}\n\
                     {{\"type\":\"other\",\"payload\":{{\"cwd\":{old}}}}}\n[1,{old},2]\n{{\"cwd\":{old}"
                )
            };
            prop_assert_eq!(replace(&session(&from), CWD, &*from, &*to), session(&to));
        }
    }
}
