//! Explaining why a repository can't be worked in, and what to do about it.

use std::path::Path;

use super::Git;
use crate::error::{Error, ErrorKind};
use crate::process::shell;

/// Rewords git's refusal to find a working tree at `dir`.
pub(super) fn explain(dir: &Path, error: Error) -> Error {
    let said = |phrase| error.message.contains(phrase);
    let (shown, word) = (dir.display(), shell::quote_if_needed(&dir.to_string_lossy()));
    let message = if said("not a git repository (or any") {
        format!(
            "{shown} is not a git repository, nor inside one. Set cwd to your checkout, or make \
             one: git -C {word} init"
        )
    } else if said("not a git repository") || said("gitfile") {
        format!(
            "{shown} is not a git repository any more: its .git file names a git folder that is \
             missing. If this is a worktree and its repository was moved, run this in the \
             repository: git worktree repair {word}"
        )
    } else if said("must be run in a work tree") || said("cannot use bare repository") {
        format!(
            "{shown} is a bare repository or a git folder, and has no files to work on. Set cwd \
             to a checkout; `git worktree add` makes one from a bare repository."
        )
    } else if let Some(root) = owned_by_another(&error.message) {
        format!(
            "The repository at {root} belongs to another user, so git won't work in it (\"dubious \
             ownership\"). Run as its owner or, if you trust it: \
             git config --global --add safe.directory {}",
            shell::quote_if_needed(root)
        )
    } else if said("repository extension") || said("Expected git repo version") {
        format!(
            "The repository at {shown} was made by a newer git than the one on PATH. Upgrade \
             git.\n{error}"
        )
    } else {
        return error.context(ErrorKind::Worktree, format!("Cannot open a repository at {shown}"));
    };
    Error::worktree(message)
}

fn owned_by_another(said: &str) -> Option<&str> {
    let (_, rest) = said.split_once("dubious ownership in repository at '")?;
    rest.lines().next()?.strip_suffix('\'')
}

pub(super) fn unreadable_path(dir: &Path) -> Error {
    Error::worktree(format!(
        "Cannot work in the repository of {}: its path has a line break or is not UTF-8, or \
         core.worktree names a missing folder. Move it, or correct that setting.",
        dir.display()
    ))
}

/// The reason why `branch` can't be made, if it is that git keeps branches as files and folders.
pub(super) async fn name_clash(git: &Git, branch: &str) -> Option<Error> {
    let top = format!("refs/heads/{}", branch.split('/').next()?);
    let listing = git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", &top]).await.ok()?;
    let is_under = |a: &str, b: &str| a.strip_prefix(b).is_some_and(|rest| rest.starts_with('/'));
    let other = listing.lines().find(|it| is_under(it, branch) || is_under(branch, it))?;
    let [old, new] =
        [other, &format!("{}-old", other.replace('/', "-"))].map(shell::quote_if_needed);
    Some(Error::worktree(format!(
        "Cannot make the branch '{branch}' while a branch '{other}' exists: in git, one branch's \
         name can't be a folder of another's. Rename it:\n  git branch -m {old} {new}"
    )))
}
