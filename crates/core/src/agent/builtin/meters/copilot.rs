//! Copilot's stream has no counts, but its session has each call's. Its `cost` is not in dollars.

use chrono::Utc;

use super::{usage, without_cached_input};
use crate::agent::json::{self, Json};
use crate::agent::meter::{FailureCause, FailureReason, Meter, Spend};
use crate::agent::{Usage, failure};

#[derive(Default)]
pub struct CopilotMeter {
    /// Until then, the session's last calls are an earlier command's.
    has_started: bool,
    usage: Option<Usage>,
    trouble: Option<FailureCause>,
}

impl Meter for CopilotMeter {
    fn read(&mut self, line: &Json<'_>) {
        self.has_started |= line["type"] == "user.message";
        if line["type"] == "session.error" {
            let error = &line["data"];
            let reason = match error["errorType"].as_str() {
                Some("rate_limit") => Some(FailureReason::UsageLimit),
                Some("authentication") => Some(FailureReason::Auth),
                _ => error["statusCode"].as_u64().and_then(failure::reason_for_status),
            };
            let text = error["message"].as_str().unwrap_or_default();
            self.trouble = reason.map(|reason| failure::refine(reason, None, text, Utc::now()));
        }
    }

    fn read_session(&mut self, session: &str) {
        let names = ["inputTokens", "cacheWriteTokens", "cacheReadTokens", "outputTokens"];
        self.usage = json::latest_first(session)
            .take_while(|entry| self.has_started && entry["type"] != "session.resume")
            .filter(|entry| entry["type"] == "session.usage_record")
            .filter_map(|entry| usage(names.map(|name| &entry["data"]["usage"][name])))
            .map(without_cached_input)
            .reduce(|sum, call| sum + call);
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
