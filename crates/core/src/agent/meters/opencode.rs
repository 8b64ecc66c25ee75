//! OpenCode gives the counts and cost of each step, and the whole response to a call that failed.

use chrono::Utc;

use super::{Tally, amount, usage};
use crate::agent::Usage;
use crate::agent::json::Json;
use crate::agent::meter::{Meter, Reason, Spend, Trouble};
use crate::agent::trouble::{self, reset};

#[derive(Default)]
pub struct OpenCode {
    tally: Tally,
    trouble: Option<Trouble>,
}

fn counted(tokens: &Json<'_>) -> Option<Usage> {
    let cache = &tokens["cache"];
    let usage = usage([&tokens["input"], &cache["write"], &cache["read"], &tokens["output"]])?;
    // Whether `output` includes reasoning depends on the version and the provider. `total` tells.
    let is_included = tokens["total"].as_f64() == Spend { usage: Some(usage), usd: None }.tokens();
    let reasoning = if is_included { 0.0 } else { amount(&tokens["reasoning"]) };
    Some(Usage { output_tokens: usage.output_tokens + reasoning, ..usage })
}

fn refusal(error: &Json<'_>) -> Option<Trouble> {
    let (data, now) = (&error["data"], Utc::now());
    let reason = match error["name"].as_str() {
        Some("ProviderAuthError") => Reason::Auth,
        _ => trouble::of_status(data["statusCode"].as_u64()?)?,
    };
    let header = |name| data["responseHeaders"][name].as_str()?.parse::<f64>().ok();
    let wait = header("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| header("retry-after"));
    let words = ["message", "responseBody"].map(|name| data[name].as_str().unwrap_or_default());
    Some(trouble::weigh(reason, wait.and_then(|it| reset::after(it, now)), &words.join("\n"), now))
}

impl Meter for OpenCode {
    fn read(&mut self, line: &Json<'_>) {
        let part = &line["part"];
        match line["type"].as_str() {
            Some("step_finish") => self.tally.add(counted(&part["tokens"]), amount(&part["cost"])),
            Some("error") => self.trouble = refusal(&line["error"]),
            _ => {}
        }
    }

    fn spent(&self) -> Spend {
        self.tally.spent()
    }

    fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }
}
