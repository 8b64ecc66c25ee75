//! Tests of the core through its public API.

#[cfg(target_os = "linux")]
mod exec_stdin;
#[cfg(unix)]
mod pipeline;
#[cfg(unix)]
mod support;
