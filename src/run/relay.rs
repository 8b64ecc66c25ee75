//! Passing what an agent says on to the log and the observer, in readable pieces.

use std::borrow::Cow;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use tokio::time::Instant;

use super::options::Logging;
use crate::agent;
use crate::report::{Event, Reporter};
use crate::secrets::{self, Stream};

/// Text is held back until it makes a readable piece, or has rested this long.
const TEXT_REST: Duration = Duration::from_millis(50);
const TEXT_PIECE_UNITS: usize = 80;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum StreamEvent {
    Raw { line: String },
    Text { message: String },
    ToolCall { name: String, formatted_args: String },
}

impl StreamEvent {
    /// Text has been through a [`Stream`] already.
    fn hide_secrets(&mut self) {
        if let Self::Raw { line: text } | Self::ToolCall { formatted_args: text, .. } = self
            && let Cow::Owned(hidden) = secrets::hide(text)
        {
            *text = hidden;
        }
    }
}

/// `onAgentStreamEvent`.
#[async_trait]
pub trait Observer: Send + Sync {
    async fn observe(&self, iteration: usize, events: Vec<StreamEvent>);
}

pub struct Relay<'a> {
    report: &'a Reporter,
    logging: &'a Logging,
    iteration: usize,
    held_text: String,
    /// Since when the held text has not grown. Set on delivery, to read the clock once a batch.
    rested_since: Option<Instant>,
    outbox: Vec<StreamEvent>,
    /// The agent's text, as it is shown and as its raw lines hold it.
    shown: Stream,
    in_raw: Stream,
}

impl<'a> Relay<'a> {
    pub fn new(report: &'a Reporter, logging: &'a Logging, iteration: usize) -> Self {
        let (held_text, outbox) = Default::default();
        let [shown, in_raw] = [(); 2].map(|()| Stream::new(secrets::known()));
        Self { report, logging, iteration, held_text, rested_since: None, outbox, shown, in_raw }
    }

    pub fn raw(&mut self, mut line: String, events: &[agent::Event]) {
        if self.logging.verbose || self.logging.observer.is_some() {
            for event in events {
                if let agent::Event::Text { text } = event {
                    self.in_raw.hide_in_line(text, &mut line);
                }
            }
            self.outbox.push(StreamEvent::Raw { line });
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
        if held.contains('\n')
            || [". ", "! ", "? "].iter().any(|end| held.ends_with(end))
            || held.encode_utf16().nth(TEXT_PIECE_UNITS - 1).is_some()
        {
            self.release_text();
        }
    }

    pub fn tool_call(&mut self, name: String, formatted_args: String) {
        self.end_text();
        self.outbox.push(StreamEvent::ToolCall { name, formatted_args });
    }

    /// Waits for the log and the observer, which slows the agent down if they fall behind.
    pub async fn deliver(&mut self) {
        let mut events = std::mem::take(&mut self.outbox);
        if !events.is_empty() {
            self.report.emit_all(events.iter().filter_map(|event| match event {
                StreamEvent::Raw { line } => self.logging.verbose.then_some(Event::Raw(line)),
                StreamEvent::Text { message } => Some(Event::Text(message)),
                StreamEvent::ToolCall { name, formatted_args } => {
                    Some(Event::ToolCall { name, args: formatted_args })
                }
            }));
            self.report.keep_pace().await;
            if let Some(observer) = &self.logging.observer {
                events.iter_mut().for_each(StreamEvent::hide_secrets);
                observer.observe(self.iteration, events).await;
            }
        }
        self.rested_since.get_or_insert_with(Instant::now);
    }

    /// Returns once text is held that has rested long enough to be [flushed](Self::flush).
    pub async fn rested(&self) {
        match self.rested_since.filter(|_| !self.held_text.is_empty()) {
            Some(since) => tokio::time::sleep_until(since + TEXT_REST).await,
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

    fn send_text(&mut self, message: String) {
        if !message.is_empty() {
            self.outbox.push(StreamEvent::Text { message });
        }
    }
}
