//! The clean-up registry: what must not outlive this process, and how to remove each thing.
//!
//! A clean-up runs once, at whichever comes first: its owner runs it, its guard is dropped, or the
//! process exits. After a SIGKILL, the sweeper does it from a record that the [`Watcher`] has kept.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{ChildStdin, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

use super::spawn::reap;
use super::{Env, shell, sys};
use crate::cancel::Cancel;

/// The longest that [`CleanupRegistry::delay_exit`] can hold up clean-up.
const EXIT_DELAY: Duration = Duration::from_secs(3);

/// Resolves to a notice for the user, if there is one.
type Cleanup = Shared<BoxFuture<'static, Option<String>>>;

/// The sweeper's records, by id.
type Records = BTreeMap<u64, Value>;

type Subscriber = Box<dyn Fn(&Records) + Send>;

pub struct CleanupRegistry {
    /// The parent of every call's token. Cancelled when the process is exiting.
    pub exiting: Cancel,
    finishing: TaskTracker,
    state: Mutex<RegistryState>,
}

#[derive(Default)]
struct RegistryState {
    last_id: u64,
    cleanups: BTreeMap<u64, Cleanup>,
    records: Records,
    watcher: Option<Watcher>,
    subscribers: BTreeMap<u64, Subscriber>,
}

impl CleanupRegistry {
    /// Without a `sweeper`, nothing is cleaned up after a SIGKILL.
    pub fn new(sweeper: Option<Sweeper>) -> Arc<Self> {
        let watcher = sweeper.map(|sweeper| Watcher { sweeper, pipe: None });
        let state = RegistryState { watcher, ..Default::default() };
        let (exiting, finishing) = (Cancel::new(), TaskTracker::new());
        Arc::new(Self { exiting, finishing, state: Mutex::new(state) })
    }

    /// Registers a clean-up that only this process can run.
    pub fn register(
        self: &Arc<Self>,
        cleanup: impl Future<Output = Option<String>> + Send + 'static,
    ) -> CleanupGuard {
        let cleanup = cleanup.boxed().shared();
        let mut state = self.state.lock();
        let id = state.next_id();
        state.cleanups.insert(id, cleanup.clone());
        CleanupGuard { registry: Arc::clone(self), id, cleanup, runtime: Handle::current() }
    }

    /// Registers a clean-up that the sweeper does from `record` if this process is killed.
    pub fn register_with_sweeper(
        self: &Arc<Self>,
        record: &impl Serialize,
        cleanup: impl Future<Output = Option<String>> + Send + 'static,
    ) -> CleanupGuard {
        let guard = self.register(cleanup);
        self.state.lock().add_record(guard.id, record);
        guard
    }

    /// Leaves `record` to the sweeper, even after a normal exit, until the result is called.
    pub fn leave_to_sweeper<R: Serialize>(self: &Arc<Self>, record: &R) -> impl FnOnce() + use<R> {
        let mut state = self.state.lock();
        let (registry, id) = (Arc::clone(self), state.next_id());
        state.add_record(id, record);
        move || registry.remove(id)
    }

    /// Calls `notify` with the sweeper's records, now and after each change.
    pub fn subscribe(self: &Arc<Self>, notify: impl Fn(&Records) + Send + 'static) -> Subscription {
        let mut state = self.state.lock();
        notify(&state.records);
        let id = state.next_id();
        state.subscribers.insert(id, Box::new(notify));
        Subscription { registry: Arc::clone(self), id }
    }

    /// While the token lives, an exiting process waits briefly before it runs any clean-up.
    pub fn delay_exit(&self) -> TaskTrackerToken {
        self.finishing.token()
    }

    /// Cancels every call and runs every clean-up. Returns their notices.
    pub async fn run_all(&self) -> Vec<String> {
        let mut notices = Vec::new();
        // Repeats, since a call may register more before it sees that it is cancelled.
        loop {
            let cleanups = self.state.lock().cleanups.clone();
            self.exiting.cancel();
            if self.finishing.close() {
                tokio::time::timeout(EXIT_DELAY, self.finishing.wait()).await.ok();
            }
            if cleanups.is_empty() {
                return notices;
            }
            let running = cleanups.into_iter().map(|(id, cleanup)| self.run(id, cleanup));
            notices.extend(join_all(running).await.into_iter().flatten());
        }
    }

    /// The `sandcastle` command, spelled so that it works from any folder.
    pub fn cli_command(&self) -> String {
        let command = self.state.lock().watcher.as_ref().and_then(Watcher::cli_command);
        command.unwrap_or_else(|| "sandcastle".into())
    }

    /// A file that is installed beside the sweeper.
    pub fn package_file(&self, name: &str) -> Option<std::path::PathBuf> {
        Some(self.state.lock().watcher.as_ref()?.sweeper.argv.last()?.with_file_name(name))
    }

    async fn run(&self, id: u64, cleanup: Cleanup) -> Option<String> {
        let notice = cleanup.await;
        self.remove(id);
        notice
    }

    fn remove(&self, id: u64) {
        let mut state = self.state.lock();
        let cleanup = state.cleanups.remove(&id);
        if state.records.remove(&id).is_some() {
            state.publish(id);
        }
        // Unlock first: the clean-up may own guards, whose drop locks again.
        drop(state);
        drop(cleanup);
    }
}

impl RegistryState {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn add_record(&mut self, id: u64, record: &impl Serialize) {
        if let Ok(record) = serde_json::to_value(record) {
            self.records.insert(id, record);
            self.publish(id);
        }
    }

    /// Synchronous, so that a record is out of this process before the thing that it names exists.
    fn publish(&mut self, changed: u64) {
        if let Some(watcher) = &mut self.watcher {
            watcher.update(&self.records, changed);
        }
        self.subscribers.values().for_each(|subscriber| subscriber(&self.records));
    }
}

/// Dropping it unsubscribes.
pub struct Subscription {
    registry: Arc<CleanupRegistry>,
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.registry.state.lock().subscribers.remove(&self.id);
    }
}

/// Dropping it runs the clean-up in the background.
pub struct CleanupGuard {
    registry: Arc<CleanupRegistry>,
    id: u64,
    cleanup: Cleanup,
    runtime: Handle,
}

impl CleanupGuard {
    /// Runs the clean-up, or waits for it if it is already running.
    pub async fn run(&self) -> Option<String> {
        self.registry.run(self.id, self.cleanup.clone()).await
    }

    /// Unregisters the clean-up without running it.
    pub fn dismiss(&self) {
        self.registry.remove(self.id);
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        if self.registry.state.lock().cleanups.contains_key(&self.id) {
            let (registry, id, cleanup) = (self.registry.clone(), self.id, self.cleanup.clone());
            self.runtime.spawn(async move { registry.run(id, cleanup).await });
        }
    }
}

/// The program that cleans up records. It gets the watcher's lines on stdin.
pub struct Sweeper {
    pub argv: Vec<PathBuf>,
    pub env: Env,
}

/// A small process that starts the sweeper if this one is killed.
///
/// It reads a pipe on which each line is one change: `[id, record]` adds a record, `[id, null]`
/// removes it, and `[]` says that none is left. The pipe closes however this process dies.
struct Watcher {
    sweeper: Sweeper,
    pipe: Option<ChildStdin>,
}

impl Watcher {
    /// The `sandcastle` command, which is installed beside the sweeper and is started like it.
    fn cli_command(&self) -> Option<String> {
        let (sweeper, node) = self.sweeper.argv.split_last()?;
        let main = sweeper.with_file_name("main.js");
        let words = node.iter().chain([&main]).map(|word| word.to_string_lossy());
        Some(Vec::from_iter(words.map(|word| shell::quote_if_needed(&word))).join(" "))
    }

    /// Sends the change to one record. That is a short line, so the write does not wait for the
    /// reader. The watcher runs only while there are records.
    fn update(&mut self, records: &Records, changed: u64) {
        let line = |id: &u64| format!("{}\n", json!([id, records.get(id)]));
        if records.is_empty() {
            self.pipe.take().and_then(|pipe| send(pipe, "[]\n"));
            return;
        }
        // A new watcher gets every record. If none can start, the next change tries again.
        let running = self.pipe.take().and_then(|pipe| send(pipe, &line(&changed)));
        self.pipe =
            running.or_else(|| send(self.start()?, &String::from_iter(records.keys().map(line))));
    }

    fn start(&self) -> Option<ChildStdin> {
        let streams = [Stdio::piped(), Stdio::null(), Stdio::null()];
        let mut spawn = sys::watcher(&self.sweeper)?;
        // A preloaded module or a debugger could keep the sweeper from starting. The flags that it
        // needs under Yarn Plug'n'Play are in `argv`.
        spawn.env.remove("NODE_OPTIONS");
        let (mut child, process) = spawn.start(None, streams).ok()?;
        drop(reap(process));
        child.stdin.take()
    }
}

/// Returns the pipe if it is still open.
fn send(mut pipe: ChildStdin, lines: &str) -> Option<ChildStdin> {
    pipe.write_all(lines.as_bytes()).ok().map(|()| pipe)
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn exiting_runs_only_the_cleanups_that_are_still_registered() {
        let registry = CleanupRegistry::new(None);
        let [done, dismissed, _open] = ["done", "dismissed", "open"]
            .map(|name| registry.register(async move { Some(name.into()) }));
        done.run().await;
        dismissed.dismiss();
        assert_eq!(registry.run_all().await, ["open"]);
        assert!(registry.exiting.is_cancelled());
    }

    #[tokio::test]
    async fn dropping_a_guard_runs_its_cleanup() {
        let (ran, seen) = oneshot::channel();
        drop(CleanupRegistry::new(None).register(async move { ran.send(7).ok().and(None) }));
        assert_eq!(seen.await, Ok(7));
    }
}
