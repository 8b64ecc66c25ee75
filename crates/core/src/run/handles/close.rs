//! Closing a handle's worktree.

use std::path::PathBuf;

use crate::error::Error;
use crate::events::Reporter;
use crate::run::result::{PartialResult, RunFailure};
use crate::run::setup::worktree::WorkingTree;
use crate::secrets;

/// Returns the worktree's path, if it is kept for the work in it.
pub async fn close_worktree(tree: WorkingTree, report: &Reporter) -> Option<PathBuf> {
    let kept = tree.close(report).await?;
    if kept.reason.is_some() {
        report.notice(&kept.preserved_notice());
    }
    Some(kept.path)
}

/// Closes the worktree of a handle whose set-up failed with `error`.
pub async fn creation_failed(tree: WorkingTree, error: Error, report: &Reporter) -> RunFailure {
    let kept = tree.close(report).await.inspect(|kept| report.notice(&kept.preserved_notice()));
    let preserved_worktree_path = kept.map(|kept| kept.path);
    let partial = PartialResult { preserved_worktree_path, ..PartialResult::default() };
    RunFailure::new(secrets::redact_error(error), partial)
}

pub fn closed_error(handle: &str) -> Error {
    Error::plain(format!("The {handle} is closed. Create a new one to carry on."))
}
