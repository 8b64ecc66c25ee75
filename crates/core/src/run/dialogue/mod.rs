//! A workflow's dialogue: one lasting worktree, and a new sandbox with one run in it for each turn.

mod turn;
mod worktree;

pub use turn::{DialogueTurn, DialogueTurnResult};
pub use worktree::{DialogueOpenError, DialogueWorktree};
