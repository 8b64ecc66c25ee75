//! What a run has used, over all its `start()` calls, and what it may use.

use serde::{Deserialize, Serialize};

use super::ErrorCode;
use crate::error::Result;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenCounts<N = u64> {
    pub input: N,
    pub cached: N,
    pub cache_created: N,
    pub output: N,
}

impl<N> TokenCounts<N> {
    /// Makes each count from its name.
    pub fn read(count: impl Fn(&str) -> Result<N>) -> Result<Self> {
        Ok(Self {
            input: count("input")?,
            cached: count("cached")?,
            cache_created: count("cacheCreated")?,
            output: count("output")?,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkflowUsage {
    pub attempts: u64,
    pub tokens: TokenCounts,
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
    pub(super) fn check(&self, used: &WorkflowUsage) -> Result<()> {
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
