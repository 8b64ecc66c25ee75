//! Metering a turn: what the agent has spent, and why it failed.

use super::failure::FailureCause;
use super::json::Json;
pub use crate::events::{Spend, Usage};

/// Follows one turn's stdout.
pub trait Meter: Send + Sync {
    fn read(&mut self, line: &Json<'_>);

    /// Called after the turn, even a failed one. Some agents write figures only to the session.
    fn read_session(&mut self, _session: &str) {}

    fn reading(&self) -> MeterReading;
}

#[derive(Default)]
pub struct MeterReading {
    /// What this turn has spent so far, over all its model calls.
    pub spent: Spend,
    /// `spent` is unreliable until the session has been read.
    pub needs_session: bool,
    /// The agent is known never to report a cost.
    pub lacks_cost: bool,
    /// The CLI stopped itself at a cost limit.
    pub has_hit_budget: bool,
    /// Why the turn failed, if the stream gives an error code or status.
    pub failure: Option<FailureCause>,
}

/// The meter for a custom agent, whose stream format is unknown.
pub struct Unmetered;

impl Meter for Unmetered {
    fn read(&mut self, _line: &Json<'_>) {}

    fn reading(&self) -> MeterReading {
        MeterReading::default()
    }
}
