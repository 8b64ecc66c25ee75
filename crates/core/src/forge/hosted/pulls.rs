//! A hosted repository's pull requests, as a forge.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{encode, if_readable};
use super::{Comment, Connection, HostedRepo, MARKER, Service};
use crate::error::Result;
use crate::events::markdown::fenced;
use crate::forge::{Feedback, Forge, ForgeInfo, NewPullRequest, PullRequest, PullRequestState};
use crate::git::Repo;

/// Who comments with the token of a CI job. Neither is listed as having write access.
const CI_ACCOUNTS: [&str; 2] = ["github-actions[bot]", "gitea-actions"];

#[derive(Deserialize)]
struct Pull {
    number: u64,
    html_url: String,
    state: String,
    merged_at: Option<String>,
    body: Option<String>,
    #[serde(default)]
    head: Value,
}

impl From<Pull> for PullRequest {
    fn from(Pull { number, html_url: url, state, merged_at, body, head }: Pull) -> Self {
        let state = match (&*state, merged_at) {
            ("open", _) => PullRequestState::Open,
            (_, Some(_)) => PullRequestState::Merged,
            (_, None) => PullRequestState::Closed,
        };
        Self {
            number,
            url,
            state,
            body: body.or(Some(String::new())),
            head: head["sha"].as_str().map(Into::into),
        }
    }
}

impl Connection {
    /// Anyone can open one from a fork's branch of the same name, and those are left out.
    async fn pulls_from(&self, branch: &str, base: &str) -> Result<Vec<Pull>> {
        if self.service == Service::GitHub {
            let owner = self.repository.split('/').next().unwrap_or_default();
            let head = encode(&format!("{owner}:{branch}"));
            return self.api.list(&format!("/pulls?state=all&head={head}")).await;
        }
        let mut pulls: Vec<Pull> = self.api.list("/pulls?state=open").await?;
        pulls.retain(|it| {
            it.head["ref"] == branch && it.head["repo"]["full_name"] == *self.repository
        });
        if pulls.is_empty() {
            let path = format!("/pulls/{}/{}", encode(base), encode(branch));
            pulls.extend(if_readable(self.api.get(&path).await)?);
        }
        Ok(pulls)
    }

    /// The ids that our replies say were handled.
    async fn handled_in(&self, comments: &[Comment]) -> Result<BTreeSet<String>> {
        let mut handled = BTreeSet::new();
        for comment in comments.iter().filter(|it| it.is_ours()) {
            if CI_ACCOUNTS.contains(&comment.author()) || self.trusts(comment.author()).await? {
                let ids = comment.text()[MARKER.len()..].split("-->").next().unwrap_or_default();
                handled.extend(ids.split_whitespace().map(Into::into));
            }
        }
        Ok(handled)
    }

    /// The reviews that are not approvals, and the comments on lines.
    async fn reviews(&self, number: u64) -> Result<[Vec<Comment>; 2]> {
        let mut reviews: Vec<Comment> = self.api.list(&format!("/pulls/{number}/reviews")).await?;
        reviews.retain(|it| !matches!(it.state.as_deref(), Some("PENDING" | "REQUEST_REVIEW")));
        let mut on_lines = Vec::new();
        if self.service == Service::GitHub {
            on_lines = self.api.list(&format!("/pulls/{number}/comments")).await?;
        }
        for review in reviews.iter().filter(|_| self.service == Service::Gitea) {
            let path = format!("/pulls/{number}/reviews/{}/comments", review.id);
            on_lines.extend(self.api.list(&path).await?);
        }
        reviews.retain(|it| !matches!(it.state.as_deref(), Some("APPROVED" | "DISMISSED")));
        Ok([reviews, on_lines])
    }
}

fn feedback_of(kind: &str, comment: &Comment) -> Feedback {
    let place = comment.path.iter().map(|path| format!(" on {path}"));
    let code = comment.diff_hunk.iter().map(|hunk| format!("{}\n\n", fenced("diff", hunk)));
    let (place, code) = (String::from_iter(place), String::from_iter(code));
    let text = format!("{} commented{place}:\n\n{code}{}", comment.author(), comment.text());
    Feedback { id: format!("{kind}-{}", comment.id), text }
}

#[async_trait]
impl Forge for HostedRepo {
    async fn connect_forge(&self, repo: &Arc<Repo>) -> Result<ForgeInfo> {
        let connection @ Connection { origin, api, .. } = self.connect_once(repo).await?;
        let (origin, token) = (Some(origin.clone()), Some(api.token.clone()));
        Ok(ForgeInfo {
            name: Some(connection.name()),
            default_branch: connection.default_branch.clone(),
            origin,
            token,
        })
    }

    async fn find(
        &self,
        branch: &str,
        base: &str,
        known: Option<u64>,
    ) -> Result<Option<PullRequest>> {
        let connection = self.connection()?;
        let pull: Option<Pull> = match known {
            Some(number) => Some(connection.api.get(&format!("/pulls/{number}")).await?),
            None => {
                let pulls = connection.pulls_from(branch, base).await?;
                pulls.into_iter().max_by_key(|it| (it.state == "open", it.number))
            }
        };
        Ok(pull.map(Into::into))
    }

    async fn create(&self, new: &NewPullRequest) -> Result<PullRequest> {
        let (connection, NewPullRequest { branch, base, title, body, draft }) =
            (self.connection()?, new);
        let mut request = json!({ "head": branch, "base": base, "title": title, "body": body });
        match connection.service {
            Service::GitHub => request["draft"] = (*draft).into(),
            Service::Gitea if *draft => request["title"] = format!("WIP: {title}").into(),
            Service::Gitea => {}
        }
        connection.api.post::<Pull>("/pulls", &request).await.map(Into::into)
    }

    async fn feedback(
        &self,
        on: &PullRequest,
        handled: &BTreeSet<String>,
    ) -> Result<Vec<Feedback>> {
        let (connection, number) = (self.connection()?, on.number);
        let comments = connection.api.list(&format!("/issues/{number}/comments")).await?;
        let handled = &connection.handled_in(&comments).await? | handled;
        let ([reviews, on_lines], mut feedback) = (connection.reviews(number).await?, Vec::new());
        for (kind, all) in [("comment", comments), ("review", reviews), ("line", on_lines)] {
            feedback.extend(connection.trusted(all).await?.iter().map(|it| feedback_of(kind, it)));
        }
        feedback.retain(|it| !handled.contains(&it.id));
        let pull: Pull = connection.api.get(&format!("/pulls/{number}")).await?;
        if let Some(commit) = pull.head["sha"].as_str() {
            feedback.extend(connection.failed_jobs(&encode(commit), &handled).await?);
        }
        Ok(feedback)
    }

    async fn reply(&self, on: &PullRequest, text: &str, handled: &[String]) -> Result<()> {
        self.connection()?.post_comment(on.number, text, handled).await
    }
}
