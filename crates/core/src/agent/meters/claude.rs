//! Claude Code gives each call's input as it starts, and the full account with each result.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use super::{Tally, amount, epoch, usage};
use crate::agent::json::Json;
use crate::agent::meter::{Meter, Reason, Spend, Trouble};
use crate::agent::{Usage, claude, trouble};

#[derive(Default)]
pub struct Claude {
    /// Up to the last result.
    settled: Tally,
    /// The calls since, by message id: a message is repeated for each of its blocks.
    open: HashMap<String, Usage>,
    /// Why the main agent's last call failed.
    refusal: Option<Reason>,
    limited_until: Option<DateTime<Utc>>,
    trouble: Option<Trouble>,
    has_hit_budget: bool,
}

fn api_usage(counts: &Json<'_>) -> Option<Usage> {
    let names =
        ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
    usage(names.map(|name| &counts[name]))
}

impl Claude {
    fn message(&mut self, line: &Json<'_>) {
        let message = &line["message"];
        if let Some(usage) = api_usage(&message["usage"]) {
            let id = message["id"].as_str().map_or_else(|| self.open.len().to_string(), Into::into);
            self.open.insert(id, usage);
        }
        if claude::is_main_agents(line) {
            self.refusal = match line["error"].as_str() {
                Some("rate_limit") => Some(Reason::UsageLimit),
                Some("server_error" | "overloaded") => Some(Reason::Overloaded),
                Some("authentication_failed") => Some(Reason::Auth),
                Some("billing_error") => Some(Reason::Other),
                _ => None,
            };
        }
    }

    fn settle(&mut self, result: &Json<'_>) {
        // The other totals include what a resumed session had spent before.
        let recent = result["model_usage_since_last_result"].members();
        let Some(models) = recent.or(result["modelUsage"].members()) else {
            if let Some(usage) = api_usage(&result["usage"]) {
                self.settled = Tally::default();
                self.settled.add(Some(usage), amount(&result["total_cost_usd"]));
                self.open.clear();
            }
            return;
        };
        if recent.is_none() {
            self.settled = Tally::default();
        }
        let names =
            ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];
        for (_, model) in models {
            // It prices a model that it doesn't know as if it were another.
            let usd = if model["costBasis"] == "unknown" { 0.0 } else { amount(&model["costUSD"]) };
            self.settled.add(usage(names.map(|name| &model[name])), usd);
        }
        self.open.clear();
    }
}

impl Meter for Claude {
    fn read(&mut self, line: &Json<'_>) {
        match line["type"].as_str() {
            Some("assistant") => self.message(line),
            Some("rate_limit_event") => {
                let limit = &line["rate_limit_info"];
                self.limited_until =
                    epoch(&limit["resetsAt"]).filter(|_| limit["status"] == "rejected");
            }
            Some("result") => {
                self.settle(line);
                self.has_hit_budget |= line["subtype"] == "error_max_budget_usd";
                self.trouble = self.refusal.filter(|_| line["is_error"] == true).map(|reason| {
                    let until = self.limited_until.filter(|_| reason == Reason::UsageLimit);
                    let words = line["result"].as_str().unwrap_or_default();
                    trouble::weigh(reason, until, words, Utc::now())
                });
            }
            _ => {}
        }
    }

    fn spent(&self) -> Spend {
        let open = self.open.values().copied().reduce(|sum, call| sum + call);
        self.settled.spent() + Spend { usage: open, usd: None }
    }

    fn has_hit_budget(&self) -> bool {
        self.has_hit_budget
    }

    fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }
}
