//! Giving a worktree up. Nothing is deleted unless git says that it holds no work.

use super::trash::{delete, trash_in};
use super::worktree::lease_name;
use super::{Checkout, KeepReason, Worktree};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::{AtPath, Result};
use crate::events::Reporter;
use crate::process::os;

#[derive(Debug, Clone, PartialEq)]
pub enum ReleaseOutcome {
    Removed,
    /// Someone else is still using it, and will release it in turn.
    InUse,
    Kept(KeepReason),
}

impl Worktree {
    /// Removes the worktree if this was its last user and it holds no work.
    pub async fn release(self, timeout: Timeout, report: &Reporter) -> ReleaseOutcome {
        if self.repo.has_unremoved_sandbox(&self.path) {
            let why = "its sandbox could not be removed, and may still be running";
            return ReleaseOutcome::Kept(KeepReason::Other(why.into()));
        }
        let repo = std::sync::Arc::clone(&self.repo);
        let Self { path, branch, checkout, lease, .. } = self;
        drop(lease);
        let name = lease_name(&checkout.root);
        let Ok(Some(lease)) = repo.locks.try_exclusive(&name) else { return ReleaseOutcome::InUse };
        let last = Self { repo, path, branch, checkout, lease, is_new: false };
        let outcome = async {
            if last.checkout.root.exists() {
                let examined =
                    timeout.run(&cancel::current(), |_| Box::pin(last.examine(report))).await?;
                let timed_out = || {
                    Some(KeepReason::Other(format!(
                        "looking for work in it timed out after {timeout}"
                    )))
                };
                if let Some(obstacle) = examined.unwrap_or_else(timed_out) {
                    return Ok(ReleaseOutcome::Kept(obstacle));
                }
            }
            last.remove(report).await.map(|()| ReleaseOutcome::Removed)
        };
        outcome.await.unwrap_or_else(|error| ReleaseOutcome::Kept(KeepReason::Other(error.message)))
    }

    /// Puts stray commits on branches, and says what else stands in the way of removal.
    async fn examine(&self, report: &Reporter) -> Result<Option<KeepReason>> {
        self.reattach_head(report).await?;
        let (rescued, obstacle) = tokio::join!(
            self.rescue_abandoned_commits(report),
            self.repo.keep_reason(&self.checkout)
        );
        rescued.and(obstacle)
    }

    /// Takes back a worktree that nobody has used, and the branch if it was made for it.
    pub(super) async fn undo(self, branched_at: Option<&str>, report: &Reporter) {
        let undone = async {
            self.remove(report).await?;
            match branched_at {
                Some(commit) => self.repo.delete_branch(&self.branch, commit).await,
                None => Ok(()),
            }
        };
        if let Err(error) = undone.await {
            report.notice(&format!(
                "Could not undo the worktree at {}: {error}",
                self.path.display()
            ));
        }
    }

    pub(super) async fn remove(&self, report: &Reporter) -> Result<()> {
        let Checkout { root, git_dir, .. } = self.checkout.clone();
        let folder = root.parent().unwrap_or(&root).to_owned();
        let trash = trash_in(&folder);
        let list = self.repo.lock_worktree_list(&Cancel::new()).await?;
        let claim = self.repo.locks.try_exclusive(&lease_name(&trash))?;
        if root.exists() {
            os::rename(&root, &trash).at("remove", &root)?;
        }
        delete(&git_dir).await?;
        drop((list, claim));

        // Takes along what a crash left.
        for path in self.repo.trash(&folder) {
            if let Err(error) = self.repo.empty_trash(&path).await
                && path == trash
            {
                report.notice(&format!("{error}. It holds no work, and can be deleted by hand."));
            }
        }
        Ok(())
    }
}
