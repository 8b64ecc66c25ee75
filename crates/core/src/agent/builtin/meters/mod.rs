//! The built-in agents' meters.

mod claude;
mod codex;
mod copilot;
mod cursor;
mod opencode;
mod pi;
#[cfg(test)]
mod tests;

use chrono::{DateTime, Utc};

pub use self::claude::ClaudeMeter;
pub use self::codex::CodexMeter;
pub use self::copilot::CopilotMeter;
pub use self::cursor::CursorMeter;
pub use self::opencode::OpenCodeMeter;
pub use self::pi::PiMeter;
use super::Usage;
use super::json::Json;
use super::meter::Spend;

/// A sandbox wrote this, and a negative figure would give some of a budget back.
fn amount(value: &Json<'_>) -> f64 {
    value.as_f64().unwrap_or(0.0).max(0.0)
}

/// From the counts of fresh input, cache writes, cache reads and output. The first must be there.
fn usage(counts: [&Json<'_>; 4]) -> Option<Usage> {
    let [input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens] =
        counts.map(amount);
    counts[0].as_f64().and(Some(Usage {
        input_tokens,
        cache_creation_input_tokens,
        cache_read_input_tokens,
        output_tokens,
    }))
}

/// For counts whose input includes what the cache took and gave.
fn without_cached_input(usage: Usage) -> Usage {
    let cached = usage.cache_creation_input_tokens + usage.cache_read_input_tokens;
    Usage { input_tokens: (usage.input_tokens - cached).max(0.0), ..usage }
}

fn epoch(seconds: &Json<'_>) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(seconds.as_u64()?.try_into().ok()?, 0)
}

/// A sum of model calls.
#[derive(Clone, Copy, Default)]
struct CallTotals {
    sum: Spend,
    has_unpriced: bool,
}

impl CallTotals {
    fn add(&mut self, usage: Option<Usage>, usd: f64) {
        let call = Spend { usage, usd: Some(usd) };
        if call.tokens().is_some_and(|tokens| tokens > 0.0) {
            // A CLI says 0 for a model that it has no price for.
            self.has_unpriced |= usd == 0.0;
            self.sum = self.sum + call;
        }
    }

    /// Part of a cost is not passed off as the whole.
    fn spent(&self) -> Spend {
        Spend { usd: self.sum.usd.filter(|_| !self.has_unpriced), ..self.sum }
    }
}
