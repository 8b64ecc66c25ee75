//! Processes, terminals and everything else that depends on the operating system.
//!
//! `unix/` and `windows/` export the same names, and the rest is written against those.

mod capture;
mod cleanup;
mod host;
mod parallel_walk;
mod relay;
pub mod shell;
mod spawn;
mod stdin;
mod terminal;
mod time_zone;
mod tree;
mod watcher;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod sys;

/// The Windows code that calls no Windows API, so that it is tested on every system.
#[cfg(any(windows, test))]
#[path = "windows/portable/mod.rs"]
mod portable;

pub use capture::{
    BATCH_LINES, Capture, DEFAULT_TAIL_CHARS, LineSender, Output, Stdout, line_channel, lossy_text,
};
pub use cleanup::{CleanupGuard, CleanupRegistry, Subscription};
pub use host::{Env, Host, private_temp_dir_in};
pub use parallel_walk::parallel_walk;
pub use spawn::{Detach, Spawn, Tunnel};
pub use stdin::Stdin;
pub use sys::{PipeReader, TunnelStream, kill_by_argv, os, process_working_in, remove_tree};
pub use terminal::{Terminal, TerminalSize};
pub use time_zone::time_zone;
pub use tree::{ProcessScope, ProcessTree};
pub use watcher::Sweeper;
