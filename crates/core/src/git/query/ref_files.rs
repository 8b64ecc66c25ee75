//! Tells that no ref has changed, without reading any. A repository may have thousands of tags.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::SystemTime;

use crate::git::Checkout;
use crate::git::files::is_recent;

/// The size and time of each file that stores refs.
#[derive(Debug, Clone, PartialEq)]
pub struct RefFiles(Vec<(PathBuf, u64, SystemTime)>);

impl RefFiles {
    /// `None` if a later change might not show. Blocks.
    pub fn read(Checkout { git_dir, common_dir, .. }: &Checkout) -> Option<Self> {
        let stores = ["refs", "packed-refs", "reftable"];
        let mut pending = Vec::new();
        for dir in BTreeSet::from([git_dir, common_dir]) {
            for path in stores.map(|name| dir.join(name)) {
                match fs::symlink_metadata(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    found => pending.push((path, found.ok()?)),
                }
            }
        }
        let mut files = Vec::new();
        while let Some((path, found)) = pending.pop() {
            if found.is_dir() {
                for entry in fs::read_dir(path).ok()? {
                    pending.push(entry.and_then(with_metadata).ok()?);
                }
            } else {
                let time = found.modified().ok().filter(|it| found.is_file() && !is_recent(*it))?;
                files.push((path, found.len(), time));
            }
        }
        Some(Self(files))
    }
}

fn with_metadata(entry: fs::DirEntry) -> io::Result<(PathBuf, Metadata)> {
    Ok((entry.path(), entry.metadata()?))
}
