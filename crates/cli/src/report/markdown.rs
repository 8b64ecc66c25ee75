//! Reports as GitHub-flavoured Markdown, for a CI job's summary.

use sandcastle_core::events::history::RunSummary;
use sandcastle_core::events::markdown::{escape, fenced};
use sandcastle_core::events::sanitize::truncated;

use super::{Group, Report, RunDetail, RunReport, Step, TaskReport};
use crate::requests::SHORT_ID_LENGTH;
use crate::text;

/// GitHub drops a summary that is over 1 MiB.
const MAX_ITEMS: usize = 200;

pub fn overview(report: &Report, program: &str, lists_all: bool) -> String {
    let limit = if lists_all { usize::MAX } else { MAX_ITEMS };
    let headline = if report.runs.is_empty() { "No runs.".into() } else { report.headline() };
    let mut parts = vec!["## Sandcastle".into(), headline.replace('$', r"\$")];
    let more = |count: usize| (count > limit).then(|| format!("And {} more.", count - limit));

    let runs = report.runs_in(Group::NeedsYou);
    let (stuck, tasks) = report.split_tasks();
    let count = report.questions.len() + stuck.len() + runs.len() + report.rescued.len();
    parts.extend((count > 0).then(|| format!("### Needs you ({count})")));
    let questions = report.questions.iter().map(|request| {
        let id = format!("{:.SHORT_ID_LENGTH$}", request.id);
        let command = format!("{program} {}", text::command(["answer", &id]));
        let heading = format!("#### {} in {}", escape(&request.key), escape(&request.workflow));
        let question = escape(&text::first_line(&request.question.question));
        [heading, question, steps(&[Step { label: "Answer", command }])].join("\n\n")
    });
    let rescued = report.rescued.iter().map(|it| {
        format!("#### Work was saved on {}\n\n{}", escape(&it.branch), steps(&it.next_steps))
    });
    let stuck = stuck.iter().map(|TaskReport { task, next_steps }| {
        let heading =
            format!("#### Task {}: {}", escape(&task.id), escape(&text::first_line(&task.title)));
        let reason = escape(&text::first_line(task.reason.as_deref().unwrap_or_default()));
        [heading, reason, steps(next_steps)].join("\n\n")
    });
    let runs = runs.into_iter().map(needs_you);
    parts.extend(questions.chain(stuck).chain(runs).chain(rescued).take(limit));
    parts.extend(more(count));
    if !tasks.is_empty() {
        let row = |task: &TaskReport| {
            format!("\n| {} |", task.row().map(|cell| escape(&cell)).join(" | "))
        };
        let head = "| Task | Title | State | Runs | Cost | Note |\n|---|---|---|---|--:|---|";
        parts.push(format!("### Tasks ({})", tasks.len()));
        parts.push(head.to_owned() + &String::from_iter(tasks.iter().take(limit).map(row)));
        parts.extend(more(tasks.len()));
    }

    for (group, title) in [(Group::Working, "Working"), (Group::Done, "Done")] {
        let runs = report.runs_in(group);
        if !runs.is_empty() {
            parts.push(format!("### {title} ({})", runs.len()));
            parts.push(table(runs.iter().take(limit).map(|it| &*it.run)));
            parts.extend(more(runs.len()));
        }
    }
    parts.join("\n\n") + "\n"
}

pub fn detail(detail: &RunDetail) -> String {
    let RunReport { run, needs_you, next_steps, .. } = &detail.report;
    let mut parts = vec![format!("## {}", escape(run.label())), table([&**run].into_iter())];
    parts.extend(detail.error.as_ref().or(run.reason.as_ref()).map(|it| fenced("text", it)));
    parts.extend(needs_you.iter().flat_map(|why| [escape(why), steps(next_steps)]));
    let commits = detail.commit_details.iter().take(MAX_ITEMS);
    let commits =
        String::from_iter(commits.map(|it| format!("\n- {:.10} {}", it.sha, escape(&it.subject))));
    parts.extend((!commits.is_empty()).then(|| format!("### Commits\n{commits}")));
    if let Some(check) = detail.checks.last() {
        parts
            .push(format!("### The last check {}", if check.passed { "passed" } else { "failed" }));
        parts.push(fenced("text", &format!("$ {}\n{}", check.command, check.output)));
    }
    parts.join("\n\n") + "\n"
}

fn needs_you(RunReport { run, needs_you, next_steps, .. }: &RunReport) -> String {
    let heading = format!("#### {}: {} (`{}`)", escape(run.label()), text::state(run), run.id);
    let reason = run.reason.as_deref().map(text::first_line);
    let refused = Vec::from_iter(run.refused.iter().map(ToString::to_string));
    let lines = reason.iter().chain(&refused).chain(needs_you).map(|line| escape(line));
    Vec::from_iter([heading].into_iter().chain(lines).chain([steps(next_steps)])).join("\n\n")
}

fn table<'a>(runs: impl Iterator<Item = &'a RunSummary>) -> String {
    let rows = runs.map(|run| {
        let (name, branch) = (escape(&truncated(run.label(), 100)), escape(&run.branch));
        let (state, took, commits) = (text::state(run), text::time_taken(run), run.commits.len());
        let cost = run.cost_usd.map(|usd| format!("\\{}", text::dollars(usd))).unwrap_or_default();
        format!("\n| `{}` | {name} | {state} | {took} | {commits} | {cost} | {branch} |", run.id)
    });
    let head =
        "| Run | Name | State | Took | Commits | Cost | Branch |\n|---|---|---|--:|--:|--:|---|";
    head.to_owned() + &String::from_iter(rows)
}

fn steps(steps: &[Step]) -> String {
    let lines = steps.iter().map(|it| format!("# {}\n{}", it.label, text::line(&it.command)));
    fenced("sh", &Vec::from_iter(lines).join("\n"))
}
