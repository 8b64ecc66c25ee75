//! Writing one run's record, and its line of the index.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::History;
use super::summary::{Outcome, RunSummary};
use crate::events::event::{EventKind, Level, RunEnd, RunEvent, RunId};
use crate::events::log::BackgroundFile;
use crate::process::os;

/// After this much, a record gets no more of the agent's output.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// An event that is longer has each text cut down to its two ends.
const MAX_EVENT_BYTES: usize = 64 << 10;
const KEPT_END_BYTES: usize = 8 << 10;

pub struct RecordWriter {
    pub file: Arc<BackgroundFile>,
    id: RunId,
    index: PathBuf,
    /// Set for a day's first run, which prunes the history as it ends.
    to_prune: Option<History>,
    state: Mutex<WriterState>,
}

#[derive(Default)]
struct WriterState {
    summary: RunSummary,
    written_bytes: usize,
    is_full: bool,
    /// The batch being written. Kept for its capacity.
    lines: Vec<u8>,
}

impl RecordWriter {
    pub(super) fn new(id: RunId, file: File, index: PathBuf, to_prune: Option<History>) -> Self {
        Self { file: BackgroundFile::new(file), id, index, to_prune, state: Mutex::default() }
    }

    /// `events` all have the same time.
    pub fn append<'a>(&self, events: impl Iterator<Item = &'a RunEvent>) {
        let (state, mut line_end) = (&mut *self.state.lock(), None);
        state.lines.clear();
        for event in events {
            if state.summary.outcome != Outcome::Running {
                break;
            }
            // Formatting a time costs more than the rest of a line.
            let end = line_end.get_or_insert_with(|| {
                format!(",\"runId\":\"{}\",\"time\":\"{}\"}}\n", event.run_id, event.time)
            });
            if !matches!(event.kind, EventKind::Stream(_)) {
                state.summary.apply(event);
                write_line(&mut state.lines, &event.kind, end);
            } else if state.written_bytes < MAX_RECORD_BYTES {
                write_line(&mut state.lines, &event.kind, end);
            } else if !std::mem::replace(&mut state.is_full, true) {
                let text =
                    "The record has reached 64 MiB. Only the log has the agent's later output.";
                let warning = EventKind::Message { level: Level::Warning, text: text.into() };
                write_line(&mut state.lines, &warning, end);
            }
        }
        state.written_bytes += state.lines.len();
        if !state.lines.is_empty() {
            self.file.append(&state.lines);
        }
    }

    /// Ends a run that has not ended, since its process is exiting, and indexes it. Blocks.
    pub fn close(&self) {
        let end = RunEnd {
            error: Some("The script exited, or was interrupted, before the run had ended".into()),
            was_aborted: true,
            preserved_worktree_path: self.state.lock().summary.worktree.clone(),
            ..RunEnd::default()
        };
        let (kind, time) = (EventKind::RunEnded(end), Timestamp::now());
        self.append([RunEvent { kind, run_id: self.id, time }].iter());
        self.file.write_buffer();

        let summary = serde_json::to_string(&self.state.lock().summary).unwrap_or_default();
        let index = os::open_regular(File::options().append(true).create(true), &self.index);
        // One write, so that lines don't interleave. The first line feed ends any torn line.
        index.and_then(|mut it| it.write_all(format!("\n{summary}\n").as_bytes())).ok();

        for day in self.to_prune.iter().flat_map(History::expired_days) {
            day.remove().ok();
        }
    }
}

/// Writes `event` with `end` in place of its closing brace.
fn write_line(lines: &mut Vec<u8>, event: &EventKind, end: &str) {
    let start = lines.len();
    let mut written = serde_json::to_writer(&mut *lines, event);
    if lines.len() - start > MAX_EVENT_BYTES {
        let mut shorter = event.clone();
        shorter.edit_texts(keep_ends);
        lines.truncate(start);
        written = serde_json::to_writer(&mut *lines, &shorter);
    }
    // Only a path that is not UTF-8 fails.
    if written.is_err() {
        return lines.truncate(start);
    }
    lines.pop();
    lines.extend_from_slice(end.as_bytes());
}

fn keep_ends(text: &mut String) {
    let boundary = |from| (from..text.len()).find(|at| text.is_char_boundary(*at));
    let cut = boundary(KEPT_END_BYTES).zip(boundary(text.len().saturating_sub(KEPT_END_BYTES)));
    if let Some((from, to)) = cut.filter(|(from, to)| from < to) {
        text.replace_range(from..to, &format!("\n[{} bytes are not recorded]\n", to - from));
    }
}
