//! pi gives each call's counts and cost as it ends, and repeats them in later lines.

use super::{CallTotals, amount, usage};
use crate::agent::json::Json;
use crate::agent::meter::{Meter, Spend};

#[derive(Default)]
pub struct PiMeter(CallTotals);

impl Meter for PiMeter {
    fn read(&mut self, line: &Json<'_>) {
        let counts = match line["type"].as_str() {
            Some("message_end") if line["message"]["role"] == "assistant" => {
                &line["message"]["usage"]
            }
            // Summarising the history is a model call too.
            Some("compaction_end") => &line["result"]["usage"],
            _ => return,
        };
        let usage = usage(["input", "cacheWrite", "cacheRead", "output"].map(|it| &counts[it]));
        self.0.add(usage, amount(&counts["cost"]["total"]));
    }

    fn spent(&self) -> Spend {
        self.0.spent()
    }
}
