//! What processes share on disk: locks, journals, and files that a crash leaves whole.

pub mod atomic;
mod journal;
mod lock;
mod merge_queue;
mod sandbox_lease;

use std::fs::OpenOptions;
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

pub use self::journal::Journal;
pub use self::lock::{LOCK_POLL_INTERVAL, Lock, Locks};
pub use self::merge_queue::{QueueBase, QueueStage, RunsAhead, Ticket};
pub use self::sandbox_lease::{SandboxLease, process_tag};
use crate::process::os;

/// SHA-256 in hex, which makes a file name of any text.
pub fn digest(text: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(text))
}

/// A small file that a sandbox may have replaced with anything.
pub fn read_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let file = os::open_regular(OpenOptions::new().read(true), path).ok()?;
    file.take(16 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The same, for a file of one line.
pub fn read_line(path: &Path) -> Option<String> {
    Some(read_text(path)?.trim_end_matches(['\n', '\r']).to_owned())
}
