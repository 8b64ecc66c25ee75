//! The host's half of syncing with an isolated sandbox.
//!
//! Everything travels as git objects: commits as they are, and uncommitted work as one more tree.
//! Git writes the files, so Sandcastle never opens a path that a sandbox names.

pub mod backups;
pub mod export;
pub mod import;
mod vetting;
