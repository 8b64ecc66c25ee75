//! Lists everything in a checkout and its submodules that differs from their commits.
//!
//! This asks git, not libgit2: the two disagree on ignore rules, and the answer deletes files.

use std::collections::HashSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::git::command::{nul_terminated, records};
use crate::git::files::{is_empty_dir, is_same, metadata};
use crate::git::query::index::{self, IndexEntry};
use crate::git::query::status::{self, StatusEntry};
use crate::git::staging::{TempIndex, can_check_modes, without_lossy_filters};
use crate::git::{Checkout, Git, Repo};
use crate::process::os;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ChangeState {
    Staged,
    Edited,
    /// Edited, though `git status` doesn't list it.
    Hidden,
    /// A file, or a folder that git doesn't look into.
    Untracked,
    /// A file, or a folder that is ignored as a whole.
    Ignored,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    /// Relative to the outermost checkout.
    pub path: PathBuf,
    pub state: ChangeState,
}

pub struct Changes {
    pub top: Checkout,
    pub all: Vec<Change>,
    /// The submodules that are checked out, at any depth.
    pub submodules: Vec<Checkout>,
}

/// Fails if any part of the checkout can't be read, since that part may hold anything.
pub async fn scan(repo: &Repo, checkout: &Checkout) -> Result<Changes> {
    let mut found = Changes { top: checkout.clone(), all: Vec::new(), submodules: Vec::new() };
    let mut pending = vec![checkout.clone()];
    while let Some(next) = pending.pop() {
        let prefix = next.root.strip_prefix(&checkout.root).unwrap_or(Path::new(""));
        let (mut changes, submodules) = Box::pin(scan_one(&repo.git_in(&next).await?)).await?;
        for path in submodules {
            let root = next.root.join(&path);
            if root.join(".git").symlink_metadata().is_ok() {
                let nested = Checkout::nested(&root)?;
                if nested.root != root {
                    let why = format!("{} is a link in place of a submodule", root.display());
                    return Err(Error::worktree(why));
                }
                found.submodules.push(nested.clone());
                pending.push(nested);
            } else if root.is_dir() && is_empty_dir(&root) != Some(true) {
                changes.push(Change { path, state: ChangeState::Untracked });
            }
        }
        let from_top = |change: Change| Change { path: prefix.join(change.path), ..change };
        found.all.extend(changes.into_iter().map(from_top));
    }
    Ok(found)
}

/// The changes outside submodules, and the paths of the submodules.
async fn scan_one(git: &Git) -> Result<(Vec<Change>, Vec<PathBuf>)> {
    let unlisted = async {
        let entries = index::entries(git, &[]).await?;
        let submodules = index::paths(&entries, IndexEntry::is_submodule);
        Ok((hidden_edits(git, entries).await?, submodules))
    };
    let (mut changes, (hidden, submodules)) = tokio::try_join!(uncached_status(git), unlisted)?;
    let listed: HashSet<_> = changes.iter().map(|change| change.path.clone()).collect();
    let hidden = hidden.into_iter().filter(|path| !listed.contains(path));
    changes.extend(hidden.map(|path| Change { path, state: ChangeState::Hidden }));
    Ok((changes, submodules))
}

async fn uncached_status(git: &Git) -> Result<Vec<Change>> {
    let no_caches = ["-c", "core.fsmonitor=false", "-c", "core.untrackedCache=false"];
    // Git would enter a submodule with that submodule's own, untrusted configuration.
    let args = [&no_caches[..], &status::args("--ignore-submodules=dirty")].concat();
    let output = git.output(&args, None).await?;
    // Git only warns of an unreadable folder, and exits with 0.
    if let Some(line) = output.stderr.lines().find(|it| it.contains("could not open directory")) {
        return Err(Error::worktree(line.replacen("warning:", "git", 1)));
    }
    Ok(records(&output.bytes()?).filter_map(StatusEntry::parse).map(Into::into).collect())
}

impl From<StatusEntry> for Change {
    fn from(entry: StatusEntry) -> Self {
        let state = match (entry.is_tracked(), entry.is_ignored()) {
            (false, true) => ChangeState::Ignored,
            (false, false) => ChangeState::Untracked,
            _ if entry.is_staged() || entry.is_intent_to_add() => ChangeState::Staged,
            _ => ChangeState::Edited,
        };
        // Messages show a folder with its trailing slash.
        Self { path: if entry.is_folder { entry.path.join("") } else { entry.path }, state }
    }
}

/// The edits to tracked files that `git status` doesn't list. Reading every file would be slow, so
/// the few that git may be wrong about are compared through an index without flags or timestamps.
async fn hidden_edits(git: &Git, entries: Vec<IndexEntry>) -> Result<Vec<PathBuf>> {
    let owned = git.clone();
    let suspects = blocking(move || suspects(&owned, entries)).await?;
    let mut edited = Box::pin(filtered_edits(git)).await?;
    if !suspects.is_empty() {
        edited.extend(modified(&TempIndex::of_entries(git, &suspects).await?.git).await?);
    }
    Ok(edited)
}

/// The edits that a clean filter drops, such as a notebook's outputs.
async fn filtered_edits(git: &Git) -> Result<Vec<PathBuf>> {
    let Some(unfiltered) = without_lossy_filters(git) else { return Ok(Vec::new()) };
    let entries = index::entries(git, &index::FILTERED).await?;
    let mut paths = modified(&TempIndex::of_entries(&unfiltered, &entries).await?.git).await?;
    paths.retain(|path| git.checkout.root.join(path).is_file());
    if paths.is_empty() {
        return Ok(paths);
    }
    // These differ from their blobs, perhaps only by smudging, so compare with a fresh checkout.
    let index = TempIndex::of_entries(git, &entries).await?;
    let (root, fresh) = (git.checkout.root.clone(), index.folder.path().join("files"));
    let args = ["checkout-index", &format!("--prefix={}/", fresh.display()), "-z", "--stdin"];
    index.git.run_with_stdin(&args, nul_terminated(&paths)).await?;
    blocking(move || {
        paths.retain(|path| !is_same(&root.join(path), &fresh.join(path)));
        drop(index);
        Ok(paths)
    })
    .await
}

async fn modified(git: &Git) -> Result<Vec<PathBuf>> {
    let listing = git.run_bytes(&["ls-files", "-z", "--modified"]).await?;
    Ok(records(&listing).map(|name| name.to_path_lossy().into()).collect())
}

/// The entries that `git status` could take for unchanged when they have changed. Blocks.
fn suspects(git: &Git, entries: Vec<IndexEntry>) -> Result<Vec<IndexEntry>> {
    let (checks_modes, is_sparse) = (can_check_modes(git), git.config.is_sparse());
    let mut suspects = Vec::new();
    for entry in entries {
        let is_other_mode = |it: &Metadata| (os::mode(it) & 0o100 != 0) != (entry.mode == "100755");
        let is_suspect = match &metadata(&git.checkout.root.join(&entry.path))? {
            None => entry.is_flagged() && !(is_sparse && entry.skips_worktree()),
            Some(found) if !found.is_dir() && os::may_be_backdated(found) => true,
            Some(found) if checks_modes && found.is_file() && is_other_mode(found) => true,
            Some(_) => entry.is_flagged(),
        };
        suspects.extend(is_suspect.then_some(entry));
    }
    Ok(suspects)
}
