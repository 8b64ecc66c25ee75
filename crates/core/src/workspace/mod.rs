//! How a sandbox gets files and commits.

pub mod covers;
pub mod sync;
