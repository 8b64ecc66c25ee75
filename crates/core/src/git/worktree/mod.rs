//! Creates, reuses and removes the worktrees in `.sandcastle/worktrees`.
//!
//! Every user of a worktree holds a shared lock on it, its lease. Preparing or removing a worktree
//! takes the lease exclusively, so neither happens while it is in use.

pub mod create;
pub mod handle;
pub mod leftovers;
mod locate;
pub mod open;
pub mod release;
mod remote;
mod save;
pub mod setup;
pub mod submodules;
pub mod temporary_branch;
