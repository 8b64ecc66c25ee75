//! Which branch an agent works on, and which branch its commits are for.

use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Result;
use crate::events::{Reporter, RunRegistry};
use crate::git::private::{CarryOver, recover_private_folders};
use crate::git::{self, Checkout, Git, Head, Repo, TargetBranch, names};
use crate::run::caller::Caller;
use crate::run::options::{BranchStrategy, WorktreeOptions};
use crate::state::Lock;

/// A branch strategy, applied to a repository. It never changes during a call.
#[derive(Clone)]
pub struct BranchPlan {
    pub repo: Arc<Repo>,
    pub options: WorktreeOptions,
    /// The branch that the agent works on.
    pub branch: String,
    /// The HEAD of the user's checkout when the call began.
    pub origin: Head,
    /// Where merge-to-head lands.
    pub target: Arc<TargetBranch>,
    /// Whether `branch` may be fast-forwarded to its remote branch.
    pub follows_remote: bool,
    pub carry_over: Arc<CarryOver>,
    /// Whether `branch` is a backlog task's, which holds its work from run to run.
    pub is_task: bool,
}

impl BranchPlan {
    /// Opens the repository at `dir`. `name`, the run's, goes into a temporary branch's name.
    pub async fn resolve(
        caller: &Caller,
        dir: PathBuf,
        options: &WorktreeOptions,
        name: Option<&str>,
    ) -> Result<Arc<Self>> {
        let repo = Repo::open(Arc::clone(&caller.host), dir, options.trust_drivers).await?;
        recover_killed_runs(caller, &repo).await;
        let origin = repo.reader(&repo.checkout)?.head().await?;
        let (branch, follows_remote) = match &options.strategy {
            BranchStrategy::Head => (origin.name().to_owned(), false),
            BranchStrategy::MergeToHead => (names::temporary_branch(&caller.host, name), false),
            BranchStrategy::Branch { branch, .. } => {
                names::check_branch(branch)?;
                // Files must not change under an agent that is at work on the branch.
                (branch.clone(), options.max_parallel.is_some() || !is_busy(&repo, branch).await)
            }
        };
        let target = Arc::new(TargetBranch::new(&repo, origin.clone()).await?);
        let (options, carry_over) = (options.clone(), Arc::default());
        let is_task = false;
        Ok(Arc::new(Self {
            repo,
            options,
            branch,
            origin,
            target,
            follows_remote,
            carry_over,
            is_task,
        }))
    }

    /// For a task whose work began at `origin`, whatever the user has checked out now.
    pub async fn for_task(
        repo: &Arc<Repo>,
        options: WorktreeOptions,
        branch: String,
        origin: Head,
    ) -> Result<Arc<Self>> {
        let target = Arc::new(TargetBranch::new(repo, origin.clone()).await?);
        let (repo, carry_over, follows_remote) = (Arc::clone(repo), Arc::default(), false);
        Ok(Arc::new(Self {
            repo,
            options,
            branch,
            origin,
            target,
            follows_remote,
            carry_over,
            is_task: true,
        }))
    }

    /// The plan for a later call on a handle. Merges keep the target that they had at first.
    pub async fn for_next_call(self: &Arc<Self>) -> Result<Arc<Self>> {
        if self.merges() {
            return Ok(Arc::clone(self));
        }
        let origin = self.reader()?.head().await?;
        Ok(Arc::new(Self { origin, ..Self::clone(self) }))
    }

    pub fn merges(&self) -> bool {
        self.options.strategy == BranchStrategy::MergeToHead
    }

    /// Locks the agent's branch. The user's own checkout is never locked.
    pub fn lock_branch(&self, holder: &str) -> Result<Option<Lock>> {
        let has_own_branch = self.options.strategy != BranchStrategy::Head;
        has_own_branch.then(|| self.repo.lock_branch(&self.branch, holder)).transpose()
    }

    /// The tip of the branch that the call began on, or its first known one if it has been deleted.
    pub async fn origin_tip(&self) -> Result<String> {
        let git = self.reader()?;
        let tip = match &self.origin.branch {
            // A pull request's base is the remote's, and the user's own branch may differ.
            _ if self.is_task && !self.merges() => None,
            Some(branch) if !self.merges() => git.tip(branch).await?,
            _ => self.target.tip(&self.repo).await?,
        };
        Ok(tip.unwrap_or_else(|| self.origin.commit.clone()))
    }

    /// The commit from which a named branch at `tip` has diverged.
    pub async fn fork_point(&self, tip: &str) -> Result<String> {
        let git = self.reader()?;
        let base = match &self.options.strategy {
            BranchStrategy::Branch { base: Some(base), .. } => {
                git::starting_commit(&git, base).await?
            }
            _ => self.origin_tip().await?,
        };
        Ok(git.merge_base(tip, &base).await?.unwrap_or(base))
    }

    /// Reads the user's checkout.
    pub fn reader(&self) -> Result<Git> {
        self.repo.reader(&self.repo.checkout)
    }

    pub async fn branch_tip(&self) -> Result<Option<String>> {
        self.reader()?.tip(&self.branch).await
    }

    /// Deletes a temporary branch whose commits have all landed, or says why it is kept.
    pub async fn drop_temporary_branch(&self, kept: Option<&Checkout>, report: &Reporter) {
        if !self.merges() || (self.is_task && kept.is_some()) {
            return;
        }
        let branch = &self.branch;
        let dropped = async {
            let landed = match self.branch_tip().await?.filter(|tip| self.target.is_handled(tip)) {
                Some(tip) => tip,
                None => self.origin_tip().await?,
            };
            git::drop_temporary_branch(&self.repo, branch, &landed, kept).await
        };
        match dropped.await {
            Ok(true) => {}
            Ok(false) if self.is_task => {}
            Ok(false) => report.notice(&format!(
                "Temporary branch '{branch}' kept: it has commits that are on no other branch.\n  \
                 To merge: {}\n  To discard: git branch -D {branch}",
                git::merge_command(&self.target, &self.repo, branch).await
            )),
            Err(error) => report.notice(&format!("Temporary branch '{branch}' kept: {error}")),
        }
    }
}

/// A killed run's commits may belong on the branch that the next one starts from.
pub async fn recover_killed_runs(caller: &Caller, repo: &Arc<Repo>) {
    for notice in Box::pin(recover_private_folders(repo)).await {
        caller.notice_reporter().notice(&notice);
    }
}

async fn is_busy(repo: &Repo, branch: &str) -> bool {
    let runs = RunRegistry::new(&repo.checkout.state_dir()).list().await;
    runs.iter().any(|run| run.is_alive && run.status.branch == branch)
}
