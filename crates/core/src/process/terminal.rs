//! The user's own standard streams, during an interactive session.
//!
//! Input is read only once it is known to be waiting. No thread is ever left blocked in a read,
//! where it would swallow the first key meant for the script.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::sys::Streams;
use super::{CleanupGuard, CleanupRegistry};
use crate::cancel::blocking;
use crate::error::Result;

/// How often the window size is checked. SIGWINCH belongs to Node, and never reaches a worker.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(40);

pub(super) const CTRL_C: u8 = 3;

/// Turns off the modes that a killed full-screen program may have left on: colours, the alternate
/// screen, a hidden cursor, mouse and focus reports, bracketed paste and extended keys.
const RESET_MODES: &[u8] =
    b"\x1b[0m\x1b[?1047l\x1b[?25h\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u\x1b[>4m";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

impl From<TerminalSize> for portable_pty::PtySize {
    fn from(size: TerminalSize) -> Self {
        Self { rows: size.rows, cols: size.columns, ..Self::default() }
    }
}

pub struct Terminal {
    pub(super) streams: Arc<Streams>,
    /// Input that was read from the terminal, and that no program has used yet.
    unread: Mutex<Vec<u8>>,
    cleanup: Arc<CleanupRegistry>,
}

impl Terminal {
    /// Duplicates the descriptors of stdin, stdout and stderr, in that order.
    pub fn open(fds: [i32; 3], unread: Vec<u8>, cleanup: Arc<CleanupRegistry>) -> Result<Self> {
        Ok(Self { streams: Arc::new(Streams::open(fds)?), unread: Mutex::new(unread), cleanup })
    }

    pub fn stdin_is_tty(&self) -> bool {
        self.streams.stdin_is_tty()
    }

    pub fn size(&self) -> TerminalSize {
        self.streams.size().unwrap_or(TerminalSize { rows: 24, columns: 80 })
    }

    /// Waits until the size is no longer `known`.
    pub async fn resized(&self, known: TerminalSize) -> TerminalSize {
        while self.size() == known {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.size()
    }

    /// The next input, at most `limit` bytes, or none at its end. Dropping the future loses nothing.
    pub async fn read(&self, limit: usize) -> Result<Vec<u8>> {
        loop {
            {
                let mut unread = self.unread.lock();
                let count = limit.min(unread.len());
                if count > 0 {
                    return Ok(unread.drain(..count).collect());
                }
            }
            let streams = Arc::clone(&self.streams);
            // Checked again here, where nothing can come between the check and the read.
            if blocking(move || Ok(streams.has_input(POLL_INTERVAL))).await?
                && self.streams.has_input(Duration::ZERO)
            {
                match self.streams.read(limit) {
                    Some(bytes) if bytes.is_empty() => return Ok(bytes),
                    bytes => self.unread.lock().extend(bytes.into_iter().flatten()),
                }
            }
        }
    }

    /// Shows `question`, and returns one line of answer: `None` on Ctrl-C or at the end of input.
    pub async fn ask(&self, question: impl Future<Output = ()>) -> Result<Option<String>> {
        let restore = self.restore_guard();
        if let Ok(settings) = self.streams.settings() {
            self.streams.apply(&settings.with_ctrl_c_ending_lines())?;
        }
        question.await;
        let mut line = Vec::new();
        // Byte by byte, since input after the line is for the agent.
        let is_answered = loop {
            match self.read(1).await?.first() {
                None => break !line.is_empty(),
                Some(&CTRL_C) => break false,
                Some(b'\n') => break true,
                Some(&byte) => line.push(byte),
            }
        };
        restore.run().await;
        Ok(is_answered.then(|| String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned()))
    }

    pub fn put_back(&self, keys: &[u8]) {
        self.unread.lock().splice(..0, keys.iter().copied());
    }

    pub fn take_unread(&self) -> Vec<u8> {
        std::mem::take(&mut self.unread.lock())
    }

    pub async fn write(&self, bytes: Bytes) -> Result<()> {
        let streams = Arc::clone(&self.streams);
        blocking(move || Ok(streams.write(&bytes)?)).await
    }

    pub async fn write_error(&self, bytes: Bytes) -> Result<()> {
        let streams = Arc::clone(&self.streams);
        blocking(move || Ok(streams.write_error(&bytes)?)).await
    }

    /// Runs `session`, and restores the terminal however it or the process ends. If it fails, its
    /// program was killed, so the screen modes that it may have set are undone too.
    pub async fn restoring<T>(&self, session: impl Future<Output = Result<T>>) -> Result<T> {
        let (restore, streams) = (self.restore_guard(), Arc::clone(&self.streams));
        let reset = self.cleanup.register(async move {
            streams.stdout_is_tty().then(|| streams.write(RESET_MODES)).and(None)
        });
        let result = session.await;
        if result.is_err() {
            reset.run().await;
        }
        reset.dismiss();
        restore.run().await;
        result
    }

    fn restore_guard(&self) -> CleanupGuard {
        let (streams, saved) = (Arc::clone(&self.streams), self.streams.settings());
        self.cleanup.register(async move { streams.apply(&saved.ok()?).ok().and(None) })
    }

    /// Whether `keys` are Ctrl-Z. If so, first gives the program time to restore the terminal. The
    /// kernel doesn't stop a session leader on SIGTSTP, so the caller stops and continues it.
    pub async fn asks_to_suspend(keys: &[u8]) -> bool {
        // Ctrl-Z, plain and in the two extended encodings.
        let asks = [&b"\x1a"[..], b"\x1b[122;5u", b"\x1b[27;5;122~"].contains(&keys);
        if asks {
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        asks
    }

    /// Passes every key through, Ctrl-C included. Call it inside [`Self::restoring`].
    pub fn make_raw(&self) -> io::Result<()> {
        self.streams.apply(&self.streams.settings()?.raw())
    }

    /// Calls `resize` with each new size. Never returns.
    pub(super) async fn follow_size<T>(
        &self,
        mut size: TerminalSize,
        mut resize: impl FnMut(TerminalSize),
    ) -> T {
        loop {
            size = self.resized(size).await;
            resize(size);
        }
    }
}
