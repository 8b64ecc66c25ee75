//! Read-only questions about refs, the index, the status and worktrees.

pub mod index;
mod libgit2;
pub mod reflog;
pub mod refs;
pub mod status;
pub mod worktrees;
