//! Setting up a run's [`Reporter`]: its entry in the registry and the history, and its log file or terminal.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::caller::Caller;
use super::options::{BranchStrategy, LogTarget, Logging, LoopOptions, PromptOptions};
use super::result::{PartialResult, RunFailure};
use super::scope::{Reuse, RunScope};
use super::setup::LoadedPrompt;
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::events::history::{DEFAULT_DAYS, History};
use crate::events::{
    DisplayOptions, EventKind, EventListener, Reporter, RunEnd, RunInfo, RunRegistry, Style, Target,
};
use crate::git::{Head, Repo, names, sandcastle_dir};
use crate::process::{Host, os, shell};
use crate::sandbox::Provider;

pub fn run_registry(repo: &Repo) -> RunRegistry {
    RunRegistry::new(&repo.checkout.state_dir())
}

/// Git's setting `sandcastle.historyDays` applies, so that every script and command agrees.
pub fn run_history(repo: &Repo) -> Result<History> {
    let days = repo.setting("sandcastle.historydays").map_or(Ok(DEFAULT_DAYS), |days| {
        days.trim().parse().map_err(|_| {
            Error::plain(format!(
                "Git's sandcastle.historyDays is {days:?}, which is not a number of days. Set it \
                 to one, or to 0 for no history: git config sandcastle.historyDays {DEFAULT_DAYS}"
            ))
        })
    });
    Ok(History::new(&repo.checkout.state_dir(), days?))
}

/// Lists the run in `sandcastle ps` and takes its locks. Until it starts, only notices are shown.
pub(super) async fn enqueue(
    caller: &Caller,
    scope: &mut RunScope,
    LoadedPrompt { name, agent, listener, digest, task, .. }: &LoadedPrompt,
    logging: &Logging,
) -> Result<(RunInfo, Reporter), RunFailure> {
    scope.spec.agent = Some(agent.name.clone());
    let (plan, sandbox) = (&scope.branches, scope.spec.provider.name.clone());
    let Head { branch, commit } = plan.origin.clone();
    let target =
        (plan.options.strategy != BranchStrategy::Head).then_some(Target { branch, commit });
    let (name, agent, branch) = (name.clone(), agent.name.clone(), plan.branch.clone());
    let (prompt_digest, task) = (digest.clone(), task.clone());
    let run = RunInfo { name, agent, branch, sandbox, target, prompt_digest, task };
    let report = register(caller, &run_history(&plan.repo)?, run.clone(), listener.clone()).await;
    if let Err(error) = scope.lock(run.label(), &caller.cancel).await {
        log_refusal(caller, &report, logging, &error).await;
        return Err(end_unstarted(caller, &report, error).await);
    }
    Ok((run, report))
}

async fn register(
    caller: &Caller,
    history: &History,
    run: RunInfo,
    listener: Option<Arc<dyn EventListener>>,
) -> Reporter {
    let report = caller.notice_reporter().with_listener(listener);
    report.register(history, run, &caller.host, &caller.cancel).await
}

/// Ends a run that failed before its first iteration.
pub(super) async fn end_unstarted(caller: &Caller, report: &Reporter, error: Error) -> RunFailure {
    let error = caller.context(report).explain(error);
    report.end(Some(&error), RunEnd::default()).await;
    RunFailure::of_run(report.run_id(), error, PartialResult::default())
}

/// What is known of a run before its prompt has been loaded and its branch chosen.
pub(super) struct UnqueuedRun {
    info: RunInfo,
    listener: Option<Arc<dyn EventListener>>,
}

impl UnqueuedRun {
    pub fn new(prompt: &PromptOptions, provider: &Provider) -> Self {
        let (name, agent) = (prompt.name.clone(), prompt.agent.name.clone());
        let (sandbox, prompt_digest) = (provider.name.clone(), prompt.digest());
        let info = RunInfo { name, agent, sandbox, prompt_digest, ..RunInfo::default() };
        Self { info, listener: prompt.listener.clone() }
    }

    /// Awaits the steps before the queue. If they fail, the repository in `dir` records the run.
    pub async fn prepare<T>(
        self,
        caller: &Caller,
        dir: &Path,
        steps: impl Future<Output = Result<T>>,
    ) -> Result<T, RunFailure> {
        let error = match Box::pin(steps).await {
            Err(error) if !error.is_aborted() => error,
            outcome => return Ok(outcome?),
        };
        let repo = Repo::open(Arc::clone(&caller.host), dir.into(), false).await;
        let Ok(history) = repo.and_then(|repo| run_history(&repo)) else {
            return Err(error.into());
        };
        let report = register(caller, &history, self.info, self.listener).await;
        Err(end_unstarted(caller, &report, error).await)
    }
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
    // A backlog shows its own progress.
    if let Some(path) = path.as_ref().filter(|_| run.task.is_none()) {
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

/// Opens the log of a run that could not get its branch, if the user named one. The default log
/// belongs to whichever run has the branch.
pub async fn log_refusal(caller: &Caller, report: &Reporter, logging: &Logging, error: &Error) {
    if let LogTarget::File(path) = &logging.target
        && !error.is_aborted()
        && let Ok(file) = open_named_log(&caller.host, path).await
    {
        report.log_to(file, &caller.host, DisplayOptions::default());
    }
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
