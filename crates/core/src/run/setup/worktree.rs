//! Making, sharing and removing the worktree that an agent works in.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::branches::BranchPlan;
use crate::cancel::Cancel;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Reporter;
use crate::git::{
    self, Checkout, CopiedFiles, Git, KeepReason, Merge, ReleaseOutcome, Worktree, WorktreeRequest,
};
use crate::process::{CleanupGuard, ProcessScope, shell};
use crate::run::caller::RunContext;
use crate::run::options::{BranchStrategy, Timeouts};

/// Where an agent works: a worktree or, under the head strategy, the user's own checkout.
pub struct WorkingTree {
    pub branches: Arc<BranchPlan>,
    /// `None` under the head strategy.
    pub worktree: Option<Worktree>,
    pub timeouts: Timeouts,
    /// Whether it is a handle's, and so may hold what an earlier call left.
    pub is_shared: bool,
    /// Whether the caller has the branch lock, so that no other agent is at work here.
    has_branch_lock: bool,
    /// The entries of `copyToWorktree` that were copied in.
    pub copied_paths: Vec<String>,
    /// One list for all the users of a handle's worktree.
    pub(super) copied_files: Arc<Mutex<Vec<Arc<CopiedFiles>>>>,
    /// What `onWorktreeReady` hooks left running.
    pub(super) hook_processes: OnceLock<ProcessScope>,
    exit_notice: Option<CleanupGuard>,
}

pub struct OpenMode {
    pub has_branch_lock: bool,
    /// Whether to fast-forward the branch to its remote branch, if the plan allows it.
    pub may_fetch: bool,
}

impl WorkingTree {
    /// Creates the worktree of the plan's branch, or reuses the one that is there.
    pub async fn open(
        RunContext { report, cancel, .. }: RunContext<'_>,
        branches: &Arc<BranchPlan>,
        OpenMode { has_branch_lock, may_fetch }: OpenMode,
    ) -> Result<Self> {
        let mut tree = Self {
            branches: Arc::clone(branches),
            worktree: None,
            timeouts: branches.options.setup.timeouts,
            is_shared: false,
            has_branch_lock,
            copied_paths: Vec::new(),
            copied_files: Arc::default(),
            hook_processes: OnceLock::new(),
            exit_notice: None,
        };
        let base = match &branches.options.strategy {
            BranchStrategy::Head => return Ok(tree),
            BranchStrategy::MergeToHead => branches.origin_tip().await?,
            BranchStrategy::Branch { base, .. } => base.clone().unwrap_or_else(|| "HEAD".into()),
        };
        let request = &WorktreeRequest {
            branch: &branches.branch,
            base: &base,
            temporary: branches.merges() || branches.is_task,
            follows_remote: may_fetch && branches.follows_remote,
            has_branch_lock,
        };
        let repo = &branches.repo;
        let open = |cancel| async move { git::open_worktree(repo, request, report, &cancel).await };
        let mut opened = tree.with_timeout("Worktree creation", cancel, open).await;
        if let Some(error) = opened.as_mut().err().filter(|error| *error.kind == ErrorKind::Plain) {
            *error.kind = ErrorKind::Worktree;
        }
        tree.worktree = Some(opened?);
        Ok(tree)
    }

    /// The same worktree, for one call on its handle. It stays until its last user has closed it.
    pub async fn share(&self) -> Result<Self> {
        Ok(Self {
            worktree: self.worktree.as_ref().map(Worktree::share).transpose()?,
            branches: self.branches.for_next_call().await?,
            is_shared: true,
            has_branch_lock: true,
            copied_paths: self.copied_paths.clone(),
            copied_files: Arc::clone(&self.copied_files),
            hook_processes: OnceLock::new(),
            exit_notice: None,
            ..*self
        })
    }

    /// Tells the user where the worktree is, should the process exit while it is open.
    pub fn notify_at_exit(&mut self) {
        let notice = self.as_kept().map(|kept| kept.notice(PRESERVED));
        self.exit_notice = Some(self.branches.repo.host.cleanup.register(async { notice }));
    }

    pub fn worktree(&self) -> Result<&Worktree> {
        self.worktree.as_ref().ok_or_else(|| Error::plain("the head strategy has no worktree"))
    }

    /// Whether no other run's agent can be writing to the worktree.
    pub(super) fn is_alone(&self) -> bool {
        self.has_branch_lock || self.worktree.as_ref().is_some_and(|it| !it.is_branch_locked())
    }

    pub fn checkout(&self) -> &Checkout {
        self.worktree.as_ref().map_or(&self.branches.repo.checkout, |worktree| &worktree.checkout)
    }

    pub fn reader(&self) -> Result<Git> {
        self.branches.repo.reader(self.checkout())
    }

    /// The top folder, as the user spells it.
    pub fn root(&self) -> &Path {
        let repo = &self.branches.repo;
        match &self.worktree {
            Some(worktree) => &worktree.path,
            None if repo.prefix.as_os_str().is_empty() => &repo.dir,
            None => &repo.checkout.root,
        }
    }

    /// The folder that corresponds to the caller's `cwd`.
    pub fn dir(&self) -> PathBuf {
        self.root().components().chain(self.branches.repo.prefix.components()).collect()
    }

    /// The commit that the agent's branch is at.
    pub async fn tip(&self) -> Result<String> {
        let git = self.reader()?;
        let is_detached = self.worktree.is_none() && self.branches.origin.branch.is_none();
        let tip = if is_detached { None } else { git.tip(&self.branches.branch).await? };
        // An agent may have renamed its branch.
        let Some(tip) = tip else { return Ok(git.head().await?.commit) };
        Ok(tip)
    }

    /// Whether `tip` is worth merging. The hooks' commits, up to `base`, are not by themselves, but
    /// an earlier call's on the same handle or task are.
    pub fn has_work(&self, base: &str, tip: &str) -> bool {
        tip != base || self.is_shared || self.branches.is_task
    }

    /// The merge of `tip` into the target branch.
    pub fn merge(&self, tip: &str) -> Result<Merge<'_>> {
        let (worktree, target) = (self.worktree()?, &self.branches.target);
        let (timeout, is_shared) = (self.timeouts.merge, self.is_shared);
        Ok(Merge { worktree, tip: tip.into(), target, timeout, is_shared })
    }

    /// Runs `step`, which checks files out, under `timeouts.worktreeCreateMs`.
    pub async fn with_timeout<T, F: Future<Output = Result<T>>>(
        &self,
        title: &str,
        cancel: &Cancel,
        step: impl FnOnce(Cancel) -> F,
    ) -> Result<T> {
        let timeout = self.timeouts.worktree_create;
        timeout.run(cancel, step).await?.ok_or_else(|| {
            let path = self.branches.repo.dir.to_string_lossy().into();
            Error::new(
                ErrorKind::WorktreeTimeout { timeout_ms: timeout.ms, path, operation: "create" },
                format!("{title} timed out after {timeout}. Raise timeouts.worktreeCreateMs."),
            )
        })
    }

    /// Removes the worktree and its temporary branch, unless they hold work or have other users.
    /// After an abort, it leaves the worktree exactly as it is.
    pub async fn close(mut self, error: Option<&Error>, report: &Reporter) -> Option<KeptWorktree> {
        self.exit_notice.iter().for_each(CleanupGuard::dismiss);
        if let Some(processes) = self.hook_processes.take() {
            processes.close().await;
        }
        let kept = self.as_kept()?;
        if error.is_some_and(Error::is_aborted) {
            return Some(kept);
        }
        let timeout = self.timeouts.worktree_create;
        match git::release_worktree(self.worktree.take()?, timeout, report).await {
            ReleaseOutcome::InUse => None,
            ReleaseOutcome::Removed => {
                self.branches.drop_temporary_branch(None, report).await;
                None
            }
            ReleaseOutcome::Kept(KeepReason::Uncommitted) => Some(kept),
            ReleaseOutcome::Kept(KeepReason::Hidden(reason) | KeepReason::Other(reason)) => {
                Some(KeptWorktree { reason: Some(reason), ..kept })
            }
        }
    }

    fn as_kept(&self) -> Option<KeptWorktree> {
        let Worktree { path, checkout, .. } = self.worktree.as_ref()?;
        let cli = self.branches.repo.host.cleanup.cli_command();
        Some(KeptWorktree { path: path.clone(), checkout: checkout.clone(), reason: None, cli })
    }
}

pub const PRESERVED: &str = "Worktree preserved at";

/// A worktree that outlives its call.
pub struct KeptWorktree {
    pub path: PathBuf,
    pub checkout: Checkout,
    /// Why it is kept, if not for uncommitted changes.
    pub reason: Option<String>,
    /// The `sandcastle` command, spelled so that it works from any folder.
    cli: String,
}

impl KeptWorktree {
    pub fn notice(&self, headline: &str) -> String {
        let path = self.path.to_string_lossy();
        let reason = String::from_iter(self.reason.iter().map(|it| format!("\n  Because: {it}")));
        let (quoted, cli) = (shell::quote_if_needed(&path), &self.cli);
        let advice = format!("To review: cd {quoted}\n  To clean up: {cli} clean --save {quoted}");
        format!("{headline} {path}{reason}\n  {advice}")
    }
}
