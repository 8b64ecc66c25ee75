//! Codex's meter, which prefers the session to the stream.
//!
//! The stream counts only successful turns, and includes a resumed session's earlier ones. The
//! session counts each turn separately, and gives a usage limit's end as Unix time.

use super::rollout;
use crate::agent::Usage;
use crate::agent::builtin::counts::{self, amount};
use crate::agent::failure::FailureCause;
use crate::agent::json::{Json, JsonExt};
use crate::agent::meter::{Meter, Spend};
use crate::error::FailureReason;

#[derive(Default)]
pub struct CodexMeter {
    /// If this turn never started, the session's last turn is an earlier one.
    has_started: bool,
    usage: Option<Usage>,
    failure: Option<FailureCause>,
}

pub fn usage(tokens: &Json<'_>) -> Option<Usage> {
    let keys = ["input_tokens", "cache_write_input_tokens", "cached_input_tokens", "output_tokens"];
    counts::usage(keys.map(|key| tokens.get(key))).map(counts::without_cached_input)
}

impl Meter for CodexMeter {
    fn read(&mut self, line: &Json<'_>) {
        match line.get("type").as_str() {
            Some("turn.started") => self.has_started = true,
            Some("turn.completed") => self.usage = usage(line.get("usage")),
            _ => {}
        }
    }

    fn read_session(&mut self, session: &str) {
        let entries: Vec<_> =
            rollout::last_turn(session).take_while(|_| self.has_started).collect();
        let field = |key: &'static str| entries.iter().map(move |it| it.get("payload").get(key));
        self.usage = field("turn_token_usage").find_map(usage).or(self.usage);

        let is_limited =
            field("error").any(|it| it.get("codex_error_info").is("usage_limit_exceeded"));
        let limits = field("rate_limits").find(|limits| limits.is_object());
        let windows = limits.into_iter().flat_map(|it| [it.get("primary"), it.get("secondary")]);
        let full = windows.filter(|window| amount(window.get("used_percent")) >= 100.0);
        let resets_at = full.filter_map(|window| counts::unix_time(window.get("resets_at"))).max();
        // With no window full, credit may have run out, which only the error message can tell.
        self.failure = (is_limited && resets_at.is_some())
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
        self.failure
    }
}
