//! The agent loop: runs the agent's command in a sandbox, with its timeouts, retries and budget.

pub(super) mod bootstrap;
pub mod budget;
mod completion;
pub mod retry;
mod runner;
pub(super) mod sessions;
mod transcript;
mod turn;

pub use self::budget::Budget;
pub use self::retry::{DEFAULT_MAX_WAIT, RetryPolicy};
pub(super) use self::runner::{AgentRunner, RunTotals};
pub use self::sessions::IterationResult;
