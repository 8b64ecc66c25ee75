//! A repository that has no commit yet.

use super::Git;
use crate::error::Result;

impl Git {
    pub async fn is_unborn(&self) -> Result<bool> {
        Ok(self.rev_parse("HEAD").await?.is_none())
    }

    /// Makes an empty commit. What is staged stays staged.
    pub async fn commit_empty(&self, message: &str) -> Result<()> {
        let args = ["commit", "--allow-empty", "--only", "-m", message];
        self.run_interactive(&args, None).await.map(drop)
    }
}
