//! Workflows: graphs of tasks that can stop for a person, and carry on in another process.
//!
//! All that a run knows is in its [`Checkpoint`]. The [engine](start) moves that forward, and
//! writes it to a [`Store`] before it acts on a change or tells anyone of one.

mod attempt;
mod checkpoint;
pub mod dialogue;
mod engine;
mod execution;
mod fault;
mod folder;
mod graph;
mod hidden;
mod interruptible;
mod job;
mod protocol;
mod records;
mod replies;
mod requests;
mod schedule;
mod store;
mod usage;

pub use attempt::Attempt;
pub use checkpoint::{Checkpoint, Encoded, Raw};
pub use engine::{Ending, Saving, Settings, start};
pub use execution::{Event, Observer};
pub use fault::Code;
pub use folder::Folder;
pub use graph::{Gate, GateKind, Graph, Interaction, Job, Performer, Retry, Task, Work};
pub use replies::{Accepted, Action, Address, Answer, Decision, Question, Reply};
pub use requests::Request;
pub use store::{Lease, Store};
pub use usage::{Budget, Tokens};
