//! What is kept on disk between processes: locks, and files that a crash leaves whole.

mod lock;
mod probe;
mod read;

pub(crate) use lock::LOCK_POLL_INTERVAL;
pub use lock::{Lock, Locks};
pub use read::{read_line, read_text};
