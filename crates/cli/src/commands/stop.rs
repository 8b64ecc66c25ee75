//! `sandcastle stop`: abort a run of any process.

use std::time::Duration;

use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::{Phase, RunStatus, plural};
use sandcastle_core::git::{self, RemovalOptions, Repo};
use sandcastle_core::run::Caller;
use sandcastle_core::workflow::dialogue::DialogueRecord;

use crate::{progress, project, runs, text};

/// Abort a run, and wait until it is gone
///
/// The agent is killed, and the branch and worktree are kept as they are. In the
/// script, the call rejects with an AbortError. The script's other runs go on.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct StopCommand {
    /// The run's id or name, as `sandcastle ps` shows it
    run: String,
    /// How long to wait for the run to stop
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    timeout: u32,
}

impl StopCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        let mut run = runs::find_unfinished(&repo, &self.run).await?;
        run.request_stop()?;
        let (title, timeout) = (runs::title(&run), Duration::from_secs(self.timeout.into()));
        let message = format!("Waiting for {title} to stop");
        let ended = runs::wait_while(&mut run, |_| true);
        if progress::timeout(caller, &message, timeout, ended).await?.is_none() {
            return Err(Error::plain(format!(
                "Run {title} has not stopped after {}s. It is still asked to stop; \
                 check whether its process, {}, is suspended.",
                self.timeout, run.status.pid
            )));
        }
        if run.has_died() {
            return Err(runs::died_error(&run));
        }
        // Removes the stop request, in case the run ended just before it was written.
        run.unregister();
        caller.console.out(format!("Stopped {title}.\n"));
        caller.console.out(describe_leftovers(caller, &repo, &run.status).await?);
        Ok(0)
    }
}

async fn describe_leftovers(caller: &Caller, repo: &Repo, status: &RunStatus) -> Result<String> {
    if status.phase == Phase::Queued {
        return Ok("  It was still queued, and had done nothing.\n".into());
    }
    let mut rows = Vec::new();
    let (git, branch) = (repo.reader(&repo.checkout)?, text::line(&status.branch));
    if let Some(tip) = git.tip(&status.branch).await? {
        let head = git.head().await?;
        let (ahead, base) = (git.commits(&tip, &[&head.commit]).await?.len(), head.name());
        let lead = format!(" ({} ahead of {})", plural(ahead, "commit"), text::line(base));
        rows.push(format!("Branch:   {branch}{}", if ahead > 0 { &lead } else { "" }));
    }
    let leftovers = git::leftover_worktrees(repo).await?;
    if let Some(kept) = leftovers.iter().find(|it| it.branch.as_ref() == Some(&status.branch)) {
        let reason = kept.skip_reason(repo, RemovalOptions::new(DialogueRecord::reservation)).await;
        let reason = reason.map_or("it holds no work".into(), |why| text::line(&why.to_string()));
        rows.push(format!("Worktree: {} ({reason})", text::path(caller, &kept.path)));
    } else if let Some(checkout) = status.worktree.as_ref().filter(|path| path.exists()) {
        rows.push(format!("Checkout: {}", text::path(caller, checkout)));
    }
    if rows.is_empty() {
        rows.push("It left no branch or worktree: it had no unmerged work.".into());
    }
    rows.extend(status.log.iter().map(|log| format!("Log:      {}", text::path(caller, log))));
    Ok(rows.iter().map(|row| format!("  {row}\n")).collect())
}
