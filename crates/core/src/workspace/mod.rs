//! How a sandbox gets a worktree's files, and how its commits come back.

mod interface;
mod mounted;
pub(crate) mod script;
mod shared;
mod synced;

use std::path::Path;
use std::sync::Arc;

pub use interface::{AttachOptions, Workspace, WorkspaceContext, WorkspaceSync, copy_timed_out};
pub use shared::RescueRecord;

use self::mounted::MountedWorkspace;
use self::shared::SharedWorkspace;
use self::synced::SyncedWorkspace;
use crate::error::Result;
use crate::events::Reporter;
use crate::git::Repo;
use crate::git::private::FolderRequest;
use crate::sandbox::{FileSharing, Provider};

/// The workspace for a sandbox that `provider` is about to launch on the checkout of `request`,
/// whose top folder the user spells `root`.
pub async fn create(
    provider: &Provider,
    repo: &Arc<Repo>,
    request: FolderRequest<'_>,
    root: &Path,
    report: &Reporter,
) -> Result<Box<dyn Workspace>> {
    Ok(match provider.capabilities().files {
        FileSharing::Host => Box::new(SharedWorkspace::new(repo, request.checkout)),
        FileSharing::Mounted => Box::new(MountedWorkspace::new(repo, request, root, report).await?),
        FileSharing::Synced => Box::new(SyncedWorkspace::new(Arc::clone(&repo.host))),
    })
}

/// Whether `provider`'s sandboxes see the host's files themselves, rather than a copy.
pub fn shares_files(provider: &Provider) -> bool {
    provider.capabilities().files != FileSharing::Synced
}
