//! Where checkpoints are kept.

use std::path::PathBuf;

use async_trait::async_trait;

use super::{Checkpoint, EncodedCheckpoint};
use crate::error::Result;

#[async_trait]
pub trait CheckpointStore: Send + Sync {
    /// Fails at once if the run has an owner.
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn RunLease>>;
}

/// The sole right to change one run's checkpoint.
#[async_trait]
pub trait RunLease: Send + Sync {
    async fn read(&self) -> Result<Option<Checkpoint>>;
    /// Returns once a crash could no longer undo it.
    async fn write(&self, checkpoint: EncodedCheckpoint) -> Result<()>;
    async fn release(&self) -> Result<()>;

    /// Where the checkpoint is, if it is a file that `clean` can read.
    fn file(&self) -> Option<PathBuf> {
        None
    }
}
