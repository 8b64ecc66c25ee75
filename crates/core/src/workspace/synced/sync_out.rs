//! Bringing an isolated sandbox's commits and uncommitted work into the worktree.

use std::sync::atomic::Ordering;

use super::fetch::Fetched;
use super::transfer::{RepoTransfer, SyncState};
use crate::cancel::{self, Cancel};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Level, Reporter, plural};
use crate::git::IncomingWork;

impl RepoTransfer<'_> {
    /// Saves the work of a command that is still running. Returns the pack's size, if any was new.
    pub async fn checkpoint(&mut self, cancel: &Cancel) -> Result<Option<u64>> {
        let Fetched { bytes, .. } = self.fetch(false, cancel).await?;
        let saved = self.incoming().checkpoint().await;
        if saved.is_err() {
            // The first export's folder is gone by now, so the next probe finds a change.
            self.last_export.store(0, Ordering::Relaxed);
        }
        saved.map(|()| bytes)
    }

    /// Ends a sync out. If its fetch has failed, the last checkpoint is all that there is.
    pub async fn finish(
        &mut self,
        fetched: Result<Fetched>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let left_behind = match fetched {
            Ok(fetched) => fetched.left_behind,
            Err(error) if self.state.received == self.state.settled => return Err(error),
            Err(mut error) => {
                let branch = &self.worktree.branch;
                error.message += &match cancel::scope(cancel, self.settle(report)).await {
                    Ok(()) => format!("\n\nIts work up to the last sync is on branch '{branch}'."),
                    Err(failure) => format!("\n\nAs for its work up to the last sync: {failure}"),
                };
                return Err(error);
            }
        };
        cancel::scope(cancel, self.settle(report)).await?;
        let Some((reason, stderr)) = left_behind else { return Ok(()) };
        let path = self.worktree.path.display();
        let message = format!("Some uncommitted files {reason}. All else is in {path}.\n{stderr}");
        Err(Error::new(ErrorKind::Sync, message.trim_end()))
    }

    async fn settle(&mut self, report: &Reporter) -> Result<()> {
        // The count includes the commits that checkpoints have brought.
        let (old, new) = (&self.state.settled.state.commit, &self.state.received.state.commit);
        let new_commits = match old == new {
            true => 0,
            false => self.worktree.git().await?.commits(new, &[old]).await?.len(),
        };
        let settle = Box::pin(self.incoming().settle(report));
        if new_commits == 0 {
            report.status(Level::Info, "No commits to sync out");
            settle.await?;
        } else {
            let title = format!("Syncing {} to host", plural(new_commits, "commit"));
            report.task(&title, settle).await?;
        }
        self.state.settled = self.state.received.clone();
        Ok(())
    }

    fn incoming(&mut self) -> IncomingWork<'_> {
        let SyncState { last, received, settled, backups, .. } = &mut *self.state;
        IncomingWork { worktree: self.worktree, work: received, settled, last, backups }
    }
}
