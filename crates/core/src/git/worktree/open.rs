//! Opens a branch's worktree: a new one, or the one that an earlier call left.

use std::fs;
use std::sync::Arc;

use super::Worktree;
use super::create::{self, Created, WorktreeRequest, locate, owner, set_owner};
use crate::cancel::{Cancel, Timeout, unless_cancelled};
use crate::error::{AtPath, Error, Result};
use crate::events::Reporter;
use crate::git::changes::is_clean;
use crate::git::command::FETCH;
use crate::git::repo::sandcastle_dir;
use crate::git::switch::{SWITCH, fast_forward};
use crate::git::{Checkout, Git, Head, Repo, names};
use crate::process::os;
use crate::state::LOCK_POLL_INTERVAL;

const FETCH_TIMEOUT: Timeout = Timeout::seconds(30.0);

enum WorktreeStatus {
    New(Created),
    Idle,
    InUse,
}

pub async fn open_worktree(
    repo: &Arc<Repo>,
    request: &WorktreeRequest<'_>,
    report: &Reporter,
    cancel: &Cancel,
) -> Result<Worktree> {
    names::check_branch(request.branch)?;
    let opener = Opener { repo, request, report, cancel };
    let (mut worktree, status) = loop {
        if let Some(leased) = opener.try_lease().await? {
            break leased;
        }
        unless_cancelled(cancel, tokio::time::sleep(LOCK_POLL_INTERVAL)).await?;
    };
    match status {
        WorktreeStatus::New(created) => match create::check_out(&worktree, cancel).await {
            Ok(git) if request.follows_remote && !created.is_unpublished => {
                opener.follow_remote(&worktree, &git, false).await
            }
            Ok(_) => {}
            Err(error) => {
                undo(worktree, created, report).await;
                return Err(error);
            }
        },
        // Another handle has it open, so its HEAD stays on whatever branch it is on.
        WorktreeStatus::InUse if !request.has_branch_lock => {
            let git = worktree.git().await?;
            if request.follows_remote
                && git.head().await?.branch.as_ref() == Some(&worktree.branch)
                && is_clean(repo, &worktree.checkout).await
            {
                opener.follow_remote(&worktree, &git, true).await;
            }
        }
        WorktreeStatus::InUse | WorktreeStatus::Idle => opener.reuse(&worktree).await?,
    }
    worktree.lease.share()?;
    Ok(worktree)
}

struct Opener<'a> {
    repo: &'a Arc<Repo>,
    request: &'a WorktreeRequest<'a>,
    report: &'a Reporter,
    cancel: &'a Cancel,
}

impl Opener<'_> {
    /// Finds or adds the worktree, and takes its lease. `None` while someone prepares or removes it.
    async fn try_lease(&self) -> Result<Option<(Worktree, WorktreeStatus)>> {
        let Self { repo, request, cancel, .. } = self;
        let (branch, git) = (request.branch, repo.git().await?);
        let _list = repo.lock_worktree_list(cancel).await?;
        let folder = sandcastle_dir(&repo.dir, "worktrees")?;
        let real_folder = os::canonicalize(&folder).at("open", &folder)?;
        let (root, exists) = locate(&git, &real_folder, branch).await?;

        let (name, shown) = (names::lease_name(&root), root.display());
        let (lease, status) = match repo.locks.try_exclusive(&name)? {
            Some(lease) if exists => (lease, WorktreeStatus::Idle),
            Some(lease) => (lease, WorktreeStatus::New(create::add(&git, &root, request).await?)),
            None if !exists => {
                return Err(Error::worktree(format!(
                    "The worktree at {shown} was deleted while in use. Close its handle, then try again."
                )));
            }
            None => match repo.locks.try_shared(&name)? {
                Some(lease) => (lease, WorktreeStatus::InUse),
                None => return Ok(None),
            },
        };
        let checkout = Checkout::linked(&root, &repo.checkout.common_dir)?;
        match (owner(&checkout), &status) {
            (Some(owner), _) if owner == branch => {}
            (Some(owner), WorktreeStatus::InUse) => {
                let user = format!("the worktree of '{owner}' at {shown}");
                return Err(Error::worktree(format!("Branch '{branch}' is in use by {user}")));
            }
            _ => set_owner(&checkout, branch)?,
        }
        let path = folder.join(root.strip_prefix(&real_folder).unwrap_or(&root));
        let (repo, is_new) = (Arc::clone(repo), matches!(status, WorktreeStatus::New(_)));
        Ok(Some((Worktree { repo, path, branch: branch.into(), checkout, lease, is_new }, status)))
    }

    async fn reuse(&self, worktree: &Worktree) -> Result<()> {
        let Self { request, report, cancel, .. } = self;
        let Worktree { repo, path, branch, checkout, .. } = worktree;
        // If its creator died before checking it out, its files would look deleted.
        let is_empty = fs::read_dir(path).at("read", path)?.count() == 1;
        let has = |name| checkout.git_dir.join(name).exists();
        if has(create::UNFILLED_FILE) || (is_empty && !has("index")) {
            fs::remove_file(checkout.git_dir.join("index.lock")).ok();
            create::check_out(worktree, cancel).await?;
        }
        let git = worktree.git().await?;
        let is_dirty = !is_clean(repo, checkout).await;
        if is_dirty {
            let reusing = format!("Reusing {} for '{branch}'", path.display());
            report.notice(&format!("{reusing}: the worktree has uncommitted changes"));
        }
        if worktree.reattach_head(report).await?.branch.as_ref() != Some(branch) {
            if checkout.unfinished_operation().is_some() {
                return Ok(());
            }
            // Git refuses if the switch would overwrite anything.
            git.run_on_paths(&SWITCH, &[branch]).await?;
        }
        if request.temporary {
            // If the branch can't fast-forward, the next merge reconciles it with the target.
            fast_forward(repo, &git, &git.head().await?, request.base).await.ok();
        } else if request.follows_remote && !is_dirty {
            self.follow_remote(worktree, &git, true).await;
        }
        Ok(())
    }

    async fn follow_remote(&self, worktree: &Worktree, git: &Git, is_reused: bool) {
        let outcome = self.fetch_and_follow(git, is_reused).await;
        if let Some(outcome) = outcome.or(is_reused.then(|| "reused as it is".into())) {
            let Worktree { branch, path, .. } = worktree;
            self.report.print(format!("Branch '{branch}' at {} is {outcome}", path.display()));
        }
    }

    /// Fast-forwards to the remote branch of the same name if that is safe, and returns any outcome
    /// worth reporting. Never fails, since the branch is still good to work on.
    async fn fetch_and_follow(&self, git: &Git, is_reused: bool) -> Option<String> {
        let Self { repo, request: &WorktreeRequest { branch, .. }, cancel, .. } = *self;
        let tracked = git.config.get(&format!("branch.{branch}.remote"));
        let remotes = git.config.remotes();
        let remote = tracked.into_iter().chain(["origin"]).find(|it| remotes.contains(it))?;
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
                let head = Head { branch: Some(branch.into()), commit: ours };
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
}

/// Removes a worktree that nobody has used, and its branch if that was created with it.
async fn undo(worktree: Worktree, created: Created, report: &Reporter) {
    let undone = async {
        worktree.remove(report).await?;
        let Some(commit) = created.branched_at else { return Ok(()) };
        worktree.repo.git().await?.delete_branch(&worktree.branch, &commit).await
    };
    if let Err(error) = undone.await {
        let path = worktree.path.display();
        report.notice(&format!("Could not undo the worktree at {path}: {error}"));
    }
}
