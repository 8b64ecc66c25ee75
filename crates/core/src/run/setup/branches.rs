//! Which branch an agent works on, and which its commits are for.

use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Result;
use crate::events::Reporter;
use crate::git::{Checkout, Head, Repo, TargetBranch, names};
use crate::process::Host;
use crate::run::options::{BranchStrategy, Timeouts, WorktreeOptions};
use crate::run::{Caller, roster};
use crate::state::Lock;

/// A repository, and a branch strategy applied to it.
#[derive(Clone)]
pub struct BranchPlan {
    pub repo: Arc<Repo>,
    /// The current call's, which on a handle is later than the repository's.
    pub host: Arc<Host>,
    /// The user's checkout when the call began.
    pub origin: Head,
    /// Where merge-to-head lands.
    pub target: Arc<TargetBranch>,
    /// The branch that the agent works on.
    pub branch: String,
    pub strategy: BranchStrategy,
    pub timeouts: Timeouts,
    pub follows_remote: bool,
    pub fills_submodules: bool,
}

impl BranchPlan {
    pub async fn open(
        caller: &Caller,
        dir: PathBuf,
        place: &WorktreeOptions,
        name: Option<&str>,
    ) -> Result<Self> {
        let repo = Repo::open(Arc::clone(&caller.host), dir, place.trust_drivers).await?;
        let origin = repo.reader(&repo.checkout)?.head().await?;
        let branch = match &place.strategy {
            BranchStrategy::Head => origin.name().to_owned(),
            BranchStrategy::MergeToHead => names::temporary_branch(&caller.host, name),
            BranchStrategy::Branch { branch, .. } => {
                names::check_branch(branch).map(|()| branch.clone())?
            }
        };
        // Files must not change under an agent that is at work on the branch.
        let is_busy = || {
            let runs = roster::RegisteredRun::all(&repo);
            runs.iter().any(|run| run.is_alive && run.status.branch == branch)
        };
        let follows_remote = matches!(place.strategy, BranchStrategy::Branch { .. })
            && (place.max_parallel.is_some() || !is_busy());
        let target = Arc::new(TargetBranch::new(&repo, origin.clone()).await?);
        Ok(Self {
            repo,
            host: Arc::clone(&caller.host),
            target,
            origin,
            branch,
            strategy: place.strategy.clone(),
            timeouts: place.setup.timeouts,
            follows_remote,
            fills_submodules: place.submodules,
        })
    }

    /// The site as a later call on a handle sees it. Merges keep going where they went at first.
    pub async fn revisit(&self) -> Result<Self> {
        let mut site = self.clone();
        if !self.merges() {
            site.origin = self.repo.reader(&self.repo.checkout)?.head().await?;
        }
        Ok(site)
    }

    pub fn merges(&self) -> bool {
        self.strategy == BranchStrategy::MergeToHead
    }

    /// Claims the branch. The user's own checkout is never claimed.
    pub fn lock_branch(&self, holder: &str) -> Result<Option<Lock>> {
        (self.strategy != BranchStrategy::Head)
            .then(|| self.repo.lock_branch(&self.branch, holder))
            .transpose()
    }

    /// Where the branch that the call began on is now, or was if it has gone.
    pub async fn origin_tip(&self) -> Result<String> {
        let git = self.repo.reader(&self.repo.checkout)?;
        let tip = match &self.origin.branch {
            Some(branch) if !self.merges() => git.tip(branch).await?,
            _ => self.target.tip(&self.repo).await?,
        };
        Ok(tip.unwrap_or_else(|| self.origin.commit.clone()))
    }

    /// Deletes a temporary branch whose commits have all landed, or says that it is kept.
    pub async fn drop_temporary_branch(&self, kept: Option<&Checkout>, report: &Reporter) {
        if !self.merges() {
            return;
        }
        let branch = &self.branch;
        let dropped = async {
            let tip = self.repo.reader(&self.repo.checkout)?.tip(branch).await?;
            let home = match tip.filter(|tip| self.target.is_handled(tip)) {
                Some(tip) => tip,
                None => self.origin_tip().await?,
            };
            self.repo.drop_temporary_branch(branch, &home, kept).await
        };
        match dropped.await {
            Ok(true) => {}
            Ok(false) => report.notice(&format!(
                "Temporary branch '{branch}' kept: it has commits that are on no other branch.\n  \
                 To merge: {}\n  To discard: git branch -D {branch}",
                self.target.merge_command(&self.repo, branch).await
            )),
            Err(error) => report.notice(&format!("Temporary branch '{branch}' kept: {error}")),
        }
    }
}
