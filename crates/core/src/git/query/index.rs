//! Lists the entries of a checkout's index.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::error::Result;
use crate::git::Git;
use crate::git::command::records;

/// The arguments whose output [`parse`] reads.
pub const LIST: [&str; 4] = ["ls-files", "--stage", "-v", "-z"];

/// The pathspec of the files that have a filter other than LFS.
pub const FILTERED: [&str; 3] = [".", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"];

pub const SUBMODULE_MODE: &str = "160000";
pub const SYMLINK_MODE: &str = "120000";

#[derive(Debug, PartialEq)]
pub struct IndexEntry {
    flag: String,
    pub mode: String,
    pub object: String,
    pub path: PathBuf,
}

impl IndexEntry {
    pub fn is_submodule(&self) -> bool {
        self.mode == SUBMODULE_MODE
    }

    /// Whether `git status` has been told to overlook the file.
    pub fn is_flagged(&self) -> bool {
        self.is_assumed_unchanged() || self.skips_worktree()
    }

    pub fn is_assumed_unchanged(&self) -> bool {
        self.flag.starts_with(char::is_lowercase)
    }

    pub fn skips_worktree(&self) -> bool {
        self.flag.eq_ignore_ascii_case("s")
    }

    /// The entry as `update-index --index-info` reads it.
    pub fn as_index_info(&self) -> OsString {
        let mut info = OsString::from(format!("{} {}\t", self.mode, self.object));
        info.push(&self.path);
        info
    }
}

pub async fn entries(git: &Git, pathspec: &[&str]) -> Result<Vec<IndexEntry>> {
    Ok(parse(&git.run_on_paths(&LIST, pathspec).await?))
}

impl Git {
    /// The tracked files that `glob` matches in the folder `prefix`.
    pub async fn tracked_matching(&self, prefix: &Path, glob: &str) -> Result<Vec<PathBuf>> {
        let pathspec = format!(":(glob){}{glob}", glob_prefix(prefix));
        Ok(paths(&entries(self, &[&pathspec]).await?, |_| true))
    }

    /// The tracked files at or below `tops`.
    pub async fn tracked_below(&self, tops: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if tops.is_empty() {
            return Ok(Vec::new());
        }
        let list = [&["--literal-pathspecs"], &LIST[..]].concat();
        Ok(paths(&parse(&self.run_on_paths(&list, tops).await?), |_| true))
    }
}

/// The start of a glob pathspec that matches only within `folder`.
pub fn glob_prefix(folder: &Path) -> String {
    let folders = String::from_iter(folder.iter().map(|it| it.to_string_lossy() + "/"));
    let escape = |c: char| "*?[\\".contains(c).then_some('\\').into_iter().chain([c]);
    folders.chars().flat_map(escape).collect()
}

pub fn paths(entries: &[IndexEntry], is_wanted: impl Fn(&IndexEntry) -> bool) -> Vec<PathBuf> {
    entries.iter().filter(|entry| is_wanted(entry)).map(|entry| entry.path.clone()).collect()
}

pub fn parse(listing: &[u8]) -> Vec<IndexEntry> {
    let entry = |record: &[u8]| {
        let (fields, path) = record.split_once_str("\t")?;
        let mut fields = fields.to_str().ok()?.split(' ').map(str::to_owned);
        let (flag, mode, object) = (fields.next()?, fields.next()?, fields.next()?);
        Some(IndexEntry { flag, mode, object, path: path.to_path_lossy().into() })
    };
    records(listing).filter_map(entry).collect()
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
            let read: Vec<_> = parse(listing.as_bytes()).iter().map(IndexEntry::as_index_info).collect();
            prop_assert_eq!(read, [OsString::from(format!("100644 abc\t{path}"))]);
        }
    }
}
