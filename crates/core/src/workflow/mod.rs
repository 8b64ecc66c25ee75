//! Workflows: graphs of tasks that can stop for a person, and carry on in another process.
//!
//! All that a run knows is in its [`Checkpoint`]. The [engine](start) moves that forward, and
//! writes it to a [`CheckpointStore`] before it acts on a change or tells anyone of one.

#[path = "engine/attempt.rs"]
mod attempt;
mod checkpoint;
pub mod dialogue;
mod engine;
#[path = "engine/execution.rs"]
mod execution;
#[path = "error.rs"]
mod fault;
#[path = "store/file.rs"]
mod folder;
#[path = "engine/graph.rs"]
mod graph;
#[path = "checkpoint/redaction.rs"]
mod hidden;
#[path = "store/interruptible.rs"]
mod interruptible;
#[path = "engine/task_run.rs"]
mod job;
#[path = "dialogue/protocol.rs"]
mod protocol;
#[path = "checkpoint/records.rs"]
mod records;
#[path = "checkpoint/replies.rs"]
mod replies;
#[path = "checkpoint/requests.rs"]
mod requests;
#[path = "engine/schedule.rs"]
mod schedule;
mod store;
#[path = "checkpoint/usage.rs"]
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
