//! Makes a worktree hold exactly one commit, plus its ignored files, while a check runs.

mod changes;
mod untracked_folders;
pub mod worktree;
