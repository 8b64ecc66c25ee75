//! `sandcastle report`: what happened, and what needs a person.

use sandcastle_core::error::Result;
use sandcastle_core::events::{EventKind, Renderer};
use sandcastle_core::run::Caller;
use serde_json::json;

use crate::report::terminal::TerminalReport;
use crate::report::{Period, ReportSource, RunDetail, markdown};
use crate::text;

/// Show what the runs did, and what needs you
///
/// By default it covers the last 24 hours in which anything ran, and any older run
/// that failed or was cut short with work that is still unmerged.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct ReportCommand {
    /// Show one run in detail, by its id or name
    run: Option<String>,
    /// Such as 12h, 7d, 22:00, 2030-01-31, yesterday or all
    #[arg(long, value_name = "WHEN", conflicts_with = "run")]
    since: Option<String>,
    /// List every run of that time, and not only what fits a screen
    #[arg(short, long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, as for a CI job's summary
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

impl ReportCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let period = Period::parse(self.since.as_deref(), &caller.host)?;
        let source = ReportSource::open(caller).await?;
        let terminal = TerminalReport::new(caller, &source.program);
        if let Some(wanted) = &self.run {
            let detail = source.detail(wanted).await?;
            caller.console.out(match (self.json, self.markdown) {
                (true, _) => text::json(&json!({ "version": 1, "runs": [detail] }))?,
                (_, true) => markdown::detail(&detail),
                _ => terminal.detail(&detail, &last_output(&source, &detail)),
            });
            return Ok(0);
        }
        let report = source.report(period).await?;
        let is_off = (source.history.days == 0).then_some(NO_HISTORY);
        for warning in report.warnings.iter().map(String::as_str).chain(is_off) {
            caller.console.err(text::line(warning) + "\n");
        }
        caller.console.out(match (self.json, self.markdown) {
            (true, _) => text::json(&report)?,
            (_, true) => markdown::overview(&report, &source.program, self.all),
            _ => terminal.overview(&report, self.all),
        });
        Ok(0)
    }
}

const NO_HISTORY: &str = "Runs are not being recorded, since git's sandcastle.historyDays is 0.";

/// The end of the agent's text and tool calls, as its log has them.
fn last_output(source: &ReportSource, detail: &RunDetail) -> String {
    let (mut renderer, mut output) = (Renderer::for_log(&source.repo.host), String::new());
    let record = source.history.record(detail.report.run.id);
    for event in record.into_iter().flat_map(|record| record.page_before(None).events) {
        match event.kind {
            EventKind::Stream(_) => renderer.render(&event.kind, &mut output),
            _ => renderer.layout.end_line(&mut output),
        }
    }
    output
}
