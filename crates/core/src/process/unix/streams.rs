//! The descriptors behind a [`Terminal`](crate::process::Terminal), and their modes.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use rustix::event::{FdSetElement, Timespec, fd_set_insert, fd_set_num_elements, select};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr,
};

use crate::error::{Error, Result};
use crate::process::TerminalSize;
use crate::process::terminal::{CTRL_C, POLL_INTERVAL};

pub struct TerminalModes(pub(super) Termios);

impl TerminalModes {
    pub fn raw(mut self) -> Self {
        self.0.make_raw();
        self
    }

    pub fn with_ctrl_c_ending_lines(mut self) -> Self {
        self.0.local_modes -= LocalModes::ISIG;
        self.0.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        self
    }
}

pub struct Streams {
    input: File,
    output: File,
    error: File,
}

impl Streams {
    pub fn open(fds: [i32; 3]) -> Result<Self> {
        let [input, output, error] = fds.map(duplicate);
        Ok(Self { input: input?, output: output?, error: error? })
    }

    pub fn stdin_is_tty(&self) -> bool {
        self.input.is_terminal()
    }

    pub fn stdout_is_tty(&self) -> bool {
        self.output.is_terminal()
    }

    pub fn size(&self) -> Option<TerminalSize> {
        let sizes = [&self.output, &self.input].into_iter().filter_map(|fd| tcgetwinsize(fd).ok());
        let mut sizes = sizes.map(|size| TerminalSize { rows: size.ws_row, columns: size.ws_col });
        sizes.find(|size| size.rows > 0 && size.columns > 0)
    }

    pub fn has_input(&self, timeout: Duration) -> bool {
        ready(&self.input, Direction::Read, timeout)
    }

    /// Empty at the end of input, and `None` if no input was ready.
    pub fn read(&self, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; limit];
        match (&self.input).read(&mut bytes) {
            Err(error) if is_transient(&error) => None,
            // A terminal that has hung up reads as an error, but is simply at its end.
            count => Some(bytes[..count.unwrap_or(0)].to_vec()),
        }
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        write_all(&self.output, bytes)
    }

    pub fn write_error(&self, bytes: &[u8]) -> io::Result<()> {
        write_all(&self.error, bytes)
    }

    pub fn settings(&self) -> io::Result<TerminalModes> {
        Ok(TerminalModes(tcgetattr(&self.input)?))
    }

    pub fn apply(&self, settings: &TerminalModes) -> io::Result<()> {
        // Not `Flush`, which would discard keys that are waiting for the script.
        Ok(tcsetattr(&self.input, OptionalActions::Now, &settings.0)?)
    }

    /// The streams, for a child to inherit. Node makes them non-blocking, which other programs
    /// don't expect, so they block until the guard is dropped.
    pub fn inherit(&self) -> io::Result<([Stdio; 3], BlockingGuard<'_>)> {
        let files = [&self.input, &self.output, &self.error];
        let mut guard = BlockingGuard(Vec::new());
        for file in files {
            let flags = fcntl_getfl(file)?;
            fcntl_setfl(file, flags - OFlags::NONBLOCK)?;
            guard.0.push((file, flags));
        }
        let [input, output, error] = files.map(|file| file.try_clone().map(Stdio::from));
        Ok(([input?, output?, error?], guard))
    }
}

pub struct BlockingGuard<'a>(Vec<(&'a File, OFlags)>);

impl Drop for BlockingGuard<'_> {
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
        let why = io::Error::last_os_error();
        return Err(Error::plain(format!("Cannot use descriptor {fd}: {why}")));
    }
    // SAFETY: the descriptor was just made, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) }.into())
}

enum Direction {
    Read,
    Write,
}

/// Not `poll`, which on macOS returns at once for `/dev/tty`, whether or not it is ready.
fn ready(file: &File, direction: Direction, timeout: Duration) -> bool {
    let (fd, timeout) = (file.as_raw_fd(), Timespec::try_from(timeout).unwrap_or_default());
    let mut set = vec![FdSetElement::default(); fd_set_num_elements(1, fd + 1)];
    fd_set_insert(&mut set, fd);
    let (reading, writing) = match direction {
        Direction::Read => (Some(set.as_mut_slice()), None),
        Direction::Write => (None, Some(set.as_mut_slice())),
    };
    // SAFETY: the set's only descriptor is open, since `file` is borrowed.
    unsafe { select(fd + 1, reading, writing, None, Some(&timeout)) }.is_ok_and(|count| count > 0)
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if is_transient(&error) => {
                ready(file, Direction::Write, POLL_INTERVAL);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
