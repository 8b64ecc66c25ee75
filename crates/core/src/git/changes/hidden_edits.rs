//! Finds edits to tracked files that `git status` doesn't list.
//!
//! Reading every file would be slow. So the few that git may be wrong about are picked out, and
//! compared through a new index that has no flags and no timestamps.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::cancel::blocking;
use crate::error::Result;
use crate::git::command::{nul_terminated, records};
use crate::git::query::index::{self, IndexEntry};
use crate::git::staging::{TempIndex, can_check_modes, without_lossy_filters};
use crate::git::{Git, files, fingerprint};
use crate::process::os;

/// The pathspec of the files that have a filter other than LFS.
const FILTERED: [&str; 3] = [".", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"];

pub async fn hidden_edits(git: &Git, entries: Vec<IndexEntry>) -> Result<Vec<PathBuf>> {
    let root = git.checkout.root.clone();
    let (checks_modes, is_sparse) = (can_check_modes(git), git.config.is_sparse());
    let suspects = blocking(move || {
        let mut suspects = Vec::new();
        for entry in entries {
            if is_suspect(&root, &entry, checks_modes, is_sparse)? {
                suspects.push(entry);
            }
        }
        Ok(suspects)
    });
    let (suspects, mut edited) = (suspects.await?, Box::pin(filtered_edits(git)).await?);
    if !suspects.is_empty() {
        edited.extend(modified(&index_of(git, &suspects).await?.git).await?);
    }
    Ok(edited)
}

/// The edits that a clean filter drops, such as a notebook's outputs.
async fn filtered_edits(git: &Git) -> Result<Vec<PathBuf>> {
    let Some(unfiltered) = without_lossy_filters(git) else { return Ok(Vec::new()) };
    let entries = index::entries(git, &FILTERED).await?;
    let mut paths = modified(&index_of(&unfiltered, &entries).await?.git).await?;
    paths.retain(|path| git.checkout.root.join(path).is_file());
    if paths.is_empty() {
        return Ok(paths);
    }
    // These differ from their blobs, perhaps only by smudging, so compare with a fresh checkout.
    let index = index_of(git, &entries).await?;
    let (root, fresh) = (git.checkout.root.clone(), index.folder.path().join("files"));
    let args = ["checkout-index", &format!("--prefix={}/", fresh.display()), "-z", "--stdin"];
    index.git.run_with_stdin(&args, nul_terminated(&paths)).await?;
    blocking(move || {
        paths.retain(|path| !fingerprint::is_same(&root.join(path), &fresh.join(path)));
        drop(index);
        Ok(paths)
    })
    .await
}

async fn index_of(git: &Git, entries: &[IndexEntry]) -> Result<TempIndex> {
    let index = TempIndex::strict(git)?;
    let input = nul_terminated(entries.iter().map(IndexEntry::as_index_info));
    index.git.run_with_stdin(&["update-index", "-z", "--index-info"], input).await.map(|_| index)
}

async fn modified(git: &Git) -> Result<Vec<PathBuf>> {
    let listing = git.run_bytes(&["ls-files", "-z", "--modified"]).await?;
    Ok(records(&listing).map(|name| name.to_path_lossy().into()).collect())
}

/// Whether `git status` could take the file for unchanged when it has changed.
fn is_suspect(
    root: &Path,
    entry: &IndexEntry,
    checks_modes: bool,
    is_sparse: bool,
) -> Result<bool> {
    let Some(found) = files::metadata(&root.join(&entry.path))? else {
        return Ok(entry.is_flagged() && !(is_sparse && entry.skips_worktree()));
    };
    let has_other_mode = || (os::mode(&found) & 0o100 != 0) != (entry.mode == "100755");
    Ok(entry.is_flagged()
        || (!found.is_dir() && os::may_be_backdated(&found))
        || (checks_modes && found.is_file() && has_other_mode()))
}
