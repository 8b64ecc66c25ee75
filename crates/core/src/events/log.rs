//! Writing a run's log file off the async threads.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::process::{CleanupGuard, CleanupRegistry};

/// With more than this unwritten, the agent's stream waits for the disk.
const MAX_BUFFERED_BYTES: usize = 256 * 1024;

/// Appends in the background. Dropping it, or exiting the process, writes what is left.
pub struct LogWriter {
    shared: Arc<BufferedFile>,
    _final_write: CleanupGuard,
}

struct BufferedFile {
    file: Mutex<File>,
    buffer: Mutex<Buffer>,
}

#[derive(Default)]
struct Buffer {
    text: String,
    /// Once the process is exiting, a background write may never get to run.
    is_exiting: bool,
}

impl LogWriter {
    /// Starts with a header, which separates the runs that share a file.
    pub fn new(file: File, cleanup: &Arc<CleanupRegistry>) -> Self {
        let shared = Arc::new(BufferedFile { file: Mutex::new(file), buffer: Mutex::default() });
        let log = Arc::clone(&shared);
        let final_write = cleanup.register(async move {
            log.buffer.lock().is_exiting = true;
            // Not inline: a stalled file must not delay other clean-up, such as killing the agent.
            spawn_blocking(move || log.write_buffer()).await.ok().and(None)
        });
        let writer = Self { shared, _final_write: final_write };
        writer.append(&format!("\n--- Run started: {:.3} ---\n", Timestamp::now()));
        writer
    }

    pub fn append(&self, text: &str) {
        let mut buffer = self.shared.buffer.lock();
        let (is_scheduled, is_exiting) = (!buffer.text.is_empty(), buffer.is_exiting);
        buffer.text.push_str(text);
        drop(buffer);
        if is_exiting {
            self.shared.write_buffer();
        } else if !is_scheduled {
            self.spawn_write();
        }
    }

    pub fn is_behind(&self) -> bool {
        self.shared.buffer.lock().text.len() > MAX_BUFFERED_BYTES
    }

    /// Starts to write all that was appended.
    pub fn spawn_write(&self) -> JoinHandle<()> {
        let shared = Arc::clone(&self.shared);
        spawn_blocking(move || shared.write_buffer())
    }
}

impl BufferedFile {
    fn write_buffer(&self) {
        // The file is locked first, so that text is written in the order in which it was taken.
        let mut file = self.file.lock();
        let text = std::mem::take(&mut self.buffer.lock().text);
        // A full disk must not stop the agent, whose work matters more than its log.
        file.write_all(text.as_bytes()).ok();
    }
}
