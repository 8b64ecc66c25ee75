//! Closes a handle on a worktree, and removes the worktree if git shows that it holds no work.

use super::handle::Worktree;
use crate::cancel::{self, Timeout};
use crate::error::Result;
use crate::events::Reporter;
use crate::git::changes::{KeepReason, keep_reason};
use crate::git::names::lease_name;
use crate::git::rescue::rescue_abandoned;
use crate::state::SandboxLease;

#[derive(Debug, Clone, PartialEq)]
pub enum ReleaseOutcome {
    Removed,
    /// Another handle is still open, and will release it later.
    InUse,
    Kept(KeepReason),
}

/// Removes the worktree if this was its last handle and it holds no work.
pub async fn release_worktree(
    worktree: Worktree,
    timeout: Timeout,
    report: &Reporter,
) -> ReleaseOutcome {
    let kept = |why: String| ReleaseOutcome::Kept(KeepReason::Other(why));
    let leases = SandboxLease::all(&worktree.repo.locks);
    if leases.iter().any(|lease| lease.is_unremoved_on(&worktree.path)) {
        return kept("its sandbox could not be removed, and may still be running".into());
    }
    drop(worktree.lease);
    let name = lease_name(&worktree.checkout.root);
    let Ok(Some(lease)) = worktree.repo.locks.try_exclusive(&name) else {
        return ReleaseOutcome::InUse;
    };
    let worktree = Worktree { lease, ..worktree };
    if worktree.checkout.root.exists() {
        match timeout.run(&cancel::current(), |_| Box::pin(examine(&worktree, report))).await {
            Ok(Some(None)) => {}
            Ok(Some(Some(reason))) => return ReleaseOutcome::Kept(reason),
            Ok(None) => return kept(format!("looking for work in it timed out after {timeout}")),
            Err(error) => return kept(error.message),
        }
    }
    let removed = worktree.remove(report).await;
    removed.map_or_else(|error| kept(error.message), |()| ReleaseOutcome::Removed)
}

/// Puts detached commits on branches, and says what else prevents removal.
async fn examine(worktree: &Worktree, report: &Reporter) -> Result<Option<KeepReason>> {
    let Worktree { repo, checkout, .. } = worktree;
    worktree.reattach_head(report).await?;
    let (rescued, reason) =
        tokio::join!(rescue_abandoned(repo, checkout, report), keep_reason(repo, checkout));
    rescued.and(reason)
}
