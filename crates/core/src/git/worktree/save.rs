//! Saves a worktree's work on rescue branches, so that it can be removed or overwritten.

use std::io::ErrorKind;
use std::path::PathBuf;

use super::handle::Worktree;
use crate::error::{AtPath, Result};
use crate::events::Reporter;
use crate::git::changes::{scan, uncommitted_work};
use crate::git::rescue::{DETACHED_HEAD, Stash, rescue, rescue_abandoned, saved_notice};
use crate::git::staging::TempIndex;

/// Saves the commits that only this worktree has, and its uncommitted changes.
pub async fn save_work(worktree: &Worktree, report: &Reporter) -> Result<()> {
    let Worktree { repo, checkout, path, .. } = worktree;
    rescue(repo, &repo.reader(checkout)?.head().await?.commit, DETACHED_HEAD, report).await?;
    rescue_abandoned(repo, checkout, report).await?;
    let work = uncommitted_work(checkout, &scan(repo, checkout).await?).await?;
    let paths = work.into_iter().map(|change| change.path).collect();
    let description = format!("The uncommitted changes in {}", path.display());
    save_files(worktree, paths, &description, report).await
}

/// Saves `paths` as they are on disk, if there are any. The notice calls them `description`.
pub async fn save_files(
    worktree: &Worktree,
    paths: Vec<PathBuf>,
    description: &str,
    report: &Reporter,
) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let git = worktree.git().await?;
    let (head, index) = (git.head().await?.commit, TempIndex::strict(&git)?);
    // The real index is read from a copy, since a git that was killed may have left it locked.
    let real_index = worktree.checkout.git_dir.join("index");
    match tokio::fs::copy(&real_index, &index.file).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        copied => drop(copied.at("copy", &real_index)?),
    }
    let staged_tree = index.write_tree().await?;
    std::fs::remove_file(&index.file).ok();

    index.git.run(&["read-tree", &head]).await?;
    let stash = Stash::record(&index, head, &staged_tree, paths).await?;
    let branch = stash.save_on_branch(&worktree.repo, &git).await?;
    report.notice(&saved_notice(description, &branch, "git"));
    Ok(())
}
