//! The repository's live runs, as other processes see them.
//!
//! Each has a card in `<git folder>/sandcastle/runs/`, and holds a lock for as long as it lives.
//! A file beside the card asks it to stop.

use std::fs::{self, OpenOptions};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::cancel::Cancel;
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::git::Repo;
use crate::process::{CleanupGuard, os};
use crate::state::Lock;

const VERSION: u32 = 1;
const STOP_POLL: Duration = Duration::from_millis(200);

/// A busy agent's card is rewritten no more often than this.
const ACTIVITY_GRAIN: TimeDelta = TimeDelta::seconds(1);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
    pub started_at: DateTime<Utc>,
    pub active_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "kebab-case")]
pub enum Phase {
    /// For a place under `maxParallel`.
    #[default]
    Queued,
    Starting,
    Working,
    Interactive,
    /// To retry, after a usage limit or an overload.
    Waiting {
        reason: String,
        until: DateTime<Utc>,
    },
    Verifying,
    Landing,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    status: RunStatus,
}

fn folder(repo: &Repo) -> PathBuf {
    repo.checkout.state_dir().join("runs")
}

fn lock_name(id: &str) -> String {
    format!("run-{id}")
}

/// A card and its lock. Dropping it takes the run off the list.
struct Posted {
    status: RunStatus,
    path: PathBuf,
    _lock: Option<Lock>,
}

impl Drop for Posted {
    fn drop(&mut self) {
        erase(&self.path);
    }
}

type Slot = Mutex<Option<Posted>>;

/// A run's entry, until it is dropped. It only informs, so failing to write it stops no run.
pub struct Presence {
    posted: Arc<Slot>,
    was_stopped: Arc<AtomicBool>,
    _listener: AbortOnDropHandle<()>,
    /// A process that exits mid-run drops nothing.
    at_exit: CleanupGuard,
}

impl Presence {
    /// Fills in the id, pid and times. A request to stop cancels `cancel`.
    pub fn announce(repo: &Repo, status: RunStatus, cancel: &Cancel) -> Self {
        let id = format!("{:08x}", uuid::Uuid::new_v4().as_fields().0);
        let path = folder(repo).join(format!("{id}.json"));
        let was_stopped = Arc::new(AtomicBool::new(false));
        let listen = listen(path.with_extension("stop"), Arc::clone(&was_stopped), cancel.clone());
        fs::create_dir_all(folder(repo)).ok();
        let posted = Arc::new(Mutex::new(Some(Posted {
            _lock: repo.locks.try_exclusive(&lock_name(&id)).ok().flatten(),
            status: RunStatus { id, pid: std::process::id(), started_at: Utc::now(), ..status },
            path,
        })));
        let slot = Arc::clone(&posted);
        let at_exit = repo.host.cleanup.register(async move {
            slot.lock().take();
            None
        });
        let listener = AbortOnDropHandle::new(tokio::spawn(listen));
        let presence = Self { posted, was_stopped, _listener: listener, at_exit };
        presence.update(|_| {});
        presence
    }

    pub fn update(&self, change: impl FnOnce(&mut RunStatus)) {
        let Some(Posted { status, path, .. }) = &mut *self.posted.lock() else { return };
        change(status);
        status.active_at = Utc::now();
        let Ok(text) = serde_json::to_vec(&Stored { version: VERSION, status: status.clone() })
        else {
            return;
        };
        let draft = path.with_extension("draft");
        if fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).is_err() {
            fs::remove_file(&draft).ok();
        }
    }

    pub fn enter(&self, phase: Phase) {
        self.update(|status| status.phase = phase);
    }

    /// Notes that the agent has said something.
    pub fn touch(&self) {
        let active_at = self.posted.lock().as_ref().map(|posted| posted.status.active_at);
        if active_at.is_some_and(|at| (Utc::now() - at).abs() >= ACTIVITY_GRAIN) {
            self.update(|_| {});
        }
    }

    /// Says who aborted the run, if it was not its own script.
    pub fn explain(&self, error: Error) -> Error {
        if !(error.is_aborted() && self.was_stopped.load(Ordering::SeqCst)) {
            return error;
        }
        Error::new(ErrorKind::Aborted, "The run was stopped by `sandcastle stop`")
            .with_fields(error.fields)
            .with_fields(json!({ "name": "AbortError" }))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.posted.lock().take();
        self.at_exit.dismiss();
    }
}

async fn listen(request: PathBuf, was_stopped: Arc<AtomicBool>, cancel: Cancel) {
    while !request.exists() {
        tokio::time::sleep(STOP_POLL).await;
    }
    was_stopped.store(true, Ordering::SeqCst);
    cancel.cancel();
}

fn erase(status: &Path) {
    for extension in ["json", "draft", "stop"] {
        fs::remove_file(status.with_extension(extension)).ok();
    }
}

/// A run of some process's, which may have died without a word.
pub struct RegisteredRun {
    pub status: RunStatus,
    pub is_alive: bool,
    path: PathBuf,
}

impl RegisteredRun {
    /// Oldest first. Cards that can't be read, such as those of a later version, are left out.
    pub fn all(repo: &Repo) -> Vec<Self> {
        let entries = fs::read_dir(folder(repo)).into_iter().flatten().flatten();
        let mut runs: Vec<_> = entries.filter_map(|entry| Self::at(repo, entry.path())).collect();
        runs.sort_by_key(|run| run.status.started_at);
        runs
    }

    fn at(repo: &Repo, path: PathBuf) -> Option<Self> {
        let status = read(&path)?;
        let is_alive = repo.locks.is_held_exclusively(&lock_name(&status.id));
        // A run that has just ended erased its card before it let go.
        Some(Self { status, is_alive, path }).filter(|run| run.is_alive || run.has_died())
    }

    /// Looks again. A run that has ended keeps its last card.
    pub fn refresh(&mut self, repo: &Repo) {
        self.is_alive = repo.locks.is_held_exclusively(&lock_name(&self.status.id));
        if let Some(status) = read(&self.path) {
            self.status = status;
        }
    }

    /// Whether it ended without taking its card down, and so without cleaning up.
    pub fn has_died(&self) -> bool {
        !self.is_alive && self.path.exists()
    }

    pub fn request_stop(&self) -> Result<()> {
        let request = self.path.with_extension("stop");
        fs::write(&request, "").at("write", &request)
    }

    /// Removes what is left of a run that is no longer alive.
    pub fn unregister(&self, repo: &Repo) {
        erase(&self.path);
        // Letting go of a lock deletes its file.
        drop(repo.locks.try_exclusive(&lock_name(&self.status.id)));
    }
}

fn read(path: &Path) -> Option<RunStatus> {
    let file = os::open_regular(OpenOptions::new().read(true), path).ok()?;
    let Stored { version, status } = serde_json::from_reader(BufReader::new(file)).ok()?;
    (version == VERSION && path.file_name()? == &*format!("{}.json", status.id)).then_some(status)
}
