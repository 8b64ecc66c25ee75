//! A repository on GitHub, Gitea or Forgejo, as both a tracker and a forge. Their APIs differ little.

mod api;
mod ci;
mod connect;
mod issues;
mod pulls;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::api::Api;
use crate::error::{Error, Result};

/// Begins each comment of ours, so that none is ever taken for feedback.
const MARKER: &str = "<!-- sandcastle";

/// For how long a person's access is remembered.
const ACCESS_TTL: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    GitHub,
    /// And Forgejo.
    Gitea,
}

/// What is absent is taken from the remote and the environment.
#[derive(Clone, Default)]
pub struct HostedOptions {
    pub service: Option<Service>,
    pub url: Option<String>,
    /// `owner/name`
    pub repository: Option<String>,
    pub label: Option<String>,
    pub token: Option<String>,
    pub trust: Trust,
}

/// Whose text may reach the agent on a public repository, besides that of people with write access.
#[derive(Clone)]
pub enum Trust {
    Logins(Vec<String>),
    Everyone,
}

impl Default for Trust {
    fn default() -> Self {
        Self::Logins(Vec::new())
    }
}

pub struct HostedRepo {
    options: HostedOptions,
    connection: OnceCell<Connection>,
}

struct Connection {
    api: Api,
    service: Service,
    /// `owner/name`, as the server spells it.
    repository: String,
    /// The scheme, host and port of its web pages.
    origin: String,
    default_branch: Option<String>,
    trust: Trust,
    is_private: bool,
    can_write: Mutex<HashMap<String, (bool, Instant)>>,
    blockers: issues::BlockerCache,
}

#[derive(Default, Deserialize)]
struct User {
    login: String,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// Also a review, or a comment on a line.
#[derive(Deserialize)]
struct Comment {
    id: u64,
    user: Option<User>,
    body: Option<String>,
    state: Option<String>,
    path: Option<String>,
    diff_hunk: Option<String>,
}

impl Comment {
    fn author(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.login)
    }

    fn text(&self) -> &str {
        self.body.as_deref().unwrap_or_default().trim()
    }

    fn is_ours(&self) -> bool {
        self.text().starts_with(MARKER)
    }
}

impl HostedRepo {
    pub fn new(options: HostedOptions) -> Arc<Self> {
        Arc::new(Self { options, connection: OnceCell::new() })
    }

    fn connection(&self) -> Result<&Connection> {
        self.connection.get().ok_or_else(|| Error::plain("the forge is not connected"))
    }
}

impl Connection {
    fn name(&self) -> String {
        format!("{}/{}", self.origin, self.repository).to_lowercase()
    }

    /// Whether `trust` covers `login`.
    fn names(&self, login: &str) -> bool {
        let Trust::Logins(logins) = &self.trust else { return true };
        logins.iter().any(|it| it.eq_ignore_ascii_case(login))
    }

    async fn trusts(&self, login: &str) -> Result<bool> {
        if self.is_private || self.names(login) {
            return Ok(true);
        } else if login.is_empty() {
            return Ok(false);
        }
        let known = self.can_write.lock().get(login).copied();
        if let Some((can_write, _)) = known.filter(|(_, at)| at.elapsed() < ACCESS_TTL) {
            return Ok(can_write);
        }
        let can_write = self.look_up_access(login).await?;
        self.can_write.lock().insert(login.into(), (can_write, Instant::now()));
        Ok(can_write)
    }

    /// A comment's `author_association` won't do: a member or a collaborator may only have read access.
    async fn look_up_access(&self, login: &str) -> Result<bool> {
        let path = format!("/collaborators/{}/permission", api::encode(login));
        match self.api.get::<Value>(&path).await {
            Ok(access) => {
                Ok(matches!(access["permission"].as_str(), Some("write" | "admin" | "owner")))
            }
            Err(error) if api::has_status(&error, &[404]) => Ok(false),
            // Gitea tells only a repository's admins. Its possible assignees are those with write
            // access, unless it has teams, which only an organisation's has: those may only read.
            Err(error) if self.service == Service::Gitea && api::has_status(&error, &[403]) => {
                if !self
                    .api
                    .get::<Value>("/teams")
                    .await
                    .is_err_and(|it| api::has_status(&it, &[405]))
                {
                    let fix =
                        "Use the token of an admin of the repository, or name people in `trust`.";
                    return Err(Error::plain(format!(
                        "The token may not ask whether {login} has write access. {fix}"
                    )));
                }
                Ok(self
                    .api
                    .get::<Vec<User>>("/assignees")
                    .await?
                    .iter()
                    .any(|it| it.login == login))
            }
            Err(error) => Err(error),
        }
    }

    /// Those of `comments` that say something, are not ours, and are from someone trusted.
    async fn trusted(&self, comments: Vec<Comment>) -> Result<Vec<Comment>> {
        let mut trusted = Vec::new();
        for comment in comments.into_iter().filter(|it| !it.text().is_empty() && !it.is_ours()) {
            // A bot that comments on each push would resume the agent each time.
            let is_bot = comment.user.as_ref().is_some_and(|it| it.kind.as_deref() == Some("Bot"));
            if self.names(comment.author()) || (!is_bot && self.trusts(comment.author()).await?) {
                trusted.push(comment);
            }
        }
        Ok(trusted)
    }

    /// On an issue or a pull request. `handled` is hidden in it, for a clone that has no records.
    async fn post_comment(&self, number: u64, text: &str, handled: &[String]) -> Result<()> {
        let handled = String::from_iter(handled.iter().flat_map(|id| [" ", id]));
        let body = json!({ "body": format!("{MARKER}{handled} -->\n\n{text}") });
        self.api.post::<Value>(&format!("/issues/{number}/comments"), &body).await.map(drop)
    }
}
