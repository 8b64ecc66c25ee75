//! Describes the host's git filters for a sandbox, and locates Git LFS objects.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use bstr::ByteSlice;

use super::command::{records, split_key};
use super::query::index;
use super::staging::hash_objects;
use super::{Checkout, Git, Repo, Worktree};
use crate::error::Result;

/// A filter that changes what git stores.
#[derive(Debug, Clone)]
pub struct GitFilter {
    pub name: String,
    /// Whether it is Git LFS, with no setting that changes a pointer or where its object goes.
    pub is_lfs: bool,
    /// For each tracked file: the id of its unfiltered bytes, and of its blob. Empty for LFS.
    pub known: Vec<(String, String)>,
}

/// The attributes files outside the tree. Each is given only if it names a filter.
#[derive(Debug, Clone, Default)]
pub struct FilterAttributes {
    pub global: Option<String>,
    /// The repository's `info/attributes`.
    pub info: Option<String>,
}

pub fn filter_attributes(repo: &Repo) -> FilterAttributes {
    let text = |file: Option<Vec<u8>>| {
        Some(file?.to_str_lossy().into_owned()).filter(|text| text.contains("filter="))
    };
    let info = repo.read_file(&repo.checkout.common_dir.join("info/attributes"));
    FilterAttributes { global: text(repo.global_attributes()), info: text(info) }
}

/// The configured clean filters. Runs git only if there is one other than LFS.
pub async fn filters(repo: &Repo, checkout: &Checkout) -> Vec<GitFilter> {
    let config = &repo.initial_config;
    let set = config.entries().filter(|entry| config.non_empty(&entry.key).is_some());
    let keys: Vec<_> = set.map(|entry| split_key(&entry.key)).collect();
    let cleaning = keys.iter().filter(|key| matches!(key, ("filter", _, "clean" | "process")));
    let names: BTreeSet<_> = cleaning.map(|(_, name, _)| *name).collect();
    let is_lfs_altered = keys.iter().any(|&(section, subsection, name)| {
        section == "lfs" && (name == "storage" || subsection.starts_with("extension."))
    });
    let mut filters = Vec::new();
    for name in names {
        let is_lfs = name == "lfs" && !is_lfs_altered;
        let blobs = async { known_blobs(&repo.git_in(checkout).await?, name).await };
        // An empty list is safe: the sandbox then refuses every file of this filter.
        let known = if is_lfs { Vec::new() } else { blobs.await.unwrap_or_default() };
        filters.push(GitFilter { name: name.into(), is_lfs, known });
    }
    filters
}

async fn known_blobs(git: &Git, filter: &str) -> Result<Vec<(String, String)>> {
    let pathspec = [&*format!(":(attr:filter={filter})")];
    let mut entries = index::entries(git, &pathspec).await?;
    entries.retain(|entry| entry.mode.starts_with("100") && !entry.is_flagged());
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let diff = ["diff-files", "--name-status", "-z", "--ignore-submodules"];
    let listing = git.run_on_paths(&diff, &pathspec).await?;
    let listing: Vec<_> = records(&listing).collect();
    let changes: HashMap<_, _> =
        listing.chunks_exact(2).map(|pair| (pair[1].to_path_lossy(), pair[0])).collect();
    let with_status = |status: Option<&[u8]>| -> Vec<_> {
        entries.iter().filter(|it| changes.get(it.path.as_path()).copied() == status).collect()
    };
    // "Modified" includes files that were only touched.
    let (same, modified) = (with_status(None), with_status(Some(b"M")));
    let paths: Vec<_> = same.iter().chain(&modified).map(|entry| &entry.path).collect();
    let ids = hash_objects(git, &["--no-filters"], &paths).await?;
    let filtered = hash_objects(git, &["-w"], &paths[same.len()..]).await.unwrap_or_default();
    let blobs = same.iter().map(|entry| entry.object.clone()).chain(filtered);
    Ok(ids.into_iter().zip(blobs).collect())
}

/// Runs the host's filters on the files that a sandbox checked out without them, such as
/// git-crypt's ciphertext. Each is exactly its blob, so nothing is lost.
pub async fn smudge_unfiltered(repo: &Repo, checkout: &Checkout) -> Result<()> {
    let mut keys = repo.initial_config.entries().map(|entry| split_key(&entry.key));
    if !keys.any(|key| matches!(key, ("filter", name, "smudge" | "process") if name != "lfs")) {
        return Ok(());
    }
    let git = repo.git_in(checkout).await?;
    let diff = ["diff-files", "--name-only", "--diff-filter=M", "-z", "--ignore-submodules"];
    let listing = git.run_on_paths(&diff, &index::FILTERED).await?;
    let touched: BTreeSet<_> = records(&listing).map(|name| name.to_path_lossy()).collect();
    let mut entries = index::entries(&git, &index::FILTERED).await?;
    entries.retain(|entry| entry.mode.starts_with("100") && touched.contains(entry.path.as_path()));
    let paths: Vec<_> = entries.iter().map(|entry| &entry.path).collect();
    let ids = hash_objects(&git, &["--no-filters"], &paths).await?;
    for (entry, _) in entries.iter().zip(ids).filter(|(entry, id)| entry.object == *id) {
        // Tried first, since git deletes the file before it finds that the filter fails.
        let path = format!("--path={}", entry.path.display());
        git.run_bytes(&["cat-file", "--filters", &path, &entry.object]).await?;
        git.run_on_paths(&["checkout-index", "--force"], &[&entry.path]).await?;
    }
    Ok(())
}

/// The file in which Git LFS keeps the content with the SHA-256 `oid`. `None` if `oid` is malformed.
pub fn lfs_object(Worktree { repo, .. }: &Worktree, oid: &str) -> Option<PathBuf> {
    let is_hash = oid.len() == 64 && oid.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    let storage = repo.initial_config.non_empty("lfs.storage").unwrap_or("lfs");
    let objects = repo.checkout.common_dir.join(storage).join("objects");
    is_hash.then(|| objects.join(&oid[..2]).join(&oid[2..4]).join(oid))
}
