//! Keeping a named branch level with its remote.

use super::{Git, Head, Worktree};
use crate::cancel::{Cancel, Timeout};
use crate::error::Result;
use crate::events::Reporter;

const FETCH_TIMEOUT: Timeout = Timeout::seconds(30.0);

impl Worktree {
    /// Fast-forwards to the branch's namesake on its remote, if that is safe.
    ///
    /// Never fails: the branch as it stands is still good to work on.
    pub(super) async fn follow_remote(
        &self,
        git: &Git,
        is_reused: bool,
        report: &Reporter,
        cancel: &Cancel,
    ) {
        let branch = &self.branch;
        let remotes = git.config.remotes();
        let tracked = git.config.get(&format!("branch.{branch}.remote"));
        let remote =
            [tracked, Some("origin")].into_iter().flatten().find(|name| remotes.contains(name));
        let news = match remote {
            Some(remote) => self.fetch_and_follow(git, remote, is_reused, cancel).await,
            None => None,
        };
        if let Some(news) = news.or(is_reused.then(|| "reused as it is".into())) {
            report.console.log(format!("Branch '{branch}' at {} is {news}", self.path.display()));
        }
    }

    async fn fetch_and_follow(
        &self,
        git: &Git,
        remote: &str,
        is_reused: bool,
        cancel: &Cancel,
    ) -> Option<String> {
        let upstream = format!("refs/remotes/{remote}/{}", self.branch);
        let refspec = format!("+refs/heads/{}:{upstream}", self.branch);
        // The flag is the only way to overrule the repository's `remote.<name>.uploadpack`.
        let args = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--upload-pack=git-upload-pack",
            "--",
            remote,
            &refspec,
        ];
        // In the user's checkout, which is where a remote's relative path starts.
        let fetch =
            async |cancel: Cancel| self.repo.git().await?.run_detached(&args, &cancel).await;
        let is_fetched = matches!(FETCH_TIMEOUT.run(cancel, fetch).await, Ok(Some(_)));

        // Even after a failed fetch: an earlier one may have brought news.
        let (ours, theirs) =
            (git.tip(&self.branch).await.ok()??, git.resolve(&upstream).await.ok()?);
        match theirs {
            Some(theirs) if !git.contains(&ours, &theirs).await.ok()? => {
                let head = Head { branch: Some(self.branch.clone()), commit: ours };
                Some(match git.with_cancel(cancel).fast_forward(&self.repo, &head, &theirs).await {
                    Ok(()) => format!("fast-forwarded to {remote}"),
                    Err(error) if git.contains(&theirs, &head.commit).await.ok()? => {
                        format!("used as it is, since it could not follow {remote}: {error}")
                    }
                    Err(_) => format!("used as it is, since it has diverged from {remote}"),
                })
            }
            _ => (is_reused && !is_fetched)
                .then(|| format!("reused as it is, since the fetch from {remote} failed")),
        }
    }
}

/// The remote-tracking branch called `branch`: origin's, or else the only one.
pub(super) async fn remote_branch(git: &Git, branch: &str) -> Result<Option<String>> {
    let mut found = Vec::new();
    for remote in git.config.remotes() {
        let name = format!("refs/remotes/{remote}/{branch}");
        if git.resolve(&name).await?.is_some() {
            if remote == "origin" {
                return Ok(Some(name));
            }
            found.push(name);
        }
    }
    Ok(found.pop().filter(|_| found.is_empty()))
}
