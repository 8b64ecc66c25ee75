//! Syncs all the repositories of a private git folder, while holding its lock.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::adopt::adopt_submodules;
use super::carry_over::CarryOver;
use super::folder::Folder;
use super::folder_times::FolderTimes;
use super::report::{Activity, SyncReport};
use super::seed::add_new_submodules;
use super::state::FolderState;
use super::sync_in::{self, RepoUpdate, SyncScope};
use super::sync_out::sync_out;
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::git::{GitError, Repo};
use crate::state::Lock;

/// How long the user's own git may keep a sync from their index.
const INDEX_PATIENCE: Duration = Duration::from_secs(3);

pub struct Session<'a> {
    pub(super) repo: &'a Arc<Repo>,
    pub(super) folder: &'a Folder,
    pub(super) state: FolderState,
    /// What is on disk.
    stored: FolderState,
    /// `None` if the folder's owner is gone.
    carry_over: Option<&'a CarryOver>,
    _lock: Option<Lock>,
}

impl<'a> Session<'a> {
    pub(super) async fn begin(
        repo: &'a Arc<Repo>,
        folder: &'a Folder,
        carry_over: &'a CarryOver,
    ) -> Result<Self> {
        let _lock = Some(folder.lock(repo).await?);
        let deleted = || Error::plain(format!("{} has been deleted", folder.path.display()));
        Ok(Self {
            _lock,
            carry_over: Some(carry_over),
            ..Self::load(repo, folder).await?.ok_or_else(deleted)?
        })
    }

    /// For a caller who has the lock. `None` if no sandbox can have used the folder.
    pub(super) async fn load(repo: &'a Arc<Repo>, folder: &'a Folder) -> Result<Option<Self>> {
        let path = folder.path.clone();
        let load = move || Ok(FolderState::load(&path)?.map(|state| (state.clone(), state)));
        let session =
            |(state, stored)| Self { repo, folder, state, stored, carry_over: None, _lock: None };
        Ok(blocking(load).await?.map(session))
    }

    /// Brings home whatever can come. One repository's failure does not hold up another.
    pub async fn sync_out(&mut self, activity: Activity) -> SyncReport {
        let (mut report, mut at) = (SyncReport::default(), 0);
        while at < self.state.repos.len() {
            let synced = self.sync_repo(at, activity, &mut report).await;
            let adopted = adopt_submodules(self.repo, self.folder, &mut self.state, at, activity);
            if let Err(error) = synced.and(Box::pin(adopted).await) {
                report.fail(error.message);
            }
            at += 1;
        }
        self.state.notices.append(&mut report.notices);
        self.carry_over.inspect(|it| it.merged.lock().extend(report.merged.drain(..)));
        report.has_changed = self.state != self.stored;
        // The user's next `git status` would enter a nested repository.
        let is_watching = activity == Activity::Working && !self.state.guard.watched().is_empty();
        if is_watching || (report.has_new_gitlink && activity != Activity::Closed) {
            self.check_tree(activity).await;
        }
        if let Err(error) = self.save().await {
            report.fail(error.message);
        }
        report
    }

    async fn sync_repo(
        &mut self,
        at: usize,
        activity: Activity,
        report: &mut SyncReport,
    ) -> Result<()> {
        let (state, deadline) = (&mut self.state.repos[at], Instant::now() + INDEX_PATIENCE);
        loop {
            let is_last_try = Instant::now() >= deadline;
            let outcome = sync_out(self.repo, &self.folder.path, state, report, is_last_try).await;
            let cause = outcome.as_ref().err().and_then(GitError::of);
            // While the agent works, the next poll tries again.
            if is_last_try
                || activity == Activity::Working
                || !cause.is_some_and(GitError::is_index_locked)
            {
                return outcome;
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Undoes what the sandbox has planted among the mounted files.
    pub async fn check_tree(&mut self, activity: Activity) {
        let notice = self.state.guard.check(self.repo, activity == Activity::Closed).await;
        self.state.notices.extend(notice);
    }

    /// For a sandbox that turns out not to use the folder.
    pub async fn guard_hosts_git_dir(&mut self) -> Result<()> {
        self.state.guard.add_git_dir().await
    }

    /// What each repository lacks of the host's. Follow with [`Self::record_applied`].
    pub async fn prepare_updates(&mut self, scope: SyncScope) -> Result<Vec<RepoUpdate>> {
        if scope != SyncScope::Commits {
            Box::pin(add_new_submodules(self.repo, self.folder, &mut self.state)).await?;
        }
        let prepare =
            |state| Box::pin(sync_in::prepare(self.repo, &self.folder.path, state, scope));
        Ok(try_join_all(self.state.repos.iter().map(prepare))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    pub fn record_applied(&mut self, RepoUpdate { state, .. }: RepoUpdate) {
        if let Some(old) = self.state.repos.iter_mut().find(|it| it.location == state.location) {
            *old = state;
        }
    }

    /// The times of the host's git folders.
    pub async fn host_times(&self) -> FolderTimes {
        self.times(Vec::new(), Vec::new()).await
    }

    /// Those, and the times of all that the sandbox could change.
    pub async fn all_times(&self) -> FolderTimes {
        let volumes = BTreeSet::from_iter(
            self.state.repos.iter().map(|it| self.folder.path.join(&it.location.volume)),
        );
        self.times(volumes.into_iter().collect(), self.state.guard.watched()).await
    }

    async fn times(&self, volumes: Vec<PathBuf>, others: Vec<PathBuf>) -> FolderTimes {
        let checkouts = Vec::from_iter(self.state.repos.iter().map(|it| it.checkout.clone()));
        blocking(move || Ok(FolderTimes::read(&checkouts, volumes, others)))
            .await
            .unwrap_or_default()
    }

    /// Stores the state, and returns what the user has yet to be told.
    pub async fn end(mut self) -> Result<Vec<String>> {
        let notices = std::mem::take(&mut self.state.notices);
        self.save().await.map(|()| notices)
    }

    pub(super) async fn save(&mut self) -> Result<()> {
        if self.state != self.stored {
            let (state, path) = (self.state.clone(), self.folder.path.clone());
            self.stored = blocking(move || state.save(&path).map(|()| state)).await?;
        }
        Ok(())
    }
}
