//! Filling in a worktree's submodules.
//!
//! Each is a plain clone, with its git folder inside it. `git submodule update` would write to the
//! shared configuration, take its URLs from a file that an agent can edit, and leave pointers that
//! don't resolve in a container.

use std::path::Path;

use super::index::IndexEntry;
use super::trash::trash_in;
use super::worktree::lease_name;
use super::{Checkout, Git, Repo, Worktree};
use crate::cancel::Cancel;
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::process::os;

impl Worktree {
    /// The paths of the submodules that are not filled in.
    pub async fn empty_submodules(&self) -> Result<Vec<String>> {
        if !self.checkout.root.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let empty = empty_in(&self.repo.git_in(&self.checkout).await?).await?;
        Ok(empty.into_iter().map(|(path, _)| path).collect())
    }

    /// Clones each from the user's own copy where that has the commit, else from its URL.
    pub async fn fill_submodules(&self, cancel: &Cancel) -> Result<()> {
        fill(&self.repo, &self.checkout, Some(&self.repo.checkout), cancel).await
    }
}

/// The path and commit of each.
async fn empty_in(git: &Git) -> Result<Vec<(String, String)>> {
    let is_empty = |entry: &IndexEntry| {
        let path = git.checkout.root.join(&entry.path);
        dunce::canonicalize(&path).is_ok_and(|real| real == path)
            && std::fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
    };
    let empty =
        git.index_entries(&[]).await?.into_iter().filter(IndexEntry::is_submodule).filter(is_empty);
    Ok(empty.map(|entry| (entry.path.to_string_lossy().into(), entry.object)).collect())
}

/// `users` is the user's own checkout of the same repository, if they have one.
async fn fill(
    repo: &Repo,
    checkout: &Checkout,
    users: Option<&Checkout>,
    cancel: &Cancel,
) -> Result<()> {
    let git = repo.git_in(checkout).await?;
    for (path, commit) in empty_in(&git).await? {
        let root = checkout.root.join(&path);
        let copy = users.and_then(|users| Checkout::nested(&users.root.join(&path)).ok());
        let filled = async {
            let url = url_of(&repo.git_in(users.unwrap_or(checkout)).await?, &path).await?;
            // Made aside and moved in whole, so that an interruption leaves no half of one.
            let draft = trash_in(&dunce::canonicalize(repo.sandcastle_dir("worktrees")?)?);
            let _lease = repo.locks.try_exclusive(&lease_name(&draft))?;
            clone(repo, &git, &draft, copy.as_ref(), url.as_deref(), &commit, cancel).await?;
            os::rename(&draft, &root).at("fill", &root)?;
            Box::pin(fill(repo, &Checkout::nested(&root)?, copy.as_ref(), cancel)).await
        };
        let what = format!("Could not fill in submodule '{path}'");
        filled.await.map_err(|error: Error| error.context(ErrorKind::Worktree, what))?;
    }
    Ok(())
}

async fn clone(
    repo: &Repo,
    parent: &Git,
    root: &Path,
    copy: Option<&Checkout>,
    url: Option<&str>,
    commit: &str,
    cancel: &Cancel,
) -> Result<()> {
    let local = copy.map(|copy| copy.git_dir.to_string_lossy());
    let source = local
        .as_deref()
        .or(url)
        .ok_or_else(|| Error::plain("your checkout's .gitmodules gives no URL for it"))?;
    let cloner = if copy.is_some() { parent.unpinned() } else { parent.unpinned().as_submodule() };
    let to = root.to_string_lossy();
    let args = ["clone", "--quiet", "--no-checkout", "--origin=origin", "--", source, &to];
    cloner.run_detached(&args, cancel).await?;
    let git = repo.git_in(&Checkout::nested(root)?).await?;
    if let Some(url) = url {
        git.run(&["config", "--", "remote.origin.url", url]).await?;
    }
    if git.rev_parse(&format!("{commit}^{{commit}}")).await?.is_none() {
        git.as_submodule().run_detached(&["fetch", "--quiet", "origin", commit], cancel).await?;
    }
    // Marks these as commits that exist elsewhere, so that they are no reason to keep the worktree.
    git.output(&["update-ref", "refs/remotes/sandcastle/cloned", "HEAD"]).await?;
    git.run(&["update-ref", "refs/remotes/sandcastle/start", commit]).await?;
    git.run_detached(&["checkout", "--quiet", "--force", "--detach", commit], cancel)
        .await
        .map(drop)
}

async fn url_of(git: &Git, path: &str) -> Result<Option<String>> {
    let list = [
        "config",
        "--file",
        ".gitmodules",
        "--no-includes",
        "--null",
        "--get-regexp",
        r"^submodule\.",
    ];
    let listing = git.run_optional(&list).await?.unwrap_or_default();
    let settings = || listing.split('\0').filter_map(|entry| entry.split_once('\n'));
    let Some(name) =
        settings().find_map(|(key, value)| key.strip_suffix(".path").filter(|_| value == path))
    else {
        return Ok(None);
    };
    let key = format!("{name}.url");
    let url = git.config.get(&key).or_else(|| Some(settings().find(|(other, _)| *other == key)?.1));
    let root = git.checkout.root.to_string_lossy();
    Ok(url.map(|url| resolve(git.config.get("remote.origin.url").unwrap_or(&root), url)))
}

/// A URL that starts with `./` or `../` is relative to the parent's.
fn resolve(parent: &str, mut url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.into();
    }
    let mut base = format!("{}/", parent.trim_end_matches('/'));
    while let Some((step @ ("." | ".."), rest)) = url.split_once('/') {
        if step == ".." {
            base.pop();
            base.truncate(base.rfind(['/', ':']).map_or(0, |at| at + 1));
        }
        url = rest;
    }
    base + url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_urls_follow_the_parents() {
        assert_eq!(resolve("https://h/a/b.git/", "../c.git"), "https://h/a/c.git");
        assert_eq!(resolve("git@h:a/b", "./../../c/d"), "git@h:c/d");
        assert_eq!(resolve("/a", "./b"), "/a/b");
        assert_eq!(resolve("/a", "ssh://h/../b"), "ssh://h/../b");
    }
}
