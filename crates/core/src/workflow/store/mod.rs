//! Checkpoint stores: the traits, and the built-in store in files.

mod file;
mod interruptible;

use std::path::PathBuf;

use async_trait::async_trait;

pub use self::file::FileStore;
pub(super) use self::interruptible::InterruptibleLease;
use super::{Checkpoint, Result};

#[async_trait]
pub trait CheckpointStore: Send + Sync {
    /// Fails at once if the run has an owner.
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn RunLease>>;
}

/// The sole right to change one run's checkpoint.
#[async_trait]
pub trait RunLease: Send + Sync {
    async fn read(&self) -> Result<Option<Checkpoint>>;
    /// Returns once the write would survive a crash.
    async fn write(&self, json: String) -> Result<()>;
    async fn release(&self) -> Result<()>;

    /// The checkpoint's path, if it is in a file that `clean` can read.
    fn file(&self) -> Option<PathBuf> {
        None
    }
}
