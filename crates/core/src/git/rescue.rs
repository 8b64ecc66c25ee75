//! Saves work on rescue branches: commits that no ref reaches, and uncommitted changes.

use std::path::{Path, PathBuf};

use super::files::metadata;
use super::query::refs::reflog;
use super::staging::{TempIndex, commit_snapshot, update_index, without_lossy_filters};
use super::{Checkout, Git, Repo, names};
use crate::cancel::blocking;
use crate::error::Result;
use crate::events::Reporter;

/// The place that a notice names for commits that were on no branch.
pub const DETACHED_HEAD: &str = "a detached HEAD";

pub async fn rescue_branch_name(repo: &Repo) -> Result<String> {
    // Git can't have both `sandcastle` and `sandcastle/x`, and saving work must not fail.
    let is_taken = repo.reader(&repo.checkout)?.tip("sandcastle").await?.is_some();
    let separator = if is_taken { '-' } else { '/' };
    Ok(format!("sandcastle{separator}rescued-{}", names::stamp(&repo.host)))
}

/// Puts `commit`, which was made on `place`, on a rescue branch unless a ref reaches it already.
pub async fn rescue(repo: &Repo, commit: &str, place: &str, report: &Reporter) -> Result<()> {
    let git = repo.git().await?;
    if !git.is_on_a_ref(commit).await? {
        let branch = rescue_branch_name(repo).await?;
        git.run(&["branch", &branch, commit]).await?;
        report.notice(&format!("Commits made on {place} are saved on branch '{branch}'"));
    }
    Ok(())
}

pub async fn rescue_abandoned(repo: &Repo, checkout: &Checkout, report: &Reporter) -> Result<()> {
    for commit in abandoned_commits(&repo.reader(checkout)?).await? {
        rescue(repo, &commit, DETACHED_HEAD, report).await?;
    }
    Ok(())
}

/// The detached commits that the agent switched away from. Only the checkout's reflog has them.
pub async fn abandoned_commits(git: &Git) -> Result<Vec<String>> {
    let mut commits = Vec::new();
    for entry in reflog(git, "HEAD").await? {
        if let Some(moves) = entry.message.strip_prefix("checkout: moving from ")
            && let Some((from, _)) = moves.split_once(' ')
            && names::is_object_id(from)
            && !git.is_on_a_ref(from).await?
        {
            commits.push(from.to_owned());
        }
    }
    Ok(commits)
}

/// Uncommitted changes, as a commit shaped like `git stash`'s. Recording them changes no file.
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
                && metadata(&root.join(&path))?.is_some_and(|found| !found.is_dir())
            {
                files.push(path);
            }
        }
        Ok(files)
    })
    .await
}
