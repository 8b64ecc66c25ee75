//! The native half of `@ai-hero/sandcastle`.
//!
//! Each module uses only those declared after it; `docs/architecture.md` is the map.

#![deny(clippy::undocumented_unsafe_blocks)]
// Large futures, nested, overflow the stack of a debug build.
#![warn(clippy::large_futures)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

// The only public module, so that the compiler sees what the others leave unused.
pub mod binding;

mod cli;

mod workflow;

mod run;

mod agent;

mod prompt;

mod sandbox;

mod repo;

mod report;

mod secrets;

mod process;

mod cancel;

mod error;

#[cfg(test)]
mod testing;
