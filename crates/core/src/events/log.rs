//! Appending to a run's log file, and to its record, off the async threads.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::process::{CleanupGuard, CleanupRegistry};

/// With more than this unwritten, the agent's stream waits for the disk.
const MAX_BUFFERED_BYTES: usize = 256 * 1024;

/// Dropping it, or exiting the process, writes what is left.
pub struct LogWriter {
    pub file: Arc<BackgroundFile>,
    _final_write: CleanupGuard,
}

impl LogWriter {
    /// Starts with a header, which separates the runs that share a file.
    pub fn new(file: File, cleanup: &Arc<CleanupRegistry>) -> Self {
        let file = BackgroundFile::new(file);
        let log = Arc::clone(&file);
        let final_write = cleanup.register(async move {
            log.buffer.lock().is_exiting = true;
            // Not inline: a stalled file must not delay other clean-up, such as killing the agent.
            log.spawn_write().await.ok().and(None)
        });
        file.append(format!("\n--- Run started: {:.3} ---\n", Timestamp::now()).as_bytes());
        Self { file, _final_write: final_write }
    }
}

/// A file that is appended to in the background.
pub struct BackgroundFile {
    file: Mutex<File>,
    buffer: Mutex<Buffer>,
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// Once the process is exiting, a background write may never get to run.
    is_exiting: bool,
}

impl BackgroundFile {
    pub fn new(file: File) -> Arc<Self> {
        Arc::new(Self { file: Mutex::new(file), buffer: Mutex::default() })
    }

    pub fn append(self: &Arc<Self>, bytes: &[u8]) {
        let mut buffer = self.buffer.lock();
        let (is_scheduled, is_exiting) = (!buffer.bytes.is_empty(), buffer.is_exiting);
        buffer.bytes.extend_from_slice(bytes);
        drop(buffer);
        if is_exiting {
            self.write_buffer();
        } else if !is_scheduled {
            self.spawn_write();
        }
    }

    /// Waits for the disk, if it has fallen behind.
    pub async fn catch_up(self: &Arc<Self>) {
        if self.buffer.lock().bytes.len() > MAX_BUFFERED_BYTES {
            self.spawn_write().await.ok();
        }
    }

    /// Starts to write all that was appended.
    pub fn spawn_write(self: &Arc<Self>) -> JoinHandle<()> {
        let file = Arc::clone(self);
        spawn_blocking(move || file.write_buffer())
    }

    /// Blocks.
    pub fn write_buffer(&self) {
        // The file is locked first, so that bytes are written in the order in which they were taken.
        let mut file = self.file.lock();
        let bytes = std::mem::take(&mut self.buffer.lock().bytes);
        // A full disk must not stop the agent, whose work matters more than its log.
        file.write_all(&bytes).ok();
    }
}
