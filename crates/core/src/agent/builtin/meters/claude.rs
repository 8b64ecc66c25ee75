//! Claude Code gives each call's input as it starts, and the full account with each result.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use super::{CallTotals, amount, epoch, usage};
use crate::agent::builtin::claude;
use crate::agent::json::Json;
use crate::agent::meter::{FailureCause, FailureReason, Meter, Spend};
use crate::agent::{Usage, failure};

#[derive(Default)]
pub struct ClaudeMeter {
    /// Up to the last result.
    finished: CallTotals,
    /// The calls since, by message id: a message is repeated for each of its blocks.
    in_flight: HashMap<String, Usage>,
    /// Why the main agent's last call failed.
    last_error: Option<FailureReason>,
    limited_until: Option<DateTime<Utc>>,
    trouble: Option<FailureCause>,
    has_hit_budget: bool,
}

fn api_usage(counts: &Json<'_>) -> Option<Usage> {
    let names =
        ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
    usage(names.map(|name| &counts[name]))
}

impl ClaudeMeter {
    fn message(&mut self, line: &Json<'_>) {
        let message = &line["message"];
        if let Some(usage) = api_usage(&message["usage"]) {
            let id =
                message["id"].as_str().map_or_else(|| self.in_flight.len().to_string(), Into::into);
            self.in_flight.insert(id, usage);
        }
        if claude::is_from_main_agent(line) {
            self.last_error = match line["error"].as_str() {
                Some("rate_limit") => Some(FailureReason::UsageLimit),
                Some("server_error" | "overloaded") => Some(FailureReason::Overloaded),
                Some("authentication_failed") => Some(FailureReason::Auth),
                Some("billing_error") => Some(FailureReason::Other),
                _ => None,
            };
        }
    }

    fn read_result(&mut self, result: &Json<'_>) {
        // The other totals include what a resumed session had spent before.
        let recent = result["model_usage_since_last_result"].members();
        let Some(models) = recent.or(result["modelUsage"].members()) else {
            if let Some(usage) = api_usage(&result["usage"]) {
                self.finished = CallTotals::default();
                self.finished.add(Some(usage), amount(&result["total_cost_usd"]));
                self.in_flight.clear();
            }
            return;
        };
        if recent.is_none() {
            self.finished = CallTotals::default();
        }
        let names =
            ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];
        for (_, model) in models {
            // It prices a model that it doesn't know as if it were another.
            let usd = if model["costBasis"] == "unknown" { 0.0 } else { amount(&model["costUSD"]) };
            self.finished.add(usage(names.map(|name| &model[name])), usd);
        }
        self.in_flight.clear();
    }
}

impl Meter for ClaudeMeter {
    fn read(&mut self, line: &Json<'_>) {
        match line["type"].as_str() {
            Some("assistant") => self.message(line),
            Some("rate_limit_event") => {
                let limit = &line["rate_limit_info"];
                self.limited_until =
                    epoch(&limit["resetsAt"]).filter(|_| limit["status"] == "rejected");
            }
            Some("result") => {
                self.read_result(line);
                self.has_hit_budget |= line["subtype"] == "error_max_budget_usd";
                self.trouble = self.last_error.filter(|_| line["is_error"] == true).map(|reason| {
                    let until = self.limited_until.filter(|_| reason == FailureReason::UsageLimit);
                    let text = line["result"].as_str().unwrap_or_default();
                    failure::refine(reason, until, text, Utc::now())
                });
            }
            _ => {}
        }
    }

    fn spent(&self) -> Spend {
        let in_flight = self.in_flight.values().copied().reduce(|sum, call| sum + call);
        self.finished.spent() + Spend { usage: in_flight, usd: None }
    }

    fn has_hit_budget(&self) -> bool {
        self.has_hit_budget
    }

    fn failure_cause(&self) -> Option<FailureCause> {
        self.trouble
    }
}
