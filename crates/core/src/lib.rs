//! Runs AI coding agents in sandboxes on git worktrees. Start reading at `run/pipeline.rs`.
//!
//! Each module uses only those declared after it; `docs/architecture.md` is the map.

// Proving a run's future `Send` goes deeper than the default allows.
#![recursion_limit = "256"]

pub mod backlog;

pub mod workflow;

pub mod run;

pub mod forge;

pub mod agent;

pub mod prompt;

pub mod cache;

pub mod workspace;

pub mod sandbox;

pub mod egress;

mod http;

pub mod git;

pub mod events;

pub mod secrets;

pub mod state;

pub mod process;

pub mod cancel;

pub mod error;

pub mod unknown_options;

#[cfg(feature = "testing")]
pub mod testing;
