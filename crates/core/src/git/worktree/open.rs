//! Finding or creating a branch's worktree.
//!
//! Every user of a worktree holds a shared lease on it. Preparing or removing one takes the lease
//! exclusively, so neither happens under anyone's feet.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkout::read_line;
use super::locate::locate;
use super::{Checkout, Git, Repo, layout, names, upstream};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{AtPath, Error, Result};
use crate::events::Reporter;
use crate::state::LOCK_POLL_INTERVAL;
use crate::state::Lock;
use crate::state::digest;

/// In a worktree's git folder: the branch that it was made for, wherever its HEAD has gone since.
const OWNER_FILE: &str = "sandcastle-branch.v1";

/// In a worktree's git folder until its checkout is complete.
const UNFILLED_FILE: &str = "sandcastle-unfilled";

/// Unless the user says otherwise: a worker for each core, where there are files enough to pay for
/// starting them.
const PARALLEL_CHECKOUT: [(&str, &str); 2] =
    [("checkout.workers", "0"), ("checkout.thresholdforparallelism", "1000")];

pub struct WorktreeRequest<'a> {
    pub branch: &'a str,
    /// Where the branch starts if it doesn't exist.
    pub base: &'a str,
    /// A temporary branch follows `base`, which is then a commit's id, and has no namesake on a remote.
    pub temporary: bool,
    pub follows_remote: bool,
    /// Whether the caller holds the branch, so that no agent is at work in its worktree.
    pub has_branch_lock: bool,
}

pub struct Worktree {
    pub(super) repo: Arc<Repo>,
    /// As shown to the user, under their own spelling of `cwd`.
    pub path: PathBuf,
    pub branch: String,
    pub checkout: Checkout,
    pub(super) lease: Lock,
    /// Whether it was made for this user, and so holds nobody's work yet.
    pub(super) is_new: bool,
}

enum WorktreeStatus {
    New {
        /// Where its branch starts, if that had to be made too.
        branched_at: Option<String>,
        /// Whether the branch existed nowhere, not even on a remote.
        is_brand_new: bool,
    },
    Idle,
    InUse,
}

impl Worktree {
    pub async fn open(
        repo: &Arc<Repo>,
        request: &WorktreeRequest<'_>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        names::check_branch(request.branch)?;
        let (mut worktree, found) = loop {
            if let Some(claimed) = Self::claim(repo, request, cancel).await? {
                break claimed;
            }
            unless_cancelled(cancel, tokio::time::sleep(LOCK_POLL_INTERVAL)).await?;
        };
        match found {
            WorktreeStatus::InUse if !request.has_branch_lock => {
                worktree.join(request, report, cancel).await?
            }
            WorktreeStatus::InUse | WorktreeStatus::Idle => {
                worktree.reuse(request, report, cancel).await?
            }
            WorktreeStatus::New { branched_at, is_brand_new } => {
                match worktree.check_out(cancel).await {
                    Ok(git) if request.follows_remote && !is_brand_new => {
                        worktree.follow_remote(&git, false, report, cancel).await
                    }
                    Ok(_) => {}
                    Err(error) => {
                        worktree.undo(branched_at.as_deref(), report).await;
                        return Err(error);
                    }
                }
            }
        }
        worktree.lease.share()?;
        Ok(worktree)
    }

    /// Another user of the same worktree.
    pub fn share(&self) -> Result<Self> {
        let lease = self.repo.locks.try_shared(&lease_name(&self.checkout.root))?;
        Ok(Self {
            repo: Arc::clone(&self.repo),
            path: self.path.clone(),
            branch: self.branch.clone(),
            checkout: self.checkout.clone(),
            lease: lease.ok_or_else(|| Error::worktree("The worktree is being removed"))?,
            is_new: false,
        })
    }

    /// `None` if someone else is preparing or removing it right now.
    async fn claim(
        repo: &Arc<Repo>,
        request: &WorktreeRequest<'_>,
        cancel: &Cancel,
    ) -> Result<Option<(Self, WorktreeStatus)>> {
        let (branch, git) = (request.branch, repo.git().await?);
        let _list = repo.lock_worktree_list(cancel).await?;
        let folder = repo.sandcastle_dir("worktrees")?;
        let real_folder = dunce::canonicalize(&folder).at("open", &folder)?;
        let (root, exists) = locate(&git, &real_folder, branch).await?;

        let name = lease_name(&root);
        let (lease, found) = match repo.locks.try_exclusive(&name)? {
            Some(lease) if exists => (lease, WorktreeStatus::Idle),
            Some(lease) => (lease, add(&git, &root, request).await?),
            None if !exists => {
                return Err(Error::worktree(format!(
                    "The worktree at {} was deleted while in use. Close its handle, then try again.",
                    root.display()
                )));
            }
            None => match repo.locks.try_shared(&name)? {
                Some(lease) => (lease, WorktreeStatus::InUse),
                None => return Ok(None),
            },
        };
        let checkout = Checkout::linked(&root, &repo.checkout.common_dir)?;
        match (owner(&checkout), &found) {
            (Some(owner), _) if owner == branch => {}
            (Some(owner), WorktreeStatus::InUse) => {
                return Err(Error::worktree(format!(
                    "Branch '{branch}' is in use by the worktree of '{owner}' at {}",
                    root.display()
                )));
            }
            _ => {
                let file = checkout.git_dir.join(OWNER_FILE);
                fs::remove_file(&file).ok();
                fs::write(&file, branch).at("write", &file)?;
            }
        }
        let path = folder.join(root.strip_prefix(&real_folder).unwrap_or(&root));
        let is_new = matches!(found, WorktreeStatus::New { .. });
        Ok(Some((
            Self { repo: Arc::clone(repo), path, branch: branch.into(), checkout, lease, is_new },
            found,
        )))
    }

    async fn check_out(&self, cancel: &Cancel) -> Result<Git> {
        let git = self.repo.git_in(&self.checkout).await?;
        let marker = self.checkout.git_dir.join(UNFILLED_FILE);
        fs::remove_file(&marker).ok();
        fs::File::create_new(&marker).at("write", &marker)?;
        let [workers, threshold] = PARALLEL_CHECKOUT
            .map(|(key, default)| format!("{key}={}", git.config.get(key).unwrap_or(default)));
        let args = ["-c", &workers, "-c", &threshold, "checkout", "--force", "--quiet"];
        git.run_detached(&args, cancel).await?;
        fs::remove_file(&marker).at("remove", &marker).map(|()| git)
    }

    /// Like [`Self::reuse`], while another handle has it open: its HEAD stays where it is.
    async fn join(
        &self,
        request: &WorktreeRequest<'_>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        if request.follows_remote
            && git.head().await?.branch.as_ref() == Some(&self.branch)
            && matches!(self.repo.find_work(&self.checkout).await, Ok(None))
        {
            self.follow_remote(&git, true, report, cancel).await;
        }
        Ok(())
    }

    async fn reuse(
        &self,
        request: &WorktreeRequest<'_>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let (path, branch) = (self.path.display(), &self.branch);
        // If its maker died before filling it, it looks as if files were deleted.
        let git_dir = &self.checkout.git_dir;
        let is_empty = fs::read_dir(&self.path).at("read", &self.path)?.count() == 1;
        if git_dir.join(UNFILLED_FILE).exists() || (is_empty && !git_dir.join("index").exists()) {
            fs::remove_file(git_dir.join("index.lock")).ok();
            self.check_out(cancel).await?;
        }
        let git = self.repo.git_in(&self.checkout).await?;
        let is_dirty = !matches!(self.repo.find_work(&self.checkout).await, Ok(None));
        if is_dirty {
            report.notice(&format!(
                "Reusing {path} for '{branch}': the worktree has uncommitted changes"
            ));
        }
        if self.reattach_head(report).await?.branch.as_ref() != Some(branch) {
            if self.checkout.unfinished_operation().is_some() {
                return Ok(());
            }
            // Git refuses if that would overwrite anything.
            git.run(&["switch", "--quiet", "--no-overwrite-ignore", "--", branch]).await?;
        }
        if request.temporary {
            // If it can't follow, the next merge brings the two together.
            git.fast_forward(&self.repo, &git.head().await?, request.base).await.ok();
        } else if request.follows_remote && !is_dirty {
            self.follow_remote(&git, true, report, cancel).await;
        }
        Ok(())
    }
}

pub(super) fn lease_name(root: &Path) -> String {
    // On Windows, git and the system write one path with different slashes.
    let root: PathBuf = root.components().collect();
    format!("worktree-{}", digest(root.as_os_str().as_encoded_bytes()))
}

pub(super) fn owner(checkout: &Checkout) -> Option<String> {
    // A full disk leaves it empty.
    read_line(&checkout.git_dir.join(OWNER_FILE)).filter(|branch| !branch.is_empty())
}

/// Registers an empty worktree.
async fn add(git: &Git, root: &Path, request: &WorktreeRequest<'_>) -> Result<WorktreeStatus> {
    let (branch, root) = (request.branch, root.to_string_lossy());
    let add = ["worktree", "add", "--quiet", "--no-checkout"];
    if git.tip(branch).await?.is_some() {
        git.run(&[&add[..], &["--", &root, branch]].concat()).await?;
        return Ok(WorktreeStatus::New { branched_at: None, is_brand_new: false });
    }
    let (remote, commit) = if request.temporary {
        (None, request.base.to_owned())
    } else {
        let remote = upstream::remote_branch(git, branch).await?;
        let commit = starting_commit(git, remote.as_deref().unwrap_or(request.base)).await?;
        (remote, commit)
    };
    let added =
        git.run(&[&add[..], &["--no-track", "-b", branch, "--", &root, &commit]].concat()).await;
    if let Err(error) = added {
        return Err(layout::name_clash(git, branch).await.unwrap_or(error));
    }
    if let Some(remote) = &remote {
        // Refused in a single-branch clone, where the branch is still good to work on.
        git.output(&["branch", "--quiet", &format!("--set-upstream-to={remote}"), branch]).await?;
    }
    Ok(WorktreeStatus::New { is_brand_new: remote.is_none(), branched_at: Some(commit) })
}

async fn starting_commit(git: &Git, base: &str) -> Result<String> {
    // Git would prefer a tag to the branch of the same name. `main~2` starts from the branch too.
    let name = base.split(['~', '^']).next().unwrap_or(base);
    let mut revision = base.to_owned();
    if names::check_branch(name).is_ok() {
        for folder in ["refs/heads", "refs/remotes", "refs/remotes/origin"] {
            if git.resolve(&format!("{folder}/{name}")).await?.is_some() {
                revision = format!("{folder}/{base}");
                break;
            }
        }
    }
    git.rev_parse(&format!("{revision}^{{commit}}")).await?.ok_or_else(|| {
        Error::worktree(format!(
            "invalid reference: {base}. baseBranch must name a branch, tag or commit; fetch it first if it is new."
        ))
    })
}
