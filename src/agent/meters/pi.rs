//! pi gives each call's counts and cost as it ends, and repeats them in later lines.

use super::{Tally, amount, usage};
use crate::agent::json::Json;
use crate::agent::meter::{Meter, Spend};

#[derive(Default)]
pub struct Pi(Tally);

impl Meter for Pi {
    fn read(&mut self, line: &Json<'_>) {
        if line["type"] == "message_end" && line["message"]["role"] == "assistant" {
            let counts = &line["message"]["usage"];
            let usage = usage(["input", "cacheWrite", "cacheRead", "output"].map(|it| &counts[it]));
            self.0.add(usage, amount(&counts["cost"]["total"]));
        }
    }

    fn spent(&self) -> Spend {
        self.0.spent()
    }
}
