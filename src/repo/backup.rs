//! Hard links to the files that git is about to replace, for undoing a checkout that stops halfway.
//!
//! Git writes each file anew, so a link keeps the old one. Putting that back needs no filter and no
//! free space, either of which may be why git stopped.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;

use super::status::Difference;
use super::{Git, names};
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::process::os;
use crate::report::some_of;

/// Keeps a command line well within every system's limit.
const PATHS_PER_COMMAND: usize = 100;

/// When a file was modified, and its length. `None` if there is no file.
type Stamp = Option<(Option<SystemTime>, u64)>;

struct File {
    difference: Difference,
    stamp: Stamp,
    /// Where the old file is kept, if there was one.
    link: PathBuf,
}

pub(super) struct Backup {
    folder: PathBuf,
    files: Vec<File>,
    index: Stamp,
    from: String,
    to: String,
}

impl Backup {
    pub async fn take(git: &Git, from: &str, to: &str) -> Result<Self> {
        let (checkout, mut differences) =
            (git.checkout.clone(), git.differences(&[from, to]).await?);
        differences.retain(|difference| !difference.is_submodule());
        // One for each checkout, so that the next use removes what a crash left.
        let name = names::digest(checkout.root.as_os_str().as_encoded_bytes());
        let mut backup = Self {
            folder: checkout.state_dir().join(format!("backup-{name}")),
            files: Vec::new(),
            index: stamp(&checkout.git_dir.join("index")),
            from: from.into(),
            to: to.into(),
        };
        blocking(move || {
            fs::remove_dir_all(&backup.folder).ok();
            for (number, difference) in differences.into_iter().enumerate() {
                let path = checkout.root.join(&difference.path);
                let (stamp, link) = (stamp(&path), backup.folder.join(number.to_string()));
                if stamp.is_some() {
                    link_or_copy(&path, &link).at("back up", &path)?;
                }
                backup.files.push(File { difference, stamp, link });
            }
            Ok(backup)
        })
        .await
    }

    /// Leaves alone any file that someone other than git has written meanwhile.
    pub async fn restore(&self, git: &Git) -> Result<()> {
        let root = &git.checkout.root;
        let path = |file: &File| root.join(&file.difference.path);
        let changed: Vec<_> = self.files.iter().filter(|it| stamp(&path(it)) != it.stamp).collect();
        let written: Vec<_> =
            changed.iter().copied().filter(|it| stamp(&path(it)).is_some()).collect();
        let mut failures = Vec::new();
        for some in written.chunks(PATHS_PER_COMMAND) {
            for file in self.written_by_git(git, some).await {
                let path = path(file);
                failures.extend(os::remove_file(&path).at("remove", &path).err());
                let folders = path.ancestors().skip(1).take_while(|folder| folder != root);
                folders.map(fs::remove_dir).find(Result::is_err);
            }
        }
        for file in
            changed.into_iter().filter(|it| it.stamp.is_some() && stamp(&path(it)).is_none())
        {
            failures.extend(link_or_copy(&file.link, &path(file)).at("restore", &path(file)).err());
        }
        if stamp(&git.checkout.git_dir.join("index")) != self.index {
            git.run(&["read-tree", "-m", "-i", &self.to, &self.from]).await?;
        }
        let failures: Vec<_> = failures.into_iter().map(|error| error.message).collect();
        if failures.is_empty() { Ok(()) } else { Err(Error::plain(some_of(&failures, 3))) }
    }

    /// Those of `files` that hold what the new commit has, or the start of it.
    async fn written_by_git<'a>(&self, git: &Git, files: &[&'a File]) -> Vec<&'a File> {
        let on_disk = |file: &File| git.checkout.root.join(&file.difference.path);
        let (mut written, regular): (Vec<_>, Vec<_>) =
            files.iter().partition(|it| on_disk(it).is_symlink());
        written.retain(|file: &&File| file.difference.is_symlink());
        let mut hash: Vec<OsString> = vec!["hash-object".into(), "--".into()];
        hash.extend(regular.iter().map(|file: &&File| file.difference.path.clone().into()));
        let hashes = git.bytes(&hash).await.unwrap_or_default();
        let mut hashes = hashes.lines();
        for file in regular {
            let is_whole = hashes.next() == Some(file.difference.object.as_bytes());
            if is_whole || is_start(git, &file.difference).await == Some(true) {
                written.push(file);
            }
        }
        written
    }
}

/// Whether the file on disk is the start of what git would write there.
async fn is_start(git: &Git, Difference { path, object, .. }: &Difference) -> Option<bool> {
    let mut option = OsString::from("--path=");
    option.push(path);
    let whole =
        git.bytes(&["cat-file".into(), "--filters".into(), option, object.into()]).await.ok()?;
    Some(whole.starts_with(&fs::read(git.checkout.root.join(path)).ok()?))
}

impl Drop for Backup {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// Whether `path` is reached through no symbolic link. A sandbox may have left one.
pub(super) fn is_direct(path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1);
    folders.find_map(|it| Some(dunce::canonicalize(it).ok()? == it)).unwrap_or(false)
}

fn stamp(path: &Path) -> Stamp {
    let found = path.symlink_metadata().ok().filter(|it| !it.is_dir() && is_direct(path))?;
    Some((found.modified().ok(), found.len()))
}

/// Copies where the two are on different disks, or the disk has no hard links.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    if !is_direct(to) {
        return Err(ErrorKind::NotADirectory.into());
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::hard_link(from, to) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(error),
        Err(_) if from.is_symlink() => os::copy_link(from, to),
        Err(_) => fs::copy(from, to).map(drop),
        linked => linked,
    }
}
