//! Scratch folders beside the worktrees, which the next removal deletes if a crash left them.
//!
//! A worktree is renamed to one before it is deleted, so that half a worktree is never reused.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Repo;
use super::files::list_dir;
use super::names::lease_name;
use super::repo::sandcastle_dir;
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::{os, remove_tree};
use crate::state::Lock;

const PREFIX: &str = ".trash-";

/// A path for a scratch folder, which nobody else deletes until this is dropped.
pub struct TrashDir {
    pub path: PathBuf,
    _lease: Option<Lock>,
}

impl TrashDir {
    /// In `.sandcastle/worktrees`, which no sandbox sees.
    pub fn new(repo: &Repo) -> Result<Self> {
        Self::inside(repo, &os::canonicalize(sandcastle_dir(&repo.dir, "worktrees")?)?)
    }

    pub fn inside(repo: &Repo, folder: &Path) -> Result<Self> {
        let path = folder.join(format!("{PREFIX}{}", uuid::Uuid::new_v4().simple()));
        Ok(Self { _lease: repo.locks.try_exclusive(&lease_name(&path))?, path })
    }
}

pub fn is_trash(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// The scratch folders in `folder` that nobody is using or deleting.
pub fn list_trash(repo: &Repo, folder: &Path) -> Vec<PathBuf> {
    let is_free = |path: &PathBuf| is_trash(path) && !repo.locks.is_held(&lease_name(path));
    list_dir(folder).filter(is_free).collect()
}

/// Deletes the scratch folder at `path`, unless someone else has it.
pub async fn empty_trash(repo: &Repo, path: &Path) -> Result<()> {
    let Some(_lease) = repo.locks.try_exclusive(&lease_name(path))? else { return Ok(()) };
    delete(path).await
}

pub async fn delete(path: &Path) -> Result<()> {
    let path = path.to_owned();
    blocking(move || match remove_tree(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.at("delete", &path),
    })
    .await
}
