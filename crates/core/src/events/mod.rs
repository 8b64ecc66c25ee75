//! What the user sees: one stream of events, drawn in a log file or on the terminal.

pub mod inert;
mod log;
pub mod tail;
mod terminal;

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::secrets;

/// `1 commit`, `2 commits`.
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a, b and 3 more`, naming at most `limit`.
pub fn abbreviated_list(items: &[String], limit: usize) -> String {
    let (named, rest) = items.split_at(items.len().min(limit));
    let rest = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("{}{rest}", named.join(", "))
}

/// The process's stdout and stderr. Node owns them, so that our lines keep their place among the
/// script's own.
#[async_trait]
pub trait Console: Send + Sync {
    fn out(&self, text: String);
    fn err(&self, text: String);
    /// One line through the script's `console.log`, which it may have replaced.
    fn log(&self, line: String) {
        self.out(line + "\n");
    }
    fn has_colour(&self) -> bool;
    /// Returns once all that was sent has been written.
    async fn flush(&self);
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Level {
    Info,
    Success,
    Warning,
}

/// How a task ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Done,
    Failed,
}

impl Ending {
    fn line(self, title: &str, took: Duration) -> String {
        let word = if self == Self::Done { "done" } else { "failed" };
        format!("{title} {word} ({:.1}s)", took.as_secs_f64())
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    Title(&'a str),
    Summary {
        title: &'a str,
        rows: &'a [(&'a str, String)],
    },
    Status(Level, &'a str),
    TaskStarted(&'a str),
    TaskEnded {
        title: &'a str,
        ending: Ending,
        details: &'a [String],
        took: Duration,
    },
    /// The agent's words, in pieces of any size.
    Text(&'a str),
    ToolCall {
        name: &'a str,
        args: &'a str,
    },
    /// A line of the agent's stdout, as it came.
    Raw(&'a str),
    /// Why the call failed. The terminal leaves that to whoever catches the error.
    Failure(&'a str),
}

/// Turns events into text.
trait Layout: Send {
    fn draw(&mut self, event: Event<'_>, out: &mut String);
    /// Ends an unfinished line.
    fn finish(&mut self, out: &mut String);
}

pub struct Reporter {
    pub console: Arc<dyn Console>,
    file: Option<File>,
    layout: Mutex<Box<dyn Layout>>,
}

impl Reporter {
    /// Appends to `file`, starting with a header.
    pub fn to_file(console: Arc<dyn Console>, file: File) -> Self {
        let layout = Mutex::new(Box::new(log::Plain::default()) as _);
        let reporter = Self { console, file: Some(file), layout };
        let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
        reporter.write(format!("\n--- Run started: {now} ---\n"));
        reporter
    }

    /// Statuses are prefixed with `name`, to tell parallel runs apart.
    pub fn to_terminal(console: Arc<dyn Console>, name: Option<&str>) -> Self {
        let layout = Mutex::new(Box::new(terminal::Screen::new(name, console.has_colour())) as _);
        Self { console, file: None, layout }
    }

    /// For calls that show nothing but notices.
    pub fn notices_only(console: Arc<dyn Console>) -> Self {
        struct Blank;
        impl Layout for Blank {
            fn draw(&mut self, _: Event<'_>, _: &mut String) {}
            fn finish(&mut self, _: &mut String) {}
        }
        Self { console, file: None, layout: Mutex::new(Box::new(Blank)) }
    }

    pub fn emit(&self, event: Event<'_>) {
        self.emit_all([event]);
    }

    /// Draws `events` in one write.
    pub fn emit_all<'a>(&self, events: impl IntoIterator<Item = Event<'a>>) {
        self.draw(|layout, out| events.into_iter().for_each(|event| layout.draw(event, out)));
    }

    pub fn status(&self, level: Level, message: &str) {
        self.emit(Event::Status(level, message));
    }

    /// Something that the user must not miss, so it goes to stderr as well as to a log file.
    pub fn notice(&self, message: &str) {
        if self.file.is_some() {
            self.status(Level::Warning, message);
        }
        self.console.err(inert::lines(message) + "\n");
    }

    /// Shows `work` as a titled task, and how long it took.
    pub fn task<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // Unboxed, each layer of `async` would hold another copy of `work`.
        self.detailed_task(title, Box::pin(work), |_| Vec::new())
    }

    /// Like [`Self::task`], for work that can fail without an error, as a check does.
    pub fn checked_task<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
        has_passed: impl FnOnce(&T) -> bool,
    ) -> impl Future<Output = Result<T>> {
        self.timed(title, Box::pin(work), |value| has_passed(value).then(Vec::new))
    }

    pub fn detailed_task<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
        details: impl FnOnce(&T) -> Vec<String>,
    ) -> impl Future<Output = Result<T>> {
        self.timed(title, work, |value| Some(details(value)))
    }

    /// `details` gives `None` for a value that is a failure.
    async fn timed<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
        details: impl FnOnce(&T) -> Option<Vec<String>>,
    ) -> Result<T> {
        self.emit(Event::TaskStarted(title));
        let start = Instant::now();
        let result = work.await;
        if !result.as_ref().is_err_and(Error::is_aborted) {
            let details = result.as_ref().ok().and_then(details);
            let ending = if details.is_some() { Ending::Done } else { Ending::Failed };
            let details = &details.unwrap_or_default();
            self.emit(Event::TaskEnded { title, ending, details, took: start.elapsed() });
        }
        result
    }

    /// Waits for the terminal, so that a fast agent can't queue up output without bound.
    pub async fn keep_pace(&self) {
        if self.file.is_none() {
            self.console.flush().await;
        }
    }

    /// Returns once the script's event loop has had a turn.
    pub async fn wait_for_event_loop(&self) {
        self.console.out(String::new());
        self.console.flush().await;
    }

    pub async fn finish(&self) {
        self.draw(|layout, out| layout.finish(out));
        self.console.flush().await;
    }

    fn draw(&self, draw: impl FnOnce(&mut dyn Layout, &mut String)) {
        let mut layout = self.layout.lock();
        let mut out = String::new();
        draw(layout.as_mut(), &mut out);
        self.write(out);
    }

    fn write(&self, text: String) {
        match self.file.as_ref() {
            _ if text.is_empty() => {}
            // A full disk must not stop the agent, whose work matters more than its log.
            Some(mut file) => drop(file.write_all(secrets::redact(&text).as_bytes())),
            None => self.console.out(text),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
}

impl Style {
    pub fn paint(self, text: &str, colour: bool) -> String {
        if colour { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(mut layout: impl Layout) -> String {
        let details = ["npm ci".to_owned()];
        let events = [
            Event::Title("fixer"),
            Event::Summary { title: "Run", rows: &[("Agent", "fixer".into())] },
            Event::TaskStarted("Setting up"),
            Event::TaskEnded {
                title: "Setting up",
                ending: Ending::Done,
                details: &details,
                took: Duration::from_millis(140),
            },
            Event::Text("Look"),
            Event::Text("ing.\n\x1b[2JStill"),
            Event::ToolCall { name: "Bash", args: "ls" },
            Event::Status(Level::Warning, "Idle"),
            Event::Failure("It broke"),
            Event::Text("bye"),
        ];
        let mut out = String::new();
        events.into_iter().for_each(|event| layout.draw(event, &mut out));
        layout.finish(&mut out);
        out
    }

    #[test]
    fn the_log_file_keeps_text_raw_and_starts_entries_on_a_fresh_line() {
        let expected = "Run\n  Agent: fixer\nSetting up\n  npm ci\nSetting up done (0.1s)\n\
                        Looking.\n\x1b[2JStill\nBash(ls)\nIdle\nIt broke\nbye\n";
        assert_eq!(drawn(log::Plain::default()), expected);
    }

    #[test]
    fn the_terminal_gets_whole_lines_without_the_agents_control_codes() {
        let expected = "┌  fixer\n│\n◇  Run\n│    Agent: fixer\n│\n◌  Setting up\n│    npm ci\n\
                        ◇  Setting up done (0.1s)\n│  Looking.\n│  [2JStill\n│  Bash(ls)\n\
                        ▲  [fixer] Idle\n│  bye\n";
        assert_eq!(drawn(terminal::Screen::new(Some("fixer"), false)), expected);
    }

    #[test]
    fn a_notice_loses_its_control_codes_and_keeps_its_lines() {
        #[derive(Default)]
        struct Stderr(Mutex<String>);
        #[async_trait]
        impl Console for Stderr {
            fn out(&self, _: String) {}
            fn err(&self, text: String) {
                self.0.lock().push_str(&text);
            }
            fn has_colour(&self) -> bool {
                false
            }
            async fn flush(&self) {}
        }
        let stderr = Arc::new(Stderr::default());
        Reporter::notices_only(stderr.clone()).notice("\x1b[31mKept\x1b[0m:\x07\r\n\t\u{202e}é");
        assert_eq!(*stderr.0.lock(), "Kept:\n\té\n");
    }

    #[test]
    fn raw_lines_and_words_lose_the_same_codes() {
        let (mut screen, mut out) = (terminal::Screen::new(None, false), String::new());
        screen.draw(Event::Raw("a\u{9b}\x07\r\u{202e}\tb"), &mut out);
        screen.draw(Event::Text("a\u{9b}\x07\r\u{202e}\tb\n"), &mut out);
        assert_eq!(out, "a\tb\n│  a\tb\n");
    }
}
