//! What processes share on disk: locks, journals, and files that a crash leaves whole.

pub mod atomic;
mod journal;
mod lock;
mod merge_queue;
mod read;
mod sandbox_lease;

pub use journal::Journal;
pub use lock::{LOCK_POLL_INTERVAL, Lock, Locks};
pub use merge_queue::{MergeQueueLock, join_merge_queue};
pub use read::{read_line, read_text};
pub use sandbox_lease::{SandboxLease, process_tag};
use sha2::{Digest, Sha256};

/// SHA-256 in hex, which makes a file name of any text.
pub fn digest(text: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(text))
}
