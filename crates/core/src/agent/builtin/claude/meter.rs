//! Claude Code's meter. The stream has each call's input as it starts, and totals with each result.

use std::collections::HashMap;

use jiff::Timestamp;

use super::stream;
use crate::agent::Usage;
use crate::agent::builtin::counts::{self, CallTotals, amount};
use crate::agent::failure::{self, FailureCause};
use crate::agent::json::{Json, JsonExt};
use crate::agent::meter::{Meter, Spend};
use crate::error::FailureReason;

const MODEL_USAGE_KEYS: [&str; 4] =
    ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];

#[derive(Default)]
pub struct ClaudeMeter {
    /// The calls up to the last result.
    finished: CallTotals,
    /// The calls since, by message id, because a message is repeated for each of its blocks.
    in_flight: HashMap<String, Usage>,
    /// Why the main agent's last call failed.
    last_error: Option<FailureReason>,
    limited_until: Option<Timestamp>,
    failure: Option<FailureCause>,
    has_hit_budget: bool,
}

impl ClaudeMeter {
    fn read_message(&mut self, line: &Json<'_>) {
        let message = line.get("message");
        if let Some(usage) = stream::usage(message) {
            let id = message.get("id").string().unwrap_or_else(|| self.in_flight.len().to_string());
            self.in_flight.insert(id, usage);
        }
        if stream::is_from_main_agent(line) {
            self.last_error = match line.get("error").as_str() {
                Some("rate_limit") => Some(FailureReason::UsageLimit),
                Some("server_error" | "overloaded") => Some(FailureReason::Overloaded),
                Some("authentication_failed") => Some(FailureReason::Auth),
                Some("billing_error") => Some(FailureReason::Other),
                _ => None,
            };
        }
    }

    fn read_totals(&mut self, result: &Json<'_>) {
        // Preferred, because the other totals include what a resumed session had spent before.
        let recent = result.get("model_usage_since_last_result").as_object();
        let mut totals = if recent.is_some() { self.finished } else { CallTotals::default() };
        if let Some(models) = recent.or(result.get("modelUsage").as_object()) {
            for (_, model) in models.iter() {
                // The CLI prices an unknown model as if it were another.
                let is_priced = !model.get("costBasis").is("unknown");
                let usd = if is_priced { amount(model.get("costUSD")) } else { 0.0 };
                totals.add(counts::usage(MODEL_USAGE_KEYS.map(|key| model.get(key))), usd);
            }
        } else {
            let Some(usage) = stream::usage(result) else { return };
            totals.add(Some(usage), amount(result.get("total_cost_usd")));
        }
        self.finished = totals;
        self.in_flight.clear();
    }
}

impl Meter for ClaudeMeter {
    fn read(&mut self, line: &Json<'_>) {
        match line.get("type").as_str() {
            Some("assistant") => self.read_message(line),
            Some("rate_limit_event") => {
                let limit = line.get("rate_limit_info");
                let resets_at = counts::unix_time(limit.get("resetsAt"));
                self.limited_until = resets_at.filter(|_| limit.get("status").is("rejected"));
            }
            Some("result") => {
                self.read_totals(line);
                self.has_hit_budget |= line.get("subtype").is("error_max_budget_usd");
                let is_error = line.get("is_error").as_bool() == Some(true);
                self.failure = self.last_error.filter(|_| is_error).map(|reason| {
                    let until = self.limited_until.filter(|_| reason == FailureReason::UsageLimit);
                    let message = line.get("result").as_str().unwrap_or_default();
                    failure::refine(reason, until, message, Timestamp::now())
                });
            }
            _ => {}
        }
    }

    fn spent(&self) -> Spend {
        let usage = self.in_flight.values().copied().reduce(|sum, call| sum + call);
        self.finished.spent() + Spend { usage, usd: None }
    }

    fn has_hit_budget(&self) -> bool {
        self.has_hit_budget
    }

    fn failure_cause(&self) -> Option<FailureCause> {
        self.failure
    }
}
