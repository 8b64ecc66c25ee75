//! Which paths differ: between two commits, or between a checkout's files and its commit.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Git;
use super::git::records;
use crate::error::Result;

/// A line of `git status`.
#[derive(Debug, PartialEq)]
pub(super) struct StatusEntry {
    /// For the index, then for the file.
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

    /// After `git add -N`.
    pub fn is_intent_to_add(&self) -> bool {
        self.code == *b" A"
    }

    pub fn is_gone(&self) -> bool {
        self.code[1] == b'D'
    }
}

/// A path that differs between two commits, as the second has it.
#[derive(Debug, PartialEq)]
pub(super) struct DiffEntry {
    pub path: PathBuf,
    mode: String,
    pub object: String,
}

impl DiffEntry {
    fn parse(header: &[u8], path: &[u8]) -> Option<Self> {
        let fields: Vec<_> = header.to_str().ok()?.split(' ').collect();
        let [_, mode, _, object, _] = fields[..] else { return None };
        Some(Self { path: path.to_path_lossy().into(), mode: mode.into(), object: object.into() })
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }

    pub fn is_symlink(&self) -> bool {
        self.mode == "120000"
    }
}

impl Git {
    /// With ignored files. Git would enter a submodule with that one's own configuration, so they
    /// are left out.
    pub(super) async fn status(&self) -> Result<Vec<StatusEntry>> {
        let options = ["-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all"];
        let status = ["--no-optional-locks", "status", "--porcelain", "--ignored=matching"];
        let listing = self.run_bytes(&[status, options].concat()).await?;
        Ok(records(&listing).filter_map(StatusEntry::parse).collect())
    }

    /// The untracked and ignored files and folders that are where `incoming` is to be written.
    pub(super) fn blocking_files(
        &self,
        incoming: &[DiffEntry],
        status: &[StatusEntry],
    ) -> Vec<PathBuf> {
        let root = &self.checkout.root;
        let untracked: HashSet<_> =
            status.iter().filter(|it| !it.is_tracked()).map(|it| it.path.as_path()).collect();
        let is_folder = |path: &Path| Some(root.join(path).symlink_metadata().ok()?.is_dir());
        let obstacle = |path: &Path| -> Option<PathBuf> {
            // The first file where it needs a folder, or else whatever is at the path itself.
            let file = path.ancestors().filter(|it| is_folder(it) == Some(false)).last();
            let found = file.or(is_folder(path).and(Some(path)))?;
            let is_untracked = found.ancestors().any(|it| untracked.contains(it))
                || (file.is_none() && untracked.iter().any(|it| it.starts_with(path)));
            is_untracked.then(|| found.into())
        };
        let mut paths: Vec<_> = incoming.iter().filter_map(|it| obstacle(&it.path)).collect();
        paths.dedup();
        paths
    }

    /// `commits` are the arguments of `git diff-tree`.
    pub(super) async fn diff_tree(&self, commits: &[&str]) -> Result<Vec<DiffEntry>> {
        let diff = ["diff-tree", "-r", "-z", "--raw", "--no-renames", "--no-abbrev"];
        let listing = self.run_bytes(&[&diff[..], commits, &["--"]].concat()).await?;
        let mut fields = records(&listing);
        Ok(std::iter::from_fn(|| DiffEntry::parse(fields.next()?, fields.next()?)).collect())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_name_is_read_back(name in proptest::collection::vec(0x30..=0xff_u8, 1..20)) {
            let change = StatusEntry::parse(&[b"AD ", &name[..]].concat()).unwrap();
            prop_assert!(change.is_staged() && change.is_gone() && !change.is_folder);
            let difference = DiffEntry::parse(b":100644 120000 a b T", &name).unwrap();
            prop_assert!(difference.is_symlink() && difference.object == "b");
            for path in [change.path, difference.path] {
                prop_assert_eq!(path.as_os_str().as_encoded_bytes(), &name[..]);
            }
        }
    }
}
