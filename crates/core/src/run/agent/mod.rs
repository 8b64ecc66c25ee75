//! The agent loop: running the agent's command in a sandbox, with timeouts, retries and a budget.
//!
//! The pipeline calls `AgentRunner::run`, which runs one turn, and another after each retry wait
//! or message from the user.

pub(super) mod bootstrap;
mod budget;
mod completion;
mod exit;
pub(super) mod fallback;
mod retry;
mod runner;
mod sandbox;
pub(super) mod sessions;
mod steering;
#[cfg(test)]
mod tests;
mod transcript;
mod turn;

pub use budget::Budget;
pub use retry::{DEFAULT_MAX_WAIT, RetryPolicy};
pub(super) use runner::{AgentOutcome, AgentRunner, RunStep, RunTotals};
pub(super) use sandbox::AgentSandbox;
pub use transcript::IterationResult;
