//! Reads the files that the user's git config names, such as their global ignore list.
//!
//! Such a path may lead through the checkout, where an agent can have put a symlink to anything.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use super::Repo;
use crate::process::os;

/// How deep symlinks may nest.
const MAX_LINK_DEPTH: u8 = 8;

const MAX_FILE_BYTES: u64 = 1 << 30;

/// All of these block.
impl Repo {
    /// The files that the repository's configuration includes. They need not exist.
    pub fn included_configs(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self
            .initial_config
            .includes()
            .map(|path| self.checkout.common_dir.join(self.expand_home(path)));
        paths.filter_map(|path| self.real_path(&path).or_else(|| os::canonicalize(path).ok()))
    }

    pub(super) fn global_ignore_list(&self) -> Option<Vec<u8>> {
        self.user_git_file("core.excludesfile", "ignore")
    }

    pub(super) fn global_attributes(&self) -> Option<Vec<u8>> {
        self.user_git_file("core.attributesfile", "attributes")
    }

    /// The file that the setting `key` names, or else the one called `name` in the user's folder.
    fn user_git_file(&self, key: &str, name: &str) -> Option<Vec<u8>> {
        let xdg = self.host.var("XDG_CONFIG_HOME").map(PathBuf::from);
        let default =
            xdg.unwrap_or_else(|| self.host.home().join(".config")).join("git").join(name);
        let path = self.initial_config.get(key).map_or(default, |path| self.expand_home(path));
        self.read_file(&self.checkout.root.join(path))
    }

    pub(super) fn expand_home(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| path.into(), |rest| self.host.home().join(rest))
    }

    /// `None` unless a regular file is at the [real path](Self::real_path).
    pub(super) fn read_file(&self, path: &Path) -> Option<Vec<u8>> {
        let (file, mut content) = (
            os::open_regular(File::options().read(true), &self.real_path(path)?).ok()?,
            Vec::new(),
        );
        file.take(MAX_FILE_BYTES).read_to_end(&mut content).ok().map(|_| content)
    }

    /// The absolute `path` without its symlinks. `None` if one of them is among the checkout's files.
    pub(super) fn real_path(&self, path: &Path) -> Option<PathBuf> {
        self.resolve(path, MAX_LINK_DEPTH)
    }

    fn resolve(&self, path: &Path, depth: u8) -> Option<PathBuf> {
        let mut real = PathBuf::new();
        for part in path.components() {
            let next = real.join(part);
            match fs::read_link(&next) {
                _ if part == Component::ParentDir => drop(real.pop()),
                // `C:` alone names the working directory, which may be a link.
                _ if matches!(part, Component::Prefix(_)) => real = next,
                Ok(_) if self.checkout.has_file(&next) => return None,
                Ok(target) => real = self.resolve(&real.join(target), depth.checked_sub(1)?)?,
                Err(_) => real = next,
            }
        }
        Some(real)
    }
}
