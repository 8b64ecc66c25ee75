//! Spares git from reading a fresh checkout's files again.
//!
//! Git compares times in whole seconds. It calls an entry racy if the file was written in the same
//! second as the index, and hashes each such file whenever it writes the index. This compares
//! nanoseconds instead, as git does when it is built with `USE_NSEC`.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use git2::{Index, IndexEntry, IndexTime};

use super::Checkout;
use crate::process::os;

/// Dates the index now, so that no entry is racy. `None` if that could hide a change. Blocks.
pub fn settle(Checkout { root, git_dir, .. }: &Checkout) -> Option<()> {
    let path = git_dir.join("index");
    let file = os::open_regular(File::options().read(true).write(true), &path).ok()?;
    let written = file.metadata().ok()?.modified().ok()?;
    // By the file system's clock, and before any file is looked at.
    let now = tempfile::tempfile_in(git_dir).ok()?.metadata().ok()?.modified().ok()?;
    if second(now) <= second(written) {
        return None;
    }
    let is_racy = |entry: &IndexEntry| second(time(entry.mtime)) >= second(written);
    let is_settled = |entry: IndexEntry| {
        let found = match fs::symlink_metadata(root.join(entry.path.to_path_lossy())) {
            Ok(found) => found,
            Err(error) => return error.kind() == ErrorKind::NotFound,
        };
        let (recorded, modified) = (time(entry.mtime), found.modified().unwrap_or(written));
        // The files may be on a file system that has only seconds, though the index is not.
        let is_unchanged = entry.mtime.nanoseconds() != 0
            && modified == recorded
            && os::changed(&found) == Some(time(entry.ctime));
        recorded < written && (is_unchanged || second(modified) != second(recorded))
    };
    let is_safe = Index::open(&path).ok()?.iter().filter(is_racy).all(is_settled);
    (is_safe && os::is_at(&file, &path)).then(|| file.set_modified(now).ok())?
}

fn time(time: IndexTime) -> SystemTime {
    UNIX_EPOCH + Duration::new(time.seconds().cast_unsigned().into(), time.nanoseconds())
}

fn second(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    /// Whether the index is dated anew, when it was written half a second after its one file.
    async fn is_settled_after(change: &str) -> bool {
        let scratch = Scratch::new("");
        scratch.sh(&format!(
            "echo a >file && touch -d 2020-01-01T00:00:00.1 file && git add file \
             && touch -d 2020-01-01T00:00:00.6 .git/index && sleep 0.02 && {change}"
        ));
        let written = || fs::metadata(scratch.path(".git/index")).unwrap().modified().unwrap();
        let before = written();
        settle(&scratch.open().await.git().await.unwrap().checkout);
        written() > before
    }

    #[tokio::test]
    async fn the_index_is_settled_only_if_git_would_still_see_every_change() {
        for change in ["true", "echo b >file"] {
            assert!(is_settled_after(change).await, "{change}");
        }
        for change in [
            "echo b >file && touch -d 2020-01-01T00:00:00.8 file",
            "echo b >file && touch -d 2020-01-01T00:00:00.1 file",
            "touch -r file .git/index",
            "touch -d 2020-01-01T00:00:00 file && git add file && touch -d 2020-01-01T00:00:00.6 .git/index",
        ] {
            assert!(!is_settled_after(change).await, "{change}");
        }
    }
}
