//! Runs a query in libgit2, which saves spawning git.
//!
//! Only the queries that every run makes many times use it. Each also has a `git` form, because
//! libgit2 can't open every repository: reftable, SHA-256 and some partial clones, for example.

use std::sync::Arc;

use git2::{Repository, RepositoryOpenFlags as Flags};

use crate::git::Git;

/// `None` if libgit2 can't answer, and git must be asked.
pub async fn query<T: Send + 'static>(
    git: &Git,
    query: impl FnOnce(&Repository) -> Result<T, git2::Error> + Send + 'static,
) -> Option<T> {
    let unsupported = ["extensions.refstorage", "extensions.objectformat"];
    if unsupported.iter().any(|key| git.config.get(key).is_some()) {
        return None;
    }
    let (git_dir, cache) = (git.checkout.git_dir.clone(), Arc::clone(&git.libgit2));
    let flags = Flags::NO_SEARCH | Flags::NO_DOTGIT | Flags::BARE;
    let run = move || match &mut *cache.lock() {
        Some(repo) => query(repo),
        unopened => query(unopened.insert(Repository::open_ext(git_dir, flags, None::<&str>)?)),
    };
    tokio::task::spawn_blocking(run).await.ok()?.ok()
}
