//! `copyToWorktree`: copies files from the user's checkout, so that none points back at it.

pub mod copied;
mod copier;
mod embedded_paths;
pub mod plan;
pub mod planner;
