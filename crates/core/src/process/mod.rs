//! Processes, terminals and everything else that depends on the operating system.
//!
//! `unix/` and `windows/` export the same names, and the rest is written against those.

mod capture;
mod clock;
mod crew;
pub mod durable;
mod host;
mod ledger;
mod mutex;
mod relay;
pub mod shell;
mod spawn;
mod terminal;
mod tree;
mod watcher;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod sys;

/// What of the Windows side makes no call to Windows, so that it is tested everywhere.
#[cfg(any(windows, test))]
#[path = "windows/portable/mod.rs"]
mod portable;

pub use capture::{
    BATCH_LINES, Capture, DEFAULT_TAIL_CHARS, LineSender, Output, line_channel, lossy_text,
};
pub use clock::local_time;
pub use crew::parallel_walk;
pub use host::{Env, Host, private_temp_dir_in};
pub use ledger::{CleanupGuard, CleanupRegistry, Journal};
pub use mutex::Locked;
pub use spawn::{Detach, Spawn, Tunnel};
pub use sys::{PipeReader, TunnelStream, kill_by_argv, os, process_working_in, remove_tree};
pub use terminal::{Terminal, TerminalSize};
pub use tree::{ProcessScope, ProcessTree};
pub use watcher::Sweeper;
