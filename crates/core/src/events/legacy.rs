//! The calls that `run/` makes until it emits events.

use std::fs::File;
use std::sync::Arc;

use super::render::{DisplayOptions, LogEntry};
use super::{Console, EventKind, Reporter};
use crate::process::Host;
use crate::secrets;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Title(&'a str),
    Summary { title: &'a str, rows: &'a [(&'a str, String)] },
    Text(&'a str),
    ToolCall { name: &'a str, args: &'a str },
    Raw(&'a str),
    Failure(&'a str),
}

pub trait Emit {
    fn emit_to(self, report: &Reporter);
}

impl Emit for EventKind {
    fn emit_to(self, report: &Reporter) {
        report.emit_all([self], drop);
    }
}

impl Emit for Event<'_> {
    fn emit_to(self, report: &Reporter) {
        report.draw_all([self]);
    }
}

fn blank_host() -> Arc<Host> {
    Arc::new(Host::new(Default::default(), "/".into(), crate::process::CleanupRegistry::new(None)))
}

impl Reporter {
    pub fn to_file(console: Arc<dyn Console>, file: File) -> Self {
        let report = Self::notices_only(console);
        report.log_to(file, &blank_host(), DisplayOptions { verbose: true, show_summary: true });
        report
    }

    pub fn to_terminal(console: Arc<dyn Console>, _: Option<&str>) -> Self {
        let report = Self::notices_only(console);
        report
            .show_on_terminal(&blank_host(), DisplayOptions { verbose: true, show_summary: true });
        report
    }

    pub fn draw_all<'a>(&self, events: impl IntoIterator<Item = Event<'a>>) {
        let mut out = String::new();
        let Some(renderer) = &mut self.views.lock().renderer else { return };
        for event in events {
            let borrowed: Vec<_>;
            let entry = match event {
                Event::Title(it) => {
                    LogEntry::Title { run_name: Some(it).filter(|it| *it != "sandcastle") }
                }
                Event::Summary { title, rows } => {
                    borrowed = rows.iter().map(|(key, value)| (*key, &**value)).collect();
                    LogEntry::Summary { title, rows: &borrowed }
                }
                Event::Text(text) => LogEntry::Text(text),
                Event::ToolCall { name, args } => LogEntry::ToolCall { name, args },
                Event::Raw(line) => LogEntry::Raw(line),
                Event::Failure(text) => LogEntry::Failure(text),
            };
            renderer.layout.write(entry, &mut out);
        }
        self.write(secrets::redact(&out).into_owned());
    }

    pub async fn finish(&self) {
        self.flush().await;
    }
}
