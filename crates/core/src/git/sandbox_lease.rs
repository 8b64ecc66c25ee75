//! Telling whether a sandbox's owner is alive.
//!
//! A pid can't tell: it may have been reused, or mean another process in another namespace. So
//! while a sandbox exists its owner holds a lock, named after the owner's [tag](process_tag). A
//! lock that is still there, but free, was left by a process that died.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Repo;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::process::os;
use crate::state::Lock;

const PREFIX: &str = "sandbox-";
const VERSION: u32 = 1;

/// Names this process, and no other at any time. Sandboxes are labelled with it.
pub fn process_tag() -> &'static str {
    static TAG: LazyLock<String> = LazyLock::new(|| Uuid::new_v4().simple().to_string());
    &TAG
}

#[derive(Serialize, Deserialize)]
struct LeaseRecord {
    version: u32,
    host: String,
    provider: String,
    worktree: PathBuf,
    /// Whether the sandbox should be gone, but could not be removed.
    #[serde(default)]
    is_unremoved: bool,
}

/// Some process's lease, as it was when it was read.
pub struct SandboxLease {
    name: String,
    is_held: bool,
    record: Option<LeaseRecord>,
}

impl SandboxLease {
    pub fn belongs_to(&self, process_tag: &str) -> bool {
        self.name.strip_prefix(PREFIX).and_then(|rest| rest.split('-').next()) == Some(process_tag)
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Whether its holder is known to have died. Another machine's locks may not be felt here.
    pub fn is_abandoned(&self) -> bool {
        !self.is_held && self.record.as_ref().is_some_and(|record| record.host == os::hostname())
    }

    pub fn provider(&self) -> Option<&str> {
        Some(&self.record.as_ref()?.provider)
    }

    pub fn worktree(&self) -> Option<&Path> {
        Some(&self.record.as_ref()?.worktree)
    }

    /// For an abandoned one, once its sandbox is gone.
    pub fn forget(&self, repo: &Repo) {
        // Letting go of a lock deletes its file.
        drop(repo.locks.try_exclusive(&self.name));
    }
}

impl Repo {
    /// To be taken before a sandbox is started on `worktree`, and held until it is gone.
    pub async fn lease_sandbox(
        &self,
        provider: &str,
        worktree: &Path,
        cancel: &Cancel,
    ) -> Result<Lock> {
        self.take_sandbox_lease(provider, worktree, false, cancel).await
    }

    /// For a sandbox that could not be removed. While it is held, `worktree` is not removed either.
    pub async fn lease_unremoved_sandbox(&self, provider: &str, worktree: &Path) -> Result<Lock> {
        self.take_sandbox_lease(provider, worktree, true, &Cancel::new()).await
    }

    pub(super) fn has_unremoved_sandbox(&self, worktree: &Path) -> bool {
        let names_it = |record: &LeaseRecord| record.is_unremoved && record.worktree == worktree;
        self.sandbox_leases()
            .iter()
            .any(|it| it.is_held && it.record.as_ref().is_some_and(names_it))
    }

    async fn take_sandbox_lease(
        &self,
        provider: &str,
        worktree: &Path,
        is_unremoved: bool,
        cancel: &Cancel,
    ) -> Result<Lock> {
        let name = format!("{PREFIX}{}-{:08x}", process_tag(), Uuid::new_v4().as_fields().0);
        let lock = self.locks.exclusive(&name, cancel).await?;
        let (provider, worktree) = (provider.into(), worktree.into());
        let record = LeaseRecord {
            version: VERSION,
            host: os::hostname(),
            provider,
            worktree,
            is_unremoved,
        };
        lock.set_holder(&serde_json::to_string(&record).unwrap_or_default());
        Ok(lock)
    }

    pub fn sandbox_leases(&self) -> Vec<SandboxLease> {
        let record = |name: &str| {
            let record = serde_json::from_str::<LeaseRecord>(&self.locks.holder(name)).ok();
            record.filter(|record| record.version == VERSION)
        };
        let read = |name: String| {
            // One that is being taken, or given up, is free too. It has no note before, or after.
            let before = record(&name);
            let is_held = self.locks.is_held_exclusively(&name);
            SandboxLease { is_held, record: before.and(record(&name)), name }
        };
        self.locks.names().filter(|name| name.starts_with(PREFIX)).map(read).collect()
    }
}
