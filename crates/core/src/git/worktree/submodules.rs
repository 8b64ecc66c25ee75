//! Checks out a worktree's submodules.
//!
//! Each is a plain clone, with its git folder inside it. `git submodule update` would write to the
//! shared configuration, take its URLs from a file that an agent can edit, and leave pointers that
//! don't resolve in a container.

use std::path::{Path, PathBuf};

use super::Worktree;
use crate::cancel::Cancel;
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::git::command::{FETCH, GitProgram};
use crate::git::files::is_empty_dir;
use crate::git::query::index::{self, IndexEntry};
use crate::git::trash::TrashDir;
use crate::git::{Checkout, Git, Repo};
use crate::process::os;

/// The paths of the submodules that are not checked out.
pub async fn empty_submodules(worktree: &Worktree) -> Result<Vec<String>> {
    if !worktree.checkout.root.join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    Ok(empty_in(&worktree.git().await?).await?.into_iter().map(|(path, _)| path).collect())
}

/// Clones each empty submodule: from the user's own copy if there is one, else from its URL.
pub async fn fill_submodules(worktree: &Worktree, cancel: &Cancel) -> Result<()> {
    let git = worktree.git().await?.with_cancel(cancel);
    fill(&worktree.repo, &git, Some(&worktree.repo.checkout)).await
}

/// Fetches a submodule's `commit` from the user's own copy at `user_copy`, or else from `origin`.
pub async fn fetch_if_missing(git: &Git, commit: &str, user_copy: &Path) -> Result<()> {
    // Under refs/remotes, the commit counts as existing elsewhere, and not as work.
    let refspec = format!("{commit}:refs/remotes/sandcastle/{commit}");
    let copy = Checkout::nested(user_copy).ok();
    let local = copy.as_ref().map(|copy| (git.clone(), copy.git_dir.to_string_lossy()));
    let origin = (git.with_program(GitProgram::distrusting_urls), "origin".into());
    for (fetcher, source) in local.into_iter().chain([origin]) {
        if !git.has_commit(commit).await? {
            let args = [&FETCH[..], &["--", &source, &refspec]].concat();
            fetcher.run_detached(&args, &git.cancel).await.ok();
        }
    }
    if !git.has_commit(commit).await? {
        return Err(Error::worktree(format!(
            "The check needs commit {commit} of the submodule at {}, which neither your copy nor its remote has.",
            user_copy.display()
        )));
    }
    Ok(())
}

/// The path and commit of each empty submodule.
pub async fn empty_in(git: &Git) -> Result<Vec<(String, String)>> {
    let is_empty = |path: PathBuf| {
        os::canonicalize(&path).is_ok_and(|it| it == path) && is_empty_dir(&path) == Some(true)
    };
    let entries = index::entries(git, &[]).await?.into_iter().filter(IndexEntry::is_submodule);
    let empty = entries.filter(|entry| is_empty(git.checkout.root.join(&entry.path)));
    Ok(empty.map(|entry| (entry.path.to_string_lossy().into(), entry.object)).collect())
}

/// `user_copy` is the user's own checkout of the same repository, if they have one.
async fn fill(repo: &Repo, git: &Git, user_copy: Option<&Checkout>) -> Result<()> {
    let Git { checkout, cancel, .. } = git;
    for (path, commit) in empty_in(git).await? {
        let root = checkout.root.join(&path);
        let copy = user_copy.and_then(|parent| Checkout::nested(&parent.root.join(&path)).ok());
        let filled = async {
            let url = url_of(&repo.git_in(user_copy.unwrap_or(checkout)).await?, &path).await?;
            // Cloned elsewhere and renamed, so that an interruption leaves no partial submodule.
            let draft = TrashDir::new(repo)?;
            clone(git, &draft.path, copy.as_ref(), url.as_deref()).await?;
            let cloned = repo.git_in(&Checkout::nested(&draft.path)?).await?;
            check_out(&cloned, url.as_deref(), &commit, cancel).await?;
            os::rename(&draft.path, &root).at("fill", &root)?;
            let nested = repo.git_in(&Checkout::nested(&root)?).await?.with_cancel(cancel);
            Box::pin(fill(repo, &nested, copy.as_ref())).await
        };
        let step = format!("Could not fill in submodule '{path}'");
        filled.await.map_err(|error: Error| error.context(ErrorKind::Worktree, step))?;
    }
    Ok(())
}

async fn clone(git: &Git, root: &Path, copy: Option<&Checkout>, url: Option<&str>) -> Result<()> {
    let git = git.with_program(GitProgram::unpinned);
    let (git, source) = match (copy, url) {
        (Some(copy), _) => (git, copy.git_dir.to_string_lossy()),
        (None, Some(url)) => (git.with_program(GitProgram::distrusting_urls), url.into()),
        _ => return Err(Error::plain("your checkout's .gitmodules gives no URL for it")),
    };
    let to = root.to_string_lossy();
    let args = ["clone", "--quiet", "--no-checkout", "--origin=origin", "--", &source, &to];
    git.run_detached(&args, &git.cancel).await.map(drop)
}

async fn check_out(git: &Git, url: Option<&str>, commit: &str, cancel: &Cancel) -> Result<()> {
    if let Some(url) = url {
        git.run(&["config", "--", "remote.origin.url", url]).await?;
    }
    if !git.has_commit(commit).await? {
        let fetcher = git.with_program(GitProgram::distrusting_urls);
        fetcher.run_detached(&["fetch", "--quiet", "origin", commit], cancel).await?;
    }
    // Under refs/remotes, these commits count as existing elsewhere, and not as work.
    git.output(&["update-ref", "refs/remotes/sandcastle/cloned", "HEAD"], None).await?;
    git.run(&["update-ref", "refs/remotes/sandcastle/start", commit]).await?;
    let checkout = ["checkout", "--quiet", "--force", "--detach", commit];
    git.run_detached(&checkout, cancel).await.map(drop)
}

pub async fn url_of(git: &Git, path: &str) -> Result<Option<String>> {
    let list =
        ["config", "--file=.gitmodules", "--no-includes", "-z", "--get-regexp", r"^submodule\."];
    let listing = git.run_optional(&list).await?.unwrap_or_default();
    let entries = || listing.split('\0').filter_map(|entry| entry.split_once('\n'));
    let name = entries().find_map(|(key, at)| key.strip_suffix(".path").filter(|_| at == path));
    let Some(key) = name.map(|name| format!("{name}.url")) else { return Ok(None) };
    let url = git.config.get(&key).or_else(|| Some(entries().find(|(other, _)| *other == key)?.1));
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
