//! A backlog's tasks in a report.

use jiff::Timestamp;
use sandcastle_core::backlog::{TaskOutcome, TaskResult, TaskStore};
use sandcastle_core::cancel::blocking;
use sandcastle_core::error::Result;
use sandcastle_core::events::sanitize::truncated;
use serde::Serialize;

use super::{ReportSource, Step};
use crate::text;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct TaskReport {
    #[serde(flatten)]
    pub task: TaskResult,
    /// Empty unless it needs a person.
    pub next_steps: Vec<Step>,
}

impl TaskReport {
    pub(super) async fn read_all(
        source: &ReportSource,
        since: Option<Timestamp>,
    ) -> Result<Vec<Self>> {
        let (store, git) =
            (TaskStore::new(&source.repo), source.repo.reader(&source.repo.checkout)?);
        let mut reports = Vec::new();
        for task in blocking(move || Ok(store.tasks(since))).await? {
            let mut next_steps = Vec::new();
            if task.outcome == TaskOutcome::NeedsHuman {
                let last_run = task.run_ids.last().map(ToString::to_string);
                next_steps.extend(last_run.map(|id| source.own_step("See why", ["report", &id])));
                if let Some(branch) = &task.branch
                    && git.tip(branch).await?.is_some()
                {
                    let command =
                        text::command(["git", "log", "-p", &format!("HEAD..{branch}"), "--"]);
                    next_steps.push(Step { label: "Review", command });
                }
                next_steps.push(source.own_step("Try again", ["retry", &task.id]));
            }
            reports.push(Self { task, next_steps });
        }
        Ok(reports)
    }

    pub fn needs_you(&self) -> bool {
        self.task.outcome == TaskOutcome::NeedsHuman
    }

    /// Its id, title, outcome, last runs, cost, and its pull request or what it waits for.
    pub fn row(&self) -> [String; 6] {
        let TaskResult { id, title, outcome, reason, run_ids, cost_usd, url, .. } = &self.task;
        let runs =
            Vec::from_iter(run_ids.iter().rev().take(2).rev().map(ToString::to_string)).join(" ");
        let runs = if run_ids.len() > 2 { format!("… {runs}") } else { runs };
        let note = url.clone().or(reason.as_deref().map(|it| truncated(&text::first_line(it), 60)));
        let (title, cost) =
            (truncated(&text::first_line(title), 40), cost_usd.map_or("-".into(), text::dollars));
        [id.clone(), title, outcome.name().into(), runs, cost, note.unwrap_or_default()]
    }
}
