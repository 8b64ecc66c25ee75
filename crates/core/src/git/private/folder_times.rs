//! Tells cheaply that a git folder has not changed. Git writes a ref, HEAD or the index by renaming
//! a lock file, which changes the time of the folder that it is in.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::git::Checkout;
use crate::git::files::is_recent;

/// The folders of a git folder that are large or of no interest.
const SKIPPED: [&str; 5] = ["hooks", "lfs", "logs", "objects", "sandcastle"];

/// A sandbox could make folders without end.
const MAX_FOLDERS: usize = 50_000;

/// The default is never current.
#[derive(Clone, Default)]
pub struct FolderTimes(Vec<(PathBuf, Option<SystemTime>)>);

impl FolderTimes {
    /// Of the host's `checkouts`, the private git folders at `volumes`, and `others`. Blocks.
    pub fn read(checkouts: &[Checkout], volumes: Vec<PathBuf>, others: Vec<PathBuf>) -> Self {
        let mut times =
            Vec::from_iter(others.into_iter().map(|path| (path.clone(), modified(&path))));
        // Each comes with whether it holds refs, whose folders may have any name.
        let mut pending = Vec::from_iter(volumes.into_iter().map(|volume| (volume, false)));
        for Checkout { git_dir, common_dir, .. } in checkouts {
            let flat = [git_dir, common_dir].map(|dir| [dir.clone(), dir.join("reftable")]);
            times.extend(flat.into_iter().flatten().map(|dir| (dir.clone(), modified(&dir))));
            pending.push((common_dir.join("refs"), true));
        }
        while let Some((folder, holds_refs)) = pending.pop().filter(|_| times.len() < MAX_FOLDERS) {
            let time = modified(&folder);
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let name = entry.file_name();
                let is_skipped = !holds_refs && SKIPPED.iter().any(|it| name == *it);
                if !is_skipped && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push((entry.path(), holds_refs || name == "refs"));
                }
            }
            times.push((folder, time));
        }
        let is_reliable =
            times.len() < MAX_FOLDERS && !times.iter().any(|(_, time)| time.is_some_and(is_recent));
        Self(if is_reliable { times } else { Vec::new() })
    }

    /// Blocks.
    pub fn is_current(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|(folder, time)| modified(folder) == *time)
    }
}

fn modified(folder: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(folder).ok()?.modified().ok()
}
