//! Makes the host's index, HEAD and unfinished operation describe the files as the sandbox's do.

use std::path::Path;

use super::host_repo::{host_operation, null_id};
use super::index::{self, IndexUpdate, PathChange, Staged};
use super::operation::Operation;
use super::report::SyncReport;
use super::rescue::Rescuer;
use super::state::RepoState;
use super::volume::Volume;
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::git::quarantine::lines;
use crate::git::query::index::SUBMODULE_MODE;
use crate::git::{Git, Head, Repo};

pub struct HostCheckout<'a> {
    pub repo: &'a Repo,
    pub git: &'a Git,
    pub state: &'a mut RepoState,
    pub report: &'a mut SyncReport,
}

impl HostCheckout<'_> {
    /// Takes the index from the commit `from` to `to`, and stages what the sandbox now has.
    pub async fn index(&mut self, from: &str, to: &str, staged: &Staged) -> Result<()> {
        let git = self.git;
        let committed = index::committed(git, from, to).await?;
        let mut update = index::update(&committed, &self.state.staged, staged);
        if self.state.role.is_users() && !update.is_empty() {
            self.spare_users_changes(from, &committed, &mut update).await?;
        }
        if update.is_empty() {
            return Ok(());
        }
        let input = index::index_info(&update, &null_id(self.state));
        git.run_with_stdin(&["update-index", "--index-info"], input).await?;
        self.state.user_staged.retain(|path| !update.contains_key(path));
        let mut entries = update.values().flat_map(|change| &change.after);
        self.report.has_new_gitlink |= entries.any(|entry| entry.starts_with(SUBMODULE_MODE));

        if git.config.is_sparse() {
            let absent = index::deleted_files(git).await?;
            let outside = lines(
                absent.iter().filter(|path| committed.contains_key(*path)).collect::<Vec<_>>(),
            );
            git.run_with_stdin(&["update-index", "--skip-worktree", "--stdin"], outside).await?;
        }
        // Without file times, `git diff-index` takes the new entries for modified. This is best
        // effort, since it may need a filter that the host does not trust.
        git.output(&["update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"], None)
            .await
            .ok();
        Ok(())
    }

    /// Only a commit replaces what the user has staged, and only a commit untracks a file that exists.
    async fn spare_users_changes(
        &mut self,
        head: &str,
        committed: &IndexUpdate,
        update: &mut IndexUpdate,
    ) -> Result<()> {
        let (own, mut replaced) = (index::staged(self.git, head).await?, Vec::new());
        update.retain(|path, change| {
            let Some(PathChange { after: own, .. }) = own.get(path) else { return true };
            let is_users = *own != change.before || self.state.user_staged.contains(path);
            if is_users && *own != change.after && committed.contains_key(path) {
                replaced.push(path.clone());
            }
            *own != change.after && (!is_users || committed.contains_key(path))
        });
        let untracks = |path: &String, change: &PathChange| {
            change.after.is_empty() && !committed.contains_key(path) && !own.contains_key(path)
        };
        if update.iter().any(|(path, change)| untracks(path, change)) {
            let deleted = index::deleted_files(self.git).await?;
            update.retain(|path, change| !untracks(path, change) || deleted.contains(path));
        }
        if replaced.is_empty() { Ok(()) } else { self.rescuer().staged(&replaced, head).await }
    }

    /// Points HEAD at `to`, whose branch is there already.
    pub async fn head(&mut self, from: &Head, to: &Head, message: &str) -> Result<()> {
        let now = self.git.head().await?;
        let is_moving = from.branch != to.branch || (to.branch.is_none() && from != to);
        if is_moving && (now.branch != from.branch || (now.branch.is_none() && now != *from)) {
            return Err(Error::plain("the checkout's HEAD moved on the host meanwhile"));
        }
        if from.branch.is_none() {
            self.rescuer().dropped("HEAD", &from.commit, &to.commit).await?;
        }
        match &to.branch {
            Some(branch) if from.branch != to.branch => {
                self.git
                    .run(&["symbolic-ref", "-m", message, "HEAD", &format!("refs/heads/{branch}")])
                    .await?;
            }
            None if from != to => {
                self.git
                    .run(&[
                        "update-ref",
                        "--no-deref",
                        "-m",
                        message,
                        "HEAD",
                        &to.commit,
                        &now.commit,
                    ])
                    .await?;
            }
            _ => {}
        }
        self.state.host_head = Some(to.clone());
        Ok(())
    }

    /// Leaves the host in the sandbox's unfinished merge or rebase, unless it has begun another.
    pub async fn operation(&mut self, sent: Operation) -> Result<()> {
        let digest = sent.digest();
        if digest == self.state.operation {
            return Ok(());
        }
        let (state, is_reftable) =
            (self.state.clone(), self.git.config.get("extensions.refstorage") == Some("reftable"));
        let write = move || {
            let own = host_operation(&state.checkout)?;
            if own.digest() != state.host_operation {
                return Ok(state.host_operation);
            }
            let may_rebase = |branch: &str| {
                state.branch.as_deref() == Some(branch)
                    || state.moved.get(&format!("refs/heads/{branch}")) == Some(&None)
            };
            let vetted = sent.vetted(&own, may_rebase, is_reftable);
            vetted
                .write(&Volume::on_host(&state.checkout.git_dir)?, Path::new(""))
                .map(|()| vetted.digest())
        };
        (self.state.host_operation, self.state.operation) = (blocking(write).await?, digest);
        Ok(())
    }

    fn rescuer(&mut self) -> Rescuer<'_> {
        Rescuer {
            repo: self.repo,
            git: self.git,
            state: self.state,
            notices: &mut self.report.notices,
        }
    }
}
