//! `sandcastle ps`: live runs, kept worktrees and other sandboxes.

use std::path::PathBuf;

use jiff::Timestamp;
use sandcastle_core::error::Result;
use sandcastle_core::events::sanitize::truncated;
use sandcastle_core::events::{Phase, RunStatus, Style, plural};
use sandcastle_core::git::{self, RemovalOptions, Repo, SkipReason};
use sandcastle_core::process::{Host, time_zone};
use sandcastle_core::run::Caller;
use sandcastle_core::run::reporting::run_registry;
use sandcastle_core::sandbox::labels::LabelledSandbox;
use sandcastle_core::state::SandboxLease;
use sandcastle_core::workflow::dialogue::DialogueRecord;
use serde::Serialize;

use crate::sandboxes::{BUILTIN_SANDBOXES, OwnerState, SandboxListing};
use crate::{progress, project, text};

/// List this repository's live runs and kept worktrees
///
/// Runs of every process are listed, with the id that `logs`, `steer` and `stop` take.
/// Below them come the worktrees and sandboxes that belong to no live run. For runs
/// that have ended, see `report`.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct PsCommand {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct PsOutput {
    version: u32,
    runs: Vec<RunStatus>,
    /// The runs whose process was killed.
    dead: Vec<RunStatus>,
    worktrees: Vec<WorktreeRow>,
    sandboxes: Vec<SandboxRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WorktreeRow {
    path: PathBuf,
    branch: Option<String>,
    in_use: bool,
    /// Why `clean` would keep the worktree.
    reason: Option<String>,
}

#[derive(Serialize)]
struct SandboxRow {
    id: String,
    sandbox: &'static str,
    owner: String,
    state: OwnerState,
}

impl PsCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        let (mut runs, mut dead) = (Vec::new(), Vec::new());
        for run in run_registry(&repo).list().await {
            if run.is_alive { &mut runs } else { &mut dead }.push(run.status);
        }
        let worktrees = progress::show(caller, "Inspecting worktrees", worktrees(&repo, &runs));
        let (worktrees, sandboxes) = tokio::join!(worktrees, sandboxes(caller, &repo, &runs));
        let output = PsOutput { version: 1, worktrees: worktrees?, sandboxes, runs, dead };
        caller.console.out(if self.json { text::json(&output)? } else { output.render(caller) });
        Ok(0)
    }
}

async fn worktrees(repo: &Repo, runs: &[RunStatus]) -> Result<Vec<WorktreeRow>> {
    let (mut rows, options) = (Vec::new(), RemovalOptions::new(DialogueRecord::reservation));
    for leftover in git::leftover_worktrees(repo).await? {
        if runs.iter().any(|run| leftover.branch.as_ref() == Some(&run.branch)) {
            continue;
        }
        let reason = leftover.skip_reason(repo, options).await;
        let (in_use, reason) = (reason == Some(SkipReason::InUse), reason.map(|it| it.to_string()));
        rows.push(WorktreeRow { path: leftover.path, branch: leftover.branch, in_use, reason });
    }
    Ok(rows)
}

/// Contacts only the providers that have a lease, so `ps` in an idle repository waits for no engine.
async fn sandboxes(caller: &Caller, repo: &Repo, runs: &[RunStatus]) -> Vec<SandboxRow> {
    let (leases, mut rows) = (SandboxLease::all(&repo.locks), Vec::new());
    for builtin in BUILTIN_SANDBOXES {
        let is_leased = leases.iter().any(|lease| lease.provider() == Some(builtin.name()));
        if !is_leased && !builtin.is_listed_offline() {
            continue;
        }
        match SandboxListing::fetch(caller, repo, builtin).await {
            Ok(Some(SandboxListing { inventory, sandboxes })) => {
                inventory.close().await;
                for (LabelledSandbox { id, owner, .. }, state) in sandboxes {
                    rows.push(SandboxRow { id, sandbox: builtin.name(), owner, state });
                }
            }
            Ok(None) => {}
            Err(error) => caller.console.err(format!(
                "Some sandboxes may be missing from the list. {}\n",
                text::line(&error.message)
            )),
        }
    }
    // A service's id extends its sandbox's.
    let ids = Vec::from_iter(runs.iter().filter_map(|run| run.sandbox_id.as_ref()));
    rows.retain(|row| {
        !ids.iter().any(|id| row.id == **id || row.id.starts_with(&format!("{id}-")))
    });
    rows
}

impl PsOutput {
    fn render(&self, caller: &Caller) -> String {
        let (colour, now) = (caller.console.has_colour(), Timestamp::now());
        let mut parts = Vec::new();
        if self.runs.is_empty() {
            parts.push("No live runs.\n".into());
        } else {
            let rows: Vec<_> = self.runs.iter().map(|run| run_row(run, now)).collect();
            let head = ["ID", "NAME", "BRANCH", "SANDBOX", "ITERATION", "AGE", "ACTIVE", "STATE"];
            parts.push(text::table(head, &rows, colour));
            let waiting = self.runs.iter().filter_map(|run| waiting_line(&caller.host, run, now));
            parts.extend(waiting.reduce(|lines, line| lines + &line));
        }
        if !self.worktrees.is_empty() {
            let mut part = Style::Bold.paint("KEPT WORKTREES", colour) + "\n";
            // A temporary branch's name and its folder's don't fit side by side.
            for WorktreeRow { path, branch, reason, .. } in &self.worktrees {
                let branch = text::line(branch.as_deref().unwrap_or("no branch"));
                let reason = text::line(reason.as_deref().unwrap_or("it holds no work"));
                part += &format!("{}\n  on {branch}: {reason}\n", text::path(caller, path));
            }
            parts.push(part);
        }
        if !self.sandboxes.is_empty() {
            let row = |it: &SandboxRow| {
                let state = match it.state {
                    OwnerState::Alive => "open",
                    OwnerState::Dead => "its owner has died",
                    OwnerState::Unknown => "its owner is unknown here",
                };
                [it.id.clone(), it.sandbox.into(), it.owner.clone(), state.into()]
            };
            let rows: Vec<_> = self.sandboxes.iter().map(row).collect();
            parts.push(text::table(["OTHER SANDBOX", "KIND", "OWNER", "STATE"], &rows, colour));
        }
        if !self.dead.is_empty() {
            let dead = plural(self.dead.len(), "run");
            parts.push(format!("{dead} died without cleaning up. Run `sandcastle clean`.\n"));
        }
        parts.join("\n")
    }
}

fn run_row(run: &RunStatus, now: Timestamp) -> [String; 8] {
    let iteration = match (run.iteration, run.max_iterations) {
        (0, _) => "-".into(),
        (number, Some(max)) => format!("{number}/{max}"),
        (number, None) => number.to_string(),
    };
    let name = truncated(run.name.as_deref().unwrap_or("-"), 32);
    let since = |time| text::duration(now.duration_since(time));
    let (age, active) = (since(run.started_at), since(run.active_at) + " ago");
    let state = run.phase.name().into();
    [run.id.clone(), name, run.branch.clone(), run.sandbox.clone(), iteration, age, active, state]
}

/// The reason for a wait is too long for a column.
fn waiting_line(host: &Host, run: &RunStatus, now: Timestamp) -> Option<String> {
    let Phase::Waiting { reason, until } = &run.phase else { return None };
    let left = until.duration_since(now);
    let format = if left.as_hours() < 12 { "%H:%M" } else { "%Y-%m-%d %H:%M" };
    let (until, left) = (until.to_zoned(time_zone(host)).strftime(format), text::duration(left));
    let reason = truncated(reason, 200);
    Some(text::line(&format!("{} waits until {until} ({left} more): {reason}", run.id)) + "\n")
}
