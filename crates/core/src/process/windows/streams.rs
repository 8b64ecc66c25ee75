//! The handles behind a [`Terminal`](crate::process::Terminal), and their modes.
//!
//! A console is read by its events, since every other way of reading one can block.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::process::Stdio;
use std::ptr::{null, null_mut};
use std::time::Duration;

use encoding_rs::{UTF_8, UTF_16LE};
use parking_lot::Mutex;
use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
use windows_sys::Win32::System::Console::{
    CONSOLE_SCREEN_BUFFER_INFO, DISABLE_NEWLINE_AUTO_RETURN, ENABLE_ECHO_INPUT, ENABLE_LINE_INPUT,
    ENABLE_PROCESSED_INPUT, ENABLE_PROCESSED_OUTPUT, ENABLE_VIRTUAL_TERMINAL_INPUT,
    ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode, GetConsoleScreenBufferInfo, INPUT_RECORD,
    KEY_EVENT, ReadConsoleInputW, SetConsoleMode, WriteConsoleW,
};
use windows_sys::Win32::System::Pipes::PeekNamedPipe;
use windows_sys::Win32::System::Threading::WaitForSingleObject;

use super::win32_result;
use crate::error::{Error, Result};
use crate::process::TerminalSize;
use crate::process::portable::console::{Decoder, LineEditor};

pub struct TerminalModes {
    input: u32,
    output: Option<u32>,
}

impl TerminalModes {
    pub fn raw(self) -> Self {
        let cooked = ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT | ENABLE_PROCESSED_INPUT;
        let drawing = ENABLE_PROCESSED_OUTPUT
            | ENABLE_VIRTUAL_TERMINAL_PROCESSING
            | DISABLE_NEWLINE_AUTO_RETURN;
        Self {
            input: (self.input & !cooked) | ENABLE_VIRTUAL_TERMINAL_INPUT,
            output: self.output.map(|mode| mode | drawing),
        }
    }

    pub fn with_ctrl_c_ending_lines(self) -> Self {
        Self { input: (self.input | ENABLE_LINE_INPUT) & !ENABLE_PROCESSED_INPUT, ..self }
    }
}

pub struct Streams {
    input: File,
    keyboard: Mutex<(Decoder, LineEditor)>,
    output: OutputHandle,
    error: OutputHandle,
}

impl Streams {
    pub fn open(fds: [i32; 3]) -> Result<Self> {
        let [input, output, error] = fds.map(duplicate);
        let handle = |file| OutputHandle { file, decoder: Mutex::new(Decoder::new(UTF_8)) };
        let (output, error) = (handle(output?), handle(error?));
        let keyboard = Mutex::new((Decoder::new(UTF_16LE), LineEditor::default()));
        Ok(Self { input: input?, keyboard, output, error })
    }

    pub fn stdin_is_tty(&self) -> bool {
        mode(&self.input).is_ok()
    }

    pub fn stdout_is_tty(&self) -> bool {
        mode(&self.output.file).is_ok()
    }

    pub fn size(&self) -> Option<TerminalSize> {
        [&self.output, &self.error].into_iter().find_map(|OutputHandle { file, .. }| {
            let mut info = CONSOLE_SCREEN_BUFFER_INFO::default();
            // SAFETY: the handle is open, and `info` outlives the call.
            win32_result(unsafe { GetConsoleScreenBufferInfo(file.as_raw_handle(), &mut info) })
                .ok()?;
            let window = info.srWindow;
            let rows = window.Bottom.abs_diff(window.Top) + 1;
            Some(TerminalSize { rows, columns: window.Right.abs_diff(window.Left) + 1 })
        })
    }

    pub fn has_input(&self, timeout: Duration) -> bool {
        let (handle, mut waiting) = (self.input.as_raw_handle(), 0);
        if self.stdin_is_tty() {
            // SAFETY: the handle is open.
            let waited = unsafe { WaitForSingleObject(handle, timeout.as_millis() as u32) };
            return waited == WAIT_OBJECT_0;
        }
        // SAFETY: the handle is open, `waiting` outlives the call, and the rest may be null.
        let is_open_pipe =
            unsafe { PeekNamedPipe(handle, null_mut(), 0, null_mut(), &mut waiting, null_mut()) };
        // Reading a file or a closed pipe doesn't block. An open one can only be polled.
        let is_ready = is_open_pipe == 0 || waiting > 0;
        if !is_ready {
            std::thread::sleep(timeout);
        }
        is_ready
    }

    /// Empty at the end of input, and `None` if none was ready. A console may exceed `limit`.
    pub fn read(&self, limit: usize) -> Option<Vec<u8>> {
        let Ok(mode) = mode(&self.input) else {
            let mut bytes = vec![0; limit];
            let count = (&self.input).read(&mut bytes).unwrap_or(0);
            return Some(bytes[..count].to_vec());
        };
        let Ok(units) = self.typed() else { return Some(Vec::new()) };
        let (decoder, editor) = &mut *self.keyboard.lock();
        let mut text = decoder.text(&units);
        if mode & ENABLE_LINE_INPUT != 0 {
            let echo;
            (text, echo) = editor.edit(&text);
            let screen = if self.stdout_is_tty() { &self.output } else { &self.error };
            screen.write(echo.as_bytes()).ok();
        }
        (!text.is_empty()).then(|| text.into_bytes())
    }

    /// The UTF-16 of the keys among the waiting events.
    fn typed(&self) -> io::Result<Vec<u8>> {
        let (mut events, mut count) = ([INPUT_RECORD::default(); 256], 0);
        let (handle, room) = (self.input.as_raw_handle(), events.len() as u32);
        // SAFETY: the handle is open, and `events` has room for that many.
        win32_result(unsafe { ReadConsoleInputW(handle, events.as_mut_ptr(), room, &mut count) })?;
        let keys = events.iter().take(count as usize).filter(|e| e.EventType == KEY_EVENT as u16);
        let units = keys.flat_map(|event| {
            // SAFETY: the event's type says which member is set, and a `W` call gives UTF-16.
            let (key, unit) =
                unsafe { (event.Event.KeyEvent, event.Event.KeyEvent.uChar.UnicodeChar) };
            let times = if key.bKeyDown != 0 && unit != 0 { key.wRepeatCount.max(1) } else { 0 };
            std::iter::repeat_n(unit, times.into())
        });
        Ok(units.flat_map(u16::to_le_bytes).collect())
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.output.write(bytes)
    }

    pub fn write_error(&self, bytes: &[u8]) -> io::Result<()> {
        self.error.write(bytes)
    }

    pub fn settings(&self) -> io::Result<TerminalModes> {
        Ok(TerminalModes { input: mode(&self.input)?, output: mode(&self.output.file).ok() })
    }

    pub fn apply(&self, settings: &TerminalModes) -> io::Result<()> {
        // SAFETY: the handle is open.
        let set =
            |file: &File, mode| win32_result(unsafe { SetConsoleMode(file.as_raw_handle(), mode) });
        set(&self.input, settings.input)?;
        settings.output.map_or(Ok(()), |mode| set(&self.output.file, mode))
    }

    /// The streams, for a child to inherit. Nothing has to be undone afterwards.
    pub fn inherit(&self) -> io::Result<([Stdio; 3], ())> {
        let files = [&self.input, &self.output.file, &self.error.file];
        let [input, output, error] = files.map(|file| file.try_clone().map(Stdio::from));
        Ok(([input?, output?, error?], ()))
    }
}

struct OutputHandle {
    file: File,
    decoder: Mutex<Decoder>,
}

impl OutputHandle {
    /// A console would read bytes in its own code page, so it is given UTF-16.
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if mode(&self.file).is_err() {
            return (&self.file).write_all(bytes);
        }
        let mut decoder = self.decoder.lock();
        let units: Vec<_> = decoder.text(bytes).encode_utf16().collect();
        let (handle, mut rest) = (self.file.as_raw_handle(), units.as_slice());
        while !rest.is_empty() {
            let (length, mut count) = (u32::try_from(rest.len()).unwrap_or(u32::MAX), 0);
            // SAFETY: the handle is open, and `rest` is at least that long.
            let wrote = unsafe { WriteConsoleW(handle, rest.as_ptr(), length, &mut count, null()) };
            win32_result(wrote)?;
            rest = rest.get(count as usize..).unwrap_or_default();
        }
        Ok(())
    }
}

/// Fails unless `file` is a console's.
fn mode(file: &File) -> io::Result<u32> {
    let mut mode = 0;
    // SAFETY: the handle is open, and `mode` outlives the call.
    win32_result(unsafe { GetConsoleMode(file.as_raw_handle(), &mut mode) }).map(|()| mode)
}

/// Node's other descriptors are numbers in a table of its own C library.
fn duplicate(fd: i32) -> Result<File> {
    let handle = match fd {
        0 => io::stdin().as_handle().try_clone_to_owned(),
        1 => io::stdout().as_handle().try_clone_to_owned(),
        2 => io::stderr().as_handle().try_clone_to_owned(),
        _ => Err(io::Error::other("on Windows, pass process.stdin, stdout and stderr")),
    };
    handle.map(File::from).map_err(|why| Error::plain(format!("Cannot use descriptor {fd}: {why}")))
}
