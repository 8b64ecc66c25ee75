//! Processes, terminals and everything else that depends on the operating system.

#[cfg(not(unix))]
compile_error!("Sandcastle supports Linux and macOS only; on Windows, use WSL");

mod capture;
mod host;
mod ledger;
pub mod os;
mod pty;
pub mod shell;
mod spawn;
mod table;
mod terminal;
mod tree;
mod watcher;

pub use capture::{BATCH_LINES, Capture, DEFAULT_TAIL_CHARS, LineSender, Output, line_channel};
pub use host::{Env, Host};
pub use ledger::{Entry, Ledger};
pub use spawn::{Apart, Spawn, Tunnel};
pub use table::kill_by_argv;
pub use terminal::{Size, Terminal};
pub use tree::{Scope, Tree};
pub use watcher::Sweeper;
