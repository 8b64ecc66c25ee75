//! The terminal's layout. It only appends, so parallel runs and pipes can share it.

use super::console::Style;
use super::event::Level;
use super::render::{Layout, LogEntry};
use super::sanitize::without_control_codes;

/// An unfinished line of the agent's is shown anyway once it is this long.
const MAX_PENDING_BYTES: usize = 16 * 1024;

/// A symbol in the left margin.
type Marker = (&'static str, Style);

const BAR: Marker = ("│", Style::Dim);
const DONE: Marker = ("◇", Style::Green);
const FAILED: Marker = ("■", Style::Red);

pub struct TerminalLayout {
    colour: bool,
    /// The run's name, before each message, to tell parallel runs apart.
    prefix: String,
    /// The agent's unfinished line.
    pending: String,
}

impl TerminalLayout {
    pub fn new(colour: bool) -> Self {
        Self { colour, prefix: String::new(), pending: String::new() }
    }

    pub fn title(&self, title: &str, out: &mut String) {
        self.lines(("┌", Style::Dim), title, Some(Style::Bold), out);
    }

    /// Writes `text` with `marker` beside its first line, and a bar beside the others.
    fn lines(&self, marker: Marker, text: &str, style: Option<Style>, out: &mut String) {
        for (index, line) in text.split('\n').enumerate() {
            let (symbol, symbol_style) = if index == 0 { marker } else { BAR };
            out.push_str(&symbol_style.paint(symbol, self.colour));
            let line = without_control_codes(line);
            if !line.is_empty() {
                out.push_str("  ");
                out.push_str(&style.map(|style| style.paint(&line, self.colour)).unwrap_or(line));
            }
            out.push('\n');
        }
    }
}

impl Layout for TerminalLayout {
    fn write(&mut self, entry: LogEntry<'_>, out: &mut String) {
        if !matches!(entry, LogEntry::Text(_) | LogEntry::Raw(_) | LogEntry::FileOnly(_)) {
            self.end_line(out);
        }
        match entry {
            LogEntry::Title { run_name } => {
                self.prefix = run_name.map(|name| format!("[{name}] ")).unwrap_or_default();
                self.title(run_name.unwrap_or("sandcastle"), out);
            }
            LogEntry::Summary { title, rows } => {
                self.lines(BAR, "", None, out);
                self.lines(DONE, title, Some(Style::Bold), out);
                for (key, value) in rows {
                    self.lines(BAR, &format!("  {key}: {value}"), None, out);
                }
                self.lines(BAR, "", None, out);
            }
            LogEntry::Message(level, message) => {
                let marker = match level {
                    Level::Info => ("●", Style::Blue),
                    Level::Success => ("◆", Style::Green),
                    Level::Warning => ("▲", Style::Yellow),
                };
                self.lines(marker, &format!("{}{message}", self.prefix), None, out);
            }
            LogEntry::StepStarted(title) => self.lines(("◌", Style::Dim), title, None, out),
            LogEntry::StepEnded { line, succeeded, details } => {
                for detail in details {
                    self.lines(BAR, &format!("  {detail}"), Some(Style::Dim), out);
                }
                self.lines(if succeeded { DONE } else { FAILED }, line, None, out);
            }
            LogEntry::Text(text) => {
                self.pending.push_str(text);
                if let Some(end) = self.pending.rfind('\n') {
                    self.lines(BAR, &self.pending[..end], None, out);
                    self.pending.drain(..=end);
                }
                if self.pending.len() > MAX_PENDING_BYTES {
                    self.end_line(out);
                }
            }
            LogEntry::ToolCall { name, args } => {
                self.lines(BAR, &format!("{name}({args})"), Some(Style::Dim), out);
            }
            LogEntry::Raw(line) => out.extend([&without_control_codes(line), "\n"]),
            LogEntry::FileOnly(_) => {}
        }
    }

    fn end_line(&mut self, out: &mut String) {
        let line = std::mem::take(&mut self.pending);
        if !line.is_empty() {
            self.lines(BAR, &line, None, out);
        }
    }
}
