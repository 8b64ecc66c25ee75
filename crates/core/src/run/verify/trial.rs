//! Having the sandbox hold exactly one commit while the check runs, so that a file which the agent
//! forgot to commit can't make it pass.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use futures_util::FutureExt;

use super::{Verifier, check};
use crate::error::{Error, ErrorKind, Result};
use crate::git::CleanCheckout;

impl Verifier<'_> {
    /// Moves the worktree from `tip` to `commit`, and checks it. A failure names what was set aside.
    pub(super) async fn try_out(
        &self,
        tip: &str,
        commit: &str,
    ) -> Result<Option<check::CheckFailure>> {
        let (worktree, station) = (self.workspace.worktree()?, &self.round.sandbox);
        let mut files = CleanCheckout::new(worktree, self.report, self.round.started);
        let checked = Box::pin(self.check(&mut files, tip, commit)).await;
        let set_aside = files.set_aside_paths();
        // What is not back by the limit stays on its branch, which a notice names.
        self.within_limit(Box::pin(files.restore()).map(Ok)).await.ok();
        let mut failure = checked?;
        station.sync_in(self.workspace, None, self.cancel).await?;
        if let Some((failure, paths)) = failure.as_mut().zip(set_aside) {
            failure.how += &format!(", without the uncommitted changes to {paths}");
        }
        Ok(failure)
    }

    async fn check(
        &self,
        files: &mut CleanCheckout<'_>,
        tip: &str,
        commit: &str,
    ) -> Result<Option<check::CheckFailure>> {
        let (site, worktree) = (&self.venue.site, self.workspace.worktree()?);
        let check_out = async {
            let is_there = files.check_out(tip, commit, self.spared().await?).await?;
            // The target may have added one, or the agent emptied one.
            if is_there && site.fills_submodules {
                worktree.fill_submodules(self.cancel).await?;
            }
            Ok(is_there)
        };
        if !self.within_limit(check_out).await? {
            return Err(self.refusal("the worktree has left the commit to be checked", "").await);
        }
        let station = &self.round.sandbox;
        let checked = async {
            station.sync_in(self.workspace, None, self.cancel).await?;
            let title = format!("Verifying: {}", self.verify.command);
            let check = check::run(self.verify, self.round, self.cancel);
            self.report.checked_task(&title, check, Option::is_none).await
        };
        let checked = checked.await;
        files.mark_dirty();
        let tidied = async {
            station.sync_out(self.workspace, self.report, self.cancel).await?;
            self.within_limit(files.undo_writes()).await
        };
        let tidied = tidied.await;
        checked.and_then(|failure| tidied.map(|()| failure))
    }

    /// A filter can hang, and the merge queue is held meanwhile.
    async fn within_limit<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let site = &self.venue.site;
        let limit = site.timeouts.worktree_create;
        limit.run(self.cancel, |_| step).await?.ok_or_else(|| {
            let path = site.repo.dir.to_string_lossy().into();
            Error::new(
                ErrorKind::WorktreeTimeout { timeout_ms: limit.ms, path, operation: "create" },
                format!("Preparing the worktree for the check timed out after {limit}. Raise timeouts.worktreeCreateMs."),
            )
        })
    }

    /// What set-up brought and nobody has changed, which the check may need, from the top of the worktree.
    async fn spared(&self) -> Result<HashSet<PathBuf>> {
        let from_top = |path: &String| {
            let path = self.venue.site.repo.prefix.join(path.trim_matches('/'));
            path.components().filter(|part| *part != Component::CurDir).collect()
        };
        let copied = self.workspace.copied.iter().chain(&self.round.sandbox.copied).map(from_top);
        // The record of set-up's files does not look into submodules or other repositories.
        let root = &self.venue.site.repo.checkout.root;
        let is_repository = |it: &Path| it != Path::new("") && root.join(it).join(".git").exists();
        let copied = copied.filter(|path: &PathBuf| path.ancestors().any(is_repository));
        Ok(copied.chain(self.workspace.worktree()?.unchanged_setup_files().await?).collect())
    }
}
