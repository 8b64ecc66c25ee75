//! Redacts secrets in the values and states that a checkpoint stores, and restores them.
//!
//! A secret is stored as the mask `[$NAME:length:digest]`, which a later process matches against
//! its own secrets. The digest is salted with the slot, so a task gains nothing by copying a mask.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::value::RawValue;

use super::{Checkpoint, RawJson};
use crate::process::Env;
use crate::secrets;
use crate::state::digest;

static STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*""#));
static MASK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\[\$([^\[\]]+):([0-9]+):([0-9a-f]{16})\]"));

#[expect(clippy::expect_used, reason = "the patterns are constants")]
fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// A task stores two pieces of JSON: its value and its saved state.
#[derive(Clone, Copy, PartialEq)]
pub enum JsonSlot {
    Value,
    State,
}

impl JsonSlot {
    fn of(self, key: &str) -> String {
        format!("{key}/{}", if self == Self::Value { "value" } else { "state" })
    }
}

impl Checkpoint {
    /// Returns `json` as it is to be stored.
    pub fn redact(&mut self, slot: JsonSlot, key: &str, json: RawJson) -> RawJson {
        let (slot, redactor) = (slot.of(key), secrets::redactor());
        let mask = |name: &str, secret: &str| {
            format!("[${name}:{}:{}]", secret.len(), self.digest(&slot, secret))
        };
        let redacted = map_strings(&json, |text| redactor.replace(text, mask));
        if redacted.get() == json.get() {
            self.originals.remove(&slot);
        } else {
            self.originals.insert(slot, json);
        }
        redacted
    }

    /// The JSON as the task gave it, with those of its secrets that this process knows.
    pub fn original(&self, slot: JsonSlot, key: &str) -> Option<&RawJson> {
        self.originals.get(&slot.of(key)).or_else(|| match slot {
            JsonSlot::Value => self.values.get(key),
            JsonSlot::State => self.records.find(key)?.interaction.as_ref()?.state.as_ref(),
        })
    }

    /// Recovers the originals, and returns the names of the secrets that this process lacks.
    pub fn restore_secrets(&mut self, env: &Env) -> BTreeSet<String> {
        let (mut missing, mut originals) = (BTreeSet::new(), HashMap::new());
        let (redactor, slots) = (secrets::redactor(), [JsonSlot::Value, JsonSlot::State]);
        for (slot, record) in self.records.iter().flat_map(|it| slots.map(|slot| (slot, it))) {
            let stored = self.original(slot, &record.key).filter(|it| MASK.is_match(it.get()));
            let (Some(stored), slot) = (stored, slot.of(&record.key)) else { continue };
            let mut unmask = |mask: &Captures<'_>| {
                // A script may hand a variable to its agent under another name.
                let variables = env.values().map(String::as_str);
                let mut candidates =
                    redactor.substrings(mask[2].parse().unwrap_or(0)).chain(variables);
                let secret = candidates.find(|it| self.digest(&slot, it) == mask[3]);
                missing.extend(secret.is_none().then(|| mask[1].to_owned()));
                secret.map_or_else(|| format!("[${}]", &mask[1]), str::to_owned)
            };
            let json = map_strings(stored, |text| MASK.replace_all(text, &mut unmask).into());
            originals.insert(slot, json);
        }
        self.originals = originals;
        missing
    }

    fn digest(&self, slot: &str, secret: &str) -> String {
        digest([&self.execution_id, slot, secret].join("\0"))[..16].into()
    }
}

/// Applies `change` to each string in `json`. Everything unchanged keeps its exact text.
fn map_strings(json: &RawValue, mut change: impl FnMut(&str) -> String) -> RawJson {
    let changed = STRING.replace_all(json.get(), |found: &Captures<'_>| {
        let literal = &found[0];
        // A literal with half a surrogate pair is no Rust string, so it is changed unparsed.
        let Ok(text) = serde_json::from_str::<String>(literal) else { return change(literal) };
        match change(&text) {
            same if same == text => literal.into(),
            other => serde_json::Value::from(other).to_string(),
        }
    });
    RawValue::from_string(changed.into()).unwrap_or_else(|_| json.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn only_strings_change(text in r#"["\\a1é\n]{0,8}"#) {
            let json = |text: &str| format!(r#"{{{0}:[1e+21,{0},"\ud83c"]}}"#, serde_json::Value::from(text));
            let changed = map_strings(&RawValue::from_string(json(&text)).unwrap(), |it| it.replace('1', "\"é"));
            prop_assert_eq!(changed.get(), json(&text.replace('1', "\"é")));
        }
    }
}
