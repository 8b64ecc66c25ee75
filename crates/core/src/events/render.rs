//! Turning events into text: their wording, and its layout in a log file or on the terminal.

use std::sync::Arc;

use super::console::Style;
use super::event::{EventKind, Level, RetryReason, RunEnd, RunInfo, StreamEvent};
use super::sanitize::without_control_codes;
use crate::process::{Host, time_zone};

/// The role of a piece of text, which decides how it is laid out.
#[derive(Clone, Copy)]
pub enum Entry {
    Title,
    /// A title that also labels the later messages.
    RunName,
    /// A heading, then a line for each row.
    Summary,
    Message(Level),
    StepStarted,
    StepDone,
    StepFailed,
    /// A tool call, or a line about a step's result.
    Detail,
    /// A chunk of the agent's text, which may end mid-line.
    Text,
    Raw,
    /// A notice is on stderr already, and a failure is for whoever catches the error to print.
    FileOnly,
}

pub trait Layout: Send {
    fn write(&mut self, entry: Entry, text: &str, out: &mut String);
    /// Ends the agent's unfinished line, if there is one.
    fn end_line(&mut self, out: &mut String);
}

#[derive(Clone, Copy, Default)]
pub struct DisplayOptions {
    /// Whether the agent's raw lines are shown.
    pub verbose: bool,
    /// Whether the run's settings, and an interactive session's result, are listed.
    pub show_summary: bool,
}

pub struct Renderer {
    pub layout: Box<dyn Layout>,
    pub options: DisplayOptions,
    /// For its time zone.
    host: Arc<Host>,
    max_iterations: String,
}

impl Renderer {
    pub fn new(layout: impl Layout + 'static, options: DisplayOptions, host: Arc<Host>) -> Self {
        Self { layout: Box::new(layout), options, host, max_iterations: String::new() }
    }

    /// For the text that a run's log file has.
    pub fn for_log(host: &Arc<Host>) -> Self {
        let options = DisplayOptions { verbose: false, show_summary: true };
        Self::new(LogLayout::default(), options, Arc::clone(host))
    }

    pub fn render(&mut self, event: &EventKind, out: &mut String) {
        let DisplayOptions { verbose, show_summary } = self.options;
        let mut write = |entry, text: &str| match entry {
            Entry::Summary if !show_summary => {}
            Entry::Raw if !verbose => {}
            _ => self.layout.write(entry, text, out),
        };
        if let EventKind::RunStarted { run, .. } | EventKind::InteractiveStarted(run) = event {
            let entry = if run.name.is_some() { Entry::RunName } else { Entry::Title };
            write(entry, run.name.as_deref().unwrap_or("sandcastle"));
        }
        match event {
            EventKind::Stream(StreamEvent::Raw { line }) => write(Entry::Raw, line),
            EventKind::Stream(StreamEvent::Text { message }) => write(Entry::Text, message),
            EventKind::Stream(StreamEvent::ToolCall { name, formatted_args }) => {
                write(Entry::Detail, &format!("{name}({formatted_args})"));
            }
            EventKind::RunStarted { run, max_iterations, .. } => {
                self.max_iterations = max_iterations.map_or("inf".into(), |max| max.to_string());
                let row = format!("\n  Max iterations: {}", self.max_iterations);
                write(Entry::Summary, &summary("Sandcastle Run", run, &row));
            }
            EventKind::InteractiveStarted(run) => {
                write(Entry::Summary, &summary("Interactive Session", run, ""));
            }
            EventKind::InteractiveEnded { branch, commits, exit_code: code } => {
                let rows = format!("  Commits: {commits}\n  Branch: {branch}\n  Exit code: {code}");
                write(Entry::Summary, &format!("Session Complete\n{rows}"));
            }
            EventKind::IterationStarted { iteration, is_correction: false } => {
                let text = format!("Iteration {iteration}/{}", self.max_iterations);
                write(Entry::Message(Level::Info), &text);
            }
            EventKind::StepStarted { title } => write(Entry::StepStarted, title),
            EventKind::StepEnded { title, succeeded, details, duration_ms } => {
                details.iter().for_each(|detail| write(Entry::Detail, &format!("  {detail}")));
                let seconds = *duration_ms as f64 / 1000.0;
                match succeeded {
                    true => write(Entry::StepDone, &format!("{title} done ({seconds:.1}s)")),
                    false => write(Entry::StepFailed, &format!("{title} failed ({seconds:.1}s)")),
                }
            }
            EventKind::AgentStarted => write(Entry::Message(Level::Success), "Agent started"),
            EventKind::AgentStopped => write(Entry::Message(Level::Info), "Agent stopped"),
            EventKind::WaitingToRetry { reason, until, duration_ms } => {
                let reason = match reason {
                    RetryReason::UsageLimit => "Usage limit reached",
                    RetryReason::Overloaded => "The API is overloaded",
                };
                let seconds = duration_ms.div_ceil(1000);
                let until = until.to_zoned(time_zone(&self.host)).strftime("%Y-%m-%d %H:%M:%S %:z");
                let text = format!("{reason}. Waiting {seconds}s, until {until}, to retry.");
                write(Entry::Message(Level::Warning), &text);
            }
            EventKind::HandedOver { from, to, reason } => {
                let text = match reason {
                    Some(reason) => format!("{to} takes over from {from} ({}).", reason.name()),
                    None => format!("{to} takes over from {from}."),
                };
                write(Entry::Message(Level::Warning), &text);
            }
            EventKind::Message { level, text } => write(Entry::Message(*level), text),
            EventKind::Refused(refusal) => {
                write(Entry::Message(Level::Warning), &refusal.to_string())
            }
            EventKind::PullRequest(pull) => {
                write(Entry::Message(Level::Success), &format!("Pull request: {}", pull.url));
            }
            EventKind::Notice { text } => write(Entry::FileOnly, text),
            EventKind::Steered { text, delivery } => {
                write(Entry::Message(Level::Info), &format!("{}:\n{text}", delivery.describe()));
            }
            EventKind::RunEnded(RunEnd { error: Some(error), .. }) => write(Entry::FileOnly, error),
            _ => {}
        }
    }
}

fn summary(heading: &str, run: &RunInfo, extra_row: &str) -> String {
    let (agent, RunInfo { sandbox, branch, .. }) = (run.label(), run);
    format!("{heading}\n  Agent: {agent}\n  Sandbox: {sandbox}{extra_row}\n  Branch: {branch}")
}

#[derive(Default)]
pub struct LogLayout {
    is_mid_line: bool,
}

impl Layout for LogLayout {
    fn write(&mut self, entry: Entry, text: &str, out: &mut String) {
        match entry {
            Entry::Title | Entry::RunName => {}
            Entry::Text if text.is_empty() => {}
            Entry::Text => {
                out.push_str(text);
                self.is_mid_line = !text.ends_with('\n');
            }
            _ => {
                self.end_line(out);
                out.extend([text, "\n"]);
            }
        }
    }

    fn end_line(&mut self, out: &mut String) {
        if std::mem::take(&mut self.is_mid_line) {
            out.push('\n');
        }
    }
}

/// An unfinished line of the agent's is shown anyway once it is this long.
const MAX_PENDING_BYTES: usize = 16 * 1024;

/// The marker in the left margin of most lines.
const BAR: (&str, Style) = ("│", Style::Dim);

/// It only appends, so parallel runs and pipes can share the terminal.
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
