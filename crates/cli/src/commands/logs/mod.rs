//! `sandcastle logs`: print or follow a run's log.

mod finished;
mod reader;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use sandcastle_core::cancel::{self, unless_cancelled};
use sandcastle_core::error::{AtPath, Error, Result};
use sandcastle_core::events::{Phase, RegisteredRun};
use sandcastle_core::git::Repo;
use sandcastle_core::run::Caller;

use self::reader::LogReader;
use crate::ui::{progress, text};
use crate::{project, runs};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Print a run's log
///
/// A finished run's log is found in .sandcastle/logs, by the run's name or branch.
/// Control codes are left out.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct LogsCommand {
    /// The run's id or name [default: the one live run, or else the latest log]
    run: Option<String>,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Start this many lines from the end
    #[arg(short = 'n', long, value_name = "COUNT")]
    lines: Option<usize>,
}

impl LogsCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        let mut run = match &self.run {
            Some(wanted) => runs::find(&repo, wanted).await?,
            None => runs::at_most_one(runs::live(&repo).await.collect(), "")?,
        };
        // A dead run that was found by name may have a successor with a newer log.
        let finished_log = match &run {
            Some(run) if run.is_alive || self.run.as_ref() == Some(&run.status.id) => None,
            _ => finished::latest(&repo, self.run.as_deref()).await?,
        };
        let path = match (finished_log, &mut run) {
            (Some(path), _) => {
                caller.console.err(format!("{}:\n", text::path(caller, &path)));
                run = runs::live(&repo).await.find(|run| run.status.log.as_ref() == Some(&path));
                path
            }
            (None, Some(run)) => self.log_path(caller, &repo, run).await?,
            (None, None) => return Err(self.not_found()),
        };

        let mut log = LogReader::open(&path, self.lines).at("read", &path)?;
        let mut followed = run.filter(|run| self.follow && run.is_alive);
        loop {
            // Checked before reading, so that the last read comes after the run's last write.
            if let Some(run) = &mut followed {
                run.refresh().await;
            }
            let is_last = !followed.as_ref().is_some_and(|run| run.is_alive);
            while let Some(chunk) = log.next(is_last).at("read", &path)? {
                caller.console.out(text::lines(&chunk));
                caller.console.flush().await;
                cancel::check(&caller.cancel)?;
            }
            if is_last {
                return Ok(0);
            }
            unless_cancelled(&caller.cancel, tokio::time::sleep(POLL_INTERVAL)).await?;
        }
    }

    /// With `--follow`, waits for a queued run to open its log.
    async fn log_path(
        &self,
        caller: &Caller,
        repo: &Repo,
        run: &mut RegisteredRun,
    ) -> Result<PathBuf> {
        let title = runs::title(run);
        let start = async {
            while self.follow && run.is_alive && run.status.phase == Phase::Queued {
                tokio::time::sleep(POLL_INTERVAL).await;
                run.refresh().await;
            }
        };
        let start = unless_cancelled(&caller.cancel, start);
        progress::show(caller, &format!("Waiting for {title} to start"), start).await?;
        // A short run can start and end between two reads of its status.
        if !run.is_alive && run.status.phase == Phase::Queued {
            let wanted = run.status.name.as_deref().unwrap_or(&run.status.branch);
            let is_new = |path: &PathBuf| {
                let written = fs::metadata(path).and_then(|meta| meta.modified());
                written.is_ok_and(|at| at >= run.status.started_at.into())
            };
            if let Some(path) = finished::latest(repo, Some(wanted)).await?.filter(is_new) {
                return Ok(path);
            }
        }
        let reason = match (&run.status.log, &run.status.phase) {
            (Some(path), _) => return Ok(path.clone()),
            (_, Phase::Queued) if run.is_alive => "is queued, and has no log yet. -f waits for it",
            (_, Phase::Queued) => "ended while it was queued",
            (_, Phase::Interactive) => "is an interactive session, which has no log",
            _ => &format!(
                "logs to the stdout of its own process, {}. Look there, or remove \
                 `logging: {{ type: \"stdout\" }}` from the script to have it write a file",
                run.status.pid
            ),
        };
        Err(Error::plain(format!("Run {title} {reason}.")))
    }

    fn not_found(&self) -> Error {
        Error::plain(match &self.run {
            None => "No run is live, and .sandcastle/logs has no log.".into(),
            Some(wanted) => format!(
                "No live run has the id or name \"{}\", and no log in .sandcastle/logs is named \
                 after it. `sandcastle ps` lists the live runs. For a finished run, give its name \
                 or branch.",
                text::line(wanted)
            ),
        })
    }
}
