//! Processes, terminals and everything else that depends on the operating system.
//!
//! `unix/` and `windows/` export the same names, and the rest is written against those.

mod cleanup;
mod host;
mod parallel_walk;
pub mod shell;
mod spawn;
mod stdio;
mod terminal;
mod tree;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod sys;

/// The Windows code that calls no Windows API, so that it is tested on every system.
#[cfg(any(windows, test))]
#[path = "windows/portable/mod.rs"]
mod portable;

pub use cleanup::{CleanupGuard, CleanupRegistry, Subscription, Sweeper};
pub use host::{Env, Host, private_temp_dir_in, time_zone};
pub use parallel_walk::parallel_walk;
pub use spawn::{Detach, Spawn, Tunnel};
pub use stdio::{
    BATCH_LINES, Capture, DEFAULT_TAIL_CHARS, LineSender, Output, Stdin, Stdout, line_channel,
    lossy_text,
};
pub use sys::{PipeReader, TunnelStream, kill_by_argv, os, process_working_in, remove_tree};
pub use terminal::{Terminal, TerminalSize};
pub use tree::{ProcessScope, ProcessTree};
