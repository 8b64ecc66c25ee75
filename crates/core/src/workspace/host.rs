//! The workspace of an agent that runs on the host.

use super::interface::Workspace;

/// The agent works on the worktree itself, so there is nothing to mount or sync.
pub struct HostWorkspace;

impl Workspace for HostWorkspace {}
