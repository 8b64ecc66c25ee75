//! The registry of a repository's live runs, which other processes read.
//!
//! Each run has a status file in `<git folder>/sandcastle/runs/`, and holds a lock while it lives.
//! A `.stop` file beside the status file asks it to stop, and a `.steer` folder holds messages for
//! its agent.

use std::fs::{self, OpenOptions};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

use super::event::RunId;
use super::status::RunStatus;
use super::steering::{SentMessage, SteeringInbox};
use crate::cancel::Cancel;
use crate::error::{AtPath, Result};
use crate::process::os;
use crate::state::{Lock, Locks};

const FORMAT_VERSION: u32 = 1;
const REQUEST_POLL_INTERVAL: Duration = Duration::from_millis(200);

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
        let locks = Arc::new(Locks::new(state_dir.join("locks")));
        Self { folder: state_dir.join("runs"), locks }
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
        let is_alive = self.is_locked(&status.id);
        let run = RegisteredRun { status, is_alive, registry: self.clone() };
        // A run that ended normally since the read has removed its file before unlocking.
        Some(run).filter(|run| run.is_alive || run.has_died())
    }

    fn file(&self, id: &str, extension: &str) -> PathBuf {
        self.folder.join(format!("{id}.{extension}"))
    }

    pub(super) fn is_locked(&self, id: &str) -> bool {
        self.locks.is_held_exclusively(&format!("run-{id}"))
    }

    pub(super) fn try_lock(&self, id: &str) -> Option<Lock> {
        self.locks.try_exclusive(&format!("run-{id}")).ok().flatten()
    }

    fn remove_files(&self, id: &str) {
        for extension in ["json", "draft", "stop"] {
            fs::remove_file(self.file(id, extension)).ok();
        }
        fs::remove_dir_all(self.file(id, "steer")).ok();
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
    registry: RunRegistry,
}

impl RegisteredRun {
    /// A run that has ended keeps its last status.
    pub async fn refresh(&mut self) {
        let (registry, id) = (self.registry.clone(), self.status.id.clone());
        let read = move || (registry.is_locked(&id), read_status(&registry.file(&id, "json")));
        let Ok((is_alive, status)) = spawn_blocking(read).await else { return };
        self.is_alive = is_alive;
        if let Some(status) = status {
            self.status = status;
        }
    }

    /// Whether it ended without removing its status file, and so without cleaning up.
    pub fn has_died(&self) -> bool {
        !self.is_alive && self.registry.file(&self.status.id, "json").exists()
    }

    pub fn request_stop(&self) -> Result<()> {
        let request = self.registry.file(&self.status.id, "stop");
        fs::write(&request, "").at("write", &request)
    }

    pub fn send_message(&self, text: &str) -> Result<SentMessage> {
        SentMessage::send(&self.registry.file(&self.status.id, "steer"), text)
    }

    /// Removes the files of a run that is not alive.
    pub fn unregister(&self) {
        self.registry.remove_files(&self.status.id);
        // Releasing a lock deletes its file.
        drop(self.registry.try_lock(&self.status.id));
    }
}

/// This process's run in the registry. The registry only informs, so a failure to write to it
/// stops no run.
pub(super) struct RunRegistration {
    pub writer: Arc<StatusWriter>,
    pub stop_requested: Cancel,
    _request_watcher: AbortOnDropHandle<()>,
}

pub(super) struct StatusWriter {
    registry: RunRegistry,
    id: String,
    /// The newest status, until it is written.
    unsaved: Mutex<Option<RunStatus>>,
    /// Locked during each write.
    state: Mutex<RegistrationState>,
}

enum RegistrationState {
    Listed { _lock: Option<Lock> },
    Removed,
}

impl RunRegistration {
    /// The run is listed from its first [`Self::save`]. A stop request cancels `cancel`.
    pub fn new(
        registry: &RunRegistry,
        (id, lock): (RunId, Option<Lock>),
        inbox: Arc<SteeringInbox>,
        cancel: &Cancel,
    ) -> Self {
        let (registry, id, stop_requested) = (registry.clone(), String::from(id), Cancel::new());
        let tokens = [stop_requested.clone(), cancel.clone()];
        let (stop, messages) = (registry.file(&id, "stop"), registry.file(&id, "steer"));
        let watcher = tokio::spawn(async move {
            while !stop.exists() {
                inbox.collect(&messages).await;
                tokio::time::sleep(REQUEST_POLL_INTERVAL).await;
            }
            tokens.iter().for_each(Cancel::cancel);
        });
        let state = Mutex::new(RegistrationState::Listed { _lock: lock });
        let writer = Arc::new(StatusWriter { registry, id, unsaved: Mutex::default(), state });
        Self { writer, stop_requested, _request_watcher: AbortOnDropHandle::new(watcher) }
    }

    /// Writes `status` in the background, unless a newer one comes first.
    pub fn save(&self, status: RunStatus) {
        if self.writer.unsaved.lock().replace(status).is_none() {
            self.spawn_write();
        }
    }

    pub fn spawn_write(&self) -> JoinHandle<()> {
        let writer = Arc::clone(&self.writer);
        spawn_blocking(move || writer.write())
    }
}

impl StatusWriter {
    fn write(&self) {
        let (state, Self { registry, id, .. }) = (self.state.lock(), self);
        let status = self.unsaved.lock().take();
        let (Some(status), RegistrationState::Listed { .. }) = (status, &*state) else { return };
        let json = serde_json::to_vec(&StoredStatus { version: FORMAT_VERSION, status });
        let draft = registry.file(id, "draft");
        let written = json.map_err(io::Error::from).and_then(|json| {
            let write = || fs::write(&draft, &json);
            write().or_else(|_| fs::create_dir_all(&registry.folder).and_then(|()| write()))
        });
        if written.and_then(|()| fs::rename(&draft, registry.file(id, "json"))).is_err() {
            fs::remove_file(&draft).ok();
        }
    }

    /// Removes the files before releasing the lock, so an unlocked status file means a crash.
    pub fn remove(&self) {
        let mut state = self.state.lock();
        self.registry.remove_files(&self.id);
        *state = RegistrationState::Removed;
    }
}
