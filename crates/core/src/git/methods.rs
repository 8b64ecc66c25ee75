//! The method form of the functions whose callers have yet to move.

use std::path::{Path, PathBuf};

use super::*;
use crate::error::Result;
use crate::state::{Lock, SandboxLease};

impl Repo {
    pub fn filter_attributes(&self) -> FilterAttributes {
        filter_attributes(self)
    }
    pub async fn filters(&self, checkout: &Checkout) -> Vec<GitFilter> {
        filters(self, checkout).await
    }
    pub fn record_dialogue(&self, branch: &str, checkpoint: Option<PathBuf>) -> DialogueRecord {
        DialogueRecord::begin(self, branch, checkpoint)
    }
    pub async fn lease_unremoved_sandbox(&self, provider: &str, worktree: &Path) -> Result<Lock> {
        SandboxLease::acquire_unremoved(&self.locks, provider, worktree).await
    }
}
