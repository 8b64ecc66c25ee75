//! The list of what must not outlive this process, and how to undo each entry.
//!
//! An entry is undone once, by whichever comes first: its owner, its owner being dropped, the
//! process exiting, or, after a SIGKILL, the [watcher](super::watcher).

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use serde::Serialize;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

use super::watcher::{Sweeper, Watcher};
use super::{Locked, durable};
use crate::cancel::Cancel;
use crate::error::{AtPath, Result};

/// The longest that [`CleanupRegistry::delay_exit`] can hold up clean-up.
const EXIT_DELAY: Duration = Duration::from_secs(3);

/// Resolves to what the user should be told, if anything.
type Cleanup = Shared<BoxFuture<'static, Option<String>>>;

/// What a journal keeps of a record, if anything.
type Excerpt = fn(&Value) -> Option<Value>;

pub struct CleanupRegistry {
    /// The parent of every call's token. Cancelled when the process is exiting.
    pub exiting: Cancel,
    finishing: TaskTracker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_id: u64,
    cleanups: BTreeMap<u64, Cleanup>,
    records: BTreeMap<u64, Value>,
    watcher: Option<Watcher>,
    journals: BTreeMap<PathBuf, Excerpt>,
}

impl CleanupRegistry {
    /// Without a `sweeper`, nothing is cleaned up after a SIGKILL.
    pub fn new(sweeper: Option<Sweeper>) -> Arc<Self> {
        let watcher = sweeper.map(Watcher::new);
        let state = State { watcher, ..State::default() };
        Arc::new(Self {
            exiting: Cancel::new(),
            finishing: TaskTracker::new(),
            state: Mutex::new(state),
        })
    }

    /// Adds an entry that only this process can undo.
    pub fn register(
        self: &Arc<Self>,
        cleanup: impl Future<Output = Option<String>> + Send + 'static,
    ) -> CleanupGuard {
        let cleanup = cleanup.boxed().shared();
        let mut state = self.state();
        state.next_id += 1;
        let id = state.next_id;
        state.cleanups.insert(id, cleanup.clone());
        CleanupGuard { registry: Arc::clone(self), id, cleanup, runtime: Handle::current() }
    }

    /// Adds an entry that the sweeper undoes, given `record`, if this process can't.
    pub fn register_with_sweeper(
        self: &Arc<Self>,
        record: &impl Serialize,
        cleanup: impl Future<Output = Option<String>> + Send + 'static,
    ) -> CleanupGuard {
        let guard = self.register(cleanup);
        if let Ok(record) = serde_json::to_value(record) {
            let mut state = self.state();
            state.records.insert(guard.id, record);
            state.publish();
        }
        guard
    }

    /// Lists `record` for the sweeper alone, through this process's exit too, until the function
    /// that is returned is called.
    pub fn leave_to_sweeper<R: Serialize>(self: &Arc<Self>, record: &R) -> impl FnOnce() + use<R> {
        let mut state = self.state();
        state.next_id += 1;
        let (registry, id) = (Arc::clone(self), state.next_id);
        state.records.insert(id, serde_json::to_value(record).unwrap_or_default());
        state.publish();
        move || registry.remove(id)
    }

    /// Keeps the sweeper's list in `file` too, for a successor that can't wait for the sweeper.
    pub fn journal(self: &Arc<Self>, file: PathBuf, excerpt: Excerpt) -> Result<Journal> {
        let folder = file.parent().unwrap_or(&file);
        std::fs::create_dir_all(folder).at("create", folder)?;
        let mut state = self.state();
        durable::replace(&file, &state.list(excerpt), false).at("write", &file)?;
        state.journals.insert(file.clone(), excerpt);
        Ok(Journal { registry: Arc::clone(self), file })
    }

    /// While the guard lives, an exiting process waits briefly before it undoes any entry.
    pub fn delay_exit(&self) -> TaskTrackerToken {
        self.finishing.token()
    }

    /// Cancels every call and undoes every entry.
    pub async fn run_all(&self) -> Vec<String> {
        let mut notices = Vec::new();
        // Repeats, since a call may add an entry before it sees that it is cancelled.
        loop {
            let cleanups = self.state().cleanups.clone();
            self.exiting.cancel();
            if self.finishing.close() {
                tokio::time::timeout(EXIT_DELAY, self.finishing.wait()).await.ok();
            }
            if cleanups.is_empty() {
                return notices;
            }
            let settled = cleanups.into_iter().map(|(id, cleanup)| self.run(id, cleanup));
            notices.extend(join_all(settled).await.into_iter().flatten());
        }
    }

    async fn run(&self, id: u64, cleanup: Cleanup) -> Option<String> {
        let notice = cleanup.await;
        self.remove(id);
        notice
    }

    fn remove(&self, id: u64) {
        let mut state = self.state();
        let cleanup = state.cleanups.remove(&id);
        if state.records.remove(&id).is_some() {
            state.publish();
        }
        // What the undo captured may hold entries of its own.
        drop(state);
        drop(cleanup);
    }

    /// The `sandcastle` command, spelled so that it works from any folder.
    pub fn cli_command(&self) -> String {
        self.state().watcher.as_ref().and_then(Watcher::cli).unwrap_or_else(|| "sandcastle".into())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }
}

impl State {
    fn publish(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            watcher.send(&self.records.values().collect::<Vec<_>>());
        }
        for (file, excerpt) in &self.journals {
            // The sweeper still knows.
            durable::replace(file, &self.list(*excerpt), false).ok();
        }
    }

    fn list(&self, excerpt: Excerpt) -> Vec<u8> {
        serde_json::to_vec(&Vec::from_iter(self.records.values().filter_map(excerpt)))
            .unwrap_or_default()
    }
}

/// A guard: dropping it removes the file, so only a process that dies leaves one.
pub struct Journal {
    registry: Arc<CleanupRegistry>,
    file: PathBuf,
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.registry.state().journals.remove(&self.file);
        std::fs::remove_file(&self.file).ok();
    }
}

/// A guard: dropping it undoes the entry in the background.
pub struct CleanupGuard {
    registry: Arc<CleanupRegistry>,
    id: u64,
    cleanup: Cleanup,
    runtime: Handle,
}

impl CleanupGuard {
    /// Undoes the entry, or waits for whoever is already undoing it.
    pub async fn run(&self) -> Option<String> {
        self.registry.run(self.id, self.cleanup.clone()).await
    }

    /// Forgets the entry without undoing it.
    pub fn dismiss(&self) {
        self.registry.remove(self.id);
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        if self.registry.state().cleanups.contains_key(&self.id) {
            let (registry, id, cleanup) =
                (Arc::clone(&self.registry), self.id, self.cleanup.clone());
            self.runtime.spawn(async move { registry.run(id, cleanup).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn exiting_undoes_only_what_is_still_open() {
        let registry = CleanupRegistry::new(None);
        let [settled, dismissed, _open] = ["settled", "dismissed", "open"]
            .map(|name| registry.register(async move { Some(name.into()) }));
        settled.run().await;
        dismissed.dismiss();
        assert_eq!(registry.run_all().await, ["open"]);
        assert!(registry.exiting.is_cancelled());
    }

    #[tokio::test]
    async fn dropping_an_entry_undoes_it() {
        let (undone, seen) = oneshot::channel();
        drop(CleanupRegistry::new(None).register(async move { undone.send(7).ok().and(None) }));
        assert_eq!(seen.await, Ok(7));
    }
}
