//! What an agent's stream says beyond its events: what it has spent, and why it failed.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Usage;
use super::json::Json;
pub(crate) use crate::error::FailureReason;

/// Follows one command's stdout.
pub trait Meter: Send + Sync {
    fn read(&mut self, line: &Json<'_>);

    /// Called once the command has ended, well or not, if its session can be read. Some agents
    /// keep there what their streams lack.
    fn read_session(&mut self, _session: &str) {}

    /// What this command alone has spent so far, over all its model calls.
    fn spent(&self) -> Spend;

    /// Whether that can be acted on before the session has had a chance to correct it.
    fn is_live(&self) -> bool {
        true
    }

    /// False if the agent is known never to give a cost.
    fn reports_cost(&self) -> bool {
        true
    }

    /// Whether the CLI stopped itself at a limit on its cost.
    fn has_hit_budget(&self) -> bool {
        false
    }

    /// Why the command failed, if the stream says so in more than words.
    fn failure_cause(&self) -> Option<FailureCause> {
        None
    }
}

/// The meter of a stream whose format we don't know.
pub struct Unmetered;

impl Meter for Unmetered {
    fn read(&mut self, _line: &Json<'_>) {}

    fn spent(&self) -> Spend {
        Spend::default()
    }
}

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
        self.usage.map(|usage| {
            usage.input_tokens
                + usage.cache_creation_input_tokens
                + usage.cache_read_input_tokens
                + usage.output_tokens
        })
    }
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

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FailureCause {
    pub reason: FailureReason,
    pub resets_at: Option<DateTime<Utc>>,
}
