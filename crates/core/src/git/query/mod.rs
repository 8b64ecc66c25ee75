//! Read-only questions about refs, the index, the status and worktrees.

pub mod branches;
pub mod commits;
pub mod index;
mod ref_files;
pub mod ref_list;
pub mod refs;
pub mod snapshot;
pub mod status;
pub mod worktrees;
