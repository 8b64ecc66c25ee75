//! Putting a worktree's work on branches, so that the worktree can go.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Worktree, index, obstacle};
use crate::error::{AtPath, Result};
use crate::events::Reporter;

impl Worktree {
    /// Saves the commits that only this worktree has, and its uncommitted changes.
    pub(super) async fn save_work(&self, report: &Reporter) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        let head = git.head().await?.commit;
        if !git.is_on_a_ref(&head).await? {
            self.repo.rescue(&head, "a detached HEAD", report).await?;
        }
        self.rescue_abandoned_commits(report).await?;
        let changes = self.repo.changes(&self.checkout).await?;
        let work = obstacle::uncommitted(&self.checkout, &changes).await?;
        if work.is_empty() {
            return Ok(());
        }
        let paths: Vec<_> = work.into_iter().map(|change| change.path).collect();
        let what = format!("The uncommitted changes in {}", self.path.display());
        self.save_files(&paths, &what, report).await
    }

    /// Makes a branch shaped like a stash: `paths` as they are on disk, on top of HEAD and the index.
    pub(super) async fn save_files(
        &self,
        paths: &[PathBuf],
        what: &str,
        report: &Reporter,
    ) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        let head = git.head().await?.commit;
        let (folder, staging) = git.without_lossy_filters().with_plain_index()?;
        // From a copy, since a git that was killed may have left the index locked.
        let (index, copy) = (self.checkout.git_dir.join("index"), folder.path().join("index"));
        match fs::copy(&index, &copy) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            copied => drop(copied.at("copy", &index)?),
        }
        let staged = git.snapshot(&staging.run(&["write-tree"]).await?, &[&head]).await?;
        fs::remove_file(&copy).ok();

        staging.run(&["read-tree", &head]).await?;
        let mut files = Vec::new();
        for path in paths {
            if is_file_in(&self.checkout.root, path)? {
                files.push(path.clone());
            }
        }
        for (action, paths) in [("--force-remove", paths), ("--add", &files)] {
            let args = ["update-index", action, "--replace", "-z", "--stdin"];
            staging.run_with_stdin(&args, index::path_list(paths)).await?;
        }
        let commit = git.snapshot(&staging.run(&["write-tree"]).await?, &[&head, &staged]).await?;
        let branch = format!("{}-uncommitted", self.repo.rescue_branch().await?);
        git.run(&["branch", &branch, &commit]).await?;
        report.notice(&format!(
            "{what} are saved on branch '{branch}'.\n  \
             To apply them: git cherry-pick --no-commit -m 1 {branch}"
        ));
        Ok(())
    }
}

/// A link counts as a file, and what lies behind one doesn't. A path that can't be read is an
/// error, since it would be saved as deleted.
fn is_file_in(root: &Path, path: &Path) -> Result<bool> {
    if path.ancestors().skip(1).any(|folder| root.join(folder).is_symlink()) {
        return Ok(false);
    }
    let path = root.join(path);
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(false)
        }
        found => Ok(!found.at("read", &path)?.is_dir()),
    }
}
