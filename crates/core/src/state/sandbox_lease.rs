//! Tells whether the process that owns a sandbox is alive.
//!
//! A pid can't tell: it may have been reused, or belong to another namespace. So while a sandbox
//! exists, its owner holds a lock named after the owner's [tag](process_tag). A lock file that
//! exists but is not locked was left by a process that died.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Lock, Locks};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::process::os;

const PREFIX: &str = "sandbox-";
const VERSION: u32 = 1;

/// A unique id of this process, with which its sandboxes are labelled.
pub fn process_tag() -> &'static str {
    static TAG: LazyLock<String> = LazyLock::new(|| Uuid::new_v4().simple().to_string());
    &TAG
}

/// The content of a lease's lock file.
#[derive(Serialize, Deserialize)]
struct LeaseRecord {
    version: u32,
    host: String,
    provider: String,
    worktree: PathBuf,
    /// Whether removing the sandbox has failed.
    #[serde(default)]
    is_unremoved: bool,
}

/// Any process's lease, as it was when it was read.
pub struct SandboxLease {
    name: String,
    is_held: bool,
    record: Option<LeaseRecord>,
}

impl SandboxLease {
    /// Must be taken before a sandbox starts on `worktree`, and held until the sandbox is gone.
    pub async fn acquire(
        locks: &Locks,
        provider: &str,
        worktree: &Path,
        cancel: &Cancel,
    ) -> Result<Lock> {
        lock(locks, provider, worktree, false, cancel).await
    }

    /// For a sandbox that could not be removed. While it is held, `worktree` is not removed either.
    pub async fn acquire_unremoved(locks: &Locks, provider: &str, worktree: &Path) -> Result<Lock> {
        lock(locks, provider, worktree, true, &Cancel::new()).await
    }

    pub fn all(locks: &Locks) -> Vec<Self> {
        let record = |name: &str| {
            let record = serde_json::from_str::<LeaseRecord>(&locks.holder(name)).ok();
            record.filter(|record| record.version == VERSION)
        };
        let read = |name: String| {
            // A lease that is being taken or released is unlocked too, but it lacks its record
            // either before or after the probe.
            let before = record(&name);
            let is_held = locks.is_held_exclusively(&name);
            Self { is_held, record: before.and(record(&name)), name }
        };
        locks.names().filter(|name| name.starts_with(PREFIX)).map(read).collect()
    }

    pub fn belongs_to(&self, process_tag: &str) -> bool {
        self.name.strip_prefix(PREFIX).and_then(|rest| rest.split('-').next()) == Some(process_tag)
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Whether its holder is known to have died. Another machine's locks may not be visible here.
    pub fn is_abandoned(&self) -> bool {
        !self.is_held && self.record.as_ref().is_some_and(|record| record.host == os::machine_id())
    }

    /// Whether it is held for a sandbox on `worktree` that could not be removed.
    pub fn is_unremoved_on(&self, worktree: &Path) -> bool {
        let matches = |record: &LeaseRecord| record.is_unremoved && record.worktree == worktree;
        self.is_held && self.record.as_ref().is_some_and(matches)
    }

    pub fn provider(&self) -> Option<&str> {
        Some(&self.record.as_ref()?.provider)
    }

    pub fn worktree(&self) -> Option<&Path> {
        Some(&self.record.as_ref()?.worktree)
    }

    /// Deletes an abandoned lease, once its sandbox is gone.
    pub fn remove(&self, locks: &Locks) {
        // Releasing a lock deletes its file.
        drop(locks.try_exclusive(&self.name));
    }
}

async fn lock(
    locks: &Locks,
    provider: &str,
    worktree: &Path,
    is_unremoved: bool,
    cancel: &Cancel,
) -> Result<Lock> {
    let name = format!("{PREFIX}{}-{:08x}", process_tag(), Uuid::new_v4().as_fields().0);
    let lock = locks.exclusive(&name, cancel).await?;
    let (host, provider, worktree) = (os::machine_id(), provider.into(), worktree.into());
    let record = LeaseRecord { version: VERSION, host, provider, worktree, is_unremoved };
    lock.set_holder(&serde_json::to_string(&record).unwrap_or_default());
    Ok(lock)
}
