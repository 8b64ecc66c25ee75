//! Cached paths that the host sees. They are stored as files, so that a restore can use reflinks.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::copy::{Folder, TreeCopier};
use super::{CacheEntry, CachedPaths, Manifest, incomplete, nothing_made};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::git::{Repo, TrashDir};
use crate::process::remove_tree;

#[derive(Clone)]
pub struct HostPaths {
    pub repo: Arc<Repo>,
    /// The top of the checkout, which is canonical.
    pub root: PathBuf,
    /// The same folder, as the hook sees it.
    pub seen_at: String,
    /// Relative to `root`.
    pub paths: Vec<PathBuf>,
}

#[async_trait]
impl CachedPaths for HostPaths {
    fn format(&self) -> String {
        "files".into()
    }

    async fn are_empty(&self, _: &Cancel) -> Result<bool> {
        let this = self.clone();
        blocking(move || Ok(this.filled(&Folder::open(&this.root)?)?.is_empty())).await
    }

    async fn save(&self, entry: &Path, limit: u64, cancel: &Cancel) -> Result<Manifest> {
        let (this, files) = (self.clone(), entry.join("files"));
        let copier = TreeCopier::new(Vec::new(), limit, cancel.clone());
        blocking(move || {
            fs::create_dir(&files).at("create", &files)?;
            if this.copy(&copier, &this.root, &files)?.is_empty() {
                return Err(nothing_made());
            }
            Ok(Manifest { size: copier.size(), roots: this.roots().into() })
        })
        .await
    }

    /// The copy is made outside the checkout, so that a failure or a kill leaves no half of it there.
    async fn restore(&self, entry: &CacheEntry, may_replace: bool, cancel: &Cancel) -> Result<()> {
        let (this, files, size) = (self.clone(), entry.dir.join("files"), entry.manifest.size);
        let moves = entry.manifest.roots.iter().cloned().zip(self.roots());
        let moves = moves.filter(|(old, new)| old != new).collect();
        let copier = TreeCopier::new(moves, u64::MAX, cancel.clone());
        blocking(move || {
            let scratch = TrashDir::new(&this.repo)?;
            let draft = scratch.path.join("files");
            let restore = || {
                fs::create_dir_all(&draft).at("create", &draft)?;
                let copied = this.copy(&copier, &files, &draft)?;
                if copier.size() != size {
                    return Err(incomplete());
                }
                let (trash, draft) = (Folder::open(&scratch.path)?, Folder::open(&draft)?);
                let root = Folder::open(&this.root)?;
                for (number, path) in this.filled(&root)?.iter().enumerate().filter(|_| may_replace)
                {
                    let (folder, name) = parent(&root, path, false).at("replace", path)?;
                    folder.dir.rename(name, &trash.dir, number.to_string()).at("replace", path)?;
                }
                copied.iter().try_for_each(|path| move_in(&draft, &root, path).at("restore", path))
            };
            let restored = restore();
            remove_tree(&scratch.path).ok();
            restored
        })
        .await
    }
}

impl HostPaths {
    fn roots(&self) -> [String; 2] {
        [self.seen_at.clone(), self.root.to_string_lossy().into()]
    }

    /// Those of the paths that are neither missing from `top` nor an empty folder.
    fn filled(&self, top: &Folder) -> Result<Vec<&Path>> {
        let is_filled = |path: &Path| -> io::Result<bool> {
            let (folder, name) = parent(top, path, false)?;
            let is_folder = folder.dir.symlink_metadata(name)?.is_dir();
            Ok(!is_folder || folder.child(name)?.dir.entries()?.next().is_some())
        };
        let mut filled = Vec::new();
        for path in &self.paths {
            match is_filled(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                found => filled.extend(found.at("read", path)?.then_some(&**path)),
            }
        }
        Ok(filled)
    }

    /// Copies the paths that `from` has, and returns them.
    fn copy(&self, copier: &TreeCopier, from: &Path, to: &Path) -> Result<Vec<&Path>> {
        let (from, to) = (Folder::open(from)?, Folder::open(to)?);
        let paths = self.filled(&from)?;
        for path in &paths {
            let (source, name) = parent(&from, path, false).at("read", path)?;
            copier.copy([source, parent(&to, path, true).at("create", path)?.0], name)?;
        }
        Ok(paths)
    }
}

/// The folder that holds `path`, and its name there.
fn parent<'a>(top: &Folder, path: &'a Path, creates: bool) -> io::Result<(Folder, &'a OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((top.descend(folder, creates)?, name))
}

/// Moves `path` from `draft` to `root`, and overwrites nothing.
fn move_in(draft: &Folder, root: &Folder, path: &Path) -> io::Result<()> {
    let rename = |from: &Folder, to: &Folder, name: &OsStr| match to.dir.symlink_metadata(name) {
        Ok(_) => Err(ErrorKind::AlreadyExists.into()),
        Err(_) => from.dir.rename(name, &to.dir, name),
    };
    let ((from, name), (to, _)) = (parent(draft, path, false)?, parent(root, path, true)?);
    // An empty folder stays, since it may be another sandbox's mount point.
    let Ok(to) = to.child(name) else { return rename(&from, &to, name) };
    let from = from.child(name)?;
    let names = from.dir.entries()?.map(|entry| Ok(entry?.file_name()));
    names.collect::<io::Result<Vec<_>>>()?.iter().try_for_each(|name| rename(&from, &to, name))
}
