//! `sandcastle stop`

use std::time::Duration;

use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::plural;
use sandcastle_core::git::Repo;
use sandcastle_core::run::Caller;
use sandcastle_core::run::roster::{Phase, RegisteredRun, RunStatus};

use crate::ui::{progress, text};
use crate::{project, runs};

const POLL: Duration = Duration::from_millis(50);

/// Abort a run, and wait until it is gone
///
/// Its agent is killed, and its branch and worktree are kept as they are. In its
/// script, the call rejects with an AbortError. The script's other runs go on.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct StopCommand {
    /// The run's id or name, as `sandcastle ps` shows it
    run: String,
    /// How long to wait for it
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    timeout: u32,
}

impl StopCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        let Some(mut run) = runs::find(&repo, &self.run)? else {
            return Err(Error::plain(format!(
                "No live run has the id or name \"{}\". `sandcastle ps` lists them.",
                text::line(&self.run)
            )));
        };
        let title = runs::title(&run);
        run.request_stop()?;
        let timeout = Duration::from_secs(self.timeout.into());
        let what = format!("Waiting for {title} to stop");
        if progress::with_timeout(caller, &what, timeout, wait_until_ended(&repo, &mut run))
            .await?
            .is_none()
        {
            return Err(Error::plain(format!(
                "Run {title} has not stopped after {}s. The request stands; \
                 check whether its process, {}, is suspended.",
                self.timeout, run.status.pid
            )));
        }
        if run.has_died() {
            return Err(Error::plain(format!(
                "The process of run {title} has died. `sandcastle clean` removes what it left."
            )));
        }
        // It may have ended by itself just before the request was written.
        run.unregister(&repo);
        caller.console.out(format!("Stopped {title}.\n"));
        caller.console.out(describe_leftovers(caller, &repo, &run.status).await?);
        Ok(0)
    }
}

async fn wait_until_ended(repo: &Repo, run: &mut RegisteredRun) {
    while run.is_alive {
        tokio::time::sleep(POLL).await;
        run.refresh(repo);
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
        rows.push(match git.commits(&tip, &[&head.commit]).await?.len() {
            0 => format!("Branch:   {branch}"),
            ahead => {
                let (ahead, base) = (plural(ahead, "commit"), text::line(head.name()));
                format!("Branch:   {branch} ({ahead} ahead of {base})")
            }
        });
    }
    let leftovers = repo.leftover_worktrees().await?;
    if let Some(kept) = leftovers.iter().find(|it| it.branch.as_ref() == Some(&status.branch)) {
        let reason = kept.reason_to_keep(repo).await;
        let reason = reason.map_or("it holds no work".into(), |why| text::line(&why.to_string()));
        rows.push(format!("Worktree: {} ({reason})", text::path(caller, &kept.path)));
    } else if let Some(checkout) = status.worktree.as_ref().filter(|path| path.exists()) {
        rows.push(format!("Checkout: {}", text::path(caller, checkout)));
    }
    if rows.is_empty() {
        rows.push("It left no branch or worktree: nothing of its was unmerged.".into());
    }
    rows.extend(status.log.iter().map(|log| format!("Log:      {}", text::path(caller, log))));
    Ok(rows.iter().map(|row| format!("  {row}\n")).collect())
}
