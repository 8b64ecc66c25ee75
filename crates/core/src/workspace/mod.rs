//! How a sandbox gets files and commits.

pub mod git_mounts;
pub mod synced;
