//! The CI jobs that failed on a commit, with the ends of their logs.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::api::if_readable;
use super::{Connection, Service};
use crate::error::Result;
use crate::events::markdown::fenced;
use crate::events::tail;
use crate::forge::Feedback;

/// A check run, a commit status, or one of Gitea's workflow runs or jobs.
#[derive(Deserialize)]
struct Job {
    id: u64,
    #[serde(alias = "context")]
    name: Option<String>,
    conclusion: Option<String>,
    /// GitHub's name for a commit status's result. Gitea's is `status`.
    state: Option<String>,
    status: Option<String>,
    description: Option<String>,
    target_url: Option<String>,
    #[serde(default)]
    output: Value,
    #[serde(default)]
    app: Value,
}

/// A page of any of those.
#[derive(Deserialize)]
struct Jobs {
    #[serde(alias = "check_runs", alias = "statuses", alias = "workflow_runs")]
    jobs: Option<Vec<Job>>,
}

impl Job {
    fn has_failed(&self) -> bool {
        let mut results = [&self.conclusion, &self.state, &self.status].into_iter().flatten();
        results.any(|result| matches!(&**result, "failure" | "error" | "timed_out"))
    }

    fn feedback(&self, id: String, log: Option<&str>) -> Feedback {
        let output = ["title", "summary", "text"].map(|key| self.output[key].as_str());
        let lines =
            output.into_iter().chain([self.description.as_deref(), self.target_url.as_deref()]);
        let details =
            log.map_or_else(|| Vec::from_iter(lines.flatten()).join("\n"), until_last_error);
        let (name, details) = (self.name.as_deref().unwrap_or("A job"), tail::last_lines(&details));
        Feedback {
            id,
            text: format!("The CI job {name:?} failed:\n\n{}", fenced("text", &details)),
        }
    }
}

/// A job's log goes on after its failure, with the steps that clean up.
fn until_last_error(log: &str) -> String {
    let end = log.rfind("##[error]").and_then(|at| Some(at + log[at..].find('\n')?));
    log[..end.unwrap_or(log.len())].into()
}

impl Connection {
    /// A token that may not read a kind of job gets no feedback from it.
    pub(super) async fn failed_jobs(
        &self,
        commit: &str,
        handled: &BTreeSet<String>,
    ) -> Result<Vec<Feedback>> {
        let mut jobs = Vec::new();
        if self.service == Service::GitHub {
            jobs = self.failed(&format!("/commits/{commit}/check-runs")).await?;
        } else {
            for run in self.failed(&format!("/actions/runs?head_sha={commit}")).await? {
                jobs.extend(self.failed(&format!("/actions/runs/{}/jobs", run.id)).await?);
            }
        }
        let mut statuses = self.failed(&format!("/commits/{commit}/status")).await?;
        // Gitea gives each of its own jobs a status too.
        let is_jobs =
            |it: &Job| it.target_url.as_ref().is_some_and(|url| url.contains("/actions/runs/"));
        statuses.retain(|status| jobs.is_empty() || !is_jobs(status));

        let mut feedback = Vec::new();
        for job in jobs.iter().filter(|job| !handled.contains(&format!("job-{}", job.id))) {
            let mut log = None;
            if self.service == Service::Gitea || job.app["slug"] == "github-actions" {
                log = if_readable(
                    self.api.get_text(&format!("/actions/jobs/{}/logs", job.id)).await,
                )?;
            }
            feedback.push(job.feedback(format!("job-{}", job.id), log.as_deref()));
        }
        // Gitea numbers statuses for each commit.
        feedback.extend(
            statuses.iter().map(|it| it.feedback(format!("status-{commit:.12}-{}", it.id), None)),
        );
        feedback.retain(|it| !handled.contains(&it.id));
        Ok(feedback)
    }

    async fn failed(&self, path: &str) -> Result<Vec<Job>> {
        let jobs = self.api.list_within(path, |page: Jobs| page.jobs.unwrap_or_default()).await;
        Ok(if_readable(jobs)?.into_iter().flatten().filter(Job::has_failed).collect())
    }
}
