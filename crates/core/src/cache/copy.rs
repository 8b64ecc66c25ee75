//! Copies a tree between a checkout and the cache, in parallel, with its times and its files' modes.
//!
//! A sandbox may be changing the source. So each name is opened from its folder's handle, and no
//! link is followed even if one appears meanwhile. All of it blocks.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, FileType, OpenOptions};

use super::too_large;
use crate::cancel::{self, Cancel};
use crate::error::{AtPath, Result};
use crate::git::embedded_paths::{may_hold_path, read_script, relocated};
use crate::process::{os, parallel_walk};

/// What a file or a folder takes on most disks is a multiple of this.
const BLOCK: u64 = 4096;

pub struct Folder {
    pub dir: Dir,
    pub path: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority()).at("open", path)?;
        Ok(Self { dir, path: path.into() })
    }

    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self { dir: self.dir.open_dir_nofollow(name)?, path: self.path.join(name) })
    }

    /// Opens the folder at `relative`, through no link. Missing folders are made if it `creates`.
    pub fn descend(&self, relative: &Path, creates: bool) -> io::Result<Self> {
        let top = Self { dir: self.dir.try_clone()?, path: self.path.clone() };
        relative.iter().try_fold(top, |folder, name| {
            if creates {
                // A real failure shows when it is opened.
                folder.dir.create_dir(name).ok();
            }
            folder.child(name)
        })
    }
}

pub struct TreeCopier {
    /// The folders whose paths are to change in links and in installers' scripts.
    moves: Vec<(String, String)>,
    limit: u64,
    size: AtomicU64,
    cancel: Cancel,
}

/// A folder that has been made, and is still to be filled.
struct Job {
    /// The source's parent, and the copy's.
    parents: Arc<[Folder; 2]>,
    name: OsString,
}

impl TreeCopier {
    pub fn new(moves: Vec<(String, String)>, limit: u64, cancel: Cancel) -> Self {
        Self { moves, limit, size: AtomicU64::new(0), cancel }
    }

    /// What the sources so far take on disk.
    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Relaxed)
    }

    /// Copies `name` from the first folder to the second.
    pub fn copy(&self, folders: [Folder; 2], name: &OsStr) -> Result<()> {
        let found =
            folders[0].dir.symlink_metadata(name).at("read", &folders[0].path.join(name))?;
        let job = self.copy_entry(&Arc::new(folders), name.into(), found.file_type())?;
        job.map_or(Ok(()), |job| parallel_walk(job, |job| self.fill(job)))
    }

    /// Copies a folder's files, and returns its subfolders.
    fn fill(&self, Job { parents, name }: Job) -> Result<Vec<Job>> {
        let [from, to] =
            parents.each_ref().map(|it| it.child(&name).at("open", &it.path.join(&name)));
        let (folders, mut jobs) = (Arc::new([from?, to?]), Vec::new());
        let [from, to] = &*folders;
        for entry in from.dir.entries().at("read", &from.path)? {
            let entry = entry.at("read", &from.path)?;
            let kind = entry.file_type().at("read", &from.path)?;
            jobs.extend(self.copy_entry(&folders, entry.file_name(), kind)?);
        }
        // npm takes a package whose folder is newer than its record for a changed one.
        let modified = from.dir.dir_metadata().and_then(|it| it.modified());
        modified
            .and_then(|time| to.dir.set_mtime(".", cap_fs_ext::SystemTimeSpec::Absolute(time)))
            .ok();
        Ok(jobs)
    }

    fn copy_entry(
        &self,
        folders: &Arc<[Folder; 2]>,
        name: OsString,
        kind: FileType,
    ) -> Result<Option<Job>> {
        cancel::check(&self.cancel)?;
        let [from, to] = &**folders;
        let copy = || {
            if kind.is_dir() {
                self.count(BLOCK).and_then(|()| to.dir.create_dir(&name))
            } else if kind.is_symlink() {
                self.count(1).and_then(|()| self.copy_link(from, to, &name))
            } else if kind.is_file() {
                self.copy_file(from, to, &name)
            } else {
                // Sockets and FIFOs mean nothing without the process that made them.
                Ok(())
            }
        };
        match copy() {
            Ok(()) => Ok(kind.is_dir().then(|| Job { parents: Arc::clone(folders), name })),
            Err(_) if self.size() > self.limit => Err(too_large()),
            Err(error) => Err(error).at("copy", &from.path.join(name)),
        }
    }

    fn copy_link(&self, from: &Folder, to: &Folder, name: &OsStr) -> io::Result<()> {
        let mut target = from.dir.read_link_contents(name)?;
        let moved = |(old, new): &(String, String)| {
            Some(Path::new(new).join(target.strip_prefix(old).ok()?))
        };
        target = self.moves.iter().find_map(moved).unwrap_or(target);
        os::link_like(&from.path.join(name), &target, &to.dir, &to.path.join(name))
    }

    fn copy_file(&self, from: &Folder, to: &Folder, name: &OsStr) -> io::Result<()> {
        let mut reading = OpenOptions::new();
        reading.read(true).nonblock(true).follow(FollowSymlinks::No);
        let source = from.dir.open_with(name, &reading)?.into_std();
        let found = source.metadata()?;
        if !found.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        self.count(found.len().next_multiple_of(BLOCK).max(1))?;
        let script = self.relocated_script(from, name, &reading)?;
        if script.is_none() && os::clone_file(&source, &to.dir, name) {
            return Ok(());
        }
        let mut copy: File =
            to.dir.open_with(name, OpenOptions::new().write(true).create_new(true))?.into_std();
        match script {
            Some(text) => copy.write_all(&text)?,
            // On Linux this is `copy_file_range`, which makes a reflink where the disk has them.
            None => drop(io::copy(&mut source.take(found.len()), &mut copy)?),
        }
        os::permissions(os::mode(&found)).map_or(Ok(()), |mode| copy.set_permissions(mode))?;
        copy.set_modified(found.modified()?)
    }

    fn relocated_script(
        &self,
        from: &Folder,
        name: &OsStr,
        reading: &OpenOptions,
    ) -> io::Result<Option<Vec<u8>>> {
        if self.moves.is_empty() || !may_hold_path(&from.path, &name.to_string_lossy()) {
            return Ok(None);
        }
        let text = read_script(from.dir.open_with(name, reading)?.into_std())?;
        Ok(text.map(|text| relocated(&text, &self.moves)))
    }

    fn count(&self, bytes: u64) -> io::Result<()> {
        let size = self.size.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes);
        if size > self.limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
    }
}
