//! Setting up a run's [`Reporter`]: its entry in the registry, and its log file or terminal.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::caller::Caller;
use super::options::{LogTarget, Logging, LoopOptions};
use super::scope::{Reuse, RunScope};
use super::setup::LoadedPrompt;
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::events::{DisplayOptions, EventKind, Reporter, RunInfo, RunRegistry, Style};
use crate::git::{Repo, names, sandcastle_dir};
use crate::process::{Host, os, shell};

pub fn run_registry(repo: &Repo) -> RunRegistry {
    RunRegistry::new(&repo.checkout.state_dir())
}

/// Lists the run in `sandcastle ps` and takes its locks. Until it starts, only notices are shown.
pub(super) async fn enqueue(
    caller: &Caller,
    scope: &mut RunScope,
    LoadedPrompt { name, agent, .. }: &LoadedPrompt,
    logging: &Logging,
) -> Result<(RunInfo, Reporter)> {
    let (branch, sandbox) = (scope.branches.branch.clone(), scope.spec.provider.name.clone());
    let run = RunInfo { name: name.clone(), agent: agent.name.clone(), branch, sandbox };
    let (registry, report) = (run_registry(&scope.branches.repo), caller.notice_reporter());
    let report = report.register(&registry, run.clone(), &caller.host, &caller.cancel).await;
    if let Err(error) = scope.lock(run.label(), &caller.cancel).await {
        end_refused(caller, &report, logging, &error).await;
        return Err(caller.context(&report).explain(error));
    }
    Ok((run, report))
}

/// Opens the log and emits `RunStarted`. Returns the log's path, as the result gives it.
pub(super) async fn start_run(
    caller: &Caller,
    report: &Reporter,
    run: RunInfo,
    RunScope { branches, reuse, .. }: &RunScope,
    LoopOptions { logging, max_iterations: max, .. }: &LoopOptions,
) -> Result<Option<PathBuf>> {
    let (host, is_fresh) = (&caller.host, *reuse == Reuse::Nothing);
    let log = match &logging.target {
        LogTarget::Terminal => None,
        LogTarget::File(path) => Some((path.clone(), open_named_log(host, path).await?)),
        LogTarget::DefaultFile => {
            let target = (branches.merges() && is_fresh).then(|| branches.origin.name());
            let name = names::log_file(target, &run.branch, run.name.as_deref());
            Some(open_default_log(branches.repo.dir.clone(), name).await?)
        }
    };
    let options = DisplayOptions { verbose: logging.verbose, show_summary: is_fresh };
    let (path, file) = log.unzip();
    match file {
        Some(file) => report.log_to(file, host, options),
        None => report.show_on_terminal(host, options),
    }
    if let Some(path) = &path {
        print_log_location(caller, &branches.repo, &run, path);
    }
    if let Some(observer) = &logging.observer {
        report.set_observer(Arc::clone(observer));
    }
    let max_iterations = max.is_finite().then_some(*max as usize);
    let log = path.as_ref().map(|path| host.resolve(path));
    report.emit(EventKind::RunStarted { run, max_iterations, log });
    Ok(path)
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

async fn open_default_log(dir: PathBuf, name: String) -> Result<(PathBuf, File)> {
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
