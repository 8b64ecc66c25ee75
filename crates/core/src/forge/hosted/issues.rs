//! A hosted repository's issues, as a tracker.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{encode, has_status, if_readable};
use super::{Connection, HostedRepo, Service, User};
use crate::error::{Error, Result};
use crate::events::{abbreviated_list, plural};
use crate::forge::{Listing, Task, Tracker, TrackerInfo};
use crate::git::Repo;

const POLL_INTERVAL: Duration = Duration::from_secs(30);
const PARALLEL_REQUESTS: usize = 8;

/// For each issue: when it had last changed, and its open blockers then.
pub type BlockerCache = Mutex<HashMap<u64, (Timestamp, Vec<String>)>>;

#[derive(Deserialize)]
struct Issue {
    number: u64,
    title: String,
    body: Option<String>,
    state: String,
    html_url: Option<String>,
    user: Option<User>,
    #[serde(default)]
    labels: Vec<Value>,
    updated_at: Option<Timestamp>,
    pull_request: Option<Value>,
    issue_dependencies_summary: Option<DependencySummary>,
    sub_issues_summary: Option<SubIssueSummary>,
}

#[derive(Deserialize)]
struct DependencySummary {
    /// The open ones.
    blocked_by: u64,
}

#[derive(Deserialize)]
struct SubIssueSummary {
    total: usize,
    completed: usize,
}

impl Issue {
    fn has_label(&self, wanted: &str) -> bool {
        let mut names = self.labels.iter().filter_map(|it| it["name"].as_str().or(it.as_str()));
        names.any(|name| name.to_lowercase() == wanted.to_lowercase())
    }

    /// Its `owner/name`, from a URL that ends in `/owner/name/issues/7`.
    fn repository(&self) -> Option<String> {
        let mut parts = self.html_url.as_ref()?.rsplit('/').skip(2);
        let (name, owner) = parts.next().zip(parts.next())?;
        Some(format!("{owner}/{name}"))
    }
}

impl HostedRepo {
    /// GitHub lists pull requests as issues too, and Gitea ignores a label that it doesn't know.
    fn is_task(&self, issue: &Issue) -> bool {
        let has_label = self.options.label.as_ref().is_none_or(|label| issue.has_label(label));
        issue.state == "open" && issue.pull_request.is_none() && has_label
    }
}

impl Connection {
    /// The ids of its open blockers. One in another repository is `owner/name#7`.
    async fn blockers_of(&self, issue: &Issue, listed: &HashSet<String>) -> Result<Vec<String>> {
        let count = issue.issue_dependencies_summary.as_ref().map(|it| it.blocked_by);
        // Nothing but a request shows that a blocker which is not listed has been closed.
        let is_current = |(at, ids): &(Timestamp, Vec<String>)| {
            Some(*at) == issue.updated_at
                && count.is_none_or(|count| count == ids.len() as u64)
                && ids.iter().all(|id| listed.contains(id))
        };
        let known = self.blockers.lock().get(&issue.number).cloned().filter(is_current);
        if let Some(ids) = known.map(|(_, ids)| ids).or((count == Some(0)).then(Vec::new)) {
            return Ok(ids);
        }
        let route = if self.service == Service::GitHub {
            "dependencies/blocked_by"
        } else {
            "dependencies"
        };
        let blockers =
            match self.api.list::<Issue>(&format!("/issues/{}/{route}", issue.number)).await {
                // An older server has no blockers, and Gitea can have them turned off.
                Err(error) if has_status(&error, &[404]) => Vec::new(),
                blockers => blockers?,
            };
        let id = |blocker: &Issue| {
            let other =
                blocker.repository().filter(|it| !it.eq_ignore_ascii_case(&self.repository));
            format!("{}{}", other.map(|it| it + "#").unwrap_or_default(), blocker.number)
        };
        let ids = Vec::from_iter(blockers.iter().filter(|it| it.state == "open").map(id));
        // Times are in whole seconds, so a recent one may yet stand for another change.
        let is_settled = |at: &Timestamp| Timestamp::now().duration_since(*at).as_secs() > 5;
        if let Some(at) = issue.updated_at.filter(is_settled) {
            self.blockers.lock().insert(issue.number, (at, ids.clone()));
        }
        Ok(ids)
    }

    async fn task(&self, issue: &Issue, listed: &HashSet<String>) -> Result<Task> {
        let blocked_by = self.blockers_of(issue, listed).await?;
        let outside = Vec::from_iter(blocked_by.iter().filter(|id| !listed.contains(*id)).cloned());
        let parts =
            issue.sub_issues_summary.as_ref().map_or(0, |it| it.total.saturating_sub(it.completed));
        let on_hold = match (&outside[..], parts) {
            ([], 0) => None,
            ([], parts) => Some(format!("It has {}", plural(parts, "open sub-issue"))),
            _ => {
                Some(format!("Blocked by {}, outside this backlog", abbreviated_list(&outside, 5)))
            }
        };
        let (id, title) = (issue.number.to_string(), issue.title.clone());
        let body = issue.body.clone().unwrap_or_default();
        Ok(Task { id, title, body, blocked_by, on_hold })
    }
}

fn number(id: &str) -> Result<u64> {
    id.parse().map_err(|_| Error::plain(format!("{id:?} is not the number of an issue")))
}

#[async_trait]
impl Tracker for HostedRepo {
    async fn connect(&self, repo: &Arc<Repo>) -> Result<TrackerInfo> {
        let connection = self.connect_once(repo).await?;
        let label = self.options.label.clone();
        Ok(TrackerInfo {
            name: connection.name(),
            poll_interval: POLL_INTERVAL,
            shows_reopening: true,
            label,
        })
    }

    /// Bugs first, and then the oldest.
    async fn list(&self) -> Result<Listing> {
        let connection = self.connection()?;
        let kind = match connection.service {
            // So that a new issue moves no other to the next page.
            Service::GitHub => "sort=created&direction=asc",
            Service::Gitea => "type=issues",
        };
        let label = self.options.label.iter().map(|label| format!("&labels={}", encode(label)));
        let path = format!("/issues?state=open&{kind}{}", String::from_iter(label));
        let (mut issues, mut untrusted) = (Vec::new(), Vec::new());
        for issue in connection.api.list(&path).await?.into_iter().filter(|it| self.is_task(it)) {
            match connection.trusts(issue.user.as_ref().map_or("", |user| &user.login)).await? {
                true => issues.push(issue),
                false => untrusted.push(format!("#{}", issue.number)),
            }
        }
        issues.sort_by_cached_key(|issue| (!issue.has_label("bug"), issue.number));
        issues.dedup_by_key(|issue| issue.number);

        let (listed, mut listing) =
            (issues.iter().map(|it| it.number.to_string()).collect(), Listing::default());
        for batch in issues.chunks(PARALLEL_REQUESTS) {
            listing
                .tasks
                .extend(try_join_all(batch.iter().map(|it| connection.task(it, &listed))).await?);
        }
        listing.warnings.extend((!untrusted.is_empty()).then(|| {
            let issues = abbreviated_list(&untrusted, 5);
            format!("Left out, for an author with no write access: {issues}. `trust` names more authors.")
        }));
        Ok(listing)
    }

    async fn is_open(&self, id: &str) -> Result<bool> {
        match self.connection()?.api.get(&format!("/issues/{}", number(id)?)).await {
            Err(error) if has_status(&error, &[404, 410]) => Ok(false),
            issue => Ok(self.is_task(&issue?)),
        }
    }

    async fn comments(&self, id: &str) -> Result<Vec<String>> {
        let connection = self.connection()?;
        let all =
            if_readable(connection.api.list(&format!("/issues/{}/comments", number(id)?)).await)?;
        let trusted = connection.trusted(all.unwrap_or_default()).await?;
        Ok(trusted
            .iter()
            .map(|it| format!("{} commented:\n\n{}", it.author(), it.text()))
            .collect())
    }

    async fn close(&self, id: &str) -> Result<()> {
        let path = format!("/issues/{}", number(id)?);
        self.connection()?.api.patch(&path, &json!({ "state": "closed" })).await
    }

    async fn comment(&self, id: &str, text: &str) -> Result<()> {
        self.connection()?.post_comment(number(id)?, text, &[]).await
    }
}
