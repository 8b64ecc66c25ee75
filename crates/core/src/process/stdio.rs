//! Feeding a command's stdin, and turning its output into lines and a result, in bounded memory.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::error::{Error, Result};

#[derive(Default)]
pub enum Stdin {
    #[default]
    Closed,
    Bytes(Bytes),
    /// Stays open while the command runs. Dropping the sender is the end of input.
    Stream(mpsc::Receiver<Bytes>),
}

impl Stdin {
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self::Bytes(bytes.into())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed)
    }

    /// The next chunk, or `None` at the end of input. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Bytes> {
        if let Self::Stream(chunks) = self {
            return chunks.recv().await;
        }
        let Self::Bytes(bytes) = mem::take(self) else { return None };
        Some(bytes)
    }

    /// Writes all input to `pipe`, and closes it. A failed write is no error, since a command may
    /// exit without reading.
    pub async fn copy_to(mut self, mut pipe: impl AsyncWrite + Unpin) {
        while let Some(chunk) = self.next().await
            && pipe.write_all(&chunk).await.is_ok()
            && pipe.flush().await.is_ok()
        {}
        pipe.shutdown().await.ok();
    }
}

pub const DEFAULT_TAIL_CHARS: usize = 64 * 1024;

/// The most that one line, or one unstreamed output, may hold. V8's strings end at twice this.
const MAX_TEXT_BYTES: usize = 256 * 1024 * 1024;

/// Lines travel in batches, each small enough for JavaScript to handle without stalling.
pub const BATCH_LINES: usize = 256;

pub type LineSender = mpsc::Sender<Vec<String>>;

/// A short queue: a slow reader slows the command down rather than filling memory.
pub fn line_channel() -> (LineSender, mpsc::Receiver<Vec<String>>) {
    mpsc::channel(2)
}

/// What a command printed, and how it exited.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "ExecResult"))]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// Only its end, if the output was streamed.
    pub stdout: String,
    pub stderr: String,
    /// 128 plus the signal's number, if a signal killed the command.
    pub exit_code: i32,
}

impl Output {
    /// Stdout if the command succeeded, else an error with its stderr.
    pub fn checked(self) -> Result<String> {
        match (self.exit_code, self.stderr.trim()) {
            (0, _) => Ok(self.stdout),
            (code, "") => Err(Error::plain(format!("exited with code {code}"))),
            (_, stderr) => Err(Error::plain(stderr)),
        }
    }
}

/// Where a command's stdout goes.
#[derive(Default)]
pub enum Stdout {
    /// Into [`Output::stdout`], whole.
    #[default]
    Collect,
    /// To the channel as lines. [`Output`] keeps only the tails.
    Lines(LineSender),
    /// To the channel as it was written. [`Output`] keeps only the tail of stderr.
    Bytes(mpsc::Sender<Bytes>),
}

/// Collects one command's output: whole, or streamed as lines with only the tails kept.
#[derive(Default)]
pub struct Capture {
    /// All of stdout, or when streaming, its unfinished line.
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    sink: Stdout,
    /// Its limit also applies to stderr, when stdout is streamed.
    tail: Tail,
    after_cr: bool,
    tap: Option<Tap>,
}

type Tap = Box<dyn FnMut(&[u8]) + Send + Sync>;

impl Capture {
    pub fn new(sink: Stdout, tail_chars: usize) -> Self {
        Self { sink, tail: Tail { limit: tail_chars, ..Tail::default() }, ..Self::default() }
    }

    /// Also shows stderr to `tap`, as it comes.
    #[must_use]
    pub fn tapping_stderr(self, tap: impl FnMut(&[u8]) + Send + Sync + 'static) -> Self {
        Self { tap: Some(Box::new(tap)), ..self }
    }

    pub async fn stdout(&mut self, mut bytes: &[u8]) -> Result<()> {
        if let (Stdout::Bytes(sender), [_, ..]) = (&self.sink, bytes) {
            sender.send(Bytes::copy_from_slice(bytes)).await.ok();
            return Ok(());
        }
        if let Stdout::Lines(_) = self.sink {
            let mut batch = Vec::new();
            while !bytes.is_empty() {
                if mem::take(&mut self.after_cr) && bytes[0] == b'\n' {
                    bytes = &bytes[1..];
                }
                let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else { break };
                append(&mut self.stdout, &bytes[..end])?;
                batch.push(lossy_text(mem::take(&mut self.stdout)));
                self.after_cr = bytes[end] == b'\r';
                bytes = &bytes[end + 1..];
                if batch.len() == BATCH_LINES {
                    self.send(mem::take(&mut batch)).await;
                }
            }
            self.send(batch).await;
        }
        append(&mut self.stdout, bytes)
    }

    pub fn stderr(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(tap) = &mut self.tap {
            tap(bytes);
        }
        // A UTF-16 unit is at most three bytes. Trimming late keeps the copying linear.
        let keep = self.stderr_limit().saturating_mul(3);
        if self.stderr.len() / 2 > keep {
            self.stderr.drain(..self.stderr.len() - keep);
        }
        append(&mut self.stderr, bytes)
    }

    /// Stdout as it was written, for output that need not be UTF-8.
    pub fn take_stdout(&mut self) -> Vec<u8> {
        mem::take(&mut self.stdout)
    }

    pub async fn finish(mut self, exit_code: i32) -> Output {
        let mut stdout = lossy_text(self.take_stdout());
        let stderr = lossy_text(mem::take(&mut self.stderr));
        let stderr = last_units(&stderr, self.stderr_limit()).to_owned();
        if let Stdout::Lines(_) = self.sink {
            self.send(Vec::from_iter((!stdout.is_empty()).then_some(stdout))).await;
            stdout = Vec::from(self.tail.lines).join("\n");
        }
        Output { stdout, stderr, exit_code }
    }

    /// In UTF-16 units.
    fn stderr_limit(&self) -> usize {
        if let Stdout::Collect = self.sink { usize::MAX } else { self.tail.limit }
    }

    async fn send(&mut self, batch: Vec<String>) {
        if let (Stdout::Lines(sender), false) = (&self.sink, batch.is_empty()) {
            batch.iter().for_each(|line| self.tail.push(line));
            // A closed channel is no error: its reader is about to cancel the command.
            sender.send(batch).await.ok();
        }
    }
}

/// The newest lines that fit in `limit` UTF-16 units, line feeds between them included.
#[derive(Default)]
struct Tail {
    lines: VecDeque<String>,
    /// Counts a line feed after every line, so one more than the joined text has.
    units: usize,
    limit: usize,
}

impl Tail {
    fn push(&mut self, line: &str) {
        let line = last_units(line, self.limit);
        self.units += units(line) + 1;
        self.lines.push_back(line.to_owned());
        while self.units - 1 > self.limit {
            let Some(oldest) = self.lines.pop_front() else { break };
            self.units -= units(&oldest) + 1;
        }
    }
}

fn units(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

fn last_units(text: &str, limit: usize) -> &str {
    if text.len() <= limit {
        return text;
    }
    let mut kept = 0;
    let too_far = text.char_indices().rev().find(|(_, c)| {
        kept += c.len_utf16();
        kept > limit
    });
    too_far.map_or(text, |(at, c)| &text[at + c.len_utf8()..])
}

/// Copies only if `bytes` are not all UTF-8.
pub fn lossy_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|e| String::from_utf8_lossy(e.as_bytes()).into_owned())
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    if buffer.len() + bytes.len() > MAX_TEXT_BYTES {
        return Err(Error::plain(format!(
            "the command printed over {} MiB in one piece; \
             redirect it to a file, or stream it in shorter lines with onLine",
            MAX_TEXT_BYTES >> 20
        )));
    }
    buffer.extend_from_slice(bytes);
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn stream<'a>(chunks: impl Iterator<Item = &'a [u8]>, limit: usize) -> (Vec<String>, Output) {
        let (sender, mut receiver) = mpsc::channel(1000);
        let mut capture = Capture::new(Stdout::Lines(sender), limit);
        for chunk in chunks {
            capture.stdout(chunk).now_or_never().unwrap().unwrap();
            capture.stderr(chunk).unwrap();
        }
        let output = capture.finish(0).now_or_never().unwrap();
        (std::iter::from_fn(|| receiver.try_recv().ok()).flatten().collect(), output)
    }

    #[test]
    fn tails_drop_whole_lines_and_keep_the_end_of_an_oversized_one() {
        let tail = |text: &str, limit| stream([text.as_bytes()].into_iter(), limit).1.stdout;
        assert_eq!(tail("aaa\nbb\ncc\n", 5), "bb\ncc");
        assert_eq!(tail("a\n0123456789", 4), "6789");
        assert_eq!(tail("x🏰🏰", 3), "🏰");
        assert_eq!(tail("a\nb", 0), "");
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn lines_do_not_depend_on_where_reads_end(text in "[aé🏰\r\n]{0,40}", size in 1..8_usize) {
            let (lines, output) = stream(text.as_bytes().chunks(size), 4);
            let unified = text.replace("\r\n", "\n").replace('\r', "\n");
            prop_assert_eq!(lines, unified.lines().collect::<Vec<_>>());
            prop_assert!(units(&output.stdout) <= 4);
            prop_assert_eq!(output.stderr, last_units(&text, 4));
        }
    }
}
