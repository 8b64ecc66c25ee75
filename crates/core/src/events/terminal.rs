//! The terminal's layout. It only appends, so parallel runs and pipes can share it.

use super::console::Style;
use super::event::Level;
use super::render::{Entry, Layout};
use super::sanitize::without_control_codes;

/// An unfinished line of the agent's is shown anyway once it is this long.
const MAX_PENDING_BYTES: usize = 16 * 1024;

/// The marker in the left margin of most lines.
const BAR: (&str, Style) = ("│", Style::Dim);

#[derive(Default)]
pub struct TerminalLayout {
    colour: bool,
    /// The run's name, before each message, to tell parallel runs apart.
    prefix: String,
    /// The agent's unfinished line.
    pending: String,
}

impl TerminalLayout {
    pub fn new(colour: bool) -> Self {
        Self { colour, ..Self::default() }
    }

    fn agent_text(&mut self, chunk: &str, out: &mut String) {
        self.pending.push_str(chunk);
        if let Some(end) = self.pending.rfind('\n') {
            self.lines(BAR, &self.pending[..end], None, out);
            self.pending.drain(..=end);
        }
        if self.pending.len() > MAX_PENDING_BYTES {
            self.end_line(out);
        }
    }

    /// Writes `text` with `marker` beside its first line, and a bar beside the others.
    fn lines(&self, marker: (&str, Style), text: &str, style: Option<Style>, out: &mut String) {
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
    fn write(&mut self, entry: Entry, text: &str, out: &mut String) {
        let marker = match entry {
            Entry::Text => return self.agent_text(text, out),
            Entry::Raw => return out.extend([&without_control_codes(text), "\n"]),
            Entry::FileOnly => return,
            Entry::Title | Entry::RunName => ("┌", Style::Dim),
            Entry::Message(Level::Info) => ("●", Style::Blue),
            Entry::Message(Level::Success) => ("◆", Style::Green),
            Entry::Message(Level::Warning) => ("▲", Style::Yellow),
            Entry::StepStarted => ("◌", Style::Dim),
            Entry::StepDone | Entry::Summary => ("◇", Style::Green),
            Entry::StepFailed => ("■", Style::Red),
            Entry::Detail => BAR,
        };
        self.end_line(out);
        if let Entry::RunName = entry {
            self.prefix = format!("[{text}] ");
        }
        match entry {
            Entry::Title | Entry::RunName => self.lines(marker, text, Some(Style::Bold), out),
            Entry::Summary => {
                let (heading, rows) = text.split_once('\n').unwrap_or((text, ""));
                self.lines(BAR, "", None, out);
                self.lines(marker, heading, Some(Style::Bold), out);
                self.lines(BAR, &format!("{rows}\n"), None, out);
            }
            Entry::Message(_) => self.lines(marker, &format!("{}{text}", self.prefix), None, out),
            Entry::Detail => self.lines(marker, text, Some(Style::Dim), out),
            _ => self.lines(marker, text, None, out),
        }
    }

    fn end_line(&mut self, out: &mut String) {
        let line = std::mem::take(&mut self.pending);
        if !line.is_empty() {
            self.lines(BAR, &line, None, out);
        }
    }
}
