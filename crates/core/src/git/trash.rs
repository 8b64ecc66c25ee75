//! A worktree is renamed before it is deleted, so that a crash leaves no half of one to reuse.

use std::io;
use std::path::{Path, PathBuf};

use super::Repo;
use super::checkout::list_dir;
use super::worktree::lease_name;
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::remove_tree;

const PREFIX: &str = ".trash-";

/// A path whose contents the next removal deletes, unless its [lease](lease_name) is held.
pub(super) fn trash_in(folder: &Path) -> PathBuf {
    folder.join(format!("{PREFIX}{}", uuid::Uuid::new_v4().simple()))
}

pub(super) fn is_trash(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

impl Repo {
    /// What is waiting to be deleted in `folder`, less what another run is deleting now.
    pub fn trash(&self, folder: &Path) -> Vec<PathBuf> {
        let is_free = |path: &PathBuf| is_trash(path) && !self.locks.is_held(&lease_name(path));
        list_dir(folder).filter(is_free).collect()
    }

    pub async fn empty_trash(&self, path: &Path) -> Result<()> {
        let Some(_lease) = self.locks.try_exclusive(&lease_name(path))? else { return Ok(()) };
        delete(path).await
    }
}

pub(super) async fn delete(path: &Path) -> Result<()> {
    let path = path.to_owned();
    blocking(move || match remove_tree(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.at("delete", &path),
    })
    .await
}
