//! `beads()`: the issues of the repository's beads database, through the host's `bd`.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;

use super::outage::Outage;
use super::{Listing, Task, Tracker, TrackerInfo};
use crate::cancel::Timeout;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::process::Spawn;

const TIMEOUT: Timeout = Timeout::seconds(120.0);

#[derive(Default)]
pub struct Beads {
    label: Option<String>,
    repo: OnceLock<Arc<Repo>>,
}

#[derive(Deserialize)]
struct Issue {
    id: String,
    title: String,
    status: String,
    issue_type: Option<String>,
    description: Option<String>,
    design: Option<String>,
    acceptance_criteria: Option<String>,
    notes: Option<String>,
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Deserialize)]
struct Dependency {
    depends_on_id: String,
    #[serde(rename = "type")]
    kind: String,
}

impl Beads {
    pub fn new(label: Option<String>) -> Self {
        Self { label, ..Self::default() }
    }

    async fn bd(&self, args: &[&str]) -> Result<String> {
        let repo = self.repo.get().ok_or_else(|| Error::plain("beads() is not connected"))?;
        let missing = || Error::plain("`bd` is not on PATH. Install beads on this machine.");
        let program = repo.host.which("bd").ok_or_else(missing)?;
        let spawn = Spawn::new(program, &repo.dir, repo.host.env.clone()).args(args);
        let stdout = spawn.run_helper(TIMEOUT).await.and_then(|stdout| {
            stdout.ok_or_else(|| Error::plain(format!("it gave no answer in {TIMEOUT}")))
        });
        // Its database may be locked, or still starting.
        stdout.map_err(|error| {
            Outage::suspect(Error::plain(format!("`bd {}` failed: {error}", args[0])))
        })
    }

    async fn issues(&self, command: &str) -> Result<Vec<Issue>> {
        let label = self.label.as_ref().map(|label| format!("--label={label}"));
        let args = [command, "--json", "--limit=0"].into_iter().chain(label.as_deref());
        let issues: Option<_> = serde_json::from_str(&self.bd(&Vec::from_iter(args)).await?)
            .map_err(|error| {
                Error::plain(format!("`bd {command}` printed no list of issues: {error}"))
            })?;
        Ok(issues.unwrap_or_default())
    }
}

#[async_trait]
impl Tracker for Beads {
    async fn connect(&self, repo: &Arc<Repo>) -> Result<TrackerInfo> {
        self.repo.get_or_init(|| Arc::clone(repo));
        Ok(TrackerInfo {
            poll_interval: Duration::from_secs(15),
            shows_reopening: true,
            label: self.label.clone(),
            ..TrackerInfo::local("beads")
        })
    }

    /// `bd ready` has the last word on what may start, since beads has more kinds of blocker.
    async fn list(&self) -> Result<Listing> {
        let (mut issues, ready) = (self.issues("list").await?, self.issues("ready").await?);
        issues.retain(|it| it.status != "closed" && it.issue_type.as_deref() != Some("epic"));
        let ready: HashSet<_> = ready.into_iter().map(|issue| issue.id).collect();
        let task = |issue: Issue| {
            let blockers =
                issue.dependencies.into_iter().flatten().filter(|it| it.kind == "blocks");
            let blocked_by = Vec::from_iter(blockers.map(|it| it.depends_on_id));
            let on_hold = (issue.status != "open" || !ready.contains(&issue.id))
                .then(|| format!("`bd ready` leaves it out. Its status is {}", issue.status));
            let sections = [
                ("", issue.description),
                ("## Design\n\n", issue.design),
                ("## Acceptance criteria\n\n", issue.acceptance_criteria),
                ("## Notes\n\n", issue.notes),
            ];
            let sections = sections
                .into_iter()
                .filter_map(|(heading, text)| Some(heading.to_owned() + &text?));
            let body = Vec::from_iter(sections).join("\n\n");
            Task { id: issue.id, title: issue.title, body, blocked_by, on_hold }
        };
        Ok(Listing { tasks: issues.into_iter().map(task).collect(), warnings: Vec::new() })
    }

    /// Forced, since its blockers have landed, but may still be closing.
    async fn close(&self, id: &str) -> Result<()> {
        self.bd(&["close", "--force", "--reason=Landed by Sandcastle", "--", id]).await.map(drop)
    }

    async fn comment(&self, id: &str, text: &str) -> Result<()> {
        self.bd(&["comments", "add", "--", id, text]).await.map(drop)
    }
}
