//! Passing what an agent says on to the log and the observer, in readable pieces.

use std::time::Duration;

use tokio::time::Instant;

use super::options::Logging;
use crate::agent;
use crate::events::{Event, Reporter};
pub use crate::events::{StreamEvent, StreamObserver};
use crate::secrets::{self, LineRedactor, TextRedactor};

/// Text is held back until it makes a readable piece, or has rested this long.
const TEXT_REST: Duration = Duration::from_millis(50);
const TEXT_PIECE_UNITS: usize = 80;

/// The same for text whose last letters may begin a secret, which the next piece will tell.
const OPEN_TEXT_REST: Duration = Duration::from_secs(1);
const OPEN_TEXT_BYTES: usize = 4096;

pub struct EventBuffer<'a> {
    report: &'a Reporter,
    logging: &'a Logging,
    iteration: usize,
    held_text: String,
    /// Since when the held text has not grown. Set on delivery, to read the clock once a batch.
    rested_since: Option<Instant>,
    outbox: Vec<StreamEvent>,
    shown: TextRedactor,
    raw_lines: LineRedactor,
}

impl<'a> EventBuffer<'a> {
    pub fn new(report: &'a Reporter, logging: &'a Logging, iteration: usize) -> Self {
        let (held_text, rested_since, outbox) = Default::default();
        let (shown, raw_lines) =
            (TextRedactor::new(secrets::redactor()), LineRedactor::new(secrets::redactor()));
        Self { report, logging, iteration, held_text, rested_since, outbox, shown, raw_lines }
    }

    pub fn raw(&mut self, line: String, events: &[agent::AgentEvent]) {
        if self.logging.verbose || self.logging.observer.is_some() {
            let chunks = events.iter().filter_map(|event| match event {
                agent::AgentEvent::Text { text } => Some(text.as_str()),
                _ => None,
            });
            let lines = self.raw_lines.push(line, chunks);
            self.send_raw(lines);
        }
    }

    pub fn text(&mut self, text: String) {
        self.rested_since = None;
        let held = &mut self.held_text;
        if held.is_empty() {
            *held = text;
        } else {
            held.push_str(&text);
        }
        let is_readable = held.contains('\n')
            || [". ", "! ", "? "].iter().any(|end| held.ends_with(end))
            || held.encode_utf16().nth(TEXT_PIECE_UNITS - 1).is_some();
        if is_readable && (held.len() > OPEN_TEXT_BYTES || !self.shown.ends_in_partial_match(held))
        {
            self.release_text();
        }
    }

    pub fn tool_call(&mut self, name: String, formatted_args: String) {
        self.end_text();
        let formatted_args = secrets::redact(&formatted_args).into_owned();
        self.outbox.push(StreamEvent::ToolCall { name, formatted_args });
    }

    /// Waits for the log and the observer, which slows the agent down if they fall behind.
    pub async fn deliver(&mut self) {
        let events = std::mem::take(&mut self.outbox);
        if !events.is_empty() {
            self.report.draw_all(events.iter().filter_map(|event| match event {
                StreamEvent::Raw { line } => self.logging.verbose.then_some(Event::Raw(line)),
                StreamEvent::Text { message } => Some(Event::Text(message)),
                StreamEvent::ToolCall { name, formatted_args } => {
                    Some(Event::ToolCall { name, args: formatted_args })
                }
            }));
            self.report.console.flush().await;
            if let Some(observer) = &self.logging.observer {
                observer.observe(self.iteration, events).await;
            }
        }
        self.rested_since.get_or_insert_with(Instant::now);
    }

    /// Returns once text is held that has rested long enough to be [flushed](Self::flush).
    pub async fn flush_due(&self) {
        let is_holding = !self.held_text.is_empty() || !self.raw_lines.is_empty();
        match self.rested_since.filter(|_| is_holding) {
            Some(since) => {
                let is_open = self.shown.ends_in_partial_match(&self.held_text);
                let rest = if is_open { OPEN_TEXT_REST } else { TEXT_REST };
                tokio::time::sleep_until(since + rest).await;
            }
            None => std::future::pending().await,
        }
    }

    /// Delivers the held text too, but for an end that may begin a secret.
    pub async fn flush(&mut self) {
        self.release_text();
        self.deliver().await;
    }

    /// Delivers all that is left.
    pub async fn finish(&mut self) {
        self.end_text();
        self.deliver().await;
    }

    fn release_text(&mut self) {
        let message = self.shown.push(std::mem::take(&mut self.held_text));
        self.send_text(message);
    }

    fn end_text(&mut self) {
        let message = self.shown.push(std::mem::take(&mut self.held_text)) + &self.shown.flush();
        self.send_text(message);
    }

    fn send_raw(&mut self, lines: Vec<String>) {
        self.outbox.extend(lines.into_iter().map(|line| StreamEvent::Raw { line }));
    }

    /// After the raw lines that it came from.
    fn send_text(&mut self, message: String) {
        let lines = self.raw_lines.flush();
        self.send_raw(lines);
        if !message.is_empty() {
            self.outbox.push(StreamEvent::Text { message });
        }
    }
}
