//! Brings a private git folder's objects home, and its Git LFS objects.
//!
//! The object files are copied out, git packs from the copies what the host lacks, and that pack is
//! imported strictly. So a file that lies about its name or its content gets nowhere.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::state::{RepoState, Role};
use super::volume::Volume;
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::git::files::has_no_symlink_parent;
use crate::git::names::is_object_id;
use crate::git::quarantine::{MAX_PACK_BYTES, import_pack, lines, new_objects, with_object_dir};
use crate::git::{Git, Repo, trash};
use crate::process::os;
use crate::state::{atomic, digest, read_text};

/// Git holds a whole object in memory.
const MAX_OBJECT_BYTES: u64 = 2 << 30;

/// The most that any forge takes.
const MAX_LFS_BYTES: u64 = 5 << 30;

/// Each is copied before it is found to be damaged.
const MAX_DAMAGED_LFS_OBJECTS: usize = 3;

/// After a failure, this many revisions are tried one by one.
const MAX_RETRIED: usize = 20;

#[derive(Clone)]
pub struct ObjectImport {
    pub git: Git,
    pub volume: Volume,
    /// The repository's folder in the volume.
    common_dir: PathBuf,
    /// The private git folder, in which only the volumes are the sandbox's.
    pub folder: PathBuf,
    /// Holds the copies, and lasts as long as the volume, so that each file is copied once.
    copies: PathBuf,
    /// The host's folder of LFS objects, unless it is behind a symlink that a sandbox may have made.
    lfs: Option<PathBuf>,
    /// Whether the host's history may be cut where the sandbox's is, even if it is not shallow yet.
    may_become_shallow: bool,
}

/// The revisions that could not be imported, and why.
pub struct ImportFailure {
    pub revisions: BTreeSet<String>,
    pub error: Error,
}

impl ObjectImport {
    /// For the repository `state` in `folder`, which is `git` on the host.
    pub fn new(repo: &Repo, folder: &Path, state: &RepoState, git: &Git) -> Result<Self> {
        let name = digest(state.checkout.common_dir.as_os_str().as_encoded_bytes());
        Ok(Self {
            git: git.clone(),
            volume: Volume::of(folder, &state.location)?,
            common_dir: state.location.common_dir.clone(),
            folder: folder.into(),
            copies: folder.join("copies").join(&name[..16]),
            lfs: lfs_dir(repo, git, !state.location.is_among_files()),
            may_become_shallow: state.role == Role::OwnSubmodule,
        })
    }

    /// Imports as many of `revisions` as it can, the first ones first.
    pub async fn run(&self, revisions: &[String]) -> Result<(), ImportFailure> {
        let Err(error) = self.import_all(revisions).await else { return Ok(()) };
        let mut failed = BTreeSet::from_iter(revisions.iter().cloned());
        for revision in revisions.iter().take(MAX_RETRIED).filter(|_| revisions.len() > 1) {
            if self.import(std::slice::from_ref(revision)).await.is_ok() {
                failed.remove(revision);
            }
        }
        // The sandbox may yet repair a file that has been copied.
        trash::delete(&self.copies).await.ok();
        if failed.is_empty() { Ok(()) } else { Err(ImportFailure { revisions: failed, error }) }
    }

    async fn import_all(&self, revisions: &[String]) -> Result<()> {
        if revisions.is_empty() {
            return Ok(());
        }
        // A new commit is nearly always loose, and a pack from a fetch may be large.
        let mut left_behind = self.copy(false).await?;
        if self.import(revisions).await.is_ok() {
            return Ok(());
        }
        left_behind |= self.copy(true).await?;
        let mut imported = self.import(revisions).await;
        if imported.is_err() && self.import_shallow(revisions).await? {
            imported = Ok(());
        }
        if imported.is_err() && left_behind {
            return Err(Error::plain(format!(
                "its objects take over {} GiB",
                MAX_PACK_BYTES >> 30
            )));
        }
        imported
    }

    async fn import(&self, revisions: &[String]) -> Result<()> {
        let git = with_object_dir(&self.git, &self.copies)?;
        let ids = new_objects(&git, revisions).await?;
        if ids.is_empty() {
            return Ok(());
        }
        let sizes =
            git.run_with_stdin(&["cat-file", "--batch-check=%(objectsize)"], ids.clone()).await?;
        let mut sizes = sizes.lines().filter_map(|size| size.to_str().ok()?.parse::<u64>().ok());
        if sizes.any(|size| size > MAX_OBJECT_BYTES) {
            return Err(Error::plain(format!(
                "it has a file of over {} GiB",
                MAX_OBJECT_BYTES >> 30
            )));
        }
        let folder = tempfile::tempdir_in(&self.copies).at("write in", &self.copies)?;
        let base = folder.path().join("new");
        let pack = ["pack-objects", "-q", "--local", "--window=0", &base.to_string_lossy()];
        // The pack is only a draft, so it need not survive a power cut.
        let config = [("pack.packSizeLimit", "0"), ("core.fsync", "none")];
        let hash = git.with_config(&config).run_with_stdin(&pack, ids).await?;
        let pack = folder.path().join(format!("new-{}.pack", hash.trim_ascii().to_str_lossy()));
        import_pack(&self.git, &pack, revisions).await
    }

    /// Copies the loose objects or the packs. Returns whether any were too large.
    async fn copy(&self, packs: bool) -> Result<bool> {
        let Self { volume, common_dir, copies, .. } = self.clone();
        blocking(move || {
            let (objects, mut files) = (common_dir.join("objects"), Vec::new());
            for path in
                volume.files_below(&objects)?.into_iter().filter(|path| is_object_file(path, packs))
            {
                let Ok(Some(file)) = volume.open_file(&objects.join(&path)) else { continue };
                files.push((file.metadata().at("read", &path)?.len(), path));
            }
            // Smallest first, so that a huge file does not keep out the commits beside it.
            files.sort();
            let mut left = MAX_PACK_BYTES;
            for (length, path) in files {
                let Some(rest) = left.checked_sub(length) else { return Ok(true) };
                left = rest;
                let to = copies.join(&path);
                if !to.exists() {
                    let mut draft = draft_beside(&to)?;
                    if volume.copy_to(&objects.join(&path), draft.as_file_mut(), length)?.is_some()
                    {
                        atomic::persist(draft.into_temp_path(), &to).at("write", &to)?;
                    }
                }
            }
            Ok(false)
        })
        .await
    }

    /// The commits that the sandbox fetched without their parents, and that the host lacks. A cut at
    /// one that the host has would hide the user's own history.
    pub async fn new_cuts(&self) -> Result<Vec<String>> {
        let sent = self.volume.read(&self.common_dir.join("shallow"), 1 << 20)?.unwrap_or_default();
        let ids = lines(sent.to_str_lossy().lines().filter(|id| is_object_id(id)));
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let offline = self.git.with_env("GIT_ALLOW_PROTOCOL", "");
        let found = offline.run_with_stdin(&["cat-file", "--batch-check"], ids).await?;
        Ok(found
            .to_str_lossy()
            .lines()
            .filter_map(|line| Some(line.strip_suffix(" missing")?.into()))
            .collect())
    }

    /// Cuts the host's history where the sandbox's is cut, as `git fetch --update-shallow` would, if
    /// `revisions` can then be imported. Returns whether they were.
    async fn import_shallow(&self, revisions: &[String]) -> Result<bool> {
        let file = self.git.checkout.common_dir.join("shallow");
        let (own, cuts) = (read_text(&file), self.new_cuts().await?);
        if cuts.is_empty() || (own.is_none() && !self.may_become_shallow) {
            return Ok(false);
        }
        let write =
            |text: &[u8]| atomic::write(&file, text).and_then(|()| os::set_mode(&file, 0o644));
        write(&[own.clone().unwrap_or_default().into_bytes(), lines(cuts)].concat())
            .at("write", &file)?;
        let is_imported = self.import(revisions).await.is_ok();
        if !is_imported {
            own.map_or_else(|| os::remove_file(&file), |own| write(own.as_bytes()))
                .at("write", &file)?;
        }
        Ok(is_imported)
    }

    /// Copies the LFS objects that the host lacks. Commits have only pointers to them.
    pub async fn copy_lfs(&self) -> Result<()> {
        let (volume, from, home) =
            (self.volume.clone(), self.common_dir.join("lfs/objects"), self.lfs.clone());
        blocking(move || {
            let copy = |path: PathBuf| {
                let oid = path
                    .file_name()?
                    .to_str()
                    .filter(|oid| oid.len() == 64 && is_object_id(oid))?;
                let Some(home) = &home else {
                    return Some(Error::plain(
                        "the host's folder for Git LFS is behind a symbolic link",
                    ));
                };
                copy_lfs_object(
                    &volume,
                    &from.join(&path),
                    &home.join(&oid[..2]).join(&oid[2..4]).join(oid),
                    oid,
                )
                .err()
            };
            let failures = volume.files_below(&from)?.into_iter().filter_map(copy);
            failures.take(MAX_DAMAGED_LFS_OBJECTS).last().map_or(Ok(()), Err)
        })
        .await
    }
}

/// The folder of a repository's LFS objects. Its config may move that only if it `is_trusted`.
pub fn lfs_dir(repo: &Repo, git: &Git, is_trusted: bool) -> Option<PathBuf> {
    let storage = git.config.non_empty("lfs.storage").filter(|_| is_trusted).unwrap_or("lfs");
    let path = git.checkout.common_dir.join(storage).join("objects");
    if is_trusted {
        repo.real_path(&path)
    } else {
        has_no_symlink_parent(&path.join("x")).then_some(path)
    }
}

fn copy_lfs_object(volume: &Volume, from: &Path, to: &Path, oid: &str) -> Result<()> {
    if to.exists() {
        return Ok(());
    }
    if !has_no_symlink_parent(to) {
        return Err(Error::plain(format!("{} is behind a symbolic link", to.display())));
    }
    let (mut draft, mut hasher) = (draft_beside(to)?, Sha256::new());
    if volume.copy_to(from, draft.as_file_mut(), MAX_LFS_BYTES)?.is_none() {
        return Ok(());
    }
    draft.flush().and_then(|()| io::copy(&mut draft.reopen()?, &mut hasher)).at("write", to)?;
    if format!("{:x}", hasher.finalize()) != oid {
        return Err(Error::plain(format!("its Git LFS object {oid} is damaged")));
    }
    // A later sandbox may read it as another user.
    os::set_mode(draft.path(), 0o644)
        .and_then(|()| atomic::persist(draft.into_temp_path(), to))
        .at("write", to)
}

fn draft_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder)).at("write in", folder)
}

/// Nothing else is copied: not `info/alternates`, nor a cache that git would believe.
fn is_object_file(path: &Path, packs: bool) -> bool {
    match Vec::from_iter(path.iter().map(|part| part.to_str().unwrap_or_default()))[..] {
        ["pack", name] => {
            packs && !name.starts_with('.') && (name.ends_with(".pack") || name.ends_with(".idx"))
        }
        [fan_out, rest] => {
            !packs && fan_out.len() == 2 && is_object_id(&format!("{fan_out}{rest}"))
        }
        _ => false,
    }
}
