//! The `cache` option, and the files that it names in one checkout.

use std::path::{Path, PathBuf};

use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::git::{Git, fingerprint, list_dir};
use crate::process::os;
use crate::sandbox::mounts::relative_pattern;
use crate::state::digest;

/// Stands in for the image where there is none. Native modules are built for these.
pub const ENVIRONMENT_PROBE: &str =
    "exec 2>/dev/null; uname -sm; cat /etc/os-release; node --version; python3 --version; true";

/// Both lists are relative to `cwd`.
#[derive(Debug, Clone)]
pub struct HookCache {
    /// Files, folders, and globs of tracked files.
    key: Vec<String>,
    /// A folder on the way may be `*`.
    paths: Vec<String>,
}

pub struct ResolvedCache {
    /// Relative to the top of the checkout.
    pub paths: Vec<PathBuf>,
    /// Of the key files' names and contents.
    pub digest: String,
    /// The entries of `key` that are no glob, and name no file.
    pub missing: Vec<String>,
    pub has_key_files: bool,
}

impl HookCache {
    pub fn new(key: &[String], paths: &[String]) -> Result<Self> {
        let (key, paths) = (normalized("key", key)?, normalized("paths", paths)?);
        let is_plain = |path: &String| {
            let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
            !is_glob(name) && folders.split('/').all(|it| it == "*" || !is_glob(it))
        };
        match paths.iter().find(|path| !is_plain(path)) {
            None => Ok(Self { key, paths }),
            Some(path) => Err(Error::plain(format!(
                "cache.paths has {path:?}, but its only wildcard is * for a whole folder on the \
                 way, as in \"packages/*/node_modules\""
            ))),
        }
    }

    /// The paths, for a message.
    pub fn title(&self) -> String {
        self.paths.join(", ")
    }

    /// `prefix` is the path of `cwd` in the checkout of `git`.
    pub async fn resolve(&self, git: &Git, prefix: &Path) -> Result<ResolvedCache> {
        let (root, dir) = (git.checkout.root.clone(), git.checkout.root.join(prefix));
        let mut matches = Vec::new();
        for pattern in &self.key {
            matches.push(match is_glob(pattern) {
                true => git.tracked_matching(prefix, pattern).await?,
                false => vec![prefix.join(pattern)],
            });
        }
        let cache = self.clone();
        blocking(move || {
            let paths = cache.paths_in(&dir).into_iter();
            let paths = paths.filter_map(|it| Some(it.strip_prefix(&root).ok()?.into())).collect();
            let (mut lines, mut missing) = (String::new(), Vec::new());
            for (pattern, mut files) in cache.key.into_iter().zip(matches) {
                files.retain(|file| root.join(file).exists());
                missing.extend((files.is_empty() && !is_glob(&pattern)).then_some(pattern));
                for file in files {
                    lines += &format!("{file:?} {}\n", content(&root, &file)?);
                }
            }
            Ok(ResolvedCache {
                paths,
                has_key_files: !lines.is_empty(),
                digest: digest(lines),
                missing,
            })
        })
        .await
    }

    /// The paths in `dir`, of which none is inside another. Blocks.
    pub fn paths_in(&self, dir: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(self.paths.iter().flat_map(|it| expand(dir, it)));
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        paths
    }
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

fn normalized(option: &str, paths: &[String]) -> Result<Vec<String>> {
    if paths.is_empty() {
        let example = r#"{ key: ["package-lock.json"], paths: ["node_modules"] }"#;
        return Err(Error::plain(format!("cache.{option} can't be empty. For example: {example}")));
    }
    let normalize = |path: &String| {
        relative_pattern(path).ok_or_else(|| {
            let rule = "must be below cwd and outside .git, with forward slashes and no `..`";
            Error::plain(format!("cache.{option} has {path:?}, but a path {rule}"))
        })
    };
    paths.iter().map(normalize).collect()
}

/// As in a shell, `*` stands for the folders whose names begin with no dot.
fn expand(dir: &Path, pattern: &str) -> Vec<PathBuf> {
    let is_folder = |path: &PathBuf| {
        let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        !is_hidden && path.symlink_metadata().is_ok_and(|found| found.is_dir())
    };
    pattern.split('/').fold(vec![dir.to_owned()], |paths, name| match name {
        "*" => paths.iter().flat_map(|path| list_dir(path)).filter(is_folder).collect(),
        name => paths.iter().map(|path| path.join(name)).collect(),
    })
}

/// A link is followed only within the checkout, since a sandbox may have made it.
fn content(root: &Path, file: &Path) -> Result<String> {
    let path = root.join(file);
    let real = os::canonicalize(&path).at("read", &path)?;
    match real.starts_with(root) {
        true => fingerprint(&real).at("read", &path),
        false => Ok(digest(real.as_os_str().as_encoded_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn an_accepted_path_stays_below_its_folder(path in r"(a|\.|\.\.|\.git|/|\\|~|C:){0,6}") {
            if let Ok(cache) = HookCache::new(&["key".into()], &[path]) {
                let [expanded] = &expand(Path::new("/top"), &cache.paths[0])[..] else { panic!() };
                let names = Vec::from_iter(expanded.strip_prefix("/top").unwrap());
                prop_assert!(!names.is_empty() && !names.iter().any(|it| *it == ".." || *it == ".git"));
            }
        }
    }
}
