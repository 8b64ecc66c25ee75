//! Checks out a commit that has other runs' unverified work, for a check in the merge queue.
//!
//! HEAD is detached meanwhile, so that the branch never holds that work. A marker in the git folder
//! keeps the commit from passing for the agent's, also after a crash.

use std::path::PathBuf;

use super::Worktree;
use crate::error::{AtPath, Result};
use crate::events::Reporter;
use crate::git::checkout::SPECULATIVE_MARKER;
use crate::git::query::status;
use crate::git::rescue::{DETACHED_HEAD, rescue};
use crate::git::switch::switch;
use crate::git::{Git, Head};
use crate::state::{atomic, read_line};

/// Git's own message would have the commit rescued later, as one that the agent had left.
const REFLOG_MESSAGE: &str = "reset: for the merge queue";

impl Worktree {
    /// Goes from the branch, which must be at `from`, to `commit`. Returns false if it is not.
    pub async fn enter_speculative(&self, from: &str, commit: &str) -> Result<bool> {
        let git = self.git_with_reflog_message().await?;
        if git.head().await? != (Head { branch: Some(self.branch.clone()), commit: from.into() }) {
            return Ok(false);
        }
        let marker = self.speculative_marker();
        atomic::write(&marker, commit.as_bytes()).at("write", &marker)?;
        switch(&self.repo, &git, &["--detach", commit], from, commit).await.map(|()| true)
    }

    /// Moves the branch from `from` to HEAD, now that the target has the other runs' work.
    pub async fn keep_speculative(&self, from: &str) -> Result<()> {
        let (git, reference) = (self.git().await?, format!("refs/heads/{}", self.branch));
        let commit = git.head().await?.commit;
        git.run(&["update-ref", "-m", REFLOG_MESSAGE, &reference, &commit, from]).await?;
        git.run(&["symbolic-ref", "HEAD", &reference]).await?;
        self.remove_speculative_marker().await
    }

    /// Goes back to the branch, if the worktree is on a speculative commit.
    pub async fn leave_speculative(&self, report: &Reporter) -> Result<()> {
        let Some(speculative) = read_line(&self.speculative_marker()) else { return Ok(()) };
        let git = self.git_with_reflog_message().await?;
        let head = git.head().await?;
        if let (None, Some(tip)) = (head.branch, git.tip(&self.branch).await?) {
            if head.commit != speculative {
                rescue(&self.repo, &head.commit, DETACHED_HEAD, report).await?;
            }
            if switch(&self.repo, &git, &["--", &self.branch], &head.commit, &tip).await.is_err() {
                self.leave_by_force(&git, report).await?;
            }
        }
        self.remove_speculative_marker().await
    }

    /// What is in the way is most likely the check's, but is saved all the same.
    async fn leave_by_force(&self, git: &Git, report: &Reporter) -> Result<()> {
        let changes = status::read(git).await?.into_iter();
        let paths = changes.filter(|it| !it.is_ignored() && !it.is_folder).map(|it| it.path);
        self.save_files(&Vec::from_iter(paths), "Changes made during a check", report).await?;
        git.run(&["switch", "--quiet", "--discard-changes", "--", &self.branch]).await.map(drop)
    }

    pub fn is_speculative(&self) -> bool {
        self.speculative_marker().exists()
    }

    fn speculative_marker(&self) -> PathBuf {
        self.checkout.git_dir.join(SPECULATIVE_MARKER)
    }

    async fn git_with_reflog_message(&self) -> Result<Git> {
        Ok(self.git().await?.with_env("GIT_REFLOG_ACTION", REFLOG_MESSAGE))
    }

    async fn remove_speculative_marker(&self) -> Result<()> {
        let marker = self.speculative_marker();
        tokio::fs::remove_file(&marker).await.at("remove", &marker)
    }
}
