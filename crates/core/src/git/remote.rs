//! Fetching from and pushing to the repository's remote, at the URL that it had before any agent ran.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use super::command::{ConfigEntry, FETCH, split_key};
use super::{Git, Repo};
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};

const TIMEOUT: Timeout = Timeout::seconds(600.0);

#[derive(Clone)]
pub struct Remote {
    repo: Arc<Repo>,
    pub name: String,
    url: String,
    /// `None` if it is a folder.
    pub address: Option<RemoteAddress>,
    /// For when git has no credentials of its own, as in a CI job.
    token: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RemoteAddress {
    /// Where the forge's web pages probably are.
    pub url: String,
    /// `owner/name`
    pub repository: String,
}

impl RemoteAddress {
    fn parse(remote: &str) -> Option<Self> {
        // `git@host:owner/name`, but not `C:\folder`.
        let scp =
            remote.split_once(':').filter(|(host, _)| !remote.contains("://") && host.len() > 1);
        let url =
            Url::parse(&scp.map_or(remote.into(), |(host, path)| format!("ssh://{host}/{path}")))
                .ok()?;
        let host = url.host_str().filter(|host| !host.is_empty())?;
        let path = url.path().trim_end_matches('/');
        let mut parts = path.strip_suffix(".git").unwrap_or(path).rsplitn(3, '/');
        let (name, owner, prefix) = (parts.next()?, parts.next()?, parts.next()?);
        let root = match url.scheme() {
            "http" | "https" => url.origin().ascii_serialization() + prefix,
            _ => format!("https://{}", host.replace("ssh.github.com", "github.com")),
        };
        Some(Self { url: root, repository: format!("{owner}/{name}") })
    }
}

impl Remote {
    /// The remote of the user's branch, or else `origin`, or else the only one.
    pub async fn find(repo: &Arc<Repo>) -> Result<Self> {
        let git = repo.reader(&repo.checkout)?;
        let (remotes, branch) = (git.config.remotes(), git.current_branch().await?);
        let tracked = branch.and_then(|branch| git.config.get(&format!("branch.{branch}.remote")));
        let only = remotes.first().copied().filter(|_| remotes.len() == 1);
        let name = tracked.into_iter().chain(["origin"]).find(|it| remotes.contains(it)).or(only);
        let name = name.ok_or_else(|| {
            Error::plain(
                "The repository has no remote to push to. Add one: git remote add origin URL",
            )
        })?;
        let url = git.run(&["remote", "get-url", "--push", "--", name]).await?;
        let as_written = || RemoteAddress::parse(git.config.get(&format!("remote.{name}.url"))?);
        let address = RemoteAddress::parse(&url).or_else(as_written);
        Ok(Self { repo: Arc::clone(repo), name: name.into(), url, address, token: None })
    }

    /// `token` is used only if the remote is at `origin`.
    #[must_use]
    pub fn with_token(self, origin: Option<&str>, token: Option<String>) -> Self {
        let is_there = Url::parse(&self.url)
            .is_ok_and(|it| Some(&*it.origin().ascii_serialization()) == origin);
        Self { token: token.filter(|_| is_there), ..self }
    }

    fn tracking_ref(&self, branch: &str) -> String {
        format!("refs/remotes/{}/{branch}", self.name)
    }

    /// Returns the remote branch's tip, or `None` if there is no such branch.
    pub async fn fetch(&self, branch: &str, cancel: &Cancel) -> Result<Option<String>> {
        // Two fetches of one branch would race for its ref.
        let _lock = self.repo.locks.exclusive("fetch", cancel).await?;
        let refspec = format!("+refs/heads/{branch}:{}", self.tracking_ref(branch));
        let args = [&FETCH[..], &["--no-write-fetch-head", "--"]].concat();
        match self.run(&args, &refspec, cancel).await {
            Err(error) if error.message.contains("couldn't find remote ref") => Ok(None),
            Err(error) => Err(error
                .context(ErrorKind::Sync, format!("Cannot fetch '{branch}' from {}", self.name))),
            Ok(git) => git.resolve(&self.tracking_ref(branch)).await,
        }
    }

    /// Never forces, so the remote refuses if its branch has commits that `commit` lacks.
    pub async fn push(&self, branch: &str, commit: &str, cancel: &Cancel) -> Result<()> {
        let push = async {
            // The repository's hooks are off, and with them the one that uploads LFS files.
            if self.repo.checkout.common_dir.join("lfs/objects").is_dir() {
                self.run(&["lfs", "push"], commit, cancel).await?;
            }
            let flags = [
                "--quiet",
                "--no-follow-tags",
                "--recurse-submodules=no",
                "--receive-pack=git-receive-pack",
            ];
            let refspec = format!("{commit}:refs/heads/{branch}");
            let git =
                self.run(&[&["push"], &flags[..], &["--"]].concat(), &refspec, cancel).await?;
            git.run(&["update-ref", &self.tracking_ref(branch), commit]).await.map(drop)
        };
        let what = format!("Cannot push '{branch}' to {}", self.name);
        push.await.map_err(|error| error.context(ErrorKind::Sync, what))
    }

    /// Runs git with `args`, the remote and `last`.
    async fn run(&self, args: &[&str], last: &str, cancel: &Cancel) -> Result<Git> {
        let (git, name) = self.git().await?;
        let args = &[args, &[&name, last]].concat();
        let run = async |git: Git| {
            let ran =
                TIMEOUT.run(cancel, |cancel| async move { git.run_detached(args, &cancel).await });
            ran.await?
                .map(drop)
                .ok_or_else(|| Error::plain(format!("git timed out after {TIMEOUT}")))
        };
        match (run(git.clone()).await, &self.token) {
            (Err(error), Some(token)) if lacks_credentials(&error) => {
                // A credential helper would have the token saved in the user's keychain.
                let login = BASE64_STANDARD.encode(format!("x-access-token:{token}"));
                let (key, header) = (
                    format!("http.{}.extraheader", self.url),
                    format!("Authorization: Basic {login}"),
                );
                run(git.with_config(&[(&key, ""), (&key, &header)])).await
            }
            (outcome, _) => outcome,
        }
        .map(|()| git)
    }

    /// Git with a remote of a random name at our URL, which no setting of an agent's can redirect.
    async fn git(&self) -> Result<(Git, String)> {
        let (git, initial) = (self.repo.git().await?, &self.repo.initial_config);
        let is_new = |it: &&ConfigEntry| {
            it.from_repo && it.key.starts_with("http.") && !initial.contains(it)
        };
        if let Some(ConfigEntry { key, .. }) = git.config.entries().find(is_new) {
            let problem = format!("The repository's `{key}` has changed since the call began");
            return Err(Error::plain(format!("{problem}. Check it, and start again.")));
        }
        let name = format!("sandcastle-{}", uuid::Uuid::new_v4().simple());
        let alias = format!("{name}:");
        let keys = ["insteadof", "pushinsteadof"].map(|key| format!("url.{}.{key}", self.url));
        let url_key = format!("remote.{name}.url");
        let mut entries = vec![(&*url_key, &*alias), (&keys[0], &alias), (&keys[1], &alias)];
        // The repository's own ways to log in, if they run nothing that an agent could have written.
        for ConfigEntry { key, value, .. } in initial.entries().filter(|it| it.from_repo) {
            let is_installed = !value
                .split(' ')
                .next()
                .unwrap_or_default()
                .contains(|c: char| !c.is_alphanumeric() && c != '-')
                && !value.contains(|c| ";|&$`<>()\n".contains(c));
            match split_key(key) {
                ("credential", _, "helper") if is_installed || self.repo.trust_drivers => {
                    entries.push((key, value))
                }
                ("core", "", "sshcommand") if self.repo.trust_drivers => entries.push((key, value)),
                _ => {}
            }
        }
        Ok((git.with_config(&entries), name))
    }
}

fn lacks_credentials(error: &Error) -> bool {
    let phrases = ["could not read Username", "Authentication failed", "Git credentials for"];
    phrases.iter().any(|phrase| error.message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_folder_is_on_no_forge() {
        for remote in ["/srv/a/b.git", "../a/b", r"C:\a\b", "file:///srv/a/b", "https://host/only"]
        {
            assert_eq!(RemoteAddress::parse(remote), None, "{remote}");
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn every_spelling_of_a_remote_gives_its_repository(
            repository in "[a-z][a-z0-9-]{0,5}/[a-z][a-z_.]{0,4}[a-f]",
            ending in "|\\.git|\\.git/|/",
        ) {
            for (start, url) in [
                ("git@forge.example:", "https://forge.example"),
                ("ssh://git@ssh.github.com:443/", "https://github.com"),
                ("https://me:secret@forge.example/", "https://forge.example"),
                ("http://forge.example:3000/git/", "http://forge.example:3000/git"),
            ] {
                let expected = RemoteAddress { url: url.into(), repository: repository.clone() };
                prop_assert_eq!(RemoteAddress::parse(&format!("{start}{repository}{ending}")), Some(expected));
            }
        }
    }
}
