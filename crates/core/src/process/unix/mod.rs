//! Linux and macOS.

mod child;
mod kill;
pub mod os;
mod pty;
mod remove;
mod streams;
mod table;

pub use child::{
    MAX_ARG_BYTES, PipeReader, Process, TunnelStream, detach_on_inherited_streams, reader, shell,
    start, tunnel, watcher, writer,
};
pub use kill::{KillOnExit, kill};
pub use pty::run as run_on_pty;
pub use remove::remove_tree;
pub use streams::Streams;
pub use table::{kill_by_argv, own_start, process_working_in};
