//! Where a private git folder is stored, and its locks.
//!
//! All the sandboxes on one checkout share a folder, as they share its files. Each holds its lease.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cancel::{self, Cancel};
use crate::error::{AtPath, Error, Result};
use crate::git::files::list_dir;
use crate::git::{Checkout, Repo, names, trash};
use crate::process::os;
use crate::state::{Lock, digest};

/// A folder's name ends in the version of its format.
const VERSION: &str = "v1";
const DELETED: &str = "deleted";

#[derive(Clone, Serialize, Deserialize)]
pub struct Folder {
    pub path: PathBuf,
}

impl Folder {
    pub fn of(checkout: &Checkout, branch: &str) -> Self {
        let id = digest(format!("{} {branch}", checkout.git_dir.display()));
        Self { path: parent(checkout).join(format!("{}.{VERSION}", &id[..16])) }
    }

    /// Lists the repository's folders, and finishes any deletion that was interrupted.
    pub async fn all(repo: &Repo) -> Vec<Self> {
        let mut folders = Vec::new();
        for path in list_dir(&parent(&repo.checkout)) {
            match path.extension().and_then(|it| it.to_str()) {
                Some(VERSION) => folders.push(Self { path }),
                Some(DELETED) => drop(trash::delete(&path).await),
                _ => {}
            }
        }
        folders
    }

    /// Needed to create, sync or delete the folder, and to take its lease.
    pub async fn lock(&self, repo: &Repo) -> Result<Lock> {
        let (name, never) = (self.lock_name("sync"), Cancel::new());
        tokio::select! {
            lock = repo.locks.exclusive(&name, &never) => lock,
            // The last sync runs even after an abort, but another process may be suspended.
            () = cancel::cancelled_after_grace() => Err(Error::aborted()),
        }
    }

    pub fn lease(&self, repo: &Repo) -> Result<Lock> {
        let lease = repo.locks.try_shared(&self.lock_name("lease"))?;
        lease.ok_or_else(|| Error::plain(format!("{} is locked", self.path.display())))
    }

    pub fn is_leased(&self, repo: &Repo) -> bool {
        repo.locks.is_held(&self.lock_name("lease"))
    }

    /// Deletes the lease's file, which nobody holds.
    pub fn remove_lease(&self, repo: &Repo) {
        drop(repo.locks.try_exclusive(&self.lock_name("lease")));
    }

    /// Its volumes are writable by all, since a container's user may not be the host's. So nobody
    /// else on the host may enter it.
    pub fn create(&self) -> Result<()> {
        let created = fs::create_dir_all(&self.path);
        created.and_then(|()| os::set_mode(&self.path, 0o700)).at("create", &self.path)
    }

    /// Renames it first, so that half a folder is never synced.
    pub async fn delete(&self) -> Result<()> {
        let renamed = self.path.with_extension(format!("{:08x}.{DELETED}", fastrand::u32(..)));
        if self.path.exists() {
            os::rename(&self.path, &renamed).at("delete", &self.path)?;
            trash::delete(&renamed).await.ok();
        }
        Ok(())
    }

    /// Frees its path, if it is still there. A running sandbox's mounts follow it.
    pub fn make_way(&self) -> Result<()> {
        let renamed = self.path.with_file_name(format!("{:016x}.{VERSION}", fastrand::u64(..)));
        if self.path.exists() {
            os::rename(&self.path, &renamed).at("move", &self.path)
        } else {
            Ok(())
        }
    }

    /// Moves it to where nothing deletes it, and returns that path.
    pub fn set_aside(&self, repo: &Repo) -> Result<PathBuf> {
        let parent = repo.checkout.state_dir().join("set-aside");
        let to = parent.join(format!("{}-git", names::stamp(&repo.host)));
        fs::create_dir_all(parent).and_then(|()| os::rename(&self.path, &to)).at("write", &to)?;
        Ok(to)
    }

    fn lock_name(&self, purpose: &str) -> String {
        format!("git-{purpose}-{}", self.path.file_stem().unwrap_or_default().display())
    }
}

fn parent(checkout: &Checkout) -> PathBuf {
    checkout.state_dir().join("git")
}
