//! `createWorktree()` and `createSandbox()`: a worktree or a sandbox that lasts across calls.

mod sandbox;
mod worktree;

pub use sandbox::OpenSandbox;
pub use worktree::OpenWorktree;
