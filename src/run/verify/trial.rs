//! Having the sandbox hold exactly one commit while the check runs.
//!
//! A file that the agent forgot to commit must not make the check pass, so uncommitted changes are
//! set aside, on a branch in case of a crash, and put back afterwards.

use std::collections::HashSet;
use std::path::{Component, PathBuf};

use super::{Gate, check};
use crate::error::Result;
use crate::process::Entry;
use crate::repo::Loose;
use crate::report::{Tone, some_of};

/// More than this many paths are counted, not named.
const NAMED_PATHS: usize = 10;

struct Shelved {
    loose: Loose,
    branch: String,
    exit_notice: Entry,
}

impl Gate<'_> {
    /// Moves the worktree on to `commit`, and checks it. A failure names what was set aside.
    pub(super) async fn try_out(&self, commit: &str) -> Result<Option<check::Failure>> {
        let (worktree, station) = (self.workspace.worktree()?, &self.round.station);
        // The ignore rules may be about to change, which must not turn these into litter.
        let mut spared = worktree.ignored().await?;
        spared.extend(self.copied_paths());
        let mut shelved = None;
        if let Some(loose) = worktree.loose_changes(&spared).await? {
            let shelved = shelved.insert(self.shelve(loose).await?);
            if let Err(error) = worktree.take_out(&shelved.loose, &spared).await {
                self.restore(shelved, true).await;
                return Err(error);
            }
        }
        let checked = async {
            if !worktree.fast_forward(commit).await? {
                return Err(self.refusal("the worktree has left the commit to be checked", ""));
            }
            station.hand_over(self.workspace, None, self.cancel).await?;
            let secrets = self.venue.secrets();
            let title = format!("Verifying: {}", secrets.hide(&self.verify.command));
            let check = check::run(self.verify, self.round, &secrets, self.cancel);
            self.report.task(&title, check).await
        };
        let checked = checked.await;
        let tidied = self.tidy(&spared).await;
        if let Some(shelved) = &shelved {
            self.restore(shelved, tidied.is_ok()).await;
        }
        let mut failure = checked?;
        tidied?;
        station.hand_over(self.workspace, None, self.cancel).await?;
        if let Some((failure, Shelved { loose, .. })) = failure.as_mut().zip(shelved) {
            failure.how += &format!(
                ", without the uncommitted changes to {}",
                some_of(&loose.paths, NAMED_PATHS)
            );
        }
        Ok(failure)
    }

    /// What `copyToWorktree` brought, which the check may need, from the top of the worktree.
    fn copied_paths(&self) -> Vec<PathBuf> {
        let from_top = |path: &String| {
            let path = self.venue.site.repo.prefix.join(path.trim_matches('/'));
            path.components().filter(|part| *part != Component::CurDir).collect()
        };
        self.workspace.copied.iter().chain(&self.round.station.copied).map(from_top).collect()
    }

    async fn shelve(&self, loose: Loose) -> Result<Shelved> {
        let branch = self.workspace.worktree()?.shelve(&loose).await?;
        let paths = some_of(&loose.paths, NAMED_PATHS);
        let status = format!("Setting aside on branch '{branch}', for the check: {paths}");
        self.report.status(Tone::Info, &status);
        let notice = saved_on(&branch);
        let exit_notice = self.venue.site.host.ledger.enter(async { Some(notice) });
        Ok(Shelved { loose, branch, exit_notice })
    }

    /// Removes what the check wrote, which would otherwise pass for the agent's work.
    async fn tidy(&self, spared: &HashSet<PathBuf>) -> Result<()> {
        self.round.station.hand_back(self.workspace, self.report, self.cancel).await?;
        let worktree = self.workspace.worktree()?;
        let Some(litter) = worktree.loose_changes(spared).await? else { return Ok(()) };
        let (paths, commit) = (some_of(&litter.paths, NAMED_PATHS), &litter.commit);
        let status = format!("Undoing what the check wrote, which commit {commit} holds: {paths}");
        self.report.status(Tone::Info, &status);
        worktree.take_out(&litter, spared).await
    }

    /// Unless the worktree `is_ready` and takes the changes, they stay on their branch.
    async fn restore(&self, Shelved { loose, branch, exit_notice }: &Shelved, is_ready: bool) {
        let restored = async {
            let worktree = self.workspace.worktree()?;
            worktree.put_back(loose).await?;
            worktree.unshelve(branch, loose).await
        };
        if !is_ready || restored.await.is_err() {
            self.report.notice(&saved_on(branch));
        }
        exit_notice.dismiss();
    }
}

fn saved_on(branch: &str) -> String {
    format!(
        "Uncommitted changes that were set aside for the check are saved on branch '{branch}'.\n  \
         To apply them: git cherry-pick --no-commit -m 1 {branch}"
    )
}
