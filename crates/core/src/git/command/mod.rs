//! Runs the `git` command, with every program that the repository names disabled.

pub mod config;
pub mod discover;
pub mod drivers;
mod output;
pub mod overrides;
mod program;
mod runner;

pub use config::{ConfigEntry, GitConfig, split_key};
pub use output::{GitError, nul_terminated, records};
pub use program::{GitProgram, git_version};
pub use runner::Git;
