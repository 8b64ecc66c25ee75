//! Codex's stream counts only a turn that ends well, and adds a resumed session's earlier turns.
//! Its session has each turn apart, and a limit's end in a form that needs no time zone.

use serde_json::Value;

use super::{amount, epoch, less_cached, object_with, usage};
use crate::agent::meter::{Meter, Reason, Spend, Trouble};
use crate::agent::{Usage, json};

#[derive(Default)]
pub struct Codex {
    /// Until then, the session's last turn is an earlier command's.
    has_started: bool,
    usage: Option<Usage>,
    trouble: Option<Trouble>,
}

fn counted(counts: &Value) -> Option<Usage> {
    let names =
        ["input_tokens", "cache_write_input_tokens", "cached_input_tokens", "output_tokens"];
    usage(names.map(|name| &counts[name])).map(less_cached)
}

impl Meter for Codex {
    fn read(&mut self, line: &str) {
        let line = object_with(line, &[r#""turn.started""#, r#""turn.completed""#]);
        match line["type"].as_str() {
            Some("turn.started") => self.has_started = true,
            Some("turn.completed") => self.usage = counted(&line["usage"]),
            _ => {}
        }
    }

    fn read_session(&mut self, session: &str) {
        let turn: Vec<_> = json::latest_first(session)
            .map(|mut entry| entry.get_mut("payload").map(Value::take).unwrap_or_default())
            .take_while(|payload| self.has_started && payload["type"] != "task_started")
            .collect();
        self.usage =
            turn.iter().find_map(|entry| counted(&entry["turn_token_usage"])).or(self.usage);

        let is_limited =
            turn.iter().any(|entry| entry["error"]["codex_error_info"] == "usage_limit_exceeded");
        let limits = turn.iter().map(|entry| &entry["rate_limits"]).find(|it| it.is_object());
        let windows =
            limits.into_iter().flat_map(|limits| [&limits["primary"], &limits["secondary"]]);
        let full = windows.filter(|window| amount(&window["used_percent"]) >= 100.0);
        let resets_at = full.filter_map(|window| epoch(&window["resets_at"])).max();
        // With no window full it may be money that ran out, which only the words tell.
        self.trouble = (is_limited && resets_at.is_some())
            .then_some(Trouble { reason: Reason::UsageLimit, resets_at });
    }

    fn spent(&self) -> Spend {
        Spend { usage: self.usage, usd: None }
    }

    fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }
}
