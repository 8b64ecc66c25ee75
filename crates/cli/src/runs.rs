//! Finding a run by the id or name that the user gave.

use std::sync::Arc;
use std::time::Duration;

use sandcastle_core::cancel::blocking;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::history::{HistoryReader, RunSummary};
use sandcastle_core::events::{RegisteredRun, RunId, RunStatus};
use sandcastle_core::git::Repo;
use sandcastle_core::run::reporting::{run_history, run_registry};

use crate::text;

pub async fn live(repo: &Repo) -> impl Iterator<Item = RegisteredRun> + use<> {
    run_registry(repo).list().await.into_iter().filter(|run| run.is_alive)
}

/// The run whose id or name is `wanted`. A live one is preferred to those that have died.
pub async fn find(repo: &Repo, wanted: &str) -> Result<Option<RegisteredRun>> {
    let mut runs = run_registry(repo).list().await;
    if let Some(at) = runs.iter().position(|run| run.status.id == wanted) {
        return Ok(Some(runs.swap_remove(at)));
    }
    runs.retain(|run| run.status.name.as_deref() == Some(wanted));
    let (live, mut dead): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.is_alive);
    let named = format!(" named \"{}\"", text::line(wanted));
    Ok(at_most_one(live, &named)?.or(dead.pop()))
}

/// Like [`find`], but fails, and says so if the run has ended.
pub async fn find_unfinished(repo: &Repo, wanted: &str) -> Result<RegisteredRun> {
    if let Some(run) = find(repo, wanted).await? {
        return Ok(run);
    }
    let mut reader = HistoryReader::new(run_history(repo)?);
    let recorded = blocking(move || Ok(reader.runs())).await?;
    let problem = format!("No live run has the id or name \"{}\"", text::line(wanted));
    Err(Error::plain(
        match find_recorded(&recorded, wanted).map(|run| (run.id, run.outcome.name())) {
            Some((id, outcome)) => {
                format!("{problem}. It has ended, as {outcome}: see `sandcastle report {id}`.")
            }
            None => problem + ". `sandcastle ps` lists them.",
        },
    ))
}

/// The run whose id is `wanted`, or else the newest with that name or branch.
pub fn find_recorded<'a>(runs: &'a [Arc<RunSummary>], wanted: &str) -> Option<&'a Arc<RunSummary>> {
    let id = RunId::parse(wanted);
    let named = || runs.iter().find(|run| run.name.as_deref() == Some(wanted));
    let on_branch = || runs.iter().find(|run| run.has_started() && run.source_branch == wanted);
    runs.iter().find(|run| Some(run.id) == id).or_else(named).or_else(on_branch)
}

pub fn died_error(run: &RegisteredRun) -> Error {
    let hint = "`sandcastle clean` removes what it left.";
    Error::plain(format!("The process of run {} has died. {hint}", title(run)))
}

/// `qualifier` follows "live runs" in the error.
pub fn at_most_one(mut runs: Vec<RegisteredRun>, qualifier: &str) -> Result<Option<RegisteredRun>> {
    if runs.len() < 2 {
        return Ok(runs.pop());
    }
    let count = runs.len();
    let mut message = format!("There are {count} live runs{qualifier}. Pass one of these ids:");
    for run in &runs {
        message += &format!("\n  {} on {}", title(run), text::line(&run.status.branch));
    }
    Err(Error::plain(message))
}

/// Polls the run's status while it is alive and `should_wait` holds.
pub async fn wait_while(run: &mut RegisteredRun, should_wait: impl Fn(&RunStatus) -> bool) {
    while run.is_alive && should_wait(&run.status) {
        tokio::time::sleep(Duration::from_millis(50)).await;
        run.refresh().await;
    }
}

/// `<id> (<name>)`
pub fn title(run: &RegisteredRun) -> String {
    let name = run.status.name.iter().map(|name| format!(" ({name})")).collect::<String>();
    text::line(&format!("{}{name}", run.status.id))
}
