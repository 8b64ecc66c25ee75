//! Labels that name a sandbox's owner, for sandboxes that can outlive it.

use std::path::{Path, PathBuf};

use crate::process::os;
use crate::state::process_tag;

pub const OWNER: &str = "sandcastle.owner";
const PROCESS: &str = "sandcastle.process";
const REPO: &str = "sandcastle.repo";

/// The value of [`OWNER`] for this process. It is only for people to read.
pub fn owner() -> String {
    format!("{}:{}", os::hostname(), std::process::id())
}

/// The labels of a sandbox that this process starts for the repository at `repo_dir`.
pub fn for_new_sandbox(repo_dir: &Path) -> [(String, String); 3] {
    let repo = repo_dir.to_string_lossy().into();
    [(OWNER.into(), owner()), (PROCESS.into(), process_tag().into()), (REPO.into(), repo)]
}

/// A sandbox that was found by its labels. Any process may own it.
#[derive(Debug, Clone)]
pub struct LabelledSandbox {
    /// As [`SandboxInfo::id`](super::SandboxInfo::id) gives it.
    pub id: String,
    pub owner: String,
    /// Its owner's [`process_tag`].
    pub process: Option<String>,
    pub repo_dir: PathBuf,
}

impl LabelledSandbox {
    pub fn read(id: &str, label: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let (owner, repo_dir) = (label(OWNER)?, label(REPO)?.into());
        Some(Self { id: id.into(), owner, process: label(PROCESS), repo_dir })
    }
}
