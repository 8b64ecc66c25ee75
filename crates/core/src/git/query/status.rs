//! Lists the paths that differ between two commits, or between a checkout and its commit.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::error::Result;
use crate::git::Git;
use crate::git::command::records;

/// A line of `git status`.
#[derive(Debug, PartialEq)]
pub struct StatusEntry {
    /// The state in the index, then on disk.
    code: [u8; 2],
    pub path: PathBuf,
    /// An ignored folder, or a nested repository.
    pub is_folder: bool,
}

impl StatusEntry {
    pub fn parse(record: &[u8]) -> Option<Self> {
        let [index, file, b' ', path @ ..] = record else { return None };
        let is_folder = path.ends_with(b"/");
        let path = path.strip_suffix(b"/").unwrap_or(path).to_path_lossy().into();
        Some(Self { code: [*index, *file], path, is_folder })
    }

    pub fn is_ignored(&self) -> bool {
        self.code == *b"!!"
    }

    pub fn is_tracked(&self) -> bool {
        !self.is_ignored() && self.code != *b"??"
    }

    pub fn is_staged(&self) -> bool {
        self.is_tracked() && self.code[0] != b' '
    }

    pub fn is_unmerged(&self) -> bool {
        matches!(&self.code, [b'U', _] | [_, b'U'] | b"AA" | b"DD")
    }

    /// Whether it was added with `git add -N`.
    pub fn is_intent_to_add(&self) -> bool {
        self.code == *b" A"
    }
}

/// A path that differs between two commits, with its mode and object in the second.
#[derive(Debug, PartialEq)]
pub struct DiffEntry {
    pub path: PathBuf,
    pub mode: String,
    pub object: String,
}

impl DiffEntry {
    fn parse(header: &[u8], path: &[u8]) -> Option<Self> {
        let fields: Vec<_> = header.to_str().ok()?.split(' ').collect();
        let [_, mode, _, object, _] = fields[..] else { return None };
        Some(Self { path: path.to_path_lossy().into(), mode: mode.into(), object: object.into() })
    }
}

/// The arguments of a `git status` that [`StatusEntry::parse`] reads, with ignored files.
pub fn args(submodules: &str) -> Vec<&str> {
    let status = ["--no-optional-locks", "status", "--porcelain", "-z", "--no-renames"];
    [&status[..], &["--untracked-files=all", "--ignored=matching", submodules]].concat()
}

/// Leaves out submodules, which git would enter with their own, untrusted configuration.
pub async fn read(git: &Git) -> Result<Vec<StatusEntry>> {
    let listing = git.run_bytes(&args("--ignore-submodules=all")).await?;
    Ok(records(&listing).filter_map(StatusEntry::parse).collect())
}

/// `args` are those of `git diff-tree`: the commits, and any options.
pub async fn diff_tree(git: &Git, args: &[&str]) -> Result<Vec<DiffEntry>> {
    let diff = ["diff-tree", "-r", "-z", "--raw", "--no-renames", "--no-abbrev"];
    let listing = git.run_bytes(&[&diff[..], args, &["--"]].concat()).await?;
    let mut fields = records(&listing);
    Ok(std::iter::from_fn(|| DiffEntry::parse(fields.next()?, fields.next()?)).collect())
}

/// The untracked and ignored paths that writing `incoming` would overwrite.
pub fn blocking_files(git: &Git, incoming: &[DiffEntry], status: &[StatusEntry]) -> Vec<PathBuf> {
    let untracked = status.iter().filter(|entry| !entry.is_tracked());
    let untracked: HashSet<_> = untracked.map(|entry| entry.path.as_path()).collect();
    let is_folder =
        |path: &Path| Some(git.checkout.root.join(path).symlink_metadata().ok()?.is_dir());
    let blocker = |path: &Path| -> Option<PathBuf> {
        // The outermost file where a folder is needed, or else whatever is at the path itself.
        let file = path.ancestors().filter(|it| is_folder(it) == Some(false)).last();
        let found = file.or(is_folder(path).and(Some(path)))?;
        let is_untracked = found.ancestors().any(|it| untracked.contains(it))
            || (file.is_none() && untracked.iter().any(|it| it.starts_with(path)));
        is_untracked.then(|| found.into())
    };
    let mut paths: Vec<_> = incoming.iter().filter_map(|it| blocker(&it.path)).collect();
    paths.dedup();
    paths
}

#[cfg(all(test, unix))]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::git::query::index::SYMLINK_MODE;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_name_is_read_back(name in proptest::collection::vec(0x30..=0xff_u8, 1..20)) {
            let change = StatusEntry::parse(&[b"AD ", &name[..]].concat()).unwrap();
            prop_assert!(change.is_staged() && change.code[1] == b'D' && !change.is_folder);
            let difference = DiffEntry::parse(b":100644 120000 a b T", &name).unwrap();
            prop_assert!(difference.mode == SYMLINK_MODE && difference.object == "b");
            for path in [change.path, difference.path] {
                prop_assert_eq!(path.as_os_str().as_encoded_bytes(), &name[..]);
            }
        }
    }
}
