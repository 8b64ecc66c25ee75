//! Recent versions of Cursor are reported to count their tokens in the result.

use super::usage;
use crate::agent::json::Json;
use crate::agent::meter::{Meter, Spend};

#[derive(Default)]
pub struct CursorMeter(Spend);

impl Meter for CursorMeter {
    fn read(&mut self, line: &Json<'_>) {
        if line["type"] == "result" {
            let names = ["inputTokens", "cacheWriteTokens", "cacheReadTokens", "outputTokens"];
            self.0.usage = usage(names.map(|name| &line["usage"][name]));
        }
    }

    fn spent(&self) -> Spend {
        self.0
    }

    fn reports_cost(&self) -> bool {
        false
    }
}
