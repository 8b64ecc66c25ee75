//! Workflows: graphs of tasks that can stop for a person, and continue in another process.
//!
//! A run's whole state is its [`Checkpoint`]. The [engine](start) advances the checkpoint, and
//! writes it to a [`CheckpointStore`] before it acts on a change or reports one.

pub mod checkpoint;
pub mod dialogue;
pub mod engine;
mod error;
pub mod store;

pub use checkpoint::{Accepted, Checkpoint, RequestSummary};
pub use engine::start;
pub use error::{ErrorCode, Result, WithCode, WorkflowError};
pub use store::{CheckpointStore, FileStore};
