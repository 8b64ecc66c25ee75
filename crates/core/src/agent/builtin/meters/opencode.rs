//! OpenCode gives the counts and cost of each step, and the whole response to a call that failed.

use chrono::Utc;

use super::{CallTotals, amount, usage};
use crate::agent::Usage;
use crate::agent::failure::{self, reset};
use crate::agent::json::Json;
use crate::agent::meter::{FailureCause, FailureReason, Meter, Spend};

#[derive(Default)]
pub struct OpenCodeMeter {
    totals: CallTotals,
    trouble: Option<FailureCause>,
}

fn parse_usage(tokens: &Json<'_>) -> Option<Usage> {
    let cache = &tokens["cache"];
    let usage = usage([&tokens["input"], &cache["write"], &cache["read"], &tokens["output"]])?;
    // Whether `output` includes reasoning depends on the version and the provider. `total` tells.
    let is_included = tokens["total"].as_f64() == Spend { usage: Some(usage), usd: None }.tokens();
    let reasoning = if is_included { 0.0 } else { amount(&tokens["reasoning"]) };
    Some(Usage { output_tokens: usage.output_tokens + reasoning, ..usage })
}

fn api_failure(error: &Json<'_>) -> Option<FailureCause> {
    let (data, now) = (&error["data"], Utc::now());
    let reason = match error["name"].as_str() {
        Some("ProviderAuthError") => FailureReason::Auth,
        _ => failure::reason_for_status(data["statusCode"].as_u64()?)?,
    };
    let header = |name| data["responseHeaders"][name].as_str()?.parse::<f64>().ok();
    let wait = header("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| header("retry-after"));
    let text = ["message", "responseBody"].map(|name| data[name].as_str().unwrap_or_default());
    Some(failure::refine(reason, wait.and_then(|it| reset::after(it, now)), &text.join("\n"), now))
}

impl Meter for OpenCodeMeter {
    fn read(&mut self, line: &Json<'_>) {
        let part = &line["part"];
        match line["type"].as_str() {
            Some("step_finish") => {
                self.totals.add(parse_usage(&part["tokens"]), amount(&part["cost"]))
            }
            Some("error") => self.trouble = api_failure(&line["error"]),
            _ => {}
        }
    }

    fn spent(&self) -> Spend {
        self.totals.spent()
    }

    fn failure_cause(&self) -> Option<FailureCause> {
        self.trouble
    }
}
