//! Windows 10 version 1809 and later.

mod child;
mod job;
mod named_pipe;
pub mod os;
mod pty;
mod streams;

use std::io;

pub use std::fs::remove_dir_all as remove_tree;

pub use child::{
    MAX_ARG_BYTES, Process, TunnelStream, detach_on_inherited_streams, shell, start, tunnel,
    watcher,
};
pub use job::{KillOnExit, kill};
pub use pty::run as run_on_pty;
pub use streams::Streams;

pub use super::portable::pipes::{PipeReader, reader, writer};

/// Only Podman's monitors are killed this way, and here they run in a virtual machine.
pub fn kill_by_argv(_matches: impl Fn(&str) -> bool) {}

/// Windows has no list of working directories, but refuses to rename one that is in use.
pub fn process_working_in(_folder: &std::path::Path) -> Option<i32> {
    None
}

/// A job knows its members, so start times are not needed.
pub fn own_start() -> u64 {
    0
}

/// The result of a call that returns zero when it fails.
fn win32_result(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
