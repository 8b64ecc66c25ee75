//! Reading a run's record, which may be growing, torn or not ours. A bad line is skipped.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::events::event::RunEvent;
use crate::process::os;

/// Only a list of commits, or a file that is not ours, has long lines.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// More than any event that has text.
const PAGE_BYTES: u64 = 256 << 10;

/// How the lines with the agent's output begin.
const OUTPUT_PREFIXES: [&[u8]; 2] = [br#"{"type":"text","#, br#"{"type":"toolCall","#];

/// Its methods block.
#[derive(Clone)]
pub struct Record {
    pub(super) path: PathBuf,
}

/// The events between two offsets in a record.
#[derive(Debug, Default, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct EventPage {
    pub events: Vec<RunEvent>,
    pub start: u64,
    pub end: u64,
}

impl Record {
    /// Visits the events from `offset` on, but for the agent's output, which is most of a record.
    /// Returns the offset to go on from.
    pub fn scan(&self, offset: u64, mut visit: impl FnMut(RunEvent)) -> u64 {
        read_lines(&self.path, offset..u64::MAX, |line| {
            if !OUTPUT_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
                serde_json::from_slice(line).map(&mut visit).ok();
            }
        })
    }

    /// The page that starts at `offset`. It ends there too, if there is nothing more yet.
    pub fn page_after(&self, offset: u64) -> EventPage {
        self.page(offset..offset.saturating_add(PAGE_BYTES))
    }

    /// The page that ends at `offset`, or else the last.
    pub fn page_before(&self, offset: Option<u64>) -> EventPage {
        let end = offset.or_else(|| Some(self.path.metadata().ok()?.len())).unwrap_or(0);
        let from = end.saturating_sub(PAGE_BYTES);
        // The line that holds the byte before `from` belongs to an earlier page.
        let start = from.checked_sub(1).map_or(0, |at| read_lines(&self.path, at..from, |_| {}));
        let page = self.page(start..end);
        // Inside a line that is longer than a page, the next call must still get further back.
        EventPage { start: if start < end { start } else { from }, ..page }
    }

    fn page(&self, starts: Range<u64>) -> EventPage {
        let (start, mut events) = (starts.start, Vec::new());
        let end =
            read_lines(&self.path, starts, |it| events.extend(serde_json::from_slice(it).ok()));
        EventPage { events, start, end }
    }
}

/// Visits the whole lines that begin within `starts`. Returns the offset after the last.
pub(super) fn read_lines(path: &Path, starts: Range<u64>, mut visit: impl FnMut(&[u8])) -> u64 {
    let (mut at, mut line) = (starts.start, Vec::new());
    let Ok(mut file) = os::open_regular(File::options().read(true), path) else { return at };
    if file.seek(SeekFrom::Start(at)).is_err() {
        return at;
    }
    let mut reader = BufReader::with_capacity(64 << 10, file);
    while at < starts.end {
        line.clear();
        let length = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).unwrap_or(0);
        match line.strip_suffix(b"\n") {
            Some([]) => {}
            Some(whole) => visit(whole),
            None if length as u64 == MAX_LINE_BYTES => {}
            // The rest of this line has not been written yet.
            None => break,
        }
        at += length as u64;
    }
    at
}
