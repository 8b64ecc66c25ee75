//! Finds the checkout that contains a folder, or explains why there is none.

use std::path::Path;

use super::output::GitError;
use super::program::GitProgram;
use crate::error::{Error, ErrorKind, Result};
use crate::git::checkout::Checkout;
use crate::process::shell;

pub async fn checkout_at(program: &GitProgram, dir: &Path) -> Result<Checkout> {
    let args = ["rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"];
    let listing = program.output(dir, &args).await.and_then(|output| output.text());
    let listing = listing.map_err(|error| explain(dir, error))?;
    let mut paths = listing.lines().filter_map(|line| dunce::canonicalize(dir.join(line)).ok());
    let (Some(root), Some(git_dir), Some(common_dir)) = (paths.next(), paths.next(), paths.next())
    else {
        return Err(Error::worktree(format!(
            "Cannot work in the repository of {}: its path has a line break or is not UTF-8, or \
             core.worktree names a missing folder. Move it, or correct that setting.",
            dir.display()
        )));
    };
    let checkout = Checkout { root, git_dir, common_dir };
    checkout.validate().map(|()| checkout)
}

/// Says what to do about git's refusal. Git exits with 128 for all of these, so stderr decides.
fn explain(dir: &Path, error: Error) -> Error {
    let cause = GitError::of(&error);
    let stderr = cause.map_or("", |cause| &cause.stderr);
    let said = |phrase| stderr.contains(phrase);
    let (shown, word) = (dir.display(), shell::quote_if_needed(&dir.to_string_lossy()));
    let message = if cause.is_some_and(GitError::is_outside_repository) {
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
    } else if let Some(root) = owned_by_another(stderr) {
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
    Error { cause: error.cause, ..Error::worktree(message) }
}

fn owned_by_another(stderr: &str) -> Option<&str> {
    let (_, rest) = stderr.split_once("dubious ownership in repository at '")?;
    rest.lines().next()?.strip_suffix('\'')
}
