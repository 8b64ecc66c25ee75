//! File access to a private git folder, whose every entry a sandbox may have chosen.
//!
//! No symlink leads out of the folder, no FIFO blocks, and each read has a limit. All of it blocks.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::OpenOptionsSyncExt;
use cap_std::fs::{Dir, OpenOptions, Permissions};
use serde::{Deserialize, Serialize};

use crate::error::{AtPath, Result};
use crate::process::os;

/// How many entries one walk may meet.
const MAX_ENTRIES: usize = 1_000_000;

/// Where a repository's private copy is stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// The name of a folder that is mounted whole, so the sandbox can't replace it.
    pub volume: String,
    /// These two are relative to the volume.
    pub git_dir: PathBuf,
    pub common_dir: PathBuf,
}

impl Location {
    pub fn volume_name(index: usize) -> String {
        format!("volume-{index}")
    }

    /// Whether the host's git folder is among the mounted files, where a sandbox may have made it.
    pub fn is_among_files(&self) -> bool {
        self.volume != Self::volume_name(0)
    }
}

#[derive(Clone)]
pub struct Volume {
    dir: Arc<Dir>,
    is_shared: bool,
}

impl Volume {
    /// What is written in it is writable by all, since a container's user may not be the host's.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { is_shared: true, ..Self::on_host(path)? })
    }

    /// The volume in `folder` that has the repository at `location`.
    pub fn of(folder: &Path, location: &Location) -> Result<Self> {
        Self::open(&folder.join(&location.volume))
    }

    /// A folder of the user's, in which files get the usual modes.
    pub fn on_host(path: &Path) -> Result<Self> {
        let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority());
        Ok(Self { dir: Arc::new(dir.at("open", path)?), is_shared: false })
    }

    pub fn is_dir(&self, path: &Path) -> bool {
        self.dir.is_dir(path)
    }

    /// `None` if nothing is there.
    pub fn open_file(&self, path: &Path) -> Result<Option<File>> {
        let open = || {
            let file =
                self.dir.open_with(path, OpenOptions::new().read(true).nonblock(true))?.into_std();
            let is_file = file.metadata()?.is_file();
            if is_file { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
        };
        unless_absent(open()).at("read", path)
    }

    pub fn read(&self, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        Ok(self.copy_to(path, &mut content, limit)?.map(|_| content))
    }

    /// Returns the number of bytes, or `None` if nothing is there.
    pub fn copy_to(&self, path: &Path, to: &mut impl io::Write, limit: u64) -> Result<Option<u64>> {
        let Some(file) = self.open_file(path)? else { return Ok(None) };
        let length = file.metadata().at("read", path)?.len();
        if length > limit {
            return Err(io::Error::other(format!("it is larger than {limit} bytes")))
                .at("read", path);
        }
        io::copy(&mut file.take(length), to).map(Some).at("copy", path)
    }

    /// The names in `folder`, each with whether it is a folder itself.
    pub fn list(&self, folder: &Path) -> Result<Vec<(OsString, bool)>> {
        let entries = unless_absent(self.dir.read_dir(folder)).at("read", folder)?;
        let describe = |entry: io::Result<cap_std::fs::DirEntry>| {
            let entry = entry.at("read", folder)?;
            Ok((entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
        };
        entries.into_iter().flatten().take(MAX_ENTRIES + 1).map(describe).collect()
    }

    /// Everything below `top` that is not a folder, relative to `top`.
    pub fn files_below(&self, top: &Path) -> Result<Vec<PathBuf>> {
        let (mut files, mut folders, mut count) = (Vec::new(), vec![PathBuf::new()], 0);
        while let Some(folder) = folders.pop() {
            for (name, is_dir) in self.list(&top.join(&folder))? {
                if is_dir { &mut folders } else { &mut files }.push(folder.join(name));
                count += 1;
            }
            if count > MAX_ENTRIES {
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")))
                    .at("read", top);
            }
        }
        Ok(files)
    }

    /// Replaces whatever is at `path`, so that nothing is written through a link.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.write_with_mode(path, content, 0o666)
    }

    pub fn write_with_mode(&self, path: &Path, content: &[u8], mode: u32) -> Result<()> {
        self.create_dir(path.parent().unwrap_or(path))?;
        if self.is_dir(path) {
            self.remove(path)?;
        }
        // Git ignores a file whose name ends in `.lock`.
        let draft = path.with_file_name(format!("sandcastle-{:08x}.lock", fastrand::u32(..)));
        let write = || {
            let mut file =
                self.dir.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
            io::Write::write_all(&mut file, content)?;
            drop(file);
            self.share(&draft, mode)?;
            self.dir.rename(&draft, &self.dir, path)
        };
        write().inspect_err(|_| drop(self.dir.remove_file(&draft))).at("write", path)
    }

    /// Creates `path` and the folders above it.
    pub fn create_dir(&self, path: &Path) -> Result<()> {
        let missing =
            path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !self.is_dir(it));
        let create = |folder| self.dir.create_dir(folder).and_then(|()| self.share(folder, 0o777));
        Vec::from_iter(missing).into_iter().rev().try_for_each(create).at("create", path)
    }

    /// Moves `path` to the same place in `other`, replacing whatever is there.
    pub fn move_to(&self, other: &Self, path: &Path) -> Result<()> {
        other.remove(path)?;
        other.create_dir(path.parent().unwrap_or(path))?;
        self.dir.rename(path, &other.dir, path).at("write", path)
    }

    fn share(&self, path: &Path, mode: u32) -> io::Result<()> {
        let Some(permissions) = os::permissions(mode).filter(|_| self.is_shared) else {
            return Ok(());
        };
        self.dir.set_permissions(path, Permissions::from_std(permissions))
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        let is_dir = self.dir.symlink_metadata(path).is_ok_and(|found| found.is_dir());
        let removed =
            if is_dir { self.dir.remove_dir_all(path) } else { self.dir.remove_file(path) };
        unless_absent(removed).map(drop).at("remove", path)
    }
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        // This is how cap-std refuses a path.
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none() =>
        {
            Err(io::Error::other(
                "it is, or is behind, a symbolic link that leads out of the folder",
            ))
        }
        outcome => outcome.map(Some),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[test]
    fn nothing_outside_is_read_or_written_and_nothing_blocks() {
        let scratch = Scratch::new("");
        scratch.sh("echo secret >secret; mkdir v; cd v; echo text >file; mkfifo fifo
            ln -s ../secret link; ln -s .. up");
        let volume = Volume::open(&scratch.path("v")).unwrap();
        for path in ["link", "up/secret", "fifo"] {
            assert!(volume.read(path.as_ref(), 100).is_err(), "{path}");
        }
        assert!(volume.read("file".as_ref(), 4).is_err());
        assert_eq!(volume.read("file/absent".as_ref(), 4).unwrap(), None);
        assert!(volume.write("up/secret".as_ref(), b"new").is_err());
        volume.write("link".as_ref(), b"new").unwrap();
        assert_eq!(scratch.sh("cat secret v/link"), "secret\nnew");
    }
}
