//! An agent whose stdin stays open while it works.

use tokio::time::Instant;

use super::Events;
use super::meter::MeterReading;
use crate::events::Delivery;
use crate::process::Stdin;

/// A shell command that runs an agent unattended, with its stdin kept open.
pub struct LiveCommand {
    pub command: String,
    pub stdin: Stdin,
    pub input: Box<dyn LiveInput>,
}

/// Writes to a [`LiveCommand`]'s stdin, and closes it when the agent is done.
pub trait LiveInput: Send + Sync {
    /// Sees each line of stdout. Returns the events that follow the line's own, or `None` for a
    /// line that is no part of the turn's output.
    fn read(&mut self, line: &str) -> Option<Events>;
    /// The end of stdout without those lines, which may echo the prompt.
    fn without_own_lines(&self, stdout: &str) -> String;
    fn state(&self) -> InputState;
    /// `None` if the agent could not be sent `message`.
    fn send(&mut self, message: &str) -> Option<Delivery>;
    /// How many of the last messages the agent has not read.
    fn unread(&self) -> usize;

    // The rest is for a protocol of requests and responses.

    /// When to call [`Self::on_deadline`].
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Returns false if the agent is now to be killed.
    fn on_deadline(&mut self) -> bool {
        false
    }

    /// Asks the agent to stop. Returns whether it is worth reading on until it has, or the deadline.
    fn cancel(&mut self) -> bool {
        false
    }

    /// `None` if the exit code tells.
    fn end(&self) -> Option<&TurnEnd> {
        None
    }

    /// `None` if the agent's [`Meter`](super::meter::Meter) tells.
    fn reading(&self) -> Option<MeterReading> {
        None
    }

    fn can_resume(&self) -> bool {
        true
    }

    /// A clause, to follow the agent's name.
    fn warning(&self) -> Option<&'static str> {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum InputState {
    Open,
    /// The agent is starting or exiting, so a message should wait.
    Busy,
    /// The agent must be stopped to be given a message.
    Unsupported,
}

/// How a turn would end if the agent were gone now. Each text is a clause, to follow its name.
#[derive(Debug, Clone, PartialEq)]
pub enum TurnEnd {
    Answered,
    Failed(String),
    /// Only the agent's other output can say why.
    Unanswered(&'static str),
}
