//! Keeping secrets out of the values and state that a checkpoint stores.
//!
//! A later process puts a secret back from its own environment, but only if the result has the
//! digest of the original. An agent that writes `[$NAME]` itself therefore gains nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Checkpoint, Raw};
use crate::process::Env;
use crate::repo::names;
use crate::secrets;

static STRING: LazyLock<Regex> = LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*""#));
static MASK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[\$([^\[\]]+)\]"));

#[expect(clippy::expect_used, reason = "the patterns are constants")]
fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Which of a task's two pieces of JSON.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    Value,
    State,
}

impl Slot {
    fn of(self, key: &str) -> String {
        match self {
            Self::Value => format!("{key}/value"),
            Self::State => format!("{key}/state"),
        }
    }
}

/// The slots in which something was hidden.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Hidden {
    digests: BTreeMap<String, String>,
    #[serde(skip)]
    originals: HashMap<String, Raw>,
}

impl Hidden {
    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }
}

impl Checkpoint {
    /// Returns `json` as it is to be stored.
    pub(super) fn hide(&mut self, slot: Slot, key: &str, json: Raw) -> Raw {
        let (name, hidden) = (slot.of(key), map_strings(&json, |text| secrets::hide(text).into()));
        if hidden.get() == json.get() {
            self.hidden.digests.remove(&name);
            self.hidden.originals.remove(&name);
        } else {
            self.hidden.digests.insert(name.clone(), self.digest(&json));
            self.hidden.originals.insert(name, json);
        }
        hidden
    }

    /// What a task gave, with its secrets if they are known.
    pub(super) fn original(&self, slot: Slot, key: &str) -> Option<&Raw> {
        self.hidden.originals.get(&slot.of(key)).or_else(|| match slot {
            Slot::Value => self.values.get(key),
            Slot::State => self.record(key)?.interaction.as_ref()?.state.as_ref(),
        })
    }

    /// Recovers the originals whose secrets `env` still has.
    pub(super) fn restore(&mut self, env: &Env) {
        let unmask = |mask: &Captures<'_>| env.get(&mask[1]).map_or(&mask[0], |it| it).to_owned();
        let slots = self.records.iter().flat_map(|it| [(Slot::Value, it), (Slot::State, it)]);
        let restored = slots.filter_map(|(slot, record)| {
            let (name, digest) = self.hidden.digests.get_key_value(&slot.of(&record.key))?;
            let stored = self.original(slot, &record.key)?;
            let json = map_strings(stored, |text| MASK.replace_all(text, unmask).into());
            (self.digest(&json) == *digest).then(|| (name.clone(), json))
        });
        self.hidden.originals = restored.collect();
    }

    fn digest(&self, json: &RawValue) -> String {
        names::digest([&self.execution_id, json.get()].concat())
    }
}

/// `json` with `change` made to each string. All that it leaves alone keeps its exact text.
fn map_strings(json: &RawValue, change: impl Fn(&str) -> String) -> Raw {
    let changed = STRING.replace_all(json.get(), |found: &Captures<'_>| {
        let literal = &found[0];
        // Half a surrogate pair has no Rust string, so that literal is changed as it is spelled.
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
