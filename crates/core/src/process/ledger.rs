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

/// The longest that [`Ledger::delay_exit`] can hold up clean-up.
const EXIT_DELAY: Duration = Duration::from_secs(3);

/// Resolves to what the user should be told, if anything.
type Undo = Shared<BoxFuture<'static, Option<String>>>;

/// What a journal keeps of a record, if anything.
type Excerpt = fn(&Value) -> Option<Value>;

pub struct Ledger {
    /// The parent of every call's token. Cancelled when the process is exiting.
    pub exiting: Cancel,
    finishing: TaskTracker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_id: u64,
    undos: BTreeMap<u64, Undo>,
    records: BTreeMap<u64, Value>,
    watcher: Option<Watcher>,
    journals: BTreeMap<PathBuf, Excerpt>,
}

impl Ledger {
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
    pub fn enter(
        self: &Arc<Self>,
        undo: impl Future<Output = Option<String>> + Send + 'static,
    ) -> Entry {
        let undo = undo.boxed().shared();
        let mut state = self.state();
        state.next_id += 1;
        let id = state.next_id;
        state.undos.insert(id, undo.clone());
        Entry { ledger: Arc::clone(self), id, undo, runtime: Handle::current() }
    }

    /// Adds an entry that the sweeper undoes, given `record`, if this process can't.
    pub fn enter_watched(
        self: &Arc<Self>,
        record: &impl Serialize,
        undo: impl Future<Output = Option<String>> + Send + 'static,
    ) -> Entry {
        let entry = self.enter(undo);
        if let Ok(record) = serde_json::to_value(record) {
            let mut state = self.state();
            state.records.insert(entry.id, record);
            state.publish();
        }
        entry
    }

    /// Lists `record` for the sweeper alone, through this process's exit too, until the function
    /// that is returned is called.
    pub fn leave_to_sweeper<R: Serialize>(self: &Arc<Self>, record: &R) -> impl FnOnce() + use<R> {
        let mut state = self.state();
        state.next_id += 1;
        let (ledger, id) = (Arc::clone(self), state.next_id);
        state.records.insert(id, serde_json::to_value(record).unwrap_or_default());
        state.publish();
        move || ledger.strike(id)
    }

    /// Keeps the sweeper's list in `file` too, for a successor that can't wait for the sweeper.
    pub fn journal(self: &Arc<Self>, file: PathBuf, excerpt: Excerpt) -> Result<Journal> {
        let folder = file.parent().unwrap_or(&file);
        std::fs::create_dir_all(folder).at("create", folder)?;
        let mut state = self.state();
        durable::replace(&file, &state.list(excerpt), false).at("write", &file)?;
        state.journals.insert(file.clone(), excerpt);
        Ok(Journal { ledger: Arc::clone(self), file })
    }

    /// While the guard lives, an exiting process waits briefly before it undoes any entry.
    pub fn delay_exit(&self) -> TaskTrackerToken {
        self.finishing.token()
    }

    /// Cancels every call and undoes every entry.
    pub async fn settle_all(&self) -> Vec<String> {
        let mut notices = Vec::new();
        // Repeats, since a call may add an entry before it sees that it is cancelled.
        loop {
            let undos = self.state().undos.clone();
            self.exiting.cancel();
            if self.finishing.close() {
                tokio::time::timeout(EXIT_DELAY, self.finishing.wait()).await.ok();
            }
            if undos.is_empty() {
                return notices;
            }
            let settled = undos.into_iter().map(|(id, undo)| self.settle(id, undo));
            notices.extend(join_all(settled).await.into_iter().flatten());
        }
    }

    async fn settle(&self, id: u64, undo: Undo) -> Option<String> {
        let notice = undo.await;
        self.strike(id);
        notice
    }

    fn strike(&self, id: u64) {
        let mut state = self.state();
        let undo = state.undos.remove(&id);
        if state.records.remove(&id).is_some() {
            state.publish();
        }
        // What the undo captured may hold entries of its own.
        drop(state);
        drop(undo);
    }

    /// The `sandcastle` command, spelled so that it works from any folder.
    pub fn cli(&self) -> String {
        self.state().watcher.as_ref().and_then(Watcher::cli).unwrap_or_else(|| "sandcastle".into())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.locked()
    }
}

impl State {
    fn publish(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            watcher.tell(&self.records.values().collect::<Vec<_>>());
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
    ledger: Arc<Ledger>,
    file: PathBuf,
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.ledger.state().journals.remove(&self.file);
        std::fs::remove_file(&self.file).ok();
    }
}

/// A guard: dropping it undoes the entry in the background.
pub struct Entry {
    ledger: Arc<Ledger>,
    id: u64,
    undo: Undo,
    runtime: Handle,
}

impl Entry {
    /// Undoes the entry, or waits for whoever is already undoing it.
    pub async fn settle(&self) -> Option<String> {
        self.ledger.settle(self.id, self.undo.clone()).await
    }

    /// Forgets the entry without undoing it.
    pub fn dismiss(&self) {
        self.ledger.strike(self.id);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if self.ledger.state().undos.contains_key(&self.id) {
            let (ledger, id, undo) = (Arc::clone(&self.ledger), self.id, self.undo.clone());
            self.runtime.spawn(async move { ledger.settle(id, undo).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn exiting_undoes_only_what_is_still_open() {
        let ledger = Ledger::new(None);
        let [settled, dismissed, _open] = ["settled", "dismissed", "open"]
            .map(|name| ledger.enter(async move { Some(name.into()) }));
        settled.settle().await;
        dismissed.dismiss();
        assert_eq!(ledger.settle_all().await, ["open"]);
        assert!(ledger.exiting.is_cancelled());
    }

    #[tokio::test]
    async fn dropping_an_entry_undoes_it() {
        let (undone, seen) = oneshot::channel();
        drop(Ledger::new(None).enter(async move { undone.send(7).ok().and(None) }));
        assert_eq!(seen.await, Ok(7));
    }
}
