//! The folders of a working tree, checked for redirection.
//!
//! `.git` and `commondir` decide which configuration and hooks git loads, so a sandbox that
//! rewrote them could run code on the host.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::list_dir;
use crate::error::{Error, Result};
use crate::process::os;
use crate::state::read_line;

/// A working tree and its git folders. All three paths are canonical.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
}

/// In the git folder of a worktree that is checking other runs' work too. It holds the commit.
pub const SPECULATIVE_MARKER: &str = "sandcastle-speculative.v1";

impl Checkout {
    /// The linked worktree at `root`, which must belong to the repository at `common_dir`.
    pub fn linked(root: &Path, common_dir: &Path) -> Result<Self> {
        let checkout = Self::at(root, Some(common_dir))?;
        let backlink = read_pointer(&checkout.git_dir.join("gitdir"), "");
        if checkout.git_dir == common_dir || backlink != Some(checkout.root.join(".git")) {
            return Err(refusal(root, "it is not a worktree of this repository"));
        }
        Ok(checkout)
    }

    /// A git folder, taken without its files.
    pub fn bare(git_dir: &Path) -> Self {
        Self { root: git_dir.into(), git_dir: git_dir.into(), common_dir: git_dir.into() }
    }

    /// A submodule, or any other repository inside a working tree.
    pub fn nested(root: &Path) -> Result<Self> {
        Self::at(root, None)
    }

    fn at(root: &Path, common_dir: Option<&Path>) -> Result<Self> {
        let root = os::canonicalize(root).map_err(|error| refusal(root, error))?;
        let git_dir = git_dir_of(&root)?;
        let common_dir = common_dir.unwrap_or(&git_dir).to_owned();
        let checkout = Self { root, git_dir, common_dir };
        checkout.validate().map(|()| checkout)
    }

    /// Fails if the pointers on disk lead anywhere but to these folders.
    pub fn validate(&self) -> Result<()> {
        if git_dir_of(&self.root)? != self.git_dir {
            return Err(refusal(&self.root, "its .git no longer leads to its git folder"));
        }
        let commondir = self.git_dir.join("commondir");
        let is_valid = if self.is_linked() {
            self.git_dir.parent() == Some(&self.common_dir.join("worktrees"))
                && read_pointer(&commondir, "").as_ref() == Some(&self.common_dir)
        } else {
            fs::symlink_metadata(&commondir).is_err()
        };
        let why = format!("{} leads to another repository", commondir.display());
        if is_valid { Ok(()) } else { Err(refusal(&self.root, why)) }
    }

    pub fn is_linked(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Whether `path` is among the files that a sandbox on this checkout gets, rather than in the
    /// git folder or elsewhere.
    pub fn has_file(&self, path: &Path) -> bool {
        let is_hidden =
            path.starts_with(&self.common_dir) && !self.root.starts_with(&self.common_dir);
        path.starts_with(&self.root) && !is_hidden
    }

    /// The folder of Sandcastle's locks and records.
    pub fn state_dir(&self) -> PathBuf {
        self.common_dir.join("sandcastle")
    }

    /// The other worktrees of the same repository that lie inside this one.
    pub(super) fn inner_worktrees(&self) -> impl Iterator<Item = PathBuf> {
        let root_of = |it: PathBuf| Some(read_pointer(&it.join("gitdir"), "")?.parent()?.into());
        let roots = list_dir(&self.common_dir.join("worktrees")).filter_map(root_of);
        roots.filter(|root: &PathBuf| *root != self.root && root.starts_with(&self.root))
    }

    /// The name of the git operation that is in progress here, such as a rebase.
    pub fn unfinished_operation(&self) -> Option<&'static str> {
        [
            ("rebase-merge", "rebase"),
            ("rebase-apply/applying", "git am"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
            // The only marker between two commits of a series.
            ("sequencer", "cherry-pick or revert"),
            ("BISECT_START", "bisect"),
        ]
        .into_iter()
        .find_map(|(marker, name)| self.git_dir.join(marker).exists().then_some(name))
    }
}

/// The git folders of the submodules under `git_dir`, checked out or not. Blocks.
pub fn module_dirs(git_dir: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), vec![git_dir.join("modules")]);
    while let Some(folder) = folders.pop() {
        for path in list_dir(&folder).filter(|path| !path.is_symlink()) {
            // A submodule's name may contain slashes.
            let is_module = path.join("HEAD").exists();
            folders.push(if is_module { path.join("modules") } else { path.clone() });
            found.extend(is_module.then_some(path));
        }
    }
    found
}

pub fn git_dir_of(root: &Path) -> Result<PathBuf> {
    let dot_git = root.join(".git");
    match fs::symlink_metadata(&dot_git) {
        Ok(meta) if meta.is_dir() => Ok(dot_git),
        Ok(meta) if meta.is_symlink() => Err(refusal(root, "its .git is a symbolic link")),
        _ => read_pointer(&dot_git, "gitdir: ")
            .ok_or_else(|| refusal(root, "its .git leads nowhere")),
    }
}

/// The canonical path that the file `pointer` names after `prefix`.
fn read_pointer(pointer: &Path, prefix: &str) -> Option<PathBuf> {
    os::canonicalize(pointer.parent()?.join(read_line(pointer)?.strip_prefix(prefix)?)).ok()
}

fn refusal(root: &Path, why: impl std::fmt::Display) -> Error {
    Error::worktree(format!(
        "Refusing to run git on the host in {}: {why}. A sandbox may have changed it; \
         check it by hand before you run git there.",
        root.display()
    ))
}
