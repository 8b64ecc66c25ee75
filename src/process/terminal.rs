//! The user's own standard streams, during an interactive session.
//!
//! Input is read only once it is known to be waiting. No thread is ever left blocked in a read,
//! where it would swallow the first key meant for the script.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr,
};

use super::{Entry, Ledger};
use crate::cancel::blocking;
use crate::error::{Error, Result};

/// How often the window size is checked. SIGWINCH belongs to Node, and never reaches a worker.
const TICK: Duration = Duration::from_millis(40);

/// Undoes what a full-screen program may have left on when it was killed: colours, the alternate
/// screen, a hidden cursor, mouse and focus reports, bracketed paste and extended keys.
const RESET_MODES: &[u8] =
    b"\x1b[0m\x1b[?1047l\x1b[?25h\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u\x1b[>4m";

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

pub struct Terminal {
    input: Arc<File>,
    output: Arc<File>,
    error: Arc<File>,
    /// Keys that were taken from the terminal but that no program has used yet.
    unread: Mutex<Vec<u8>>,
    ledger: Arc<Ledger>,
}

impl Terminal {
    /// Duplicates the descriptors of stdin, stdout and stderr, in that order.
    pub fn open(fds: [i32; 3], unread: Vec<u8>, ledger: Arc<Ledger>) -> Result<Self> {
        let [input, output, error] = fds.map(|fd| duplicate(fd).map(Arc::new));
        Ok(Self {
            input: input?,
            output: output?,
            error: error?,
            unread: Mutex::new(unread),
            ledger,
        })
    }

    pub fn has_keyboard(&self) -> bool {
        self.input.is_terminal()
    }

    /// Whether input and output are both a terminal.
    pub fn is_whole(&self) -> bool {
        self.has_keyboard() && self.output.is_terminal()
    }

    pub fn size(&self) -> Size {
        let sizes = [&self.output, &self.input].into_iter().filter_map(|fd| tcgetwinsize(fd).ok());
        let mut sizes = sizes.map(|size| Size { rows: size.ws_row, columns: size.ws_col });
        sizes
            .find(|size| size.rows > 0 && size.columns > 0)
            .unwrap_or(Size { rows: 24, columns: 80 })
    }

    /// Waits until the size is no longer `known`.
    pub async fn resized(&self, known: Size) -> Size {
        while self.size() == known {
            tokio::time::sleep(TICK).await;
        }
        self.size()
    }

    /// The next input, at most `limit` bytes, or none at its end. Dropping the future loses nothing.
    pub async fn read(&self, limit: usize) -> Result<Vec<u8>> {
        loop {
            {
                let mut unread = self.unread();
                let count = limit.min(unread.len());
                if count > 0 {
                    return Ok(unread.drain(..count).collect());
                }
            }
            let input = Arc::clone(&self.input);
            // Checked again here, where nothing can come between the check and the read.
            if blocking(move || Ok(ready(&*input, PollFlags::IN, TICK))).await?
                && ready(&*self.input, PollFlags::IN, Duration::ZERO)
            {
                let mut bytes = vec![0; limit];
                match (&*self.input).read(&mut bytes) {
                    Err(error) if is_transient(&error) => {}
                    // A terminal that has hung up reads as an error, but is simply at its end.
                    count => return Ok(bytes[..count.unwrap_or(0)].to_vec()),
                }
            }
        }
    }

    /// Shows `question`, and returns one line of answer: `None` on Ctrl-C or at the end of input.
    pub async fn ask(&self, question: impl Future<Output = ()>) -> Result<Option<String>> {
        const CTRL_C: u8 = 3;
        let restore = self.restore_entry();
        // Ctrl-C ends the line, not the process.
        if let Ok(mut settings) = self.settings() {
            settings.local_modes -= LocalModes::ISIG;
            settings.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
            self.apply(&settings)?;
        }
        question.await;
        let mut line = Vec::new();
        // Byte by byte, since the rest is the agent's.
        let is_answered = loop {
            match self.read(1).await?.first() {
                None => break !line.is_empty(),
                Some(&CTRL_C) => break false,
                Some(b'\n') => break true,
                Some(&byte) => line.push(byte),
            }
        };
        restore.settle().await;
        Ok(is_answered.then(|| String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned()))
    }

    pub fn put_back(&self, keys: &[u8]) {
        self.unread().splice(..0, keys.iter().copied());
    }

    pub fn take_unread(&self) -> Vec<u8> {
        std::mem::take(&mut self.unread())
    }

    pub async fn write(&self, bytes: Bytes) -> Result<()> {
        let file = Arc::clone(&self.output);
        blocking(move || Ok(write_all(&file, &bytes)?)).await
    }

    pub async fn write_error(&self, bytes: Bytes) -> Result<()> {
        let file = Arc::clone(&self.error);
        blocking(move || Ok(write_all(&file, &bytes)?)).await
    }

    /// Runs `session`, and restores the terminal however it or the process ends. If it fails, its
    /// program was killed, so the screen modes that it may have set are undone too.
    pub async fn restoring<T>(&self, session: impl Future<Output = Result<T>>) -> Result<T> {
        let restore = self.restore_entry();
        let output = Arc::clone(&self.output);
        let reset = self.ledger.enter(async move {
            output.is_terminal().then(|| write_all(&output, RESET_MODES)).and(None)
        });
        let result = session.await;
        if result.is_ok() {
            reset.dismiss();
        } else {
            reset.settle().await;
        }
        restore.settle().await;
        result
    }

    fn restore_entry(&self) -> Entry {
        let (input, saved) = (Arc::clone(&self.input), self.settings());
        self.ledger.enter(async move {
            // Not `Flush`, which would discard keys that are waiting for the script.
            tcsetattr(&input, OptionalActions::Now, &saved.ok()?).ok().and(None)
        })
    }

    /// Waits for a program that was sent `keys` to get ready to be suspended, if they ask for that.
    /// As the leader of its session it can't really be, so it then waits for a SIGCONT from us.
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
        let mut settings = self.settings()?;
        settings.make_raw();
        self.apply(&settings)
    }

    pub(super) fn apply(&self, settings: &Termios) -> io::Result<()> {
        Ok(tcsetattr(&self.input, OptionalActions::Now, settings)?)
    }

    pub(super) fn settings(&self) -> io::Result<Termios> {
        Ok(tcgetattr(&self.input)?)
    }

    /// The streams, for a child to inherit. Node makes them non-blocking, which other programs
    /// don't expect, so they block until the guard is dropped.
    pub(super) fn lend(&self) -> io::Result<([Stdio; 3], Lent)> {
        let files = [&self.input, &self.output, &self.error];
        let mut lent = Lent(Vec::new());
        for file in files {
            let flags = fcntl_getfl(file)?;
            fcntl_setfl(file, flags - OFlags::NONBLOCK)?;
            lent.0.push((Arc::clone(file), flags));
        }
        let [input, output, error] = files.map(|file| file.try_clone().map(Stdio::from));
        Ok(([input?, output?, error?], lent))
    }

    fn unread(&self) -> MutexGuard<'_, Vec<u8>> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Lent(Vec<(Arc<File>, OFlags)>);

impl Drop for Lent {
    fn drop(&mut self) {
        // In reverse, since two of the streams may share their flags.
        for (file, flags) in self.0.iter().rev() {
            fcntl_setfl(file, *flags).ok();
        }
    }
}

pub(super) fn duplicate(fd: i32) -> Result<File> {
    // SAFETY: `fcntl` takes any number, and fails on one that is not an open descriptor.
    let copy = unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(Error::plain(format!(
            "Cannot use descriptor {fd}: {}",
            io::Error::last_os_error()
        )));
    }
    // SAFETY: the descriptor was just made, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) }.into())
}

fn ready(fd: impl AsFd, events: PollFlags, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).unwrap_or_default();
    poll(&mut [PollFd::new(&fd, events)], Some(&patience)).is_ok_and(|count| count > 0)
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if is_transient(&error) => drop(ready(file, PollFlags::OUT, TICK)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
