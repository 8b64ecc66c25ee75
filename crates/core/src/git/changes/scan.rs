//! Lists everything in a checkout and its submodules that differs from their commits.
//!
//! This asks git, not libgit2: the two disagree on ignore rules, and the answer deletes files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::hidden_edits::hidden_edits;
use crate::error::{Error, Result};
use crate::git::command::records;
use crate::git::files::is_empty_dir;
use crate::git::query::index;
use crate::git::query::status::{STATUS, StatusEntry};
use crate::git::{Checkout, Git, Repo};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ChangeState {
    Staged,
    Edited,
    /// Edited, though `git status` doesn't list it.
    Hidden,
    /// A file, or a folder that git doesn't look into.
    Untracked,
    /// A file, or a folder that is ignored as a whole.
    Ignored,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    /// Relative to the outermost checkout.
    pub path: PathBuf,
    pub state: ChangeState,
}

#[derive(Default)]
pub struct Changes {
    pub all: Vec<Change>,
    /// The submodules that are checked out, at any depth.
    pub submodules: Vec<Checkout>,
}

/// Fails if any part of the checkout can't be read, since that part may hold anything.
pub async fn scan(repo: &Repo, checkout: &Checkout) -> Result<Changes> {
    let (mut found, mut pending) = (Changes::default(), vec![checkout.clone()]);
    while let Some(next) = pending.pop() {
        let prefix = next.root.strip_prefix(&checkout.root).unwrap_or(Path::new(""));
        let (mut changes, submodules) = Box::pin(scan_one(&repo.git_in(&next).await?)).await?;
        for path in submodules {
            let root = next.root.join(&path);
            if root.join(".git").symlink_metadata().is_ok() {
                let nested = Checkout::nested(&root)?;
                if nested.root != root {
                    let why = format!("{} is a link in place of a submodule", root.display());
                    return Err(Error::worktree(why));
                }
                found.submodules.push(nested.clone());
                pending.push(nested);
            } else if root.is_dir() && is_empty_dir(&root) != Some(true) {
                changes.push(Change { path, state: ChangeState::Untracked });
            }
        }
        let from_top = |change: Change| Change { path: prefix.join(change.path), ..change };
        found.all.extend(changes.into_iter().map(from_top));
    }
    Ok(found)
}

/// The changes outside submodules, and the paths of the submodules.
async fn scan_one(git: &Git) -> Result<(Vec<Change>, Vec<PathBuf>)> {
    let unlisted = async {
        let entries = index::entries(git, &[]).await?;
        let submodules = entries.iter().filter(|entry| entry.is_submodule());
        let submodules: Vec<_> = submodules.map(|entry| entry.path.clone()).collect();
        Ok((hidden_edits(git, entries).await?, submodules))
    };
    let (mut changes, (hidden, submodules)) = tokio::try_join!(uncached_status(git), unlisted)?;
    let listed: HashSet<_> = changes.iter().map(|change| change.path.clone()).collect();
    let hidden = hidden.into_iter().filter(|path| !listed.contains(path));
    changes.extend(hidden.map(|path| Change { path, state: ChangeState::Hidden }));
    Ok((changes, submodules))
}

async fn uncached_status(git: &Git) -> Result<Vec<Change>> {
    let no_caches = ["-c", "core.fsmonitor=false", "-c", "core.untrackedCache=false"];
    // Git would enter a submodule with that submodule's own, untrusted configuration.
    let args = [&no_caches[..], &STATUS, &["--ignore-submodules=dirty"]].concat();
    let output = git.output(&args, None).await?;
    // Git only warns of an unreadable folder, and exits with 0.
    if let Some(line) = output.stderr.lines().find(|it| it.contains("could not open directory")) {
        return Err(Error::worktree(line.replacen("warning:", "git", 1)));
    }
    Ok(records(&output.bytes()?).filter_map(StatusEntry::parse).map(Into::into).collect())
}

impl From<StatusEntry> for Change {
    fn from(entry: StatusEntry) -> Self {
        let state = match (entry.is_tracked(), entry.is_ignored()) {
            (false, true) => ChangeState::Ignored,
            (false, false) => ChangeState::Untracked,
            _ if entry.is_staged() || entry.is_intent_to_add() => ChangeState::Staged,
            _ => ChangeState::Edited,
        };
        // Messages show a folder with its trailing slash.
        Self { path: if entry.is_folder { entry.path.join("") } else { entry.path }, state }
    }
}
