//! Workflows: graphs of tasks that can stop for a person, and carry on in another process.
//!
//! All that a run knows is in its [`Checkpoint`]. The [engine](start) moves that forward, and
//! writes it to a [`CheckpointStore`] before it acts on a change or tells anyone of one.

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
pub use checkpoint::{Checkpoint, EncodedCheckpoint, RawJson};
pub use engine::{CheckpointOptions, WorkflowOptions, WorkflowOutcome, start};
pub use execution::{WorkflowEvent, WorkflowObserver};
pub use fault::ErrorCode;
pub use folder::FileStore;
pub use graph::{Gate, GateKind, Interaction, Job, Task, TaskExecutor, TaskGraph, TaskRetry, Work};
pub use replies::{
    Accepted, Decision, GateAction, Question, ReplyAddress, WorkflowAnswer, WorkflowReply,
};
pub use requests::RequestSummary;
pub use store::{CheckpointStore, RunLease};
pub use usage::{TokenCounts, WorkflowBudget};
