//! Keeps a named branch up to date with its remote.

use super::handle::Worktree;
use crate::cancel::{Cancel, Timeout};
use crate::error::Result;
use crate::git::switch::fast_forward;
use crate::git::{Git, Head};

const FETCH_TIMEOUT: Timeout = Timeout::seconds(30.0);

/// `git fetch`. Only the flag can override the repository's `remote.<name>.uploadpack`.
pub const FETCH: [&str; 4] = ["fetch", "--quiet", "--no-tags", "--upload-pack=git-upload-pack"];

/// Fast-forwards to the remote branch of the same name, if that is safe, and returns what became of
/// the branch if that is worth reporting. Never fails, since the branch is still good to work on.
pub async fn follow_remote(
    Worktree { repo, branch, .. }: &Worktree,
    git: &Git,
    is_reused: bool,
    cancel: &Cancel,
) -> Option<String> {
    let (tracked, remotes) =
        (git.config.get(&format!("branch.{branch}.remote")), git.config.remotes());
    let remote = [tracked, Some("origin")].into_iter().flatten().find(|it| remotes.contains(it))?;
    let upstream = format!("refs/remotes/{remote}/{branch}");
    let refspec = format!("+refs/heads/{branch}:{upstream}");
    let args = [FETCH, ["--no-write-fetch-head", "--", remote, &refspec]].concat();
    // A remote's relative path starts at the user's checkout, so the fetch runs there.
    let fetch = async |cancel: Cancel| repo.git().await?.run_detached(&args, &cancel).await;
    let is_fetched = matches!(FETCH_TIMEOUT.run(cancel, fetch).await, Ok(Some(_)));

    // Compare even if the fetch failed: an earlier one may have brought new commits.
    let (ours, theirs) = (git.tip(branch).await.ok()??, git.resolve(&upstream).await.ok()?);
    match theirs {
        Some(theirs) if !git.contains(&ours, &theirs).await.ok()? => {
            let head = Head { branch: Some(branch.clone()), commit: ours };
            Some(match fast_forward(repo, &git.with_cancel(cancel), &head, &theirs).await {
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

/// The remote-tracking branch called `branch`: origin's, or else the only one.
pub async fn remote_branch(git: &Git, branch: &str) -> Result<Option<String>> {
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
