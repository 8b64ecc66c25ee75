//! Copies of the files that git is about to replace, for undoing a checkout that stops halfway.
//!
//! Renaming one back needs no filter and no free space, either of which may be why git stopped.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::staging::PATHS_PER_COMMAND;
use super::status::DiffEntry;
use super::trash::trash_in;
use super::worktree::lease_name;
use super::{Git, Repo};
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::events::abbreviated_list;
use crate::process::os;
use crate::state::Lock;

/// When a file was modified, and its length. `None` if there is no file.
type FileStamp = Option<(Option<SystemTime>, u64)>;

struct BackedUpFile {
    difference: DiffEntry,
    stamp: FileStamp,
    /// Where the old file is kept, if there was one.
    copy: PathBuf,
}

pub(super) struct CheckoutBackup {
    folder: PathBuf,
    files: Vec<BackedUpFile>,
    index: FileStamp,
    from: String,
    to: String,
    _lease: Option<Lock>,
}

impl CheckoutBackup {
    pub async fn take(repo: &Repo, git: &Git, from: &str, to: &str) -> Result<Self> {
        let (checkout, differences) = (git.checkout.clone(), git.diff_tree(&[from, to]).await?);
        // No sandbox sees this folder, and the next removal of a worktree takes what a crash left.
        let folder = trash_in(&dunce::canonicalize(repo.sandcastle_dir("worktrees")?)?);
        let mut backup = Self {
            _lease: repo.locks.try_exclusive(&lease_name(&folder))?,
            folder,
            files: Vec::new(),
            index: stamp(&checkout.git_dir.join("index")),
            from: from.into(),
            to: to.into(),
        };
        blocking(move || {
            for (number, difference) in differences.into_iter().enumerate() {
                let path = checkout.root.join(&difference.path);
                let (stamp, copy) = (stamp(&path), backup.folder.join(number.to_string()));
                if stamp.is_some() {
                    copy_file(&path, &copy).at("back up", &path)?;
                }
                backup.files.push(BackedUpFile { difference, stamp, copy });
            }
            Ok(backup)
        })
        .await
    }

    /// Leaves alone any file that someone other than git has written meanwhile.
    pub async fn restore(&self, git: &Git) -> Result<()> {
        let root = &git.checkout.root;
        let path = |file: &BackedUpFile| root.join(&file.difference.path);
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
            failures.extend(move_back(&file.copy, &path(file)).at("restore", &path(file)).err());
        }
        if stamp(&git.checkout.git_dir.join("index")) != self.index {
            git.run(&["read-tree", "-m", "-i", &self.to, &self.from]).await?;
        }
        let failures: Vec<_> = failures.into_iter().map(|error| error.message).collect();
        if failures.is_empty() { Ok(()) } else { Err(Error::plain(abbreviated_list(&failures, 3))) }
    }

    /// Those of `files` that hold what the new commit has, or the start of it.
    async fn written_by_git<'a>(
        &self,
        git: &Git,
        files: &[&'a BackedUpFile],
    ) -> Vec<&'a BackedUpFile> {
        let on_disk = |file: &BackedUpFile| git.checkout.root.join(&file.difference.path);
        let (mut written, regular): (Vec<_>, Vec<_>) =
            files.iter().partition(|it| on_disk(it).is_symlink());
        written.retain(|file: &&BackedUpFile| file.difference.is_symlink());
        let paths: Vec<_> =
            regular.iter().map(|it: &&BackedUpFile| it.difference.path.as_os_str()).collect();
        let mut hashes = git.hash_objects(&[], &paths).await.unwrap_or_default().into_iter();
        for file in regular {
            let is_whole = hashes.next().as_ref() == Some(&file.difference.object);
            if is_whole || is_partly_written(git, &file.difference).await == Some(true) {
                written.push(file);
            }
        }
        written
    }
}

/// Whether the file on disk is the start of what git would write there.
async fn is_partly_written(git: &Git, DiffEntry { path, object, .. }: &DiffEntry) -> Option<bool> {
    let mut option = OsString::from("--path=");
    option.push(path);
    let whole = git
        .run_bytes(&["cat-file".into(), "--filters".into(), option, object.into()])
        .await
        .ok()?;
    Some(whole.starts_with(&fs::read(git.checkout.root.join(path)).ok()?))
}

impl Drop for CheckoutBackup {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// Whether `path` is reached through no symbolic link. A sandbox may have left one.
pub(super) fn has_no_symlink_parent(path: &Path) -> bool {
    let mut folders = path.ancestors().skip(1);
    folders.find_map(|it| Some(dunce::canonicalize(it).ok()? == it)).unwrap_or(false)
}

fn stamp(path: &Path) -> FileStamp {
    let found = path.symlink_metadata().ok().filter(|it| it.is_file() || it.is_symlink());
    let found = found.filter(|_| has_no_symlink_parent(path))?;
    Some((found.modified().ok(), found.len()))
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let found = from.symlink_metadata()?;
    if found.is_symlink() {
        return os::copy_link(from, to);
    }
    fs::copy(from, to)?;
    // Only spares the user's build a needless step.
    fs::File::open(to).and_then(|file| file.set_modified(found.modified()?)).ok();
    Ok(())
}

/// Git makes a file's folders before it finds that it can't write the file.
fn remove_empty_folders(path: &Path) {
    if !path.is_symlink() {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries.for_each(|entry| remove_empty_folders(&entry.path()));
        fs::remove_dir(path).ok();
    }
}

fn move_back(copy: &Path, path: &Path) -> io::Result<()> {
    if !has_no_symlink_parent(path) {
        return Err(ErrorKind::NotADirectory.into());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    remove_empty_folders(path);
    match os::rename(copy, path) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => copy_file(copy, path),
        moved => moved,
    }
}
