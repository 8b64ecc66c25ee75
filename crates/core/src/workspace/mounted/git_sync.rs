//! When a mounted sandbox's private git folder is synced, and in which direction.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::cancel::{Cancel, Timeout, blocking};
use crate::error::{Error, ErrorKind, Result};
use crate::events::tail;
use crate::git::Checkout;
use crate::git::private::{
    Activity, FolderTimes, PrivateGit, RepoUpdate, Session, SyncScope, path_inside,
};
use crate::sandbox::mounts;
use crate::workspace::interface::WorkspaceContext;
use crate::workspace::script;

/// How often to look for changes while a command runs. The longer is for a slow file system.
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];

/// The pause after a look that found nothing, as a multiple of what it took. That is 0.5% of a core.
const IDLE_PAUSE_FACTOR: u32 = 200;

const UPDATE_TIMEOUT: Timeout = Timeout::seconds(120.0);

pub struct GitSync {
    pub folder: Arc<PrivateGit>,
    checkout: Checkout,
    /// Both sides' times before the last poll.
    polled: Mutex<FolderTimes>,
    /// The host's times before the sandbox last got all that the host has.
    updated: Mutex<FolderTimes>,
    /// A command may follow any sync in.
    has_synced_in: AtomicBool,
}

impl GitSync {
    pub fn new(folder: Arc<PrivateGit>, checkout: Checkout) -> Self {
        Self {
            folder,
            checkout,
            polled: Mutex::default(),
            updated: Mutex::default(),
            has_synced_in: false.into(),
        }
    }

    /// Until `done`, brings the agent's commits home and gives it the user's.
    pub async fn poll(&self, context: WorkspaceContext<'_>, done: &Cancel) {
        let [shortest, longest] = POLL_INTERVALS;
        let mut pause = shortest;
        while done.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
            let (times, began) = (self.polled.lock().clone(), Instant::now());
            let check = blocking(move || {
                let began = Instant::now();
                Ok(times.is_current().then(|| began.elapsed()))
            });
            pause = match check.await {
                Ok(Some(took)) => took * IDLE_PAUSE_FACTOR,
                _ => {
                    // The sync after the command reports whatever fails here.
                    Box::pin(self.poll_once(context)).await.ok();
                    began.elapsed()
                }
            }
            .clamp(shortest, longest);
        }
    }

    async fn poll_once(&self, context: WorkspaceContext<'_>) -> Result<()> {
        let mut session = self.folder.begin_sync().await?;
        let times = session.all_times().await;
        let report = session.sync_out(Activity::Working).await;
        self.note_change(report.has_changed);
        *self.polled.lock() = times;
        self.update(context, &mut session, SyncScope::Commits).await.ok();
        end(context, session).await
    }

    pub async fn guard_hosts_git_dir(&self, context: WorkspaceContext<'_>) -> Result<()> {
        let mut session = self.folder.begin_sync().await?;
        session.guard_hosts_git_dir().await?;
        end(context, session).await
    }

    /// Fails if anything could not come home.
    pub async fn sync_out(&self, context: WorkspaceContext<'_>, checks_tree: bool) -> Result<()> {
        let synced = async {
            let mut session = self.folder.begin_sync().await?;
            let report = session.sync_out(Activity::Idle).await;
            self.note_change(report.has_changed);
            if checks_tree {
                session.check_tree(Activity::Idle).await;
            }
            end(context, session).await?;
            if report.problems.is_empty() {
                Ok(())
            } else {
                Err(Error::plain(report.problems.join("; ")))
            }
        };
        Box::pin(synced).await.map_err(|error| {
            error.context(ErrorKind::Sync, "Could not bring the sandbox's git changes home")
        })
    }

    /// Gives the sandbox what the host has, after bringing home what that would overwrite.
    pub async fn sync_in(&self, context: WorkspaceContext<'_>, scope: SyncScope) -> Result<()> {
        let is_first = !self.has_synced_in.swap(true, Ordering::Relaxed);
        let scope = if is_first && scope == SyncScope::Refs { SyncScope::FirstRefs } else { scope };
        let times = self.updated.lock().clone();
        if scope != SyncScope::RefsAndSwitch && blocking(move || Ok(times.is_current())).await? {
            return Ok(());
        }
        let synced = async {
            let mut session = self.folder.begin_sync().await?;
            let report = session.sync_out(Activity::Idle).await;
            let times = session.host_times().await;
            // The sync after the command reports the problem, unless the command repairs it.
            let updated = match report.is_incomplete {
                true if scope != SyncScope::RefsAndSwitch => Ok(()),
                true => Err(Error::plain(report.problems.join("; "))),
                false => self
                    .update(context, &mut session, scope)
                    .await
                    .map(|()| *self.updated.lock() = times),
            };
            end(context, session).await.and(updated)
        };
        Box::pin(synced).await.map_err(|error| {
            error.context(ErrorKind::Sync, "Could not bring git in the sandbox up to date")
        })
    }

    /// A change that the host has refused is undone by the next update.
    fn note_change(&self, has_changed: bool) {
        if has_changed {
            *self.updated.lock() = FolderTimes::default();
        }
    }

    /// Fails only for the checkout's own repository. A submodule that the sandbox cloned does not
    /// borrow the host's objects, so it may lack a commit.
    async fn update(
        &self,
        context: WorkspaceContext<'_>,
        session: &mut Session<'_>,
        scope: SyncScope,
    ) -> Result<()> {
        let WorkspaceContext { sandbox, cancel, .. } = context;
        let (updates, done): (Vec<_>, Vec<_>) =
            session.prepare_updates(scope).await?.into_iter().partition(|it| it.needs_git);
        done.into_iter().for_each(|update| session.record_applied(update));
        if updates.is_empty() {
            return Ok(());
        }
        let inside = |path: &Path| {
            mounts::join(&sandbox.info().workspace, &path_inside(&self.checkout, path))
        };
        let args = |RepoUpdate { git_dir, root, head_ref, .. }: &RepoUpdate| {
            [inside(git_dir), inside(root), head_ref.clone().unwrap_or_default()]
        };
        let exec =
            script::exec(include_str!("sync_in.sh"), Vec::from_iter(updates.iter().flat_map(args)));
        let output = UPDATE_TIMEOUT
            .run(cancel, |cancel| async move { sandbox.exec(exec, &cancel).await })
            .await?;
        let output =
            output.ok_or_else(|| Error::plain(format!("timed out after {UPDATE_TIMEOUT}")))?;
        let mut outcome = Ok(());
        for (index, update) in updates.into_iter().enumerate() {
            if script::values(&output.stdout, "applied").any(|it| it == index.to_string()) {
                session.record_applied(update);
            } else if update.root == self.checkout.root {
                outcome = Err(Error::plain(tail::with_output("git failed", &output)));
            }
        }
        outcome
    }
}

async fn end(context: WorkspaceContext<'_>, session: Session<'_>) -> Result<()> {
    session
        .end()
        .await
        .map(|notices| notices.iter().for_each(|notice| context.report.notice(notice)))
}
