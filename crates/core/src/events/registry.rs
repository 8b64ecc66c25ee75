//! The registry of a repository's live runs, which other processes read.
//!
//! Each run has a status file in `<git folder>/sandcastle/runs/`, and holds a lock while it lives.
//! A `.stop` file beside the status file asks it to stop.

use std::fs::{self, OpenOptions};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

use super::event::{EventKind, RetryReason, RunEvent, RunId, RunInfo};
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

    fn is_locked(&self, id: &str) -> bool {
        self.locks.is_held_exclusively(&format!("run-{id}"))
    }

    fn try_lock(&self, id: &str) -> Option<Lock> {
        self.locks.try_exclusive(&format!("run-{id}")).ok().flatten()
    }

    fn remove_files(&self, id: &str) {
        for extension in ["json", "draft", "stop"] {
            fs::remove_file(self.file(id, extension)).ok();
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

    /// Removes the files of a run that is not alive.
    pub fn unregister(&self) {
        self.registry.remove_files(&self.status.id);
        // Releasing a lock deletes its file.
        drop(self.registry.try_lock(&self.status.id));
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
    registry: RunRegistry,
    id: String,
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
        let (registry, id, stop_requested) = (registry.clone(), String::from(id), Cancel::new());
        let tokens = [stop_requested.clone(), cancel.clone()];
        let watcher = tokio::spawn(watch_for_stop(registry.file(&id, "stop"), tokens));
        let state = Mutex::new(RegistrationState::New);
        let writer = Arc::new(StatusWriter { registry, id, unsaved: Mutex::default(), state });
        let removing = Arc::clone(&writer);
        let removal = host.cleanup.register(async move {
            spawn_blocking(move || removing.remove()).await.ok().and(None)
        });
        Self { writer, stop_requested, _stop_watcher: AbortOnDropHandle::new(watcher), removal }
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
        let (mut state, Self { registry, id, .. }) = (self.state.lock(), self);
        let Some(status) = self.unsaved.lock().take() else { return };
        match *state {
            RegistrationState::Removed => return,
            RegistrationState::Listed { .. } => {}
            RegistrationState::New => {
                fs::create_dir_all(&registry.folder).ok();
                *state = RegistrationState::Listed { _lock: registry.try_lock(id) };
            }
        }
        let json = serde_json::to_vec(&StoredStatus { version: FORMAT_VERSION, status });
        let draft = registry.file(id, "draft");
        let written = json.map_err(io::Error::from).and_then(|json| fs::write(&draft, json));
        if written.and_then(|()| fs::rename(&draft, registry.file(id, "json"))).is_err() {
            fs::remove_file(&draft).ok();
        }
    }

    /// Removes the files before releasing the lock, so an unlocked status file means a crash.
    fn remove(&self) {
        let mut state = self.state.lock();
        if matches!(*state, RegistrationState::Listed { .. }) {
            self.registry.remove_files(&self.id);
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

/// What `sandcastle ps` shows of a run, computed from its events.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    pub id: String,
    pub name: Option<String>,
    pub agent: String,
    pub branch: String,
    /// The provider's name.
    pub sandbox: String,
    pub sandbox_id: Option<String>,
    pub worktree: Option<PathBuf>,
    pub log: Option<PathBuf>,
    pub pid: u32,
    /// From 1, and 0 before the first.
    pub iteration: usize,
    /// `None` for no limit.
    pub max_iterations: Option<usize>,
    #[serde(flatten)]
    pub phase: Phase,
    pub started_at: Timestamp,
    pub active_at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "kebab-case")]
pub enum Phase {
    /// Waiting for a slot under `maxParallel`.
    #[default]
    Queued,
    Starting,
    Working,
    Interactive,
    /// Waiting to retry, after a usage limit or an overload.
    Waiting {
        reason: String,
        until: Timestamp,
    },
    Verifying,
    Landing,
}

impl RunStatus {
    /// Returns whether `event` changed the status.
    pub(super) fn apply(&mut self, event: &RunEvent) -> bool {
        self.phase = match &event.kind {
            EventKind::RunQueued(run) => {
                let RunInfo { name, agent, branch, sandbox } = run.clone();
                let (id, pid, started_at) = (event.run_id.into(), std::process::id(), event.time);
                *self =
                    Self { id, name, agent, branch, sandbox, pid, started_at, ..Self::default() };
                Phase::Queued
            }
            EventKind::RunStarted { max_iterations, log, .. } => {
                (self.max_iterations, self.log) = (*max_iterations, log.clone());
                Phase::Starting
            }
            EventKind::InteractiveStarted(_) => Phase::Starting,
            EventKind::IterationStarted { iteration, .. } => {
                self.iteration = *iteration;
                Phase::Starting
            }
            EventKind::SandboxReady { worktree, sandbox_id } => {
                (self.worktree, self.sandbox_id) = (Some(worktree.clone()), sandbox_id.clone());
                Phase::Working
            }
            EventKind::AgentStarted if self.phase != Phase::Working => Phase::Working,
            EventKind::AgentActive => Phase::Working,
            EventKind::WaitingToRetry { reason, until, .. } => {
                let reason = match reason {
                    RetryReason::UsageLimit => "usage-limit",
                    RetryReason::Overloaded => "overloaded",
                };
                Phase::Waiting { reason: reason.into(), until: *until }
            }
            EventKind::TerminalAttached => Phase::Interactive,
            EventKind::VerifyStarted => Phase::Verifying,
            EventKind::LandingStarted => Phase::Landing,
            _ => return false,
        };
        self.active_at = event.time;
        true
    }
}
