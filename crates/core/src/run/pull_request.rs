//! Pushing a branch and opening its pull request, for a single run or a backlog's task.

use std::sync::Arc;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::events::markdown::fenced;
use crate::events::sanitize::{line, truncated};
use crate::events::{Reporter, Spend};
use crate::forge::hosted::{HostedOptions, HostedRepo};
use crate::forge::outage::OutageRetry;
use crate::forge::{Forge, ForgeInfo, NewPullRequest, PullRequest, PullRequestState};
use crate::git::{Remote, Repo, names};
use crate::secrets;

/// Well within what forges take.
const MAX_TITLE_CHARS: usize = 200;
const MAX_SUMMARY_CHARS: usize = 6000;
const MAX_LISTED_COMMITS: usize = 50;

#[derive(Clone, Default)]
pub struct PullRequestOptions {
    pub title: Option<String>,
    /// Comes before the description that is written for it.
    pub body: Option<String>,
    pub draft: bool,
    pub base: Option<String>,
    /// `None` for the remote's host.
    pub forge: Option<Arc<dyn Forge>>,
}

/// What a pull request's description says.
pub struct Work<'a> {
    /// The first commit's subject by default.
    pub title: Option<&'a str>,
    /// Markdown of our own, such as `Closes #7`.
    pub heading: Option<String>,
    /// The agent's last answer.
    pub summary: &'a str,
    pub check: Option<&'a str>,
    pub was_reviewed: bool,
    pub agent: &'a str,
    pub spent: Spend,
}

/// A forge and a remote, both fixed before any agent runs.
pub struct Publisher {
    repo: Arc<Repo>,
    options: PullRequestOptions,
    pub forge: Arc<dyn Forge>,
    pub info: ForgeInfo,
    pub remote: Remote,
    pub base: String,
}

impl Publisher {
    /// Fails if no pull request could be opened. `usual_base` is the branch that work starts from.
    pub async fn connect(
        repo: &Arc<Repo>,
        options: &PullRequestOptions,
        usual_base: Option<&str>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        let remote = Remote::find(repo).await?;
        let usual =
            usual_base.map(|it| it.strip_prefix(&format!("{}/", remote.name)).unwrap_or(it));
        let detached =
            || Error::plain("HEAD is detached, so name the pull request's `base` branch.");
        let base = options.base.as_deref().or(usual).ok_or_else(detached)?.to_owned();
        names::check_branch(&base)?;
        let forge =
            options.forge.clone().unwrap_or_else(|| HostedRepo::new(HostedOptions::default()));
        let retry = OutageRetry { report, cancel, has_connected: false };
        let info = retry.run(|| forge.connect_forge(repo)).await?;
        let remote = remote.with_token(info.origin.as_deref(), info.token.clone());
        let publisher =
            Self { repo: Arc::clone(repo), options: options.clone(), forge, info, remote, base };
        publisher.fetch_base(retry).await.map(|_| publisher)
    }

    /// Returns its tip.
    pub async fn fetch_base(&self, retry: OutageRetry<'_>) -> Result<String> {
        let Self { base, remote: Remote { name, .. }, .. } = self;
        self.fetch(base, retry).await?.ok_or_else(|| {
            let problem = format!("{name} has no branch '{base}' for a pull request to go into");
            Error::plain(format!("{problem}. Push it, or name another as `base`."))
        })
    }

    pub async fn fetch(&self, branch: &str, retry: OutageRetry<'_>) -> Result<Option<String>> {
        retry.run_git(|| self.remote.fetch(branch, retry.cancel)).await
    }

    pub async fn push(&self, branch: &str, commit: &str, retry: OutageRetry<'_>) -> Result<()> {
        let pushed = retry.run_git(|| self.remote.push(branch, commit, retry.cancel)).await;
        pushed.map_err(|mut error| {
            if ["(fetch first)", "(non-fast-forward)"].iter().any(|it| error.message.contains(it)) {
                let remote = &self.remote.name;
                error.message = format!(
                    "'{branch}' on {remote} has commits that yours lacks, so nothing was pushed. \
                     Merge {remote}/{branch} into it, and push."
                );
            }
            error.message += &format!("\nThe work is safe on branch '{branch}'.");
            error
        })
    }

    /// Opens the pull request of a branch that has been pushed, unless it has one open.
    pub async fn open(
        &self,
        branch: &str,
        commits: &[String],
        work: &Work<'_>,
        retry: OutageRetry<'_>,
    ) -> Result<PullRequest> {
        let listed = Vec::from_iter(commits.iter().take(MAX_LISTED_COMMITS).map(String::as_str));
        let listed = self.repo.reader(&self.repo.checkout)?.describe_commits(&listed).await?;
        let subjects = Vec::from_iter(listed.into_iter().map(|commit| commit.subject));
        let title =
            self.options.title.as_deref().or(work.title).or(subjects.first().map(|it| &**it));
        let title = secrets::redact(title.filter(|it| !it.trim().is_empty()).unwrap_or(branch));
        let new = NewPullRequest {
            branch: branch.into(),
            base: self.base.clone(),
            title: truncated(&line(&title), MAX_TITLE_CHARS),
            body: secrets::redact(&self.describe(work, &subjects)).into(),
            draft: self.options.draft,
        };
        // Looking first also covers a request that failed after it had taken effect.
        let find_or_create = || async {
            match self.forge.find(branch, &self.base, None).await? {
                Some(found) if found.state == PullRequestState::Open => Ok(found),
                _ => self.forge.create(&new).await,
            }
        };
        retry.run(find_or_create).await
    }

    /// The agent's words go in code blocks, where they can't close an issue or mention anyone.
    fn describe(&self, work: &Work<'_>, subjects: &[String]) -> String {
        let mut parts = Vec::from_iter(self.options.body.iter().chain(&work.heading).cloned());
        parts.push("## What was done".into());
        parts.extend((!work.summary.is_empty()).then(|| fenced("text", work.summary)));
        parts.push(format!("Commits:\n\n{}", fenced("text", &subjects.join("\n"))));
        parts.push("## Checks".into());
        parts.push(match work.check {
            Some(command) => format!("This passed in the sandbox:\n\n{}", fenced("sh", command)),
            None => "No check was run.".into(),
        });
        parts.extend(work.was_reviewed.then(|| "A second agent reviewed the work.".into()));
        let figures = Some(work.spent.figures().join(", ")).filter(|it| !it.is_empty());
        let figures = figures.unwrap_or_else(|| "None reported".into());
        parts.push(format!("## Cost\n\n{figures}, with {} through Sandcastle.", line(work.agent)));
        parts.join("\n\n")
    }
}

/// An agent's answer without its signals, redacted, and short enough to publish.
pub fn summary_of(answer: &str, signals: &[String]) -> String {
    let answer = signals.iter().fold(answer.to_owned(), |text, signal| text.replace(signal, ""));
    truncated(secrets::redact(&answer).trim(), MAX_SUMMARY_CHARS)
}
