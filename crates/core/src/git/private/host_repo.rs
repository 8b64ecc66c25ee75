//! Reads the host's side of a repository, for a sync in either direction.

use std::path::Path;

use super::operation::Operation;
use super::snapshot::index_version;
use super::state::RepoState;
use super::volume::Volume;
use crate::error::Result;
use crate::git::{Checkout, Git, Head, Repo};

pub struct HostRepo {
    pub git: Git,
    /// `None` if the checkout is gone or has no commit. Its refs can still be synced.
    pub head: Option<Head>,
}

impl HostRepo {
    pub async fn open(repo: &Repo, state: &RepoState) -> Result<Self> {
        if state.checkout.validate().is_err() {
            return Ok(Self {
                git: repo.git_without_files(&state.checkout.common_dir).await?,
                head: None,
            });
        }
        let git = repo.git_in(&state.checkout).await?;
        Ok(Self { head: git.head().await.ok(), git })
    }
}

/// The unfinished operation in a checkout of the host's. Blocks.
pub fn host_operation(checkout: &Checkout) -> Result<Operation> {
    Operation::read(&Volume::on_host(&checkout.git_dir)?, Path::new(""))
}

pub fn host_index_version(checkout: &Checkout) -> Option<String> {
    index_version(&Volume::on_host(&checkout.git_dir).ok()?, Path::new(""))
}

/// The id that stands for no object.
pub fn null_id(state: &RepoState) -> String {
    "0".repeat(state.head.commit.len())
}
