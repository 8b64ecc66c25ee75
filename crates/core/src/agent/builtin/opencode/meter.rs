//! OpenCode's meter. The stream has each step's counts and cost, and a failed call's HTTP response.

use jiff::Timestamp;

use crate::agent::Usage;
use crate::agent::builtin::counts::{self, CallTotals, amount};
use crate::agent::failure::{self, FailureCause, reset};
use crate::agent::json::Json;
use crate::agent::meter::{Meter, Spend};
use crate::error::FailureReason;

#[derive(Default)]
pub struct OpenCodeMeter {
    totals: CallTotals,
    failure: Option<FailureCause>,
}

pub fn usage(tokens: &Json<'_>) -> Option<Usage> {
    let (input, cache, output) = (tokens.get("input"), tokens.get("cache"), tokens.get("output"));
    let mut usage = counts::usage([input, cache.get("write"), cache.get("read"), output])?;
    // Whether `output` includes reasoning depends on the version and the provider. `total` tells.
    if tokens.get("total").as_f64() != Some(usage.all_input_tokens() + usage.output_tokens) {
        usage.output_tokens += amount(tokens.get("reasoning"));
    }
    Some(usage)
}

fn api_failure(error: &Json<'_>) -> Option<FailureCause> {
    let (data, now) = (error.get("data"), Timestamp::now());
    let reason = match error.get("name").as_str() {
        Some("ProviderAuthError") => FailureReason::Auth,
        _ => failure::reason_for_status(data.get("statusCode").as_u64()?)?,
    };
    let header = |name| data.get("responseHeaders").get(name).as_str()?.parse::<f64>().ok();
    let wait = header("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| header("retry-after"));
    let resets_at = wait.and_then(|seconds| reset::after(seconds, now));
    let texts = ["message", "responseBody"].map(|key| data.get(key).as_str().unwrap_or_default());
    Some(failure::refine(reason, resets_at, &texts.join("\n"), now))
}

impl Meter for OpenCodeMeter {
    fn read(&mut self, line: &Json<'_>) {
        let part = line.get("part");
        match line.get("type").as_str() {
            Some("step_finish") => {
                self.totals.add(usage(part.get("tokens")), amount(part.get("cost")))
            }
            Some("error") => self.failure = api_failure(line.get("error")),
            _ => {}
        }
    }

    fn spent(&self) -> Spend {
        self.totals.spent()
    }

    fn failure_cause(&self) -> Option<FailureCause> {
        self.failure
    }
}
