//! What `clean` prints: each removal as it happens, then what was kept and why.

use sandcastle_core::error::Result;
use sandcastle_core::events::Style;
use sandcastle_core::run::Caller;

use crate::ui::{progress, text};

pub struct CleanSummary<'a> {
    caller: &'a Caller,
    dry_run: bool,
    removed: usize,
    pub failed: usize,
    kept: Vec<String>,
}

impl<'a> CleanSummary<'a> {
    pub fn new(caller: &'a Caller, dry_run: bool) -> Self {
        Self { caller, dry_run, removed: 0, failed: 0, kept: Vec::new() }
    }

    /// Awaits `removal`, unless this is a dry run, and records the result.
    pub async fn remove(&mut self, item: &str, removal: impl Future<Output = Result<()>>) {
        let result = match self.dry_run {
            true => Ok(()),
            false => progress::show(self.caller, &format!("Removing {item}"), removal).await,
        };
        self.record(item, result);
    }

    pub fn record(&mut self, item: &str, removal: Result<()>) {
        let item = text::line(item);
        if let Err(error) = removal {
            self.failed += 1;
            let reason = text::lines(&error.message);
            self.caller.console.err(format!("Could not remove {item}: {reason}\n"));
        } else {
            self.removed += 1;
            self.print(Style::Green, if self.dry_run { "Would remove" } else { "Removed" }, &item);
        }
    }

    pub fn keep(&mut self, item: &str, reason: impl ToString) {
        self.kept.push(text::line(&format!("{item}: {}", reason.to_string().replace('\n', " "))));
    }

    /// Returns the exit code.
    pub fn finish(self) -> i32 {
        if self.removed + self.failed == 0 {
            self.caller.console.out("Nothing to remove.\n".into());
        }
        for line in &self.kept {
            self.print(Style::Yellow, if self.dry_run { "Would keep" } else { "Kept" }, line);
        }
        i32::from(self.failed > 0)
    }

    fn print(&self, style: Style, verb: &str, rest: &str) {
        let console = &self.caller.console;
        console.out(format!("{} {rest}\n", style.paint(verb, console.has_colour())));
    }
}
