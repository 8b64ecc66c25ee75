//! Codex's stream counts only a turn that ends well, and adds a resumed session's earlier turns.
//! Its session has each turn apart, and a limit's end in a form that needs no time zone.

use super::{amount, epoch, usage, without_cached_input};
use crate::agent::Usage;
use crate::agent::json::{self, Json};
use crate::agent::meter::{FailureCause, FailureReason, Meter, Spend};

#[derive(Default)]
pub struct CodexMeter {
    /// Until then, the session's last turn is an earlier command's.
    has_started: bool,
    usage: Option<Usage>,
    trouble: Option<FailureCause>,
}

fn parse_usage(counts: &Json<'_>) -> Option<Usage> {
    let names =
        ["input_tokens", "cache_write_input_tokens", "cached_input_tokens", "output_tokens"];
    usage(names.map(|name| &counts[name])).map(without_cached_input)
}

impl Meter for CodexMeter {
    fn read(&mut self, line: &Json<'_>) {
        match line["type"].as_str() {
            Some("turn.started") => self.has_started = true,
            Some("turn.completed") => self.usage = parse_usage(&line["usage"]),
            _ => {}
        }
    }

    fn read_session(&mut self, session: &str) {
        let entries: Vec<_> = json::latest_first(session)
            .take_while(|entry| self.has_started && entry["payload"]["type"] != "task_started")
            .collect();
        let turn = || entries.iter().map(|entry| &entry["payload"]);
        self.usage =
            turn().find_map(|entry| parse_usage(&entry["turn_token_usage"])).or(self.usage);

        let is_limited =
            turn().any(|entry| entry["error"]["codex_error_info"] == "usage_limit_exceeded");
        let limits = turn().map(|entry| &entry["rate_limits"]).find(|it| it.members().is_some());
        let windows =
            limits.into_iter().flat_map(|limits| [&limits["primary"], &limits["secondary"]]);
        let full = windows.filter(|window| amount(&window["used_percent"]) >= 100.0);
        let resets_at = full.filter_map(|window| epoch(&window["resets_at"])).max();
        // With no window full it may be money that ran out, which only the words tell.
        self.trouble = (is_limited && resets_at.is_some())
            .then_some(FailureCause { reason: FailureReason::UsageLimit, resets_at });
    }

    fn spent(&self) -> Spend {
        Spend { usage: self.usage, usd: None }
    }

    fn is_live(&self) -> bool {
        false
    }

    fn reports_cost(&self) -> bool {
        false
    }

    fn failure_cause(&self) -> Option<FailureCause> {
        self.trouble
    }
}
