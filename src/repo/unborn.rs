//! What a new repository may still lack: a commit, and ignore rules.

use std::path::Path;

use super::Git;
use crate::error::Result;

impl Git {
    pub async fn is_unborn(&self) -> Result<bool> {
        Ok(self.find(&["rev-parse", "--verify", "--quiet", "HEAD"]).await?.is_none())
    }

    pub async fn ignores(&self, path: &Path) -> Result<bool> {
        Ok(self.find(&["check-ignore", "--quiet", "--", &path.to_string_lossy()]).await?.is_some())
    }

    /// Makes an empty commit. What is staged stays staged.
    pub async fn commit_nothing(&self, message: &str) -> Result<()> {
        self.run_attended(&["commit", "--allow-empty", "--only", "-m", message]).await.map(drop)
    }
}
