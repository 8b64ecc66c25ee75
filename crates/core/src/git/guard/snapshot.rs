//! The places in a repository that make git run a program, or would make us write through a link.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Checkout;
use super::checkout::{list_dir, module_dirs, read_text};
use crate::state::digest;

/// Paths are `OsString`s, which reach the sweeper as JSON even if they are not UTF-8.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct GitDirSnapshot {
    /// Hooks, links and `commondir` files, each with a digest of what it holds.
    pub files: BTreeSet<(OsString, String)>,
    pub configs: BTreeSet<(OsString, String)>,
    #[serde(skip)]
    pub nested: Vec<Checkout>,
}

impl GitDirSnapshot {
    pub fn of(mut checkouts: Vec<Checkout>, own_folder: Option<PathBuf>) -> Self {
        let mut snapshot = Self::default();
        let mut common_dirs: BTreeSet<_> =
            checkouts.iter().map(|checkout| checkout.common_dir.clone()).collect();
        let top = checkouts.remove(0);
        for git_dir in [&top.common_dir, &top.git_dir] {
            common_dirs.extend(module_dirs(git_dir));
        }
        for git_dir in common_dirs.iter().chain([&top.git_dir]) {
            snapshot.add_links(git_dir);
            for config in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
                snapshot.configs.extend(read_text(&config).map(|text| (config.into(), text)));
            }
        }
        for git_dir in &common_dirs {
            snapshot.add(git_dir.join("commondir"));
            let hooks = list_dir(&git_dir.join("hooks"));
            hooks
                .filter(|hook| hook.extension().is_none_or(|end| end != "sample"))
                .for_each(|hook| snapshot.add(hook));
        }
        if let Some(folder) = own_folder {
            let paths = list_dir(&folder).chain([folder.clone()]);
            paths.filter(|path| path.is_symlink()).for_each(|link| snapshot.add(link));
        }
        Self { nested: checkouts, ..snapshot }
    }

    fn add(&mut self, path: PathBuf) {
        if fs::symlink_metadata(&path).is_ok() {
            let target =
                fs::read_link(&path).ok().map(|target| target.to_string_lossy().into_owned());
            let content = digest(target.or_else(|| read_text(&path)).unwrap_or_default());
            self.files.insert((path.into(), content));
        }
    }

    /// Git appends to its logs, and writes files such as `FETCH_HEAD`, through links.
    fn add_links(&mut self, git_dir: &Path) {
        let mut folders = vec![(git_dir.to_owned(), 0)];
        while let Some((folder, depth)) = folders.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let (name, path) = (entry.file_name(), entry.path());
                let is_elsewhere = depth == 0
                    && ["hooks", "lfs", "modules", "sandcastle", "worktrees"]
                        .iter()
                        .any(|known| name == *known);
                let is_loose_objects = name.len() == 2 && folder.ends_with("objects");
                match entry.file_type() {
                    Ok(kind) if kind.is_symlink() => self.add(path),
                    Ok(kind) if kind.is_dir() && !is_elsewhere && !is_loose_objects => {
                        folders.push((path, depth + 1))
                    }
                    _ => {}
                }
            }
        }
    }
}
