//! Batching the agent's output into readable events, without splitting a secret between two.

use std::time::Duration;

use tokio::time::Instant;

use super::event::{EventKind, StreamEvent};
use super::reporter::Reporter;
use crate::secrets::{self, LineRedactor, TextRedactor};

/// Text is buffered until it ends a line or sentence, is this long in UTF-16 units, or pauses.
const TEXT_CHUNK_UNITS: usize = 80;
const TEXT_PAUSE: Duration = Duration::from_millis(50);

/// Text that ends in what may be the start of a secret waits longer for the rest.
const PARTIAL_SECRET_BYTES: usize = 4096;
const PARTIAL_SECRET_PAUSE: Duration = Duration::from_secs(1);

/// The shortest time between two [`EventKind::AgentActive`], each of which rewrites a file.
const ACTIVITY_INTERVAL: Duration = Duration::from_secs(1);

/// The buffer of one turn.
pub struct EventBuffer<'a> {
    report: &'a Reporter,
    text: String,
    /// Since when `text` has not grown. Set on delivery, to read the clock once a batch.
    paused_since: Option<Instant>,
    active_at: Instant,
    ready: Vec<StreamEvent>,
    text_redactor: TextRedactor,
    /// `None` if no consumer uses raw lines.
    line_redactor: Option<LineRedactor>,
}

impl<'a> EventBuffer<'a> {
    pub fn new(report: &'a Reporter) -> Self {
        Self {
            report,
            text: String::new(),
            paused_since: None,
            active_at: Instant::now(),
            ready: Vec::new(),
            text_redactor: TextRedactor::new(secrets::redactor()),
            line_redactor: report.wants_raw_lines().then(|| LineRedactor::new(secrets::redactor())),
        }
    }

    /// Adds a line of stdout. `chunks` is the text that was parsed from it.
    pub fn raw<'t>(&mut self, line: String, chunks: impl Iterator<Item = &'t str>) {
        if let Some(redactor) = &mut self.line_redactor {
            self.ready.extend(raw_events(redactor.push(line, chunks)));
        }
    }

    pub fn text(&mut self, chunk: String) {
        self.paused_since = None;
        let text = &mut self.text;
        if text.is_empty() {
            *text = chunk;
        } else {
            text.push_str(&chunk);
        }
        let is_readable = text.contains('\n')
            || [". ", "! ", "? "].iter().any(|end| text.ends_with(end))
            || text.encode_utf16().nth(TEXT_CHUNK_UNITS - 1).is_some();
        if is_readable
            && (text.len() > PARTIAL_SECRET_BYTES
                || !self.text_redactor.ends_in_partial_match(text))
        {
            self.release_text(false);
        }
    }

    pub fn tool_call(&mut self, name: String, formatted_args: String) {
        self.release_text(true);
        self.ready.push(StreamEvent::ToolCall { name, formatted_args });
    }

    /// Emits the events that are ready, after a batch of lines. Waits if a consumer is behind.
    /// Returns true at most once a second, when figures that are costly to report may be updated.
    pub async fn deliver(&mut self) -> bool {
        let is_due = self.active_at.elapsed() >= ACTIVITY_INTERVAL;
        if is_due {
            self.active_at = Instant::now();
            self.report.emit(EventKind::AgentActive);
        }
        self.emit_ready().await;
        is_due
    }

    /// Returns once buffered text has paused for long enough to be [flushed](Self::flush).
    pub async fn flush_due(&self) {
        let has_lines = self.line_redactor.as_ref().is_some_and(|lines| !lines.is_empty());
        let Some(since) = self.paused_since.filter(|_| has_lines || !self.text.is_empty()) else {
            return std::future::pending().await;
        };
        let may_be_secret = self.text_redactor.ends_in_partial_match(&self.text);
        let pause = if may_be_secret { PARTIAL_SECRET_PAUSE } else { TEXT_PAUSE };
        tokio::time::sleep_until(since + pause).await;
    }

    /// Emits the buffered text too, except for an ending that may start a secret.
    pub async fn flush(&mut self) {
        self.release_text(false);
        self.emit_ready().await;
    }

    /// Emits all that is left.
    pub async fn finish(&mut self) {
        self.release_text(true);
        self.emit_ready().await;
    }

    async fn emit_ready(&mut self) {
        if !self.ready.is_empty() {
            self.report.emit_stream(std::mem::take(&mut self.ready)).await;
        }
        self.paused_since.get_or_insert_with(Instant::now);
    }

    /// Makes the text an event, after the raw lines that it came from. Unless the text
    /// `has_ended`, the redactor keeps an ending that may start a secret.
    fn release_text(&mut self, has_ended: bool) {
        let mut message = self.text_redactor.push(std::mem::take(&mut self.text));
        if has_ended {
            message += &self.text_redactor.flush();
        }
        if let Some(redactor) = &mut self.line_redactor {
            self.ready.extend(raw_events(redactor.flush()));
        }
        if !message.is_empty() {
            self.ready.push(StreamEvent::Text { message });
        }
    }
}

fn raw_events(lines: Vec<String>) -> impl Iterator<Item = StreamEvent> {
    lines.into_iter().map(|line| StreamEvent::Raw { line })
}
