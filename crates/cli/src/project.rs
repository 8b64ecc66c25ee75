//! Finding the repository and its `.sandcastle/`, from any folder of any of its working trees.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandcastle_core::error::{Error, Result};
use sandcastle_core::git::{GitError, Repo, project_dir_of};
use sandcastle_core::run::Caller;

/// The folders that runs create in `.sandcastle/`.
pub const GENERATED_FOLDERS: [&str; 3] = ["logs", "worktrees", "workflows"];

pub async fn open_repo(caller: &Caller) -> Result<Arc<Repo>> {
    let cwd = &caller.host.cwd;
    Repo::open(Arc::clone(&caller.host), cwd.clone(), false).await.map_err(|error| {
        if !GitError::of(&error).is_some_and(GitError::is_outside_repository) {
            return error;
        }
        let hint = "Run this in your project, or start one with `git init`.";
        Error::plain(format!("{} is not in a git repository. {hint}", cwd.display()))
    })
}

pub struct Project {
    /// Where a script would be run, in the working tree that the user is in.
    pub dir: PathBuf,
    /// The folder whose `.sandcastle/` applies. It is not `dir` in a run's worktree, or in a
    /// linked worktree that has none.
    pub config_root: PathBuf,
}

impl Project {
    pub async fn find(repo: &Repo) -> Result<Self> {
        let root = &repo.checkout.root;
        let nearest = |root: &Path| {
            let mut prefixes = repo.prefix.ancestors();
            let prefix = prefixes.find(|prefix| root.join(prefix).join(".sandcastle").is_dir())?;
            Some(root.components().chain(prefix.components()).collect::<PathBuf>())
        };
        let local = nearest(root);
        let config_root = match project_dir_of(root).or(local.as_deref()) {
            Some(config_root) => Some(config_root.to_owned()),
            None => repo.checkout_roots().await?.first().and_then(|main| nearest(main)),
        };
        let dir = local.unwrap_or_else(|| root.clone());
        Ok(Self { config_root: config_root.unwrap_or_else(|| dir.clone()), dir })
    }
}
