//! Which files a checkout tracks.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Git;
use super::git::{nul_terminated, records};
use crate::error::Result;

/// The arguments whose output [`Entry::all`] reads.
pub(super) const LIST: [&str; 4] = ["ls-files", "--stage", "-v", "-z"];

/// Files whose filter may drop something, such as a notebook's outputs. LFS drops nothing.
pub(super) const FILTERED: [&str; 4] =
    ["--", ".", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"];

impl Git {
    pub(super) async fn index_entries(&self, pathspec: &[&str]) -> Result<Vec<IndexEntry>> {
        Ok(IndexEntry::all(&self.run_bytes(&[&LIST[..], pathspec].concat()).await?))
    }

    /// Whether the index has anything at or below `path`.
    pub async fn tracks(&self, path: &str) -> Result<bool> {
        Ok(!self.run(&["ls-files", "--", &format!(":(literal){path}")]).await?.is_empty())
    }

    pub async fn ignores(&self, path: &Path) -> Result<bool> {
        Ok(self
            .run_optional(&["check-ignore", "--quiet", "--", &path.to_string_lossy()])
            .await?
            .is_some())
    }

    /// Whether a folder at `path` would be ignored. It need not exist.
    pub async fn ignores_folder(&self, path: &str) -> Result<bool> {
        let args = ["check-ignore", "--quiet", "--no-index", "--", &format!("./{path}/")];
        Ok(self.run_optional(&args).await?.is_some())
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct IndexEntry {
    flag: String,
    pub mode: String,
    pub object: String,
    pub path: PathBuf,
}

impl IndexEntry {
    pub fn all(listing: &[u8]) -> Vec<Self> {
        let entry = |record: &[u8]| {
            let (fields, path) = record.split_once_str("\t")?;
            let mut fields = fields.to_str().ok()?.split(' ').map(str::to_owned);
            let (flag, mode, object) = (fields.next()?, fields.next()?, fields.next()?);
            Some(Self { flag, mode, object, path: path.to_path_lossy().into() })
        };
        records(listing).filter_map(entry).collect()
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }

    pub fn is_executable(&self) -> bool {
        self.mode == "100755"
    }

    /// Whether `git status` has been told not to look at it.
    pub fn is_flagged(&self) -> bool {
        self.is_assumed_unchanged() || self.skips_worktree()
    }

    pub fn is_assumed_unchanged(&self) -> bool {
        self.flag.starts_with(char::is_lowercase)
    }

    pub fn skips_worktree(&self) -> bool {
        self.flag.eq_ignore_ascii_case("s")
    }

    /// As `update-index --index-info` reads it.
    pub fn as_index_info(&self) -> Vec<u8> {
        let fields = format!("{} {}\t", self.mode, self.object);
        [fields.as_bytes(), self.path.as_os_str().as_encoded_bytes()].concat()
    }
}

/// `paths` as `-z --stdin` reads them.
pub(super) fn path_list(paths: &[impl AsRef<Path>]) -> Vec<u8> {
    nul_terminated(paths.iter().map(|path| path.as_ref().as_os_str().as_encoded_bytes()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_name_is_read_back(path in "[a \t\né]{1,8}") {
            let listing = format!("h 100644 abc 0\t{path}\0");
            let read: Vec<_> = IndexEntry::all(listing.as_bytes()).iter().map(IndexEntry::as_index_info).collect();
            prop_assert_eq!(read, [format!("100644 abc\t{path}").into_bytes()]);
        }
    }
}
