//! The registry of a repository's live runs, which other processes read.
//!
//! Each run has a status file in `<git folder>/sandcastle/runs/`, and holds a lock while it lives.
//! A `.stop` file beside the status file asks it to stop.

use std::fs::{self, OpenOptions};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::event::RunId;
use super::status::RunStatus;
use crate::cancel::Cancel;
use crate::error::{AtPath, Result};
use crate::process::{CleanupGuard, Host, os};
use crate::state::{Lock, Locks};

const FORMAT_VERSION: u32 = 1;
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct StoredStatus {
    version: u32,
    #[serde(flatten)]
    status: RunStatus,
}

#[derive(Clone)]
pub struct RunRegistry {
    folder: PathBuf,
    locks: Arc<Locks>,
}

impl RunRegistry {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            folder: state_dir.join("runs"),
            locks: Arc::new(Locks::new(state_dir.join("locks"))),
        }
    }

    /// Oldest first. Unreadable files, such as those of a later format, are left out.
    pub async fn list(&self) -> Vec<RegisteredRun> {
        let registry = self.clone();
        let list = move || {
            let entries = fs::read_dir(&registry.folder).into_iter().flatten().flatten();
            let mut runs = Vec::from_iter(entries.filter_map(|it| registry.load(&it.path())));
            runs.sort_by_key(|run| run.status.started_at);
            runs
        };
        spawn_blocking(list).await.unwrap_or_default()
    }

    fn load(&self, path: &Path) -> Option<RegisteredRun> {
        let status = read_status(path)?;
        let files = self.files(&status.id);
        let run = RegisteredRun { is_alive: files.is_locked(), status, files };
        // A run that ended normally since the read has removed its file before unlocking.
        Some(run).filter(|run| run.is_alive || run.has_died())
    }

    fn files(&self, id: &str) -> RunFiles {
        let status = self.folder.join(format!("{id}.json"));
        RunFiles { status, lock_name: format!("run-{id}"), locks: Arc::clone(&self.locks) }
    }
}

#[derive(Clone)]
struct RunFiles {
    status: PathBuf,
    lock_name: String,
    locks: Arc<Locks>,
}

impl RunFiles {
    fn is_locked(&self) -> bool {
        self.locks.is_held_exclusively(&self.lock_name)
    }

    fn try_lock(&self) -> Option<Lock> {
        self.locks.try_exclusive(&self.lock_name).ok().flatten()
    }

    fn stop_request(&self) -> PathBuf {
        self.status.with_extension("stop")
    }

    fn remove(&self) {
        for extension in ["json", "draft", "stop"] {
            fs::remove_file(self.status.with_extension(extension)).ok();
        }
    }
}

fn read_status(path: &Path) -> Option<RunStatus> {
    let file = os::open_regular(OpenOptions::new().read(true), path).ok()?;
    let StoredStatus { version, status } = serde_json::from_reader(BufReader::new(file)).ok()?;
    let is_named_by_id = path.file_name()? == &*format!("{}.json", status.id);
    (version == FORMAT_VERSION && is_named_by_id).then_some(status)
}

/// A run of any process, which may have been killed.
pub struct RegisteredRun {
    pub status: RunStatus,
    pub is_alive: bool,
    files: RunFiles,
}

impl RegisteredRun {
    /// A run that has ended keeps its last status.
    pub async fn refresh(&mut self) {
        let files = self.files.clone();
        let read = spawn_blocking(move || (files.is_locked(), read_status(&files.status)));
        let Ok((is_alive, status)) = read.await else { return };
        self.is_alive = is_alive;
        if let Some(status) = status {
            self.status = status;
        }
    }

    /// Whether it ended without removing its status file, and so without cleaning up.
    pub fn has_died(&self) -> bool {
        !self.is_alive && self.files.status.exists()
    }

    pub fn request_stop(&self) -> Result<()> {
        let request = self.files.stop_request();
        fs::write(&request, "").at("write", &request)
    }

    /// Removes the files of a run that is not alive.
    pub fn unregister(&self) {
        self.files.remove();
        // Releasing a lock deletes its file.
        drop(self.files.try_lock());
    }
}

/// Keeps this process's run in the registry until it is dropped. The registry only informs, so a
/// failure to write to it stops no run.
pub(super) struct RunRegistration {
    writer: Arc<StatusWriter>,
    pub stop_requested: Cancel,
    _stop_watcher: AbortOnDropHandle<()>,
    /// Unlists the run, also if the process exits.
    pub removal: CleanupGuard,
}

struct StatusWriter {
    files: RunFiles,
    /// The newest status, until it is written.
    unsaved: Mutex<Option<RunStatus>>,
    /// Locked during each write.
    state: Mutex<RegistrationState>,
}

enum RegistrationState {
    New,
    Listed { _lock: Option<Lock> },
    Removed,
}

impl RunRegistration {
    /// The run is listed from its first [`Self::save`]. A stop request cancels `cancel`.
    pub fn new(registry: &RunRegistry, id: RunId, host: &Host, cancel: &Cancel) -> Self {
        let (files, stop_requested) = (registry.files(&String::from(id)), Cancel::new());
        let watch = watch_for_stop(files.stop_request(), [stop_requested.clone(), cancel.clone()]);
        let state = Mutex::new(RegistrationState::New);
        let writer = Arc::new(StatusWriter { files, unsaved: Mutex::default(), state });
        let removing = Arc::clone(&writer);
        let removal = host.cleanup.register(async move {
            spawn_blocking(move || removing.remove()).await.ok().and(None)
        });
        let watcher = AbortOnDropHandle::new(tokio::spawn(watch));
        Self { writer, stop_requested, _stop_watcher: watcher, removal }
    }

    /// Writes `status` in the background, unless a newer one comes first.
    pub fn save(&self, status: RunStatus) {
        if self.writer.unsaved.lock().replace(status).is_none() {
            self.spawn_write();
        }
    }

    pub async fn flush(&self) {
        self.spawn_write().await.ok();
    }

    fn spawn_write(&self) -> tokio::task::JoinHandle<()> {
        let writer = Arc::clone(&self.writer);
        spawn_blocking(move || writer.write())
    }
}

impl StatusWriter {
    fn write(&self) {
        let (mut state, path) = (self.state.lock(), &self.files.status);
        let Some(status) = self.unsaved.lock().take() else { return };
        match *state {
            RegistrationState::Removed => return,
            RegistrationState::Listed { .. } => {}
            RegistrationState::New => {
                path.parent().map(fs::create_dir_all);
                *state = RegistrationState::Listed { _lock: self.files.try_lock() };
            }
        }
        let stored = StoredStatus { version: FORMAT_VERSION, status };
        let (Ok(json), draft) = (serde_json::to_vec(&stored), path.with_extension("draft")) else {
            return;
        };
        if fs::write(&draft, json).and_then(|()| fs::rename(&draft, path)).is_err() {
            fs::remove_file(&draft).ok();
        }
    }

    /// Removes the files before releasing the lock, so an unlocked status file means a crash.
    fn remove(&self) {
        let mut state = self.state.lock();
        if matches!(*state, RegistrationState::Listed { .. }) {
            self.files.remove();
        }
        *state = RegistrationState::Removed;
    }
}

async fn watch_for_stop(request: PathBuf, tokens: [Cancel; 2]) {
    while !request.exists() {
        tokio::time::sleep(STOP_POLL_INTERVAL).await;
    }
    tokens.iter().for_each(Cancel::cancel);
}
