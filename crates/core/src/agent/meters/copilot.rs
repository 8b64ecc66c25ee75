//! Copilot's stream has no counts, but its session has each call's. Its `cost` is not in dollars.

use chrono::Utc;

use super::{less_cached, usage};
use crate::agent::json::{self, Json};
use crate::agent::meter::{Meter, Reason, Spend, Trouble};
use crate::agent::{Usage, trouble};

#[derive(Default)]
pub struct Copilot {
    /// Until then, the session's last calls are an earlier command's.
    has_started: bool,
    usage: Option<Usage>,
    trouble: Option<Trouble>,
}

impl Meter for Copilot {
    fn read(&mut self, line: &Json<'_>) {
        self.has_started |= line["type"] == "user.message";
        if line["type"] == "session.error" {
            let error = &line["data"];
            let reason = match error["errorType"].as_str() {
                Some("rate_limit") => Some(Reason::UsageLimit),
                Some("authentication") => Some(Reason::Auth),
                _ => error["statusCode"].as_u64().and_then(trouble::of_status),
            };
            let words = error["message"].as_str().unwrap_or_default();
            self.trouble = reason.map(|reason| trouble::weigh(reason, None, words, Utc::now()));
        }
    }

    fn read_session(&mut self, session: &str) {
        let names = ["inputTokens", "cacheWriteTokens", "cacheReadTokens", "outputTokens"];
        self.usage = json::latest_first(session)
            .take_while(|entry| self.has_started && entry["type"] != "session.resume")
            .filter(|entry| entry["type"] == "session.usage_record")
            .filter_map(|entry| usage(names.map(|name| &entry["data"]["usage"][name])))
            .map(less_cached)
            .reduce(|sum, call| sum + call);
    }

    fn spent(&self) -> Spend {
        Spend { usage: self.usage, usd: None }
    }

    fn is_live(&self) -> bool {
        false
    }

    fn may_have_cost(&self) -> bool {
        false
    }

    fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }
}
