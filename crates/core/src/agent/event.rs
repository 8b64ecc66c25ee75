//! The events that are parsed from an agent's stdout.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum AgentEvent {
    Text {
        text: String,
    },
    ToolCall {
        name: String,
        args: String,
    },
    Result {
        result: String,
        /// The agent has recovered from the errors that it reported earlier.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        recovered: bool,
    },
    SessionId {
        session_id: String,
    },
    Usage {
        usage: Usage,
    },
    ContextWindow {
        context_window: ContextWindow,
    },
    Error {
        message: String,
    },
}

impl AgentEvent {
    pub fn result(result: String) -> Self {
        Self::Result { result, recovered: false }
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

/// How full the agent's context window is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct ContextWindow {
    /// The size of the agent's last request to its model.
    pub tokens: f64,
    /// The model's maximum, if the agent reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<f64>,
}

impl std::fmt::Display for ContextWindow {
    /// `47k` or `47k / 200k`, rounded so that the room left is never overstated.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}k", (self.tokens / 1000.0).ceil())?;
        self.limit.map_or(Ok(()), |limit| write!(f, " / {}k", (limit / 1000.0).floor()))
    }
}
