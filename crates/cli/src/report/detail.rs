//! One run in full, from its record and the repository.

use jiff::Timestamp;
use sandcastle_core::cancel::blocking;
use sandcastle_core::error::Result;
use sandcastle_core::events::{EventKind, Phase, RunEvent};
use sandcastle_core::git::CommitInfo;
use sandcastle_core::secrets;
use sandcastle_core::workflow::RequestSummary;
use serde::Serialize;

use super::{ReportSource, RunReport};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct RunDetail {
    #[serde(flatten)]
    pub report: RunReport,
    /// The first.
    pub prompt: Option<String>,
    /// Whole, unlike `reason`.
    pub error: Option<String>,
    pub timeline: Vec<PhaseSpan>,
    pub checks: Vec<CheckResult>,
    pub notices: Vec<String>,
    /// What the agent has asked, if the run is a dialogue's latest turn.
    pub questions: Vec<RequestSummary>,
    /// Those of `commits` that the repository still has.
    pub commit_details: Vec<CommitInfo>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct PhaseSpan {
    #[serde(flatten)]
    pub phase: Phase,
    /// 0 before the first.
    pub iteration: usize,
    #[cfg_attr(feature = "testing", ts(type = "string"))]
    pub start: Timestamp,
    /// Absent while it lasts.
    #[cfg_attr(feature = "testing", ts(type = "string", optional))]
    pub end: Option<Timestamp>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct CheckResult {
    pub command: String,
    pub passed: bool,
    pub output: String,
    #[cfg_attr(feature = "testing", ts(type = "string"))]
    pub time: Timestamp,
}

impl RunDetail {
    pub(super) async fn read(source: &ReportSource, report: RunReport) -> Result<Self> {
        let shas = Vec::from_iter(report.run.commits.iter().map(|commit| commit.sha.as_str()));
        let git = source.repo.reader(&source.repo.checkout)?;
        let mut commit_details = git.describe_commits(&shas).await?;
        for CommitInfo { subject, .. } in &mut commit_details {
            *subject = secrets::redact(subject).into_owned();
        }
        let (prompt, error, timeline, checks, notices, questions) = Default::default();
        let mut detail =
            Self { report, prompt, error, timeline, checks, notices, questions, commit_details };
        let history = source.history.clone();
        blocking(move || {
            let (id, ended_at) = (detail.report.run.id, detail.report.run.ended_at);
            history.record(id).map(|record| record.scan(0, |event| detail.apply(event)));
            detail.timeline.last_mut().into_iter().for_each(|span| span.end = ended_at);
            Ok(detail)
        })
        .await
    }

    fn apply(&mut self, RunEvent { kind, time, .. }: RunEvent) {
        if let Some(phase) = Phase::of(&kind) {
            self.enter(phase, time);
        }
        match kind {
            EventKind::IterationStarted { iteration, .. } => {
                self.timeline.last_mut().into_iter().for_each(|span| span.iteration = iteration);
            }
            EventKind::Prompt { text } => drop(self.prompt.get_or_insert(text)),
            EventKind::Checked { command, passed, output } => {
                self.checks.push(CheckResult { command, passed, output, time });
            }
            EventKind::Notice { text } => self.notices.push(text),
            EventKind::RunEnded(end) => self.error = end.error,
            _ => {}
        }
    }

    fn enter(&mut self, phase: Phase, start: Timestamp) {
        let mut iteration = 0;
        if let Some(last) = self.timeline.last_mut() {
            if last.phase == phase {
                return;
            }
            (last.end, iteration) = (Some(start), last.iteration);
        }
        self.timeline.push(PhaseSpan { phase, iteration, start, end: None });
    }
}
