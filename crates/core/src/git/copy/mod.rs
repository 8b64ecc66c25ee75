//! `copyToWorktree`: copies files from the user's checkout, so that none points back at it.

pub mod copier;
pub mod embedded_paths;
pub mod planner;

use std::path::{Component, Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};

/// A file, folder or symlink to copy.
#[derive(Clone)]
pub struct CopySource {
    /// The entry of `copyToWorktree` that led to it.
    pub name: String,
    /// The path on the host, with no symlink among its folders.
    pub from: PathBuf,
    /// The path within the worktree.
    pub to: PathBuf,
}

/// What to copy, and how the copies must differ. Relative paths start at the top of the worktree.
#[derive(Default)]
pub struct CopyPlan {
    pub sources: Vec<CopySource>,
    /// The symlinks that need another target, and that target.
    links: Vec<(PathBuf, PathBuf)>,
    /// The files that contain the host path of one of `moves`.
    scripts: Vec<PathBuf>,
    /// Folders on the host, each with its path within the worktree.
    moves: Vec<(PathBuf, PathBuf)>,
    /// The symlinks out of the repository, which a sandbox may be unable to follow.
    outward: Vec<CopySource>,
    /// Git's and Sandcastle's own folders in the checkout.
    skipped: Vec<PathBuf>,
    /// The symlinks in the checkout whose content is copied in their place.
    replaced: Vec<PathBuf>,
}

impl CopyPlan {
    /// Whether the originals can be used unchanged.
    pub fn is_verbatim(&self) -> bool {
        let is_nested = self.outermost().len() < self.sources.len();
        self.links.is_empty() && self.scripts.is_empty() && !is_nested
    }

    /// The sources whose destination is not inside another's.
    pub fn outermost(&self) -> Vec<CopySource> {
        let is_nested = |one: &CopySource| {
            self.sources.iter().any(|other| one.to != other.to && one.to.starts_with(&other.to))
        };
        self.sources.iter().filter(|source| !is_nested(source)).cloned().collect()
    }

    /// `moves` as pairs of absolute paths, for a worktree that is at `top`.
    fn moves_to(&self, top: &str) -> Vec<(String, String)> {
        let text = |(from, to): &(PathBuf, PathBuf)| {
            let steps = to.iter().map(|step| format!("/{}", step.display()));
            (from.display().to_string(), format!("{top}{}", steps.collect::<String>()))
        };
        self.moves.iter().map(text).collect()
    }
}

pub fn check_copy_path(path: &str) -> Result<()> {
    if Path::new(path).components().any(|part| part == Component::ParentDir) {
        return Err(Error::plain(format!(
            "copyToWorktree paths must stay inside the repository. Received: \"{path}\". \
             Use a mount or a hook for anything outside it."
        )));
    }
    Ok(())
}

pub fn copy_failed(path: &str, error: Error) -> Error {
    let stderr = error.message.clone();
    let kind = ErrorKind::CopyToWorktree { path: path.into(), stderr, exit_code: 1 };
    error.context(kind, format!("Failed to copy {path} to worktree"))
}
