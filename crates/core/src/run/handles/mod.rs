//! `createWorktree()` and `createSandbox()`: a worktree or a sandbox that lasts across calls.

mod sandbox;
mod worktree;

use std::path::PathBuf;

pub use sandbox::OpenSandbox;
use serde::Serialize;
pub use worktree::OpenWorktree;

use super::setup::worktree::{PRESERVED, WorkingTree};
use crate::error::Error;
use crate::events::Reporter;

const SANDBOX_HOLDER: &str = "an open sandbox";

/// A handle's own fields.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HandleInfo {
    branch: String,
    worktree_path: PathBuf,
    sandbox_id: Option<String>,
}

impl HandleInfo {
    fn of(workspace: &WorkingTree, sandbox_id: Option<String>) -> Self {
        Self {
            branch: workspace.site.branch.clone(),
            worktree_path: workspace.root().into(),
            sandbox_id,
        }
    }
}

fn closed(handle: &str) -> Error {
    Error::plain(format!("The {handle} is closed. Create a new one to carry on."))
}

async fn close(workspace: WorkingTree, report: &Reporter) -> Option<PathBuf> {
    let kept = workspace.close(report).await;
    if let Some(kept) = kept.as_ref().filter(|kept| kept.reason.is_some()) {
        report.notice(&kept.notice(PRESERVED));
    }
    kept.map(|kept| kept.path)
}

/// Closes a workspace whose handle will never exist.
async fn give_up(workspace: WorkingTree, error: Error, report: &Reporter) -> Error {
    let Some(kept) = workspace.close(report).await else { return error };
    report.notice(&kept.notice(PRESERVED));
    error.with_fields(serde_json::json!({ "preservedWorktreePath": kept.path }))
}
