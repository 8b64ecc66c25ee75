//! The text of a Codex session, which Codex calls a rollout: JSON lines, numbered by `ordinal`.

use serde_json::{Value, json};

use crate::agent::json::{self, Json, JsonExt};
use crate::agent::session::rewrite::{FieldPath, replace};

const PARENT_OFFSET: &[FieldPath] =
    &[FieldPath(Some("session_meta"), &["payload", "history_base", "end_byte_offset"])];

pub fn is_event(entry: &Json<'_>, kind: &str) -> bool {
    entry.get("type").is("event_msg") && entry.get("payload").get("type").is(kind)
}

/// The entries of the last turn, latest first.
pub fn last_turn(rollout: &str) -> impl Iterator<Item = Json<'_>> {
    let is_start = |entry: &Json<'_>| entry.get("payload").get("type").is("task_started");
    json::latest_first(rollout).take_while(move |entry| !is_start(entry))
}

/// A fork has no copy of its parent's history, only the offset at which it left the parent's file.
fn history_base(rollout: &str) -> Value {
    json!(json::first(rollout).get("payload").get("history_base"))
}

pub fn parent_id(rollout: &str) -> Option<String> {
    history_base(rollout)["thread_id"].as_str().map(Into::into)
}

/// `fork` with its offset corrected, since rewriting the cwd in `parent` shifts its lines.
pub fn rebased(fork: String, parent: &str) -> String {
    let base = history_base(&fork);
    let last = base["end_ordinal_exclusive"].as_u64().and_then(|end| end.checked_sub(1));
    let mut offset = 0;
    let is_found = last.is_some_and(|last| {
        parent.split_inclusive('\n').any(|line| {
            offset += line.len();
            json::object(line).get("ordinal").as_u64() == Some(last)
        })
    });
    if is_found {
        replace(&fork, PARENT_OFFSET, base["end_byte_offset"].clone(), offset)
    } else {
        fork
    }
}

/// The entry to append so that a resumed session works in `cwd`, not in its last folder.
/// Editing the settings in place would shift the offsets that forks and Codex's own index hold.
pub fn move_to(rollout: &str, cwd: &str) -> Option<String> {
    let entry =
        json::latest_first(rollout).find(|entry| is_event(entry, "thread_settings_applied"))?;
    let mut entry = json!(entry);
    let settings = entry.pointer_mut("/payload/thread_settings")?.as_object_mut()?;
    let old = settings.insert("cwd".into(), cwd.into()).filter(|old| old != cwd)?;
    let roots = settings.get_mut("runtime_workspace_roots").and_then(Value::as_array_mut);
    roots.into_iter().flatten().filter(|root| **root == old).for_each(|root| *root = json!(cwd));
    if let Some(last) = json::latest_first(rollout).find_map(|it| it.get("ordinal").as_u64()) {
        entry["ordinal"] = last.saturating_add(1).into();
    }
    let gap = if rollout.ends_with('\n') { "" } else { "\n" };
    Some(format!("{gap}{entry}\n"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn settings(ordinal: u64, cwd: &str) -> String {
        let settings = json!({ "cwd": cwd, "runtime_workspace_roots": [cwd, "/other"] });
        let payload = json!({ "type": "thread_settings_applied", "thread_settings": settings });
        format!("{}\n", json!({ "ordinal": ordinal, "type": "event_msg", "payload": payload }))
    }

    #[test]
    fn a_move_repeats_the_last_settings_with_the_new_folder() {
        let rollout = settings(0, "/a") + &settings(1, "/b") + "{\"ordinal\":2}\n";
        assert_eq!(move_to(&rollout, "/a"), Some(settings(3, "/a")));
        assert_eq!(move_to(&rollout, "/b"), None);
        assert_eq!(move_to(&(rollout + "{\"cut"), "/c"), Some(format!("\n{}", settings(3, "/c"))));
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_fork_ends_at_the_same_line_of_its_parent(cwd in "/[aé]{0,40}", end in 1..=4_usize) {
            let lines: Vec<_> = (0..4).map(|ordinal| settings(ordinal, &cwd)).collect();
            let fork = |offset: usize| {
                let base = json!({ "end_ordinal_exclusive": end, "end_byte_offset": offset });
                json!({ "type": "session_meta", "payload": { "history_base": base } }).to_string()
            };
            prop_assert_eq!(rebased(fork(7), &lines.concat()), fork(lines[..end].concat().len()));
            prop_assert_eq!(rebased(fork(7), "{}\n"), fork(7));
        }
    }
}
