//! What comes before the agent: its prompt, branches, worktree, sandbox and hooks.

pub mod branches;
mod hooks;
pub mod prepare;
pub mod prompt;
pub mod sandbox;
pub mod worktree;
