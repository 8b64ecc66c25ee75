//! The native half of `@ai-hero/sandcastle`.
//!
//! Each module uses only those declared after it; `docs/architecture.md` is the map.

#![deny(clippy::undocumented_unsafe_blocks)]
// Large futures, nested, overflow the stack of a debug build.
#![warn(clippy::large_futures)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

pub mod binding;

pub mod cli;

pub mod workflow;

pub mod run;

pub mod agent;

pub mod prompt;

pub mod sandbox;

pub mod repo;

pub mod report;

pub mod process;

pub mod cancel;

pub mod error;

#[cfg(test)]
mod testing;
