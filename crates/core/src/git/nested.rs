//! Lists the repositories inside a checkout that git would enter.

use super::query::index::{self, IndexEntry};
use super::{Checkout, Repo};

/// A sandbox could nest repositories without end.
const MAX_NESTED: usize = 1000;

/// The checked-out submodules of `top` at any depth, each after its parent.
pub async fn submodule_checkouts(repo: &Repo, top: &Checkout) -> Vec<Checkout> {
    let (mut checkouts, mut next) = (vec![top.clone()], 0);
    while let Some(parent) = checkouts.get(next).filter(|_| next < MAX_NESTED).cloned() {
        next += 1;
        let Ok(git) = repo.reader(&parent) else { continue };
        // In a partial clone, reading a sparse index could start a fetch.
        let git = git.with_env("GIT_ALLOW_PROTOCOL", "");
        // If the index is unreadable, git won't enter its submodules either.
        let entries = index::entries(&git, &[]).await.unwrap_or_default();
        let paths = index::paths(&entries, IndexEntry::is_submodule);
        let folders = paths.iter().map(|path| parent.root.join(path));
        checkouts.extend(folders.filter_map(|folder| {
            Checkout::nested(&folder).ok().filter(|nested| nested.root == folder)
        }));
    }
    checkouts.split_off(1)
}
