//! Writes a checkout's files as git objects, through a temporary index.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use bstr::ByteSlice;
use tempfile::TempDir;

use super::Git;
use super::command::{nul_terminated, split_key};
use super::files::existing_files;
use super::query::index::{self, IndexEntry};
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::os;

/// A sandbox has the whole tree, so its work may lie outside a sparse checkout.
const NOT_SPARSE: [&str; 2] = ["-c", "core.sparseCheckout=false"];

/// Keeps a command line well within every system's maximum length.
pub const PATHS_PER_COMMAND: usize = 100;

/// An index file that is deleted on drop. The checkout's own index is left alone.
pub struct TempIndex {
    pub git: Git,
    pub file: PathBuf,
    pub folder: TempDir,
}

impl TempIndex {
    fn new(git: &Git) -> Result<Self> {
        let git_dir = &git.checkout.git_dir;
        let folder = tempfile::tempdir_in(git_dir).at("write in", git_dir)?;
        let file = folder.path().join("index");
        Ok(Self { git: git.with_env("GIT_INDEX_FILE", &file), file, folder })
    }

    /// An empty index, with every setting turned off that could hide a change.
    pub fn strict(git: &Git) -> Result<Self> {
        Self::new(&git.with_config(&[
            ("core.fsmonitor", "false"),
            ("core.ignoreStat", "false"),
            ("core.safecrlf", "false"),
            ("core.sparseCheckout", "false"),
            ("core.splitIndex", "false"),
            ("core.fileMode", &can_check_modes(git).to_string()),
        ]))
    }

    pub async fn of_tree(git: &Git, tree: &str) -> Result<Self> {
        let index = Self::new(git)?;
        // Starting from the real index keeps its timestamps, so git need not read every file.
        let output = format!("--index-output={}", index.file.display());
        git.run(&["read-tree", "--reset", &output, tree]).await.map(|_| index)
    }

    /// An index of the files on disk. It has ignored files only if they are in `tree`.
    pub async fn of_files(git: &Git, tree: &str) -> Result<Self> {
        let index = Self::of_tree(git, tree).await?;
        index.git.run(&[&NOT_SPARSE[..], &["add", "--all"]].concat()).await.map(|_| index)
    }

    /// A [strict](Self::strict) index that holds only `entries`.
    pub async fn of_entries(git: &Git, entries: &[IndexEntry]) -> Result<Self> {
        let index = Self::strict(git)?;
        index.insert(entries).await.map(|()| index)
    }

    async fn insert(&self, entries: &[IndexEntry]) -> Result<()> {
        let input = nul_terminated(entries.iter().map(IndexEntry::as_index_info));
        self.git.run_with_stdin(&["update-index", "-z", "--index-info"], input).await.map(drop)
    }

    /// Reads `paths` afresh from disk, and returns those that exist as files.
    pub async fn stage(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let (root, all) = (self.git.checkout.root.clone(), paths.to_vec());
        let files = blocking(move || existing_files(&root, all)).await?;
        update_index(&self.git, &["--force-remove"], paths).await?;
        update_index(&self.git, &["--add", "--replace"], &files).await.map(|()| files)
    }

    /// Stages again, byte for byte, those of `files` that have a filter. Turning the filter off
    /// would not do: git would still convert their line endings.
    pub async fn stage_unfiltered(&self, files: &[PathBuf]) -> Result<()> {
        let files: HashSet<_> = files.iter().collect();
        let mut entries = index::entries(&self.git, &index::FILTERED).await?;
        entries.retain(|entry| entry.mode.starts_with("100") && files.contains(&entry.path));
        let paths: Vec<_> = entries.iter().map(|entry| entry.path.clone()).collect();
        let blobs = hash_objects(&self.git, &["-w", "--no-filters"], &paths).await?;
        entries.iter_mut().zip(blobs).for_each(|(entry, blob)| entry.object = blob);
        if entries.is_empty() { Ok(()) } else { self.insert(&entries).await }
    }

    pub async fn write_tree(&self) -> Result<String> {
        self.git.run(&["write-tree"]).await
    }

    /// Updates the files that differ between two trees. Git refuses if one no longer matches `from`.
    pub async fn move_files(&self, from: &str, to: &str) -> Result<()> {
        let args = [&NOT_SPARSE[..], &["read-tree", "-m", "-u", from, to]].concat();
        self.git.run(&args).await.map(drop)
    }
}

/// Commits `tree` under Sandcastle's own name, so that the user need not have an identity.
pub async fn commit_snapshot(git: &Git, tree: &str, parents: &[&str]) -> Result<String> {
    let mut args = vec!["-c", "user.name=Sandcastle", "-c", "user.email=sandcastle@localhost"];
    args.extend(["commit-tree", tree, "-m", "Uncommitted work"]);
    args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
    git.run(&args).await
}

pub async fn update_index(git: &Git, flags: &[&str], paths: &[impl AsRef<OsStr>]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let args = [&["update-index"], flags, &["-z", "--stdin"]].concat();
    git.run_with_stdin(&args, nul_terminated(paths)).await.map(drop)
}

/// The id of each file's blob.
pub async fn hash_objects(
    git: &Git,
    flags: &[&str],
    paths: &[impl AsRef<OsStr>],
) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for batch in paths.chunks(PATHS_PER_COMMAND) {
        let listing = git.run_on_paths(&[&["hash-object"], flags].concat(), batch).await?;
        ids.extend(listing.lines().map(|id| id.to_str_lossy().into_owned()));
    }
    Ok(ids)
}

/// Git with the clean filters turned off that may drop content, such as a notebook's outputs.
/// `None` if there is no such filter. LFS drops nothing.
pub fn without_lossy_filters(git: &Git) -> Option<Git> {
    let mut entries = Vec::new();
    for entry in git.config.entries() {
        if let ("filter", name, "clean" | "process") = split_key(&entry.key)
            && name != "lfs"
        {
            let off = [("clean", ""), ("process", ""), ("required", "false")];
            entries.extend(off.map(|(key, value)| (format!("filter.{name}.{key}"), value)));
        }
    }
    (!entries.is_empty()).then(|| git.with_program(|program| program.with_config(&entries)))
}

/// `core.fileMode` may be off by choice, or because the file system has no modes.
pub fn can_check_modes(git: &Git) -> bool {
    (cfg!(unix) && git.config.flag("core.filemode") != Some(false))
        || os::stores_modes(&git.checkout.root)
}
