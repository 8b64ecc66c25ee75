//! Tests of the core through its public API.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic fails the test")]

#[cfg(unix)]
mod exec_stdin;
#[cfg(unix)]
mod pipeline;
mod structure;
#[cfg(unix)]
mod support;
