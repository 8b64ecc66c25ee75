//! Records uncommitted changes as a commit shaped like `git stash`'s, without changing any file.

use std::path::{Path, PathBuf};

use super::rescue::rescue_branch_name;
use super::staging::{TempIndex, commit_snapshot, update_index, without_lossy_filters};
use super::{Git, Repo, files};
use crate::cancel::blocking;
use crate::error::Result;

pub struct Stash {
    /// A commit of the files as they are on disk. Its parents are `base` and `staged`.
    pub commit: String,
    /// The commit that HEAD was at.
    pub base: String,
    /// A commit of the checkout's index.
    pub staged: String,
    /// The changed paths.
    pub paths: Vec<PathBuf>,
    /// Those of `paths` that exist.
    pub files: Vec<PathBuf>,
}

impl Stash {
    /// Records `paths` by way of `index`, which must hold the tree of `base`.
    pub async fn record(
        index: &TempIndex,
        base: String,
        staged_tree: &str,
        paths: Vec<PathBuf>,
    ) -> Result<Self> {
        let git = &without_lossy_filters(&index.git).unwrap_or_else(|| index.git.clone());
        let staged = commit_snapshot(git, staged_tree, &[&base]).await?;
        let (tree, files) = stage(git, &paths).await?;
        let commit = commit_snapshot(git, &tree, &[&base, &staged]).await?;
        Ok(Self { commit, base, staged, paths, files })
    }

    /// Creates a rescue branch for the stash in `git`'s repository, and returns its name.
    pub async fn save_on_branch(&self, repo: &Repo, git: &Git) -> Result<String> {
        let branch = format!("{}-uncommitted", rescue_branch_name(repo).await?);
        git.run(&["branch", &branch, &self.commit]).await.map(|_| branch)
    }
}

/// Tells the user how to get `changes` back from `branch`. `git` is how the command begins.
pub fn saved_notice(changes: &str, branch: &str, git: &str) -> String {
    format!(
        "{changes} are saved on branch '{branch}'.\n  \
         To apply them: {git} cherry-pick --no-commit -m 1 {branch}"
    )
}

/// Reads `paths` afresh into `git`'s index. Returns its tree, and those of `paths` that exist.
pub async fn stage(git: &Git, paths: &[PathBuf]) -> Result<(String, Vec<PathBuf>)> {
    let files = existing_files(&git.checkout.root, paths).await?;
    update_index(git, &["--force-remove"], paths).await?;
    update_index(git, &["--add", "--replace"], &files).await?;
    Ok((git.run(&["write-tree"]).await?, files))
}

/// A symlink counts as a file, and a path behind one does not. An unreadable path is an error,
/// since it would be recorded as deleted.
async fn existing_files(root: &Path, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (root, paths) = (root.to_owned(), paths.to_vec());
    blocking(move || {
        let mut files = Vec::new();
        for path in paths {
            if !path.ancestors().skip(1).any(|folder| root.join(folder).is_symlink())
                && files::metadata(&root.join(&path))?.is_some_and(|found| !found.is_dir())
            {
                files.push(path);
            }
        }
        Ok(files)
    })
    .await
}
