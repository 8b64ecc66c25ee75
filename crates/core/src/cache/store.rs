//! A repository's cache entries, each a folder in `cache.v1` that is named after its key.
//!
//! An entry's lock is held exclusively to make or remove it, and shared to restore it. Its manifest
//! is written last and removed first, so a folder without one is what a failure or a kill left.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{CachedPaths, TooLarge, too_large};
use crate::cancel::{Cancel, blocking, unless_cancelled};
use crate::error::{AtPath, Error, Result};
use crate::git::{Repo, delete_tree, list_dir};
use crate::process::os;
use crate::sandbox::container::Memory;
use crate::state::{LOCK_POLL_INTERVAL, Lock, Locks, atomic, read_text};

const DEFAULT_SIZE: &str = "5g";
const MAX_UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);

/// Its modification time is when the entry was last used.
const MANIFEST: &str = "manifest.json";
/// In place of a manifest: the limit that the paths did not fit in, so that no run copies them again.
const EXCEEDED_LIMIT: &str = "exceeded-limit";

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// What the files take on disk, in bytes.
    pub size: u64,
    /// The paths by which the hook may have known the top of the checkout.
    pub roots: Vec<String>,
}

#[derive(Clone)]
pub struct CacheStore {
    dir: PathBuf,
    locks: Locks,
    limit: u64,
}

/// An entry that nobody removes until this is dropped.
pub struct CacheEntry {
    pub dir: PathBuf,
    pub manifest: Manifest,
    _lock: Lock,
}

pub struct StoredEntry {
    pub key: String,
    /// `None` if it is unfinished.
    pub size: Option<u64>,
    /// Whether it is unfinished, has expired, or is over the limit.
    pub is_surplus: bool,
}

impl CacheStore {
    /// Git's setting `sandcastle.cacheSize` applies, so that every script and command agrees.
    pub fn open(repo: &Repo) -> Result<Self> {
        let size = repo.setting("sandcastle.cachesize").unwrap_or(DEFAULT_SIZE).trim();
        let limit =
            if size == "0" { Some(0) } else { Memory::parse(size).map(|it| it.bytes as u64) };
        let limit = limit.ok_or_else(|| {
            Error::plain(format!(
                "Git's sandcastle.cacheSize is {size:?}, which is not a size of 6m or more. Set it \
                 to one, or to 0 for no cache: git config sandcastle.cacheSize {DEFAULT_SIZE}"
            ))
        })?;
        Ok(Self {
            dir: repo.checkout.state_dir().join("cache.v1"),
            locks: repo.locks.clone(),
            limit,
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.limit > 0
    }

    pub fn has(&self, key: &str) -> bool {
        self.manifest(key).is_some()
    }

    /// Whether the last try at saving `key` failed. If so, nobody should wait for the next.
    pub fn has_failed(&self, key: &str) -> bool {
        self.dir.join(key).exists() && !self.has(key) && !self.is_reserved(key)
    }

    /// Makes other runs wait for this one to save `key`. `None` if it is saved, or being saved.
    pub fn reserve(&self, key: &str) -> Result<Option<Lock>> {
        if self.has(key) {
            return Ok(None);
        }
        Ok(self.locks.try_exclusive(&lock_name(key))?.filter(|_| !self.has(key)))
    }

    pub fn is_reserved(&self, key: &str) -> bool {
        self.locks.is_held_exclusively(&lock_name(key))
    }

    pub fn is_in_use(&self, key: &str) -> bool {
        self.locks.is_held(&lock_name(key))
    }

    pub async fn wait_for(&self, key: &str, cancel: &Cancel) -> Result<()> {
        while self.is_reserved(key) {
            unless_cancelled(cancel, tokio::time::sleep(LOCK_POLL_INTERVAL)).await?;
        }
        Ok(())
    }

    pub fn find(&self, key: &str) -> Option<CacheEntry> {
        self.manifest(key)?;
        let (dir, _lock) = (self.dir.join(key), self.locks.try_shared(&lock_name(key)).ok()??);
        let used = os::open_regular(File::options().write(true), &dir.join(MANIFEST));
        used.and_then(|file| file.set_modified(SystemTime::now())).ok();
        Some(CacheEntry { dir, manifest: self.manifest(key)?, _lock })
    }

    /// Saves `paths` under a [reservation](Self::reserve), and then evicts what no longer fits.
    pub async fn save(
        &self,
        key: &str,
        reservation: Lock,
        paths: &dyn CachedPaths,
        cancel: &Cancel,
    ) -> Result<()> {
        let (store, dir) = (self.clone(), self.dir.join(key));
        let (exceeded, limit) = (dir.join(EXCEEDED_LIMIT), self.limit.to_string());
        if read_text(&exceeded).as_ref() == Some(&limit) {
            return Err(too_large());
        }
        delete(dir.clone()).await?;
        let save = async {
            fs::create_dir_all(&dir).and_then(|()| os::set_mode(&dir, 0o700)).at("create", &dir)?;
            let (manifest, file) =
                (paths.save(&dir, self.limit, cancel).await?, dir.join(MANIFEST));
            atomic::write(&file, &serde_json::to_vec(&manifest).map_err(io::Error::from)?)
                .at("write", &file)
        };
        if let Err(error) = save.await {
            delete(dir.clone()).await?;
            fs::create_dir(dir).ok();
            if error.cause.as_ref().is_some_and(|cause| cause.is::<TooLarge>()) {
                fs::write(exceeded, limit).ok();
            }
            return Err(error);
        }
        drop(reservation);
        for entry in blocking(move || Ok(store.list())).await?.iter().filter(|it| it.is_surplus) {
            self.remove(&entry.key).await.ok();
        }
        Ok(())
    }

    /// The entries that are not being saved, the last used first. Blocks.
    pub fn list(&self) -> Vec<StoredEntry> {
        let keys = list_dir(&self.dir).filter_map(|it| Some(it.file_name()?.to_str()?.to_owned()));
        let used = |key: &str| self.dir.join(key).join(MANIFEST).metadata().ok()?.modified().ok();
        let mut keys = Vec::from_iter(keys.filter(|key| !self.is_reserved(key)));
        keys.sort_by_cached_key(|key| Reverse(used(key)));
        let mut total = 0_u64;
        let describe = |key: String| {
            let size = self.manifest(&key).map(|manifest| manifest.size);
            let has_expired = used(&key).and_then(|it| it.elapsed().ok()) > Some(MAX_UNUSED);
            let sum = size.map(|size| total.saturating_add(size));
            let kept = sum.filter(|sum| *sum <= self.limit && !has_expired);
            total = kept.unwrap_or(total);
            StoredEntry { is_surplus: kept.is_none(), key, size }
        };
        keys.into_iter().map(describe).collect()
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        let lock = self.locks.try_exclusive(&lock_name(key))?;
        let _lock = lock.ok_or_else(|| Error::plain("a run is using it"))?;
        delete(self.dir.join(key)).await
    }

    fn manifest(&self, key: &str) -> Option<Manifest> {
        serde_json::from_str(&read_text(&self.dir.join(key).join(MANIFEST))?).ok()
    }
}

fn lock_name(key: &str) -> String {
    format!("cache-{key}")
}

async fn delete(entry: PathBuf) -> Result<()> {
    tokio::fs::remove_file(entry.join(MANIFEST)).await.ok();
    delete_tree(&entry).await
}
