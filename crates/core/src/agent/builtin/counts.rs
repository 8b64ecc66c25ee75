//! Reading and summing the token counts and costs in agents' streams.

use jiff::Timestamp;

use crate::agent::Usage;
use crate::agent::json::Json;
use crate::agent::meter::Spend;

/// Never negative: the sandbox wrote the figure, and could otherwise refund its budget.
pub fn amount(value: &Json<'_>) -> f64 {
    value.as_f64().unwrap_or(0.0).max(0.0)
}

/// From the counts of input, cache writes, cache reads and output. Only the first is required.
pub fn usage(counts: [&Json<'_>; 4]) -> Option<Usage> {
    let [input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens] =
        counts.map(amount);
    let usage =
        Usage { input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens };
    counts[0].is_number().then_some(usage)
}

/// For agents whose input count includes the cache's reads and writes.
pub fn without_cached_input(usage: Usage) -> Usage {
    let cached = usage.cache_creation_input_tokens + usage.cache_read_input_tokens;
    Usage { input_tokens: (usage.input_tokens - cached).max(0.0), ..usage }
}

pub fn unix_time(seconds: &Json<'_>) -> Option<Timestamp> {
    Timestamp::from_second(seconds.as_u64()?.try_into().ok()?).ok()
}

/// A sum of model calls.
#[derive(Clone, Copy, Default)]
pub struct CallTotals {
    sum: Spend,
    has_unpriced: bool,
}

impl CallTotals {
    pub fn add(&mut self, usage: Option<Usage>, usd: f64) {
        let call = Spend { usage, usd: Some(usd) };
        if call.tokens().is_some_and(|tokens| tokens > 0.0) {
            // A CLI reports 0 for a model that it has no price for.
            self.has_unpriced |= usd == 0.0;
            self.sum = self.sum + call;
        }
    }

    /// Has no cost if any call was unpriced, since a partial sum would mislead.
    pub fn spent(&self) -> Spend {
        Spend { usd: self.sum.usd.filter(|_| !self.has_unpriced), ..self.sum }
    }
}
