//! A backlog's progress: a line for each change, and on a terminal, a live list of running tasks.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::events::sanitize::{first_line, line};
use crate::events::{Console, Phase, Style};
use crate::forge::Task;

/// A console that keeps the live list below whatever is printed through it.
pub struct Display {
    console: Arc<dyn Console>,
    is_quiet: bool,
    is_live: bool,
    list: Mutex<LiveList>,
}

#[derive(Default)]
struct LiveList {
    rows: BTreeMap<String, Row>,
    totals: String,
}

struct Row {
    title: String,
    phase: &'static str,
    started: Instant,
}

impl Display {
    /// Runs that log to stdout would tear the list.
    pub fn new(console: Arc<dyn Console>, is_quiet: bool, runs_print: bool) -> Self {
        let is_live =
            !is_quiet && !runs_print && console.has_colour() && std::io::stdout().is_terminal();
        Self { console, is_quiet, is_live, list: Mutex::default() }
    }

    pub fn say(&self, text: &str) {
        if !self.is_quiet {
            self.log(text.into());
        }
    }

    /// Such as `landed       7  Fix the parser`, with the gist of `detail` below it.
    pub fn announce(&self, (verb, style): (&str, Style), task: &Task, detail: Option<&str>) {
        let verb = style.paint(&format!("{verb:<12}"), self.has_colour());
        let detail = String::from_iter(detail.map(|it| format!("\n{:12}{}", "", first_line(it))));
        self.say(&format!("{verb}{}  {}{detail}", line(&task.id), first_line(&task.title)));
    }

    /// `None` takes the task off the list.
    pub fn set_phase(&self, task: &Task, phase: Option<&Phase>) {
        let rows = &mut self.list.lock().rows;
        let Some(phase) = phase.map(Phase::name) else { return drop(rows.remove(&task.id)) };
        let new = || Row { title: first_line(&task.title), phase, started: Instant::now() };
        rows.entry(task.id.clone()).or_insert_with(new).phase = phase;
    }

    /// Draws the list again, with `totals` as its last line.
    pub fn refresh(&self, totals: impl FnOnce() -> String) {
        if self.is_live {
            self.list.lock().totals = totals();
            self.above_list(|| {});
        }
    }

    pub fn close(&self) {
        *self.list.lock() = LiveList::default();
        self.above_list(|| {});
    }

    /// The cursor rests at the top of the list, so a script's own output overwrites it, and is kept.
    fn above_list(&self, print: impl FnOnce()) {
        if !self.is_live {
            return print();
        }
        let list = self.list.lock();
        self.console.out("\x1b[J".into());
        print();
        let (height, width) = console::Term::stdout().size();
        let rows = list.rows.iter().take(usize::from(height).saturating_sub(3)).map(|(id, row)| {
            let seconds = row.started.elapsed().as_secs();
            format!(
                "{:<12}{}  {}:{:02}  {}",
                row.phase,
                line(id),
                seconds / 60,
                seconds % 60,
                row.title
            )
        });
        let fit = |text: String| {
            console::truncate_str(&text, usize::from(width).saturating_sub(1), "…").into_owned()
        };
        let lines = Vec::from_iter(rows.chain([list.totals.clone()]).map(fit));
        if !list.totals.is_empty() {
            self.console.out(format!(
                "\n{}\x1b[{}A\r",
                Style::Dim.paint(&lines.join("\n"), true),
                lines.len()
            ));
        }
    }
}

#[async_trait]
impl Console for Display {
    fn out(&self, text: String) {
        self.above_list(|| self.console.out(text));
    }

    fn err(&self, text: String) {
        self.above_list(|| self.console.err(text));
    }

    fn log(&self, line: String) {
        self.above_list(|| self.console.log(line));
    }

    fn has_colour(&self) -> bool {
        self.console.has_colour()
    }

    async fn flush(&self) {
        self.console.flush().await;
    }
}
