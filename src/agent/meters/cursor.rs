//! Recent versions of Cursor are reported to count their tokens in the result.

use super::{object_with, usage};
use crate::agent::meter::{Meter, Spend};

#[derive(Default)]
pub struct Cursor(Spend);

impl Meter for Cursor {
    fn read(&mut self, line: &str) {
        let line = object_with(line, &[r#""usage""#]);
        if line["type"] == "result" {
            let names = ["inputTokens", "cacheWriteTokens", "cacheReadTokens", "outputTokens"];
            self.0.usage = usage(names.map(|name| &line["usage"][name]));
        }
    }

    fn spent(&self) -> Spend {
        self.0
    }
}
