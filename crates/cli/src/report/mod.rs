//! What happened in a repository, and what needs a person: the data behind `sandcastle report` and
//! the dashboard.

mod detail;
pub mod markdown;
mod next_steps;
mod period;
mod tasks;
pub mod terminal;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use sandcastle_core::cancel::blocking;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::history::{History, HistoryReader, Outcome, RunSummary};
use sandcastle_core::events::{Spend, plural};
use sandcastle_core::git::Repo;
use sandcastle_core::prompt::dotenv;
use sandcastle_core::run::Caller;
use sandcastle_core::run::reporting::run_history;
use sandcastle_core::secrets;
use sandcastle_core::workflow::RequestSummary;
use serde::{Serialize, Serializer};

pub use self::detail::RunDetail;
#[cfg(feature = "testing")]
pub use self::detail::{CheckResult, PhaseSpan};
use self::next_steps::Inspector;
pub use self::next_steps::{RescuedBranch, Step};
pub use self::period::Period;
pub use self::tasks::TaskReport;
use crate::project::{self, Project};
use crate::requests::StoredRequests;
use crate::{runs, text};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct Report {
    pub version: u32,
    /// Absent for the whole history.
    #[cfg_attr(feature = "testing", ts(type = "string", optional))]
    pub since: Option<Timestamp>,
    pub totals: Totals,
    /// Newest first.
    pub runs: Vec<RunReport>,
    /// How many recorded runs are left out, for being older.
    pub older_runs: usize,
    /// A backlog's, those that need a person first.
    pub tasks: Vec<TaskReport>,
    pub questions: Vec<RequestSummary>,
    pub rescued: Vec<RescuedBranch>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Totals {
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Of runs alone, without tasks, questions and rescued branches.
    pub needs_you: usize,
    pub commits: usize,
    #[serde(flatten)]
    pub spent: Spend,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct RunReport {
    #[serde(flatten, serialize_with = "serialize_shared")]
    pub run: Arc<RunSummary>,
    /// Why a person should look at the run, as the repository is now.
    pub needs_you: Option<String>,
    pub next_steps: Vec<Step>,
    /// Whether it failed or was cut short with work that is still unmerged.
    #[serde(skip)]
    has_unsaved_work: bool,
}

fn serialize_shared<S: Serializer>(run: &Arc<RunSummary>, to: S) -> Result<S::Ok, S::Error> {
    RunSummary::serialize(run, to)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    NeedsYou,
    Working,
    Done,
}

impl RunReport {
    pub fn group(&self) -> Group {
        match (&self.needs_you, self.run.outcome) {
            (Some(_), _) => Group::NeedsYou,
            (_, Outcome::Running) => Group::Working,
            _ => Group::Done,
        }
    }
}

impl Report {
    pub fn runs_in(&self, group: Group) -> Vec<&RunReport> {
        self.runs.iter().filter(|run| run.group() == group).collect()
    }

    /// Those that need a person, and the others.
    pub fn split_tasks(&self) -> (&[TaskReport], &[TaskReport]) {
        self.tasks.split_at(self.tasks.partition_point(TaskReport::needs_you))
    }

    /// Such as `30 runs: 26 landed, 4 failed. 41 commits, $12.30, 4.1M tokens.`
    fn headline(&self) -> String {
        let Totals { outcomes, commits, spent, .. } = &self.totals;
        let counts = outcomes.iter().map(|(outcome, count)| format!("{count} {}", outcome.name()));
        let figures = [plural(*commits, "commit")].into_iter().chain(spent.figures());
        let (counts, figures) = (Vec::from_iter(counts), Vec::from_iter(figures));
        format!(
            "{}: {}. {}.",
            plural(self.runs.len(), "run"),
            counts.join(", "),
            figures.join(", ")
        )
    }
}

/// Makes reports of one repository. Each after the first reads only what is new.
pub struct ReportSource {
    pub repo: Arc<Repo>,
    pub history: History,
    /// How the user starts this program, for the commands that it suggests.
    pub program: String,
    reader: Arc<Mutex<HistoryReader>>,
}

impl ReportSource {
    pub async fn open(caller: &Caller) -> Result<Self> {
        let repo = project::open_repo(caller).await?;
        // Records are redacted already, but a commit's subject or diff may hold a secret.
        let env_file = Project::find(&repo).await?.config_root.join(".sandcastle/.env");
        dotenv::load(&env_file, &caller.host).await.inspect(secrets::register).ok();
        let history = run_history(&repo)?;
        let reader = Arc::new(Mutex::new(HistoryReader::new(history.clone())));
        Ok(Self { repo, history, program: text::own_command(&caller.host), reader })
    }

    fn own_step<const N: usize>(&self, label: &'static str, args: [&str; N]) -> Step {
        Step { label, command: format!("{} {}", self.program, text::command(args)) }
    }

    /// Newest first.
    pub async fn runs(&self) -> Result<Vec<Arc<RunSummary>>> {
        let reader = Arc::clone(&self.reader);
        blocking(move || Ok(reader.lock().runs())).await
    }

    pub async fn report(&self, period: Period) -> Result<Report> {
        let (all, stored) = tokio::join!(self.runs(), StoredRequests::read(&self.repo.host, None));
        let (all, StoredRequests { requests: mut questions, unreadable, .. }) = (all?, stored?);
        questions.retain(|request| request.is_open);
        let (since, mut inspector) = (period.start(&all), Inspector::new(self, &all).await?);
        let (mut runs, mut totals) = (Vec::new(), Totals::default());
        for run in &all {
            let is_within = run.ended_at.zip(since).is_none_or(|(end, start)| end >= start);
            if !is_within && period != Period::Latest {
                continue;
            }
            let report = inspector.inspect(run).await?;
            if is_within || report.has_unsaved_work {
                totals.add(&report);
                runs.push(report);
            }
        }
        let (older_runs, rescued) = (all.len() - runs.len(), inspector.rescued_branches().await?);
        let warnings = unreadable.into_iter().map(|error| error.message).collect();
        let tasks = TaskReport::read_all(self, since).await?;
        Ok(Report {
            version: 1,
            since,
            totals,
            runs,
            older_runs,
            tasks,
            questions,
            rescued,
            warnings,
        })
    }

    /// Of the run that has `wanted` as its id or name.
    pub async fn detail(&self, wanted: &str) -> Result<RunDetail> {
        let all = self.runs().await?;
        let run = runs::find_recorded(&all, wanted).ok_or_else(|| {
            let problem = format!("No recorded run has the id or name \"{}\"", text::line(wanted));
            Error::plain(problem + ". `sandcastle report --since all` lists them.")
        })?;
        let mut inspector = Inspector::new(self, &all).await?;
        let mut detail = RunDetail::read(self, inspector.inspect(run).await?).await?;
        if inspector.is_newest(run) && inspector.is_in_dialogue(run) {
            detail.questions = StoredRequests::read(&self.repo.host, None).await?.requests;
            detail.questions.retain(|it| it.is_open && Some(&it.key) == run.name.as_ref());
        }
        Ok(detail)
    }
}

impl Totals {
    fn add(&mut self, RunReport { run, needs_you, .. }: &RunReport) {
        *self.outcomes.entry(run.outcome).or_default() += 1;
        self.needs_you += usize::from(needs_you.is_some());
        self.commits += run.commits.len();
        self.spent = self.spent + Spend { usage: run.total_usage, usd: run.cost_usd };
    }
}
