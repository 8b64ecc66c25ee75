//! Finding a hosted repository's service, address and token, from the remote and the environment.

use std::sync::Arc;

use serde::Deserialize;
use url::Url;

use super::api::{Api, has_status};
use super::{Connection, HostedRepo, Service};
use crate::cancel::Timeout;
use crate::error::{Error, Result};
use crate::git::{Remote, RemoteAddress, Repo};
use crate::http::HttpClient;
use crate::process::{Env, Spawn};
use crate::prompt::dotenv;
use crate::secrets;

const GITHUB_TOKENS: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
const ENTERPRISE_TOKENS: [&str; 2] = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
const GITEA_TOKENS: [&str; 2] = ["GITEA_TOKEN", "FORGEJO_TOKEN"];

#[derive(Deserialize)]
struct Repository {
    full_name: Option<String>,
    private: bool,
    default_branch: Option<String>,
}

/// The host's variables, and those of `.sandcastle/.env`.
struct Variables(Env);

impl Variables {
    fn first(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.0.get(*name).filter(|it| !it.is_empty()).cloned())
    }
}

impl HostedRepo {
    pub(super) async fn connect_once(&self, repo: &Arc<Repo>) -> Result<&Connection> {
        self.connection.get_or_try_init(|| Box::pin(self.open(repo))).await
    }

    async fn open(&self, repo: &Arc<Repo>) -> Result<Connection> {
        let options = &self.options;
        let mut variables =
            Variables(dotenv::load(&repo.dir.join(".sandcastle/.env"), &repo.host).await?);
        variables
            .0
            .extend(repo.host.env.clone().into_iter().filter(|(_, value)| !value.is_empty()));
        let (url, repository) = self.address(repo).await?;
        let service = options.service.or_else(|| detect(&url, &variables)).ok_or_else(|| {
            Error::plain(format!(
                "Can't tell which forge {url} is. Name it with github() or gitea(), or set \
                 GH_ENTERPRISE_TOKEN or GITEA_TOKEN."
            ))
        })?;
        let token = match options.token.clone() {
            Some(token) => token,
            None => find_token(repo, service, &url, &variables).await?,
        };
        let token = token.trim().to_owned();
        crate::forge::TOKENS.lock().insert(token.clone());
        secrets::register(&[("FORGE_TOKEN".into(), token.clone())].into());

        let (http, cache) = (HttpClient::new(&repo.host).await?, Default::default());
        let mut api = Api { http, service, root: String::new(), token, cache };
        let mut missing = Vec::new();
        for root in api_roots(service, &url) {
            api.root = format!("{root}/repos/{repository}");
            match api.get::<Repository>("").await {
                Err(error) if has_status(&error, &[404]) => missing.push(api.root.clone()),
                found => {
                    let Repository { full_name, private, default_branch } = found?;
                    let (trust, is_private) = (options.trust.clone(), private);
                    let (repository, origin) = (full_name.unwrap_or(repository), web_origin(&url));
                    let (can_write, blockers) = Default::default();
                    return Ok(Connection {
                        api,
                        service,
                        repository,
                        origin,
                        default_branch,
                        trust,
                        is_private,
                        can_write,
                        blockers,
                    });
                }
            }
        }
        Err(Error::plain(format!(
            "There is no repository at {}, or the token can't see it. Check `url` and `repository`.",
            missing.join(" or ")
        )))
    }

    /// The server's address, and `owner/name`.
    async fn address(&self, repo: &Arc<Repo>) -> Result<(Url, String)> {
        let (url, repository) = match (self.options.url.clone(), self.options.repository.clone()) {
            (Some(url), Some(repository)) => (url, repository),
            (url, repository) => {
                let remote = Remote::find(repo).await.ok().and_then(|remote| remote.address);
                let (remote_url, remote_repository) =
                    remote.map(|RemoteAddress { url, repository }| (url, repository)).unzip();
                let usual = (self.options.service == Some(Service::GitHub))
                    .then(|| "https://github.com".into());
                url.or(remote_url).or(usual).zip(repository.or(remote_repository)).ok_or_else(|| {
                    Error::plain("The repository has no remote on a forge. Add one, or set `url` and `repository`.")
                })?
            }
        };
        let is_name = |it: &str| {
            !matches!(it, "" | "." | "..")
                && it.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        if !repository.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
        {
            return Err(Error::plain(format!(
                "`repository` must be owner/name, and not {repository:?}"
            )));
        }
        let is_web = |it: &Url| matches!(it.scheme(), "http" | "https") && it.username().is_empty();
        let invalid =
            || Error::plain("A forge's `url` must be like https://forge.example, with no login");
        Ok((Url::parse(&url).ok().filter(is_web).ok_or_else(invalid)?, repository))
    }
}

/// github.com, or an enterprise that GitHub hosts.
fn is_github_cloud(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_start_matches("api.");
    host == "github.com" || host.ends_with(".ghe.com")
}

fn detect(url: &Url, variables: &Variables) -> Option<Service> {
    let is_named = |name| {
        let named = variables.first(&[name]).unwrap_or_default();
        named.trim_start_matches("https://") == url.authority()
    };
    let has_gitea_token = variables.first(&GITEA_TOKENS).is_some();
    // Gitea's own runners set `GITHUB_SERVER_URL` too.
    if is_github_cloud(url)
        || is_named("GH_HOST")
        || (!has_gitea_token && is_named("GITHUB_SERVER_URL"))
    {
        return Some(Service::GitHub);
    }
    let enterprise = variables.first(&ENTERPRISE_TOKENS).map(|_| Service::GitHub);
    has_gitea_token.then_some(Service::Gitea).or(enterprise)
}

async fn find_token(
    repo: &Repo,
    service: Service,
    url: &Url,
    variables: &Variables,
) -> Result<String> {
    let names = match service {
        Service::Gitea => GITEA_TOKENS.to_vec(),
        Service::GitHub if is_github_cloud(url) => GITHUB_TOKENS.to_vec(),
        Service::GitHub => [ENTERPRISE_TOKENS, GITHUB_TOKENS].concat(),
    };
    let from_gh = async {
        let gh = repo.host.which("gh").filter(|_| service == Service::GitHub)?;
        let args = ["auth", "token", "--hostname", url.authority().trim_start_matches("api.")];
        let spawn = Spawn::new(gh, &repo.dir, repo.host.env.clone()).args(args);
        spawn.run_helper(Timeout::seconds(30.0)).await.ok()?.filter(|it| !it.trim().is_empty())
    };
    let token = match variables.first(&names) {
        None => from_gh.await,
        token => token,
    };
    let login = if service == Service::GitHub { ", run `gh auth login`," } else { "" };
    token.ok_or_else(|| {
        Error::plain(format!(
            "There is no token for {url}. Set {}{login} or pass `token`.",
            names[0]
        ))
    })
}

/// Where the API may be. `url` is that of the web pages, or already the API's.
fn api_roots(service: Service, url: &Url) -> Vec<String> {
    let given = url.as_str().trim_end_matches('/').to_owned();
    match service {
        _ if given.ends_with("/api/v1") || given.ends_with("/api/v3") => vec![given],
        Service::Gitea => vec![format!("{given}/api/v1")],
        Service::GitHub if is_github_cloud(url) => vec![web_origin(url).replace("://", "://api.")],
        Service::GitHub => vec![format!("{given}/api/v3"), given],
    }
}

fn web_origin(url: &Url) -> String {
    let origin = url.origin().ascii_serialization();
    if is_github_cloud(url) { origin.replace("://api.", "://") } else { origin }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_server_has_its_api_where_it_should() {
        for (service, url, root) in [
            (Service::GitHub, "https://github.com", "https://api.github.com"),
            (Service::GitHub, "https://api.github.com/", "https://api.github.com"),
            (Service::GitHub, "https://acme.ghe.com", "https://api.acme.ghe.com"),
            (Service::GitHub, "https://git.example", "https://git.example/api/v3"),
            (Service::GitHub, "https://git.example/api/v3/", "https://git.example/api/v3"),
            (Service::Gitea, "http://git.example:3000/sub", "http://git.example:3000/sub/api/v1"),
        ] {
            assert_eq!(api_roots(service, &url.parse().unwrap())[0], root);
        }
    }
}
