//! Reports as text for a terminal.

use std::collections::BTreeSet;
use std::fmt::Write;

use jiff::Timestamp;
use sandcastle_core::backlog::TaskOutcome;
use sandcastle_core::events::history::{Outcome, RunSummary};
use sandcastle_core::events::sanitize::truncated;
use sandcastle_core::events::{AgentWork, Phase, Spend, Style, abbreviated_list, plural};
use sandcastle_core::run::Caller;

use super::{Group, Report, RunDetail, RunReport, Step, TaskReport};
use crate::requests::SHORT_ID_LENGTH;
use crate::text::{self, Clock};

/// How many items of each list fit on a screen together.
const MAX_NEEDING: usize = 5;
const MAX_ROWS: usize = 10;

pub struct TerminalReport<'a> {
    caller: &'a Caller,
    program: &'a str,
    clock: Clock,
    out: String,
}

impl<'a> TerminalReport<'a> {
    pub fn new(caller: &'a Caller, program: &'a str) -> Self {
        Self { caller, program, clock: Clock::new(&caller.host), out: String::new() }
    }

    pub fn overview(mut self, report: &Report, lists_all: bool) -> String {
        let limit = |max| if lists_all { usize::MAX } else { max };
        let since = report.since.map(|time| format!("Since {}, ", self.clock.show(time)));
        match (report.runs.len(), report.older_runs) {
            (0, 0) => self.line(0, None, "No run has been recorded in this repository."),
            (0, _) => self.line(0, None, &format!("{}no runs.", since.unwrap_or_default())),
            _ => self.line(0, Some(Style::Bold), &(since.unwrap_or_default() + &report.headline())),
        }
        let mut hidden = self.needs_you(report, limit(MAX_NEEDING));
        let tasks = report.split_tasks().1;
        if !tasks.is_empty() {
            self.heading(&format!(
                "TASKS ({})",
                TaskOutcome::counts(tasks.iter().map(|it| it.task.outcome))
            ));
            let rows = Vec::from_iter(tasks.iter().take(limit(MAX_ROWS)).map(TaskReport::row));
            self.out +=
                &text::table(["TASK", "TITLE", "STATE", "RUNS", "COST", "NOTE"], &rows, false);
            hidden += tasks.len() - rows.len();
        }
        for (group, title) in [(Group::Working, "WORKING"), (Group::Done, "DONE")] {
            let mut runs = report.runs_in(group);
            // A task's row stands for its finished runs.
            let count = runs.len();
            runs.retain(|it| lists_all || group == Group::Working || it.run.task.is_none());
            hidden += count - runs.len().min(limit(MAX_ROWS));
            let rows =
                Vec::from_iter(runs.iter().take(limit(MAX_ROWS)).map(|it| self.row(&it.run)));
            if !rows.is_empty() {
                self.heading(&format!("{title} ({})", runs.len()));
                let head = ["ID", "NAME", "STATE", "STARTED", "TOOK", "COMMITS", "COST", "BRANCH"];
                self.out += &text::table(head, &rows, false);
            }
        }
        let refused = BTreeSet::from_iter(
            report.runs.iter().flat_map(|it| &it.run.refused).flat_map(|it| &it.allow),
        );
        if !refused.is_empty() {
            self.heading("REFUSED");
            let entries = abbreviated_list(
                &Vec::from_iter(refused.iter().map(|it| format!("{it:?}"))),
                limit(MAX_ROWS),
            );
            self.line(
                2,
                None,
                &format!("If agents need these, add them to egress.allow: {entries}"),
            );
        }
        let mut hints = Vec::new();
        hints.extend((!report.runs.is_empty()).then(|| "ID shows one run".into()));
        hints.extend((hidden > 0).then(|| format!("--all lists {hidden} more")));
        let older = plural(report.older_runs, "older run");
        hints.extend((report.older_runs > 0).then(|| format!("--since all adds {older}")));
        if !hints.is_empty() {
            self.out.push('\n');
            self.line(
                0,
                Some(Style::Dim),
                &format!("{} report {}.", self.program, hints.join("; ")),
            );
        }
        self.out
    }

    /// Returns how many items it left out.
    fn needs_you(&mut self, report: &Report, limit: usize) -> usize {
        let runs = report.runs_in(Group::NeedsYou);
        let tasks = report.split_tasks().0;
        let count = report.questions.len() + tasks.len() + runs.len() + report.rescued.len();
        if count > 0 {
            self.heading(&format!("NEEDS YOU ({count})"));
        }
        let mut places = 0..limit;
        for (request, _) in report.questions.iter().zip(&mut places) {
            let id = format!("{:.SHORT_ID_LENGTH$}", request.id);
            let (kind, key, workflow) = (request.kind, &request.key, &request.workflow);
            self.line(0, Some(Style::Yellow), &format!("{id}  {kind}  {key} in {workflow}"));
            self.line(2, None, &text::first_line(&request.question.question));
            let command = format!("{} {}", self.program, text::command(["answer", &id]));
            self.steps(&[Step { label: "Answer", command }]);
        }
        for (TaskReport { task, next_steps }, _) in tasks.iter().zip(&mut places) {
            self.line(
                0,
                Some(Style::Red),
                &format!("Task {}  {}", task.id, text::first_line(&task.title)),
            );
            task.reason
                .iter()
                .chain(&task.url)
                .for_each(|it| self.line(2, None, &text::first_line(it)));
            self.steps(next_steps);
        }
        for (RunReport { run, needs_you, next_steps, .. }, _) in runs.into_iter().zip(&mut places) {
            self.title(run);
            run.reason.iter().for_each(|reason| self.line(2, None, &text::first_line(reason)));
            run.refused.iter().take(3).for_each(|it| self.line(2, None, &it.to_string()));
            needs_you.iter().for_each(|why| self.line(2, None, why));
            self.steps(next_steps);
        }
        for (rescued, _) in report.rescued.iter().zip(&mut places) {
            self.line(0, Some(Style::Yellow), &format!("Work was saved on {}", rescued.branch));
            self.steps(&rescued.next_steps);
        }
        count.saturating_sub(limit)
    }

    pub fn detail(mut self, detail: &RunDetail, last_output: &str) -> String {
        let RunReport { run, needs_you, next_steps, .. } = &detail.report;
        self.title(run);
        let spent = Spend { usage: run.total_usage, usd: run.cost_usd }.figures();
        for (label, value) in [
            ("Task", run.title.clone()),
            ("Agent", Some(format!("{} in {}", run.agent, run.sandbox))),
            ("Agents", run.agents.as_deref().filter(|all| all.len() > 1).map(describe_agents)),
            ("Branch", Some(run.branch.clone())),
            ("Pull req.", run.pull_request.as_ref().map(|it| it.url.clone())),
            ("Spent", Some(spent.join(", "))),
            ("Session", run.session_id.clone()),
            ("Worktree", run.worktree.as_ref().map(|path| text::path(self.caller, path))),
            ("Log", Some(format!("{} logs {}", self.program, run.id))),
        ] {
            if let Some(value) = value.filter(|it| !it.is_empty()) {
                self.line(2, None, &format!("{label:<10}{value}"));
            }
        }
        if let Some(why) = needs_you {
            self.heading("NEEDS YOU");
            self.line(2, None, why);
            self.steps(&Vec::from_iter(
                next_steps.iter().filter(|it| it.label != "See why").cloned(),
            ));
        }
        self.block("WHY", detail.error.as_ref().or(run.reason.as_ref()).map_or("", |it| it));
        self.timeline(detail);
        let commits =
            detail.commit_details.iter().map(|it| format!("{:.10}  {}\n", it.sha, it.subject));
        self.block("COMMITS", &String::from_iter(commits));
        if let Some(check) = detail.checks.last() {
            let verdict = if check.passed { "PASSED" } else { "FAILED" };
            let output = text::last_lines(&check.output, MAX_ROWS);
            self.block(
                &format!("LAST CHECK: {verdict}"),
                &format!("$ {}\n{output}", check.command),
            );
        }
        self.block("REFUSED", &String::from_iter(run.refused.iter().map(|it| format!("{it}\n"))));
        self.block("NOTICES", &detail.notices.join("\n"));
        self.block("THE AGENT'S LAST OUTPUT", text::last_lines(last_output, MAX_ROWS));
        self.out
    }

    fn timeline(&mut self, detail: &RunDetail) {
        let rows = detail.timeline.iter().map(|span| {
            let took = span.end.unwrap_or_else(Timestamp::now).duration_since(span.start);
            let (start, phase) = (self.clock.show(span.start), span.phase.name());
            let is_first_of_many =
                span.phase == Phase::Starting && detail.report.run.iterations > 1;
            let iteration = is_first_of_many.then(|| format!("  iteration {}", span.iteration));
            format!(
                "{start}  {phase:<12}{:>6}{}\n",
                text::duration(took),
                iteration.unwrap_or_default()
            )
        });
        self.block("TIMELINE", &String::from_iter(rows));
    }

    fn title(&mut self, run: &RunSummary) {
        let [id, name, state, started, took, _, cost, _] = self.row(run);
        let style = match run.outcome {
            Outcome::Failed | Outcome::Died => Style::Red,
            Outcome::Stopped => Style::Yellow,
            Outcome::Running => Style::Blue,
            Outcome::Landed | Outcome::Finished => Style::Green,
        };
        let cost = run.cost_usd.map(|_| format!(", {cost}")).unwrap_or_default();
        self.line(0, Some(style), &format!("{id}  {state}  {name}  ({started}, {took}{cost})"));
    }

    fn row(&self, run: &RunSummary) -> [String; 8] {
        [
            run.id.to_string(),
            truncated(run.label(), 32),
            text::state(run).into(),
            self.clock.show(run.started_at),
            text::time_taken(run),
            run.commits.len().to_string(),
            run.cost_usd.map_or("-".into(), text::dollars),
            run.branch.clone(),
        ]
    }

    fn steps(&mut self, steps: &[Step]) {
        for Step { label, command } in steps {
            self.line(2, None, &format!("{:<15}{command}", format!("{label}:")));
        }
    }

    fn block(&mut self, title: &str, body: &str) {
        if !body.trim().is_empty() {
            self.heading(title);
            // Indented, so that an agent's text can't pass for a heading of ours.
            text::lines(body)
                .lines()
                .for_each(|line| self.line(2, None, &line.replace('\t', "    ")));
        }
    }

    fn heading(&mut self, title: &str) {
        self.out.push('\n');
        self.line(0, Some(Style::Bold), title);
    }

    /// All text but the tables' passes through here, and loses its control codes.
    fn line(&mut self, indent: usize, style: Option<Style>, text: &str) {
        let (text, colour) = (text::line(text), self.caller.console.has_colour());
        let text = style.map(|style| style.paint(&text, colour)).unwrap_or(text);
        writeln!(self.out, "{}", format!("{:indent$}{text}", "").trim_end()).ok();
    }
}

/// Such as `claude-code (2 commits, usage-limit), then codex (1 commit)`.
fn describe_agents(agents: &[AgentWork]) -> String {
    let describe = |AgentWork { name, commits, stopped_by, .. }: &AgentWork| {
        let reason = String::from_iter(stopped_by.map(|reason| format!(", {}", reason.name())));
        format!("{name} ({}{reason})", plural(commits.len(), "commit"))
    };
    Vec::from_iter(agents.iter().map(describe)).join(", then ")
}
