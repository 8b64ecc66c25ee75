//! Deleting a large tree quickly.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, unlinkat};

use crate::process::{os, parallel_walk};

/// Each level keeps a descriptor open, and takes a stack frame to drop.
const MAX_DEPTH: usize = 32;

/// Deletes in parallel. [`fs::remove_dir_all`] then removes what is left, and reports any error.
///
/// Each folder is opened from its parent, so no link is followed even if one appears meanwhile.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = Subdir { parent: None, name: CString::new(path.as_os_str().as_bytes())?, depth: 0 };
    parallel_walk(top, |subdir| Ok(subdir.empty().unwrap_or_default())).ok();
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => make_writable(path),
        removed => return removed,
    }
    fs::remove_dir_all(path)
}

/// Read-only folders, such as Go's module cache, can't be emptied. Skips other users' folders.
fn make_writable(top: &Path) {
    let mut folders = Vec::from_iter((!top.is_symlink()).then(|| top.to_owned()));
    while let Some(folder) = folders.pop() {
        os::set_mode(&folder, 0o700).ok();
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let subfolders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(subfolders.map(|entry| entry.path()));
    }
}

struct Subdir {
    parent: Option<Arc<OpenDir>>,
    name: CString,
    depth: usize,
}

/// The folder is removed when the last of its subfolders drops its reference.
struct OpenDir {
    fd: OwnedFd,
    subdir: Subdir,
}

impl Subdir {
    /// Deletes the files here, and returns the subfolders.
    fn empty(self) -> io::Result<Vec<Self>> {
        let parent = self.parent.as_ref().map_or(CWD, |parent| parent.fd.as_fd());
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let fd = openat(parent, &self.name, flags, Mode::empty())?;
        let (depth, folder) = (self.depth + 1, Arc::new(OpenDir { fd, subdir: self }));
        let mut entries: Vec<_> = Dir::read_from(&folder.fd)?.collect::<Result<_, _>>()?;
        // In inode order, the disk's inode table is read sequentially.
        entries.sort_unstable_by_key(|entry| entry.ino());
        let mut subfolders = Vec::new();
        for entry in &entries {
            let name = entry.file_name();
            if entry.file_type() != FileType::Directory {
                unlinkat(&folder.fd, name, AtFlags::empty()).ok();
            } else if depth < MAX_DEPTH && name != c"." && name != c".." {
                let parent = Some(Arc::clone(&folder));
                subfolders.push(Self { parent, name: name.into(), depth });
            }
        }
        Ok(subfolders)
    }
}

impl Drop for OpenDir {
    fn drop(&mut self) {
        if let Some(parent) = &self.subdir.parent {
            unlinkat(&parent.fd, &self.subdir.name, AtFlags::REMOVEDIR).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[test]
    fn every_folder_is_made_writable_but_none_behind_a_link() {
        let scratch = Scratch::new("");
        scratch
            .sh("mkdir -p top/a/b other; ln -s ../other top/link; chmod 500 top/a/b top/a other");
        make_writable(&scratch.path("top"));
        let mode = |path| os::mode(&fs::metadata(scratch.path(path)).unwrap());
        assert_eq!(["top/a", "top/a/b", "other"].map(mode), [0o700, 0o700, 0o500]);
    }

    #[test]
    fn a_tree_of_any_depth_is_removed_without_following_links() {
        let scratch = Scratch::new("");
        scratch.sh(&format!(
            "mkdir -p outside top/a/b top/{deep} && touch outside/file top/a/b/f top/{deep}f
            ln -s ../../outside top/a/link && ln -s outside link",
            deep = "d/".repeat(2 * MAX_DEPTH)
        ));
        for path in ["top", "link"] {
            remove_tree(&scratch.path(path)).unwrap();
            assert!(scratch.path(path).symlink_metadata().is_err());
        }
        assert_eq!(scratch.sh("ls outside"), "file\n");
    }
}
