//! The terminal's layout. It only ever appends, so parallel runs and pipes can share it.

use super::inert::without_control_codes;
use super::{Ending, Event, Layout, Level, Style};

/// An agent that never ends its line is shown anyway once it has said this much.
const MAX_PENDING_BYTES: usize = 16 * 1024;

pub struct Screen {
    prefix: String,
    colour: bool,
    /// The agent's unfinished line.
    pending: String,
}

impl Screen {
    pub fn new(name: Option<&str>, colour: bool) -> Self {
        let prefix = name.map(|name| format!("[{name}] ")).unwrap_or_default();
        Self { prefix, colour, pending: String::new() }
    }

    /// `text` beside the gutter, whose first line shows `mark`.
    fn entry(&self, mark: (&str, Style), text: &str, style: Option<Style>, out: &mut String) {
        for (number, line) in text.split('\n').enumerate() {
            let (symbol, symbol_style) = if number == 0 { mark } else { BAR };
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

const BAR: (&str, Style) = ("│", Style::Dim);
const DONE: (&str, Style) = ("◇", Style::Green);
const FAILED: (&str, Style) = ("■", Style::Red);

impl Layout for Screen {
    fn draw(&mut self, event: Event<'_>, out: &mut String) {
        if !matches!(event, Event::Text(_) | Event::Raw(_)) {
            self.finish(out);
        }
        match event {
            Event::Title(title) => self.entry(("┌", Style::Dim), title, Some(Style::Bold), out),
            Event::Summary { title, rows } => {
                self.entry(BAR, "", None, out);
                self.entry(DONE, title, Some(Style::Bold), out);
                for (key, value) in rows {
                    self.entry(BAR, &format!("  {key}: {value}"), None, out);
                }
                self.entry(BAR, "", None, out);
            }
            Event::Status(tone, message) => {
                let mark = match tone {
                    Level::Info => ("●", Style::Blue),
                    Level::Success => ("◆", Style::Green),
                    Level::Warning => ("▲", Style::Yellow),
                };
                self.entry(mark, &format!("{}{message}", self.prefix), None, out);
            }
            Event::TaskStarted(title) => self.entry(("◌", Style::Dim), title, None, out),
            Event::TaskEnded { title, ending, details, took } => {
                for detail in details {
                    self.entry(BAR, &format!("  {detail}"), Some(Style::Dim), out);
                }
                let mark = if ending == Ending::Done { DONE } else { FAILED };
                self.entry(mark, &ending.line(title, took), None, out);
            }
            Event::Text(text) => {
                self.pending.push_str(text);
                if let Some(end) = self.pending.rfind('\n') {
                    self.entry(BAR, &self.pending[..end], None, out);
                    self.pending.drain(..=end);
                }
                if self.pending.len() > MAX_PENDING_BYTES {
                    self.finish(out);
                }
            }
            Event::ToolCall { name, args } => {
                self.entry(BAR, &format!("{name}({args})"), Some(Style::Dim), out);
            }
            Event::Raw(line) => out.extend([&without_control_codes(line), "\n"]),
            Event::Failure(_) => {}
        }
    }

    fn finish(&mut self, out: &mut String) {
        let line = std::mem::take(&mut self.pending);
        if !line.is_empty() {
            self.entry(BAR, &line, None, out);
        }
    }
}
