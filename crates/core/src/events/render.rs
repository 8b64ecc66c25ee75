//! The wording of events, which the log file and the terminal share.

use std::sync::Arc;

use super::event::{EventKind, Level, RetryReason, RunInfo, StreamEvent};
use crate::process::{Host, time_zone};

/// An event in words, before it is laid out.
#[derive(Clone, Copy)]
pub enum LogEntry<'a> {
    Title {
        run_name: Option<&'a str>,
    },
    Summary {
        title: &'a str,
        rows: &'a [(&'a str, &'a str)],
    },
    Message(Level, &'a str),
    StepStarted(&'a str),
    StepEnded {
        line: &'a str,
        succeeded: bool,
        details: &'a [String],
    },
    Text(&'a str),
    ToolCall {
        name: &'a str,
        args: &'a str,
    },
    Raw(&'a str),
    /// A notice is on stderr already, and a failure is for whoever catches the error to print.
    FileOnly(&'a str),
}

pub trait Layout: Send {
    fn write(&mut self, entry: LogEntry<'_>, out: &mut String);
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

    pub fn render(&mut self, event: &EventKind, out: &mut String) {
        let DisplayOptions { verbose, show_summary } = self.options;
        let mut write = |entry: LogEntry<'_>| match entry {
            LogEntry::Summary { .. } if !show_summary => {}
            LogEntry::Raw(_) if !verbose => {}
            entry => self.layout.write(entry, out),
        };
        match event {
            EventKind::Stream(StreamEvent::Raw { line }) => write(LogEntry::Raw(line)),
            EventKind::Stream(StreamEvent::Text { message }) => write(LogEntry::Text(message)),
            EventKind::Stream(StreamEvent::ToolCall { name, formatted_args }) => {
                write(LogEntry::ToolCall { name, args: formatted_args });
            }
            EventKind::RunStarted { run, max_iterations, .. } => {
                self.max_iterations = max_iterations.map_or("inf".into(), |max| max.to_string());
                let [agent, sandbox, branch] = summary_rows(run);
                let rows = &[agent, sandbox, ("Max iterations", &self.max_iterations), branch];
                write(LogEntry::Title { run_name: run.name.as_deref() });
                write(LogEntry::Summary { title: "Sandcastle Run", rows });
            }
            EventKind::InteractiveStarted(run) => {
                write(LogEntry::Title { run_name: run.name.as_deref() });
                write(LogEntry::Summary { title: "Interactive Session", rows: &summary_rows(run) });
            }
            EventKind::InteractiveEnded { branch, commits, exit_code } => {
                let (commits, code) = (commits.to_string(), exit_code.to_string());
                let rows = &[("Commits", &*commits), ("Branch", branch), ("Exit code", &code)];
                write(LogEntry::Summary { title: "Session Complete", rows });
            }
            EventKind::IterationStarted { iteration, is_correction: false } => {
                let text = format!("Iteration {iteration}/{}", self.max_iterations);
                write(LogEntry::Message(Level::Info, &text));
            }
            EventKind::StepStarted { title } => write(LogEntry::StepStarted(title)),
            &EventKind::StepEnded { ref title, succeeded, ref details, duration_ms } => {
                let result = if succeeded { "done" } else { "failed" };
                let line = &format!("{title} {result} ({:.1}s)", duration_ms as f64 / 1000.0);
                write(LogEntry::StepEnded { line, succeeded, details });
            }
            EventKind::AgentStarted => write(LogEntry::Message(Level::Success, "Agent started")),
            EventKind::AgentStopped => write(LogEntry::Message(Level::Info, "Agent stopped")),
            EventKind::WaitingToRetry { reason, until, duration_ms } => {
                let reason = match reason {
                    RetryReason::UsageLimit => "Usage limit reached",
                    RetryReason::Overloaded => "The API is overloaded",
                };
                let seconds = duration_ms.div_ceil(1000);
                let until = until.to_zoned(time_zone(&self.host)).strftime("%Y-%m-%d %H:%M:%S %:z");
                let text = format!("{reason}. Waiting {seconds}s, until {until}, to retry.");
                write(LogEntry::Message(Level::Warning, &text));
            }
            EventKind::Message { level, text } => write(LogEntry::Message(*level, text)),
            EventKind::Notice { text } | EventKind::RunEnded { error: Some(text), .. } => {
                write(LogEntry::FileOnly(text))
            }
            _ => {}
        }
    }
}

fn summary_rows(run: &RunInfo) -> [(&str, &str); 3] {
    [("Agent", run.label()), ("Sandbox", &run.sandbox), ("Branch", &run.branch)]
}
