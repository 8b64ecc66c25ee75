//! The files that an agent works on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::cancel::{Cancel, Timeout};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::events::Reporter;
use crate::git::{Checkout, CopiedFiles, KeepReason, ReleaseOutcome, Worktree, WorktreeRequest};
use crate::process::{CleanupGuard, ProcessScope, shell};
use crate::run::options::{BranchStrategy, Hook};
use crate::run::setup::branches::BranchPlan;

/// A worktree that outlives its call.
#[derive(Clone)]
pub struct KeptWorktree {
    pub path: PathBuf,
    pub checkout: Checkout,
    /// Given if it is anything but uncommitted changes.
    pub reason: Option<String>,
    /// The `sandcastle` command, spelled so that it works from any folder.
    cli: String,
}

impl KeptWorktree {
    pub fn notice(&self, headline: &str) -> String {
        let path = self.path.to_string_lossy();
        let reason =
            self.reason.as_ref().map(|reason| format!("\n  Because: {reason}")).unwrap_or_default();
        let (word, cli) = (shell::quote_if_needed(&path), &self.cli);
        format!(
            "{headline} {path}{reason}\n  To review: cd {word}\n  To clean up: {cli} clean --save {word}"
        )
    }
}

pub const PRESERVED: &str = "Worktree preserved at";

/// A worktree, or under the head strategy, the user's own checkout.
pub struct WorkingTree {
    pub site: BranchPlan,
    /// What `copyToWorktree` has put in it.
    pub copied: Vec<String>,
    pub worktree: Option<Worktree>,
    /// What `onWorktreeReady` hooks left running.
    scope: Option<ProcessScope>,
    exit_notice: Option<CleanupGuard>,
    /// Whether it is a handle's, and so may hold what an earlier call left.
    pub is_shared: bool,
    /// Whether the caller holds the branch, so that no other agent is at work in it.
    pub(in crate::run) holds_branch: bool,
    /// One list for all the users of a handle's worktree.
    copies: Arc<Mutex<Vec<Arc<CopiedFiles>>>>,
}

impl WorkingTree {
    /// `is_held` says whether the caller [holds](Site::hold) the branch.
    pub async fn open(
        site: &BranchPlan,
        is_held: bool,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        let base = match &site.strategy {
            BranchStrategy::Head => return Ok(Self::around(site, None)),
            BranchStrategy::MergeToHead => site.origin_tip().await?,
            BranchStrategy::Branch { base, .. } => base.clone().unwrap_or_else(|| "HEAD".into()),
        };
        let wanted = &WorktreeRequest {
            branch: &site.branch,
            base: &base,
            temporary: site.merges(),
            follows_remote: site.follows_remote,
            has_branch_lock: is_held,
        };
        let limit = site.timeouts.worktree_create;
        let open =
            |cancel| async move { Worktree::open(&site.repo, wanted, report, &cancel).await };
        match limit.run(cancel, open).await {
            Ok(Some(worktree)) => {
                Ok(Self { holds_branch: is_held, ..Self::around(site, Some(worktree)) })
            }
            Ok(None) => Err(checkout_timed_out(site)),
            Err(error) if *error.kind == ErrorKind::Plain => Err(Error::worktree(error.message)),
            Err(error) => Err(error),
        }
    }

    fn around(site: &BranchPlan, worktree: Option<Worktree>) -> Self {
        Self {
            site: site.clone(),
            copied: Vec::new(),
            worktree,
            scope: None,
            exit_notice: None,
            is_shared: false,
            holds_branch: true,
            copies: Arc::default(),
        }
    }

    /// The same files, for another user. They stay until the last user has closed.
    pub fn share(&self) -> Result<Self> {
        let worktree = self.worktree.as_ref().map(Worktree::share).transpose()?;
        Ok(Self {
            is_shared: true,
            copied: self.copied.clone(),
            copies: Arc::clone(&self.copies),
            ..Self::around(&self.site, worktree)
        })
    }

    /// Has the user told where the worktree is, should the process exit while it is open.
    pub fn mention_at_exit(&mut self) {
        let notice = self.as_kept().map(|kept| kept.notice(PRESERVED));
        self.exit_notice = Some(self.site.repo.host.cleanup.register(async { notice }));
    }

    pub fn worktree(&self) -> Result<&Worktree> {
        self.worktree.as_ref().ok_or_else(|| Error::plain("the head strategy has no worktree"))
    }

    pub fn checkout(&self) -> &Checkout {
        self.worktree.as_ref().map_or(&self.site.repo.checkout, |worktree| &worktree.checkout)
    }

    /// The top of the working tree.
    pub fn root(&self) -> &Path {
        let repo = &self.site.repo;
        match &self.worktree {
            Some(worktree) => &worktree.path,
            None if repo.prefix.as_os_str().is_empty() => &repo.dir,
            None => &repo.checkout.root,
        }
    }

    /// The counterpart of the caller's `cwd`.
    pub fn dir(&self) -> PathBuf {
        self.root().components().chain(self.site.repo.prefix.components()).collect()
    }

    /// Copies files in, then runs the `onWorktreeReady` hooks.
    pub async fn prepare(
        &mut self,
        copies: &[String],
        hooks: &[Hook],
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        self.copied.extend_from_slice(copies);
        let (dir, repo) = (self.dir(), &self.site.repo);
        // A subfolder that holds no tracked file is not checked out.
        std::fs::create_dir_all(&dir).at("create", &dir)?;
        self.see_to_submodules(report, cancel).await?;
        if copies.is_empty() && hooks.is_empty() {
            return Ok(());
        }
        if !hooks.is_empty() {
            self.scope.get_or_insert_with(|| ProcessScope::new(&repo.host));
        }
        let step = async {
            if !copies.is_empty() {
                report.task("Copying to worktree...", self.copy_in(copies, false, cancel)).await?;
            }
            let Some(scope) = self.scope.as_ref().filter(|_| !hooks.is_empty()) else {
                return Ok(());
            };
            for hook in hooks {
                hook.run_on_host(&repo.host, &dir, scope, cancel).await?;
            }
            repo.approve_settings().await
        };
        Box::pin(self.recording(copies, report, cancel, step)).await
    }

    pub(in crate::run) fn copies(&self) -> Vec<Arc<CopiedFiles>> {
        self.copies.lock().clone()
    }

    pub(in crate::run) fn add_copies(&self, copies: Arc<CopiedFiles>) {
        self.copies.lock().push(copies);
    }

    async fn see_to_submodules(&self, report: &Reporter, cancel: &Cancel) -> Result<()> {
        let Some(worktree) = &self.worktree else { return Ok(()) };
        let empty = worktree.empty_submodules().await?;
        if empty.is_empty() {
            return Ok(());
        }
        if !self.site.fills_submodules {
            report.notice(&format!(
                "These submodules are empty in the worktree: {}. Pass `submodules: true` to fill them in.",
                empty.join(", ")
            ));
            return Ok(());
        }
        let limit = self.site.timeouts.worktree_create;
        let fill = |cancel| async move { worktree.fill_submodules(&cancel).await };
        let filled =
            async { limit.run(cancel, fill).await?.ok_or_else(|| checkout_timed_out(&self.site)) };
        report.task("Filling in submodules", filled).await
    }

    /// Leaves the worktree exactly as it is.
    pub async fn abandon(mut self) -> Option<KeptWorktree> {
        self.wind_down().await;
        self.as_kept()
    }

    /// Removes the worktree, and its temporary branch, unless they hold work or have other users.
    pub async fn close(mut self, report: &Reporter) -> Option<KeptWorktree> {
        self.wind_down().await;
        let kept = self.as_kept()?;
        match self.worktree.take()?.release(self.site.timeouts.worktree_create, report).await {
            ReleaseOutcome::InUse => None,
            ReleaseOutcome::Removed => {
                self.site.drop_temporary_branch(None, report).await;
                None
            }
            ReleaseOutcome::Kept(KeepReason::Uncommitted) => Some(kept),
            ReleaseOutcome::Kept(KeepReason::Hidden(reason) | KeepReason::Other(reason)) => {
                Some(KeptWorktree { reason: Some(reason), ..kept })
            }
        }
    }

    async fn wind_down(&mut self) {
        self.exit_notice.iter().for_each(CleanupGuard::dismiss);
        if let Some(scope) = self.scope.take() {
            scope.close().await;
        }
    }

    fn as_kept(&self) -> Option<KeptWorktree> {
        let worktree = self.worktree.as_ref()?;
        Some(KeptWorktree {
            path: worktree.path.clone(),
            checkout: worktree.checkout.clone(),
            reason: None,
            cli: self.site.host.cleanup.cli_command(),
        })
    }
}

pub fn copy_timed_out(limit: Timeout, paths: &[String]) -> Error {
    let kind = ErrorKind::CopyToWorktreeTimeout { timeout_ms: limit.ms, paths: paths.to_vec() };
    Error::new(
        kind,
        format!(
            "Copying files to worktree timed out after {limit}. Raise timeouts.copyToWorktreeMs."
        ),
    )
}

fn checkout_timed_out(site: &BranchPlan) -> Error {
    let (limit, path) = (site.timeouts.worktree_create, site.repo.dir.to_string_lossy().into());
    let kind = ErrorKind::WorktreeTimeout { timeout_ms: limit.ms, path, operation: "create" };
    Error::new(
        kind,
        format!("Worktree creation timed out after {limit}. Raise timeouts.worktreeCreateMs."),
    )
}
