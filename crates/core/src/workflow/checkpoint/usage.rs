//! A run's usage over all its `start()` calls, and its budget.

use serde::{Deserialize, Serialize};

use crate::workflow::{ErrorCode, Result};

/// Token counts. `input` leaves out tokens read from a cache or written to one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "Usage", concrete(N = u64)))]
#[serde(rename_all = "camelCase")]
pub struct TokenCounts<N = u64> {
    pub input: N,
    pub cached: N,
    pub cache_created: N,
    pub output: N,
}

impl<N> TokenCounts<N> {
    /// Calls `count` with the JavaScript name of each field.
    pub fn read<E>(count: impl Fn(&str) -> Result<N, E>) -> Result<Self, E> {
        Ok(Self {
            input: count("input")?,
            cached: count("cached")?,
            cache_created: count("cacheCreated")?,
            output: count("output")?,
        })
    }
}

/// Totals over all the run's `start()` calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct WorkflowUsage {
    pub attempts: u64,
    pub tokens: TokenCounts,
    /// From the dialogues whose agents report a cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

impl WorkflowUsage {
    pub fn add(&mut self, more: TokenCounts, cost_usd: Option<f64>) {
        let TokenCounts { input, cached, cache_created, output } = self.tokens;
        self.tokens = TokenCounts {
            input: input.saturating_add(more.input),
            cached: cached.saturating_add(more.cached),
            cache_created: cache_created.saturating_add(more.cache_created),
            output: output.saturating_add(more.output),
        };
        self.cost_usd = self.cost_usd.into_iter().chain(cost_usd).reduce(|a, b| a + b);
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct WorkflowBudget {
    pub attempts: Option<u64>,
    pub tokens: TokenCounts<Option<u64>>,
}

impl WorkflowBudget {
    /// Refuses another attempt once any limit is reached.
    pub fn check(&self, used: &WorkflowUsage) -> Result<()> {
        let limits = [
            ("attempts", self.attempts, used.attempts),
            ("usage.input", self.tokens.input, used.tokens.input),
            ("usage.cached", self.tokens.cached, used.tokens.cached),
            ("usage.cacheCreated", self.tokens.cache_created, used.tokens.cache_created),
            ("usage.output", self.tokens.output, used.tokens.output),
        ];
        limits.into_iter().try_for_each(|(name, limit, used)| match limit {
            Some(limit) if used >= limit => Err(ErrorCode::Budget.error(format!(
                "The workflow's budget is spent: {used} used, and budget.{name} is {limit}. \
                 Raise it to carry on."
            ))),
            _ => Ok(()),
        })
    }
}
