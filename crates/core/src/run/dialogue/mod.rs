//! A workflow's dialogue.

pub mod turn;
pub mod worktree;
