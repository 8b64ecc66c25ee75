//! Token counts and costs.

use serde::{Deserialize, Serialize};

/// What an agent has spent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "Spending", optional_fields))]
pub struct Spend {
    /// Tokens over all model calls, as far as the agent reports them.
    #[serde(rename = "totalUsage")]
    pub usage: Option<Usage>,
    /// The CLI's own estimate in US dollars. Absent if it reports no cost, or has no price for a
    /// model that it used.
    #[serde(rename = "costUsd")]
    pub usd: Option<f64>,
}

impl Spend {
    pub fn tokens(&self) -> Option<f64> {
        self.usage.map(|usage| usage.all_input_tokens() + usage.output_tokens)
    }

    /// The cost and the tokens, as far as they are known: `$1.20` and `4.1M tokens`.
    pub fn figures(&self) -> Vec<String> {
        let tokens = self.tokens().map(|count| match count {
            ..1e3 => format!("{count} tokens"),
            ..1e6 => format!("{:.0}k tokens", count / 1e3),
            _ => format!("{:.1}M tokens", count / 1e6),
        });
        self.usd.map(dollars).into_iter().chain(tokens).collect()
    }
}

pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.005 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}

impl std::ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        fn sum<T: std::ops::Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).reduce(T::add)
        }
        Self { usage: sum(self.usage, other.usage), usd: sum(self.usd, other.usd) }
    }
}

/// Token counts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "IterationUsage", optional_fields))]
pub struct Usage {
    /// Input tokens that were neither read from the prompt cache nor written to it.
    pub input_tokens: f64,
    /// Input tokens written to the prompt cache.
    pub cache_creation_input_tokens: f64,
    /// Input tokens read from the prompt cache.
    pub cache_read_input_tokens: f64,
    pub output_tokens: f64,
}

impl Usage {
    pub fn all_input_tokens(&self) -> f64 {
        self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens + other.input_tokens,
            cache_creation_input_tokens: self.cache_creation_input_tokens
                + other.cache_creation_input_tokens,
            cache_read_input_tokens: self.cache_read_input_tokens + other.cache_read_input_tokens,
            output_tokens: self.output_tokens + other.output_tokens,
        }
    }
}
