//! A dialogue's worktree, which its agent returns to, perhaps days later. Only `clean` removes it.

use std::path::Path;

use crate::error::{AtPath, Error, Result};
use crate::git::{Checkout, Repo};
use crate::process::shell;
use crate::run::caller::Caller;
use crate::run::options::{BranchStrategy, WorktreeOptions};
use crate::run::setup::{BranchPlan, OpenMode, WorkingTree};
use crate::run::sweep::{for_journal, sweep};
use crate::state::{Journal, Lock, digest};

/// Dropping it leaves the worktree exactly as it is.
pub struct DialogueWorktree {
    pub(super) tree: WorkingTree,
    /// Dropped before the branch lock, so a leftover journal means a crash.
    _journal: Journal,
    _branch_lock: Option<Lock>,
}

pub enum DialogueOpenError {
    /// The worktree has been deleted or moved.
    Missing(Error),
    /// The branch is locked, or checked out by the user.
    InUse(Error),
    Invalid(Error),
}

impl From<Error> for DialogueOpenError {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl DialogueWorktree {
    /// With `existing`, the worktree must still be at that path, and is never made anew.
    pub async fn open(
        caller: &Caller,
        repository: &Path,
        branch: &str,
        existing: Option<&Path>,
        trust_drivers: bool,
    ) -> Result<Self, DialogueOpenError> {
        let strategy = BranchStrategy::Branch { branch: branch.into(), base: None };
        let options =
            WorktreeOptions { trust_drivers, ..WorktreeOptions::new(repository.into(), strategy) };
        let dir = options.dir(&caller.host).await?;
        let branches = BranchPlan::resolve(caller, dir, &options, None).await?;
        let branch_lock = branches.lock_branch("a dialogue").map_err(DialogueOpenError::InUse)?;

        // If the last owner was killed, its sweeper may not have stopped its agent yet.
        let name = format!("{}.v1", digest(branch));
        let file = branches.repo.checkout.state_dir().join("journals").join(name);
        let leftover_journal = tokio::fs::read_to_string(&file).await.ok();
        if let Some(records) = &leftover_journal {
            sweep(&caller.host, records).await;
        }
        if let Some(path) = existing {
            let checkout = validate_existing(&branches, path).await?;
            if leftover_journal.is_some() {
                // The lock of a git that was killed with the agent would block every later commit.
                tokio::fs::remove_file(checkout.git_dir.join("index.lock")).await.ok();
            }
        }
        let journal = Journal::open(&caller.host.cleanup, file, for_journal)?;
        let mode = OpenMode { has_branch_lock: true, follows_remote: false };
        let report = caller.notice_reporter();
        let tree = WorkingTree::open(&branches, &options, mode, caller.context(&report)).await?;
        Ok(Self { tree, _journal: journal, _branch_lock: branch_lock })
    }

    pub fn repo(&self) -> &Repo {
        &self.tree.branches.repo
    }

    pub fn path(&self) -> &Path {
        self.tree.root()
    }
}

/// Checks that the worktree at `path` is still there, and still on the dialogue's branch.
async fn validate_existing(
    BranchPlan { repo, branch, origin, .. }: &BranchPlan,
    path: &Path,
) -> Result<Checkout, DialogueOpenError> {
    let quoted = shell::quote_if_needed(&path.to_string_lossy());
    if !tokio::fs::try_exists(path).await.at("open", path)? {
        return Err(DialogueOpenError::Missing(Error::worktree(format!(
            "The worktree of '{branch}' is gone from {quoted}. Put it back, or carry on without its \
             uncommitted files: git -C {} worktree add --force {quoted} {branch}",
            shell::quote_if_needed(&repo.dir.to_string_lossy())
        ))));
    }
    let checkout = Checkout::linked(path, &repo.checkout.common_dir)?;
    let head = repo.reader(&checkout)?.head().await?;
    let is_rebasing = head.branch.is_none() && checkout.unfinished_operation().is_some();
    if head.branch.as_ref() == Some(branch) || is_rebasing {
        return Ok(checkout);
    }
    let switch = format!("git -C {quoted} switch {branch}");
    if origin.branch.as_ref() == Some(branch) {
        return Err(DialogueOpenError::InUse(Error::worktree(format!(
            "Branch '{branch}' is checked out in {}. Leave it there, then: {switch}",
            repo.dir.display()
        ))));
    }
    Err(DialogueOpenError::Invalid(Error::worktree(format!(
        "The worktree at {quoted} is no longer on '{branch}'. To carry on: {switch}"
    ))))
}
