//! Where checkpoints are kept.

use std::path::PathBuf;

use async_trait::async_trait;

use super::{Checkpoint, Encoded};
use crate::error::Result;

#[async_trait]
pub trait Store: Send + Sync {
    /// Fails at once if the run has an owner.
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn Lease>>;
}

/// The sole right to change one run's checkpoint.
#[async_trait]
pub trait Lease: Send + Sync {
    async fn read(&self) -> Result<Option<Checkpoint>>;
    /// Returns once a crash could no longer undo it.
    async fn write(&self, checkpoint: Encoded) -> Result<()>;
    async fn release(&self) -> Result<()>;

    /// Where the checkpoint is, if it is a file that `clean` can read.
    fn file(&self) -> Option<PathBuf> {
        None
    }
}
