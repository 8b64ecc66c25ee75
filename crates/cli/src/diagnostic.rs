//! The result of one of `doctor`'s checks.

use sandcastle_core::error::Error;
use sandcastle_core::events::Style;
use serde::Serialize;

use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Possibly a problem, which does not affect the exit code.
    Warning,
    Failed,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Diagnostic {
    pub name: &'static str,
    pub status: Severity,
    pub detail: String,
    pub fix: Option<String>,
}

impl Diagnostic {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Severity::Ok, detail: detail.into(), fix: None }
    }

    pub fn warning(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Severity::Warning, ..Self::failed(name, detail, fix) }
    }

    pub fn failed(name: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { name, status: Severity::Failed, detail: detail.into(), fix: Some(fix.into()) }
    }

    /// Shows the error's first sentence as the detail, and the rest, or else `fix`, as the fix.
    pub fn from_error(name: &'static str, error: &Error, fix: impl Into<String>) -> Self {
        let message = error.message.trim();
        match message.split_once('\n').or_else(|| message.split_once(". ")) {
            Some((cause, remedy)) => Self::failed(name, cause, remedy),
            None => Self::failed(name, message, fix),
        }
    }

    pub fn render(&self, colour: bool) -> String {
        let mark = match self.status {
            Severity::Ok => Style::Green.paint("ok  ", colour),
            Severity::Warning => Style::Yellow.paint("warn", colour),
            Severity::Failed => Style::Red.paint("FAIL", colour),
        };
        let mut out = format!("{mark}  {:<10}  {}\n", self.name, text::line(&self.detail));
        for line in self.fix.iter().flat_map(|fix| fix.lines()) {
            out += &format!("{:18}{}\n", "", text::line(line));
        }
        out
    }
}
