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
    MAX_ARG_BYTES, Process, TunnelStream, apart_on_streams, shell, start, tunnel, watcher,
};
pub use job::{Tether, kill};
pub use pty::run as run_on_pty;
pub use streams::Streams;

pub use super::portable::pipes::{PipeReader, reader, writer};

/// Only Podman's helpers are sought this way, and here they run in a virtual machine.
pub fn kill_by_argv(_is_doomed: impl Fn(&str) -> bool) {}

/// Windows has no list of working directories, but refuses to rename one that is in use.
pub fn occupant_of(_folder: &std::path::Path) -> Option<i32> {
    None
}

/// A job knows its members, so none is told apart by its age.
pub fn own_start() -> u64 {
    0
}

/// The result of a call that returns zero when it fails.
fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
