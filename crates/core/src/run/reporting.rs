//! Setting up a run's [`Reporter`]: its entry in the registry, and its log file or terminal.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::caller::Caller;
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::events::{
    DisplayOptions, EventKind, Reporter, RunInfo, RunRegistry, StreamObserver, Style,
};
use crate::git::{Repo, names, sandcastle_dir};
use crate::process::{Host, os, shell};

/// The `logging` option.
#[derive(Default)]
pub struct Logging {
    pub target: LogTarget,
    pub verbose: bool,
    pub observer: Option<Arc<dyn StreamObserver>>,
}

#[derive(Default)]
pub enum LogTarget {
    #[default]
    DefaultFile,
    File(PathBuf),
    Terminal,
}

pub fn run_registry(repo: &Repo) -> RunRegistry {
    RunRegistry::new(&repo.checkout.state_dir())
}

/// Lists the run in `sandcastle ps`, as queued. Until it starts, only its notices are shown.
pub async fn register(caller: &Caller, repo: &Repo, run: &RunInfo) -> Reporter {
    caller
        .notice_reporter()
        .register(&run_registry(repo), run.clone(), &caller.host, &caller.cancel)
        .await
}

#[derive(Clone, Copy)]
pub struct RunStart<'a> {
    pub run: &'a RunInfo,
    pub repo: &'a Repo,
    pub logging: &'a Logging,
    /// The branch that a temporary branch lands on, for the default log's name.
    pub target_branch: Option<&'a str>,
    /// A whole number, or infinity.
    pub max_iterations: f64,
    pub show_summary: bool,
}

/// Opens the log and emits `RunStarted`. Returns the log's path, as the result gives it.
pub async fn start_run(
    caller: &Caller,
    report: &Reporter,
    start: RunStart<'_>,
) -> Result<Option<PathBuf>> {
    let (RunStart { run, repo, logging, max_iterations, .. }, host) = (start, &caller.host);
    let log = match &logging.target {
        LogTarget::Terminal => None,
        LogTarget::File(path) => Some((path.clone(), open_named_log(host, path).await?)),
        LogTarget::DefaultFile => {
            let name = names::log_file(start.target_branch, &run.branch, run.name.as_deref());
            Some(open_default_log(repo, name).await?)
        }
    };
    let options = DisplayOptions { verbose: logging.verbose, show_summary: start.show_summary };
    let (path, file) = log.unzip();
    match file {
        Some(file) => report.log_to(file, host, options),
        None => report.show_on_terminal(host, options),
    }
    if let Some(path) = &path {
        print_log_location(caller, repo, run, path);
    }
    if let Some(observer) = &logging.observer {
        report.set_observer(Arc::clone(observer));
    }
    report.emit(EventKind::RunStarted {
        run: run.clone(),
        max_iterations: max_iterations.is_finite().then_some(max_iterations as usize),
        log: path.as_ref().map(|path| host.resolve(path)),
    });
    Ok(path)
}

pub fn start_interactive(caller: &Caller, report: &Reporter, run: &RunInfo, show_summary: bool) {
    report.show_on_terminal(&caller.host, DisplayOptions { verbose: false, show_summary });
    report.emit(EventKind::InteractiveStarted(run.clone()));
}

/// Ends a run that could not get its branch. Only a log that the user named records why, because
/// the default log belongs to whichever run has the branch.
pub async fn end_refused(caller: &Caller, report: &Reporter, logging: &Logging, error: &Error) {
    if let LogTarget::File(path) = &logging.target
        && !error.is_aborted()
        && let Ok(file) = open_named_log(&caller.host, path).await
    {
        report.log_to(file, &caller.host, DisplayOptions::default());
    }
    report.end(Some(error)).await;
}

async fn open_named_log(host: &Host, path: &Path) -> Result<File> {
    let (resolved, path) = (host.resolve(path), path.to_owned());
    blocking(move || {
        let folder = resolved.parent().unwrap_or(&resolved);
        fs::create_dir_all(folder).at("create the log folder", folder)?;
        OpenOptions::new().append(true).create(true).open(&resolved).at("open the log file", &path)
    })
    .await
}

async fn open_default_log(repo: &Repo, name: String) -> Result<(PathBuf, File)> {
    let dir = repo.dir.clone();
    blocking(move || {
        let path = sandcastle_dir(&dir, "logs")?.join(name);
        // Under the head strategy, an earlier agent could have left a symlink here.
        let file = os::open_regular(OpenOptions::new().append(true).create(true), &path);
        file.at("open the log file", &path).map(|file| (path, file))
    })
    .await
}

fn print_log_location(caller: &Caller, repo: &Repo, run: &RunInfo, path: &Path) {
    let (console, cwd, colour) = (&caller.console, &caller.host.cwd, caller.console.has_colour());
    let label = Style::Bold.paint(&format!("[{}]", run.name.as_deref().unwrap_or("Agent")), colour);
    let path = path.strip_prefix(cwd).ok().filter(|_| repo.dir == *cwd).unwrap_or(path);
    let command = format!("  tail -f {}", shell::quote_if_needed(&path.to_string_lossy()));
    console.log(format!("{label} Started on branch {}", run.branch));
    console.log(Style::Dim.paint(&command, colour));
}
