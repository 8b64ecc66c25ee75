//! Lands a worktree's commits on the target branch.
//!
//! The result is computed away from the user's files, which then only see a fast-forward. So neither
//! a conflict nor a crash can leave their checkout in the middle of a merge.

pub mod land;
pub mod merge_tree;
pub mod recovery;
mod replay;
pub mod target;
