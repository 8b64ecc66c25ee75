//! A hook's `cache`: the paths that it makes, saved once and restored instead of running it again.
//!
//! `store.rs` holds the entries. Paths that the host sees are copied as files (`host.rs`), and the
//! others as an archive (`archive.rs`).

mod archive;
mod copy;
mod host;
mod key;
mod store;

use std::path::Path;

use async_trait::async_trait;

pub use self::archive::SandboxPaths;
pub use self::host::HostPaths;
pub use self::key::{ENVIRONMENT_PROBE, HookCache, ResolvedCache};
pub use self::store::{CacheEntry, CacheStore, Manifest, StoredEntry};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// The paths of one hook, where it runs.
#[async_trait]
pub trait CachedPaths: Send + Sync {
    /// What an entry must have been saved with, for this to restore it.
    fn format(&self) -> String;

    /// Whether each is missing or an empty folder.
    async fn are_empty(&self, cancel: &Cancel) -> Result<bool>;

    /// Fills the folder `entry`. Fails once that takes more than `limit` bytes.
    async fn save(&self, entry: &Path, limit: u64, cancel: &Cancel) -> Result<Manifest>;

    /// Unless it `may_replace`, this overwrites nothing.
    async fn restore(&self, entry: &CacheEntry, may_replace: bool, cancel: &Cancel) -> Result<()>;
}

#[derive(Debug, thiserror::Error)]
#[error("they take more than git's sandcastle.cacheSize allows")]
struct TooLarge;

fn too_large() -> Error {
    Error::plain(TooLarge.to_string()).caused_by(TooLarge)
}

fn nothing_made() -> Error {
    Error::plain("the hook left nothing there")
}

/// As after a power cut, since an entry is not synced to disk.
fn incomplete() -> Error {
    Error::plain("the saved files are incomplete")
}
