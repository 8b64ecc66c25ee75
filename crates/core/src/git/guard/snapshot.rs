//! A snapshot of the files that make git run a program, or write through a symlink.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cancel::blocking;
use crate::error::Result;
use crate::git::Checkout;
use crate::git::checkout::{git_dir_of, module_dirs};
use crate::git::command::GitProgram;
use crate::git::files::list_dir;
use crate::git::query::index::{self, IndexEntry};
use crate::state::{digest, read_text};

/// A sandbox could nest repositories without end.
const MAX_NESTED: usize = 1000;

/// The folders of a git folder that are not searched for symlinks, or are searched separately.
const SKIPPED: [&str; 5] = ["hooks", "lfs", "modules", "sandcastle", "worktrees"];

/// Paths are `OsString`s, which reach the sweeper as JSON even if they are not UTF-8.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GitDirSnapshot {
    /// Hooks, symlinks and `commondir` files, each with a digest of its content.
    pub files: BTreeSet<(OsString, String)>,
    /// Config files, each with its text.
    pub configs: BTreeSet<(OsString, String)>,
    #[serde(skip)]
    pub nested: Vec<Checkout>,
}

impl GitDirSnapshot {
    /// Covers `top`, the repositories nested in it, and the symlinks in `sandcastle_dir`.
    pub async fn take(
        program: &GitProgram,
        top: &Checkout,
        sandcastle_dir: Option<PathBuf>,
    ) -> Result<Self> {
        let (nested, top) = (nested_repos(program, top).await, top.clone());
        blocking(move || {
            let mut common_dirs: BTreeSet<_> =
                nested.iter().chain([&top]).map(|checkout| checkout.common_dir.clone()).collect();
            common_dirs.extend([module_dirs(&top.common_dir), module_dirs(&top.git_dir)].concat());
            let mut snapshot = Self { nested, ..Self::default() };
            for git_dir in common_dirs.iter().chain([&top.git_dir]) {
                snapshot.add_symlinks(git_dir);
                for config in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
                    snapshot.configs.extend(read_text(&config).map(|text| (config.into(), text)));
                }
            }
            for git_dir in &common_dirs {
                snapshot.add(git_dir.join("commondir"));
                for hook in list_dir(&git_dir.join("hooks")) {
                    if hook.extension().is_none_or(|end| end != "sample") {
                        snapshot.add(hook);
                    }
                }
            }
            if let Some(folder) = sandcastle_dir {
                let paths = list_dir(&folder).chain([folder]);
                paths.filter(|path| path.is_symlink()).for_each(|link| snapshot.add(link));
            }
            Ok(snapshot)
        })
        .await
    }

    fn add(&mut self, path: PathBuf) {
        if fs::symlink_metadata(&path).is_ok() {
            let target = fs::read_link(&path).ok().map(|target| target.display().to_string());
            let content = digest(target.or_else(|| read_text(&path)).unwrap_or_default());
            self.files.insert((path.into(), content));
        }
    }

    /// Git follows symlinks when it appends to its logs, or writes files such as `FETCH_HEAD`.
    fn add_symlinks(&mut self, git_dir: &Path) {
        let mut folders = vec![git_dir.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let name = entry.file_name();
                let is_skipped =
                    folder == git_dir && SKIPPED.iter().any(|skipped| name == *skipped);
                let is_loose_objects = name.len() == 2 && folder.ends_with("objects");
                match entry.file_type() {
                    Ok(kind) if kind.is_symlink() => self.add(entry.path()),
                    Ok(kind) if kind.is_dir() && !is_skipped && !is_loose_objects => {
                        folders.push(entry.path())
                    }
                    _ => {}
                }
            }
        }
    }
}

/// The submodules of `top` at any depth, if a sandbox could write to their git folders.
async fn nested_repos(program: &GitProgram, top: &Checkout) -> Vec<Checkout> {
    let writable = |root: PathBuf| {
        let git_dir = dunce::canonicalize(root.join(".git")).ok().filter(|path| path.is_dir());
        let git_dir = git_dir.or_else(|| git_dir_of(&root).ok())?;
        let is_writable = git_dir.starts_with(&top.root) || git_dir.starts_with(&top.common_dir);
        is_writable.then(|| Checkout { root, common_dir: git_dir.clone(), git_dir })
    };
    let (mut checkouts, mut next) = (vec![top.clone()], 0);
    while let Some(parent) = checkouts.get(next).filter(|_| next < MAX_NESTED).cloned() {
        next += 1;
        // If the index is unreadable, git won't enter its submodules either.
        let entries = untrusted_index(program, &parent).await.unwrap_or_default();
        let submodules = entries.into_iter().filter(IndexEntry::is_submodule);
        for nested in submodules.filter_map(|entry| writable(parent.root.join(entry.path))) {
            if !checkouts.contains(&nested) {
                checkouts.push(nested);
            }
        }
    }
    checkouts.split_off(1)
}

/// Reads the index of a checkout that may have been tampered with, and runs nothing that it names.
async fn untrusted_index(program: &GitProgram, checkout: &Checkout) -> Result<Vec<IndexEntry>> {
    // In a partial clone, reading a sparse index could start a fetch.
    let offline = program.pinned(checkout).with_env("GIT_ALLOW_PROTOCOL", "");
    let args = [&["-c", "core.fsmonitor=false"], &index::LIST[..]].concat();
    Ok(index::parse(&offline.output(&checkout.root, &args).await?.bytes()?))
}
