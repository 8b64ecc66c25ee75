//! Everything in a checkout and its submodules that differs from their commits.
//!
//! Git is asked, not libgit2: the two differ on ignore rules, and this answer deletes files.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::git::records;
use super::status::StatusEntry;
use super::{Checkout, Git, Repo};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ChangeState {
    Staged,
    Edited,
    /// Edited, though `git status` doesn't say so.
    Hidden,
    /// A file, or a folder that git doesn't look into.
    Untracked,
    /// A file, or a folder that is ignored as a whole.
    Ignored,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Change {
    /// From the top of the outermost checkout.
    pub path: PathBuf,
    pub state: ChangeState,
}

#[derive(Default)]
pub(super) struct Changes {
    pub all: Vec<Change>,
    /// Those that are filled in, at any depth.
    pub submodules: Vec<Checkout>,
}

impl Repo {
    /// Fails if any part of the checkout can't be read, since that part may hold anything.
    pub(super) async fn changes(&self, checkout: &Checkout) -> Result<Changes> {
        let (mut found, mut pending) = (Changes::default(), vec![checkout.clone()]);
        while let Some(next) = pending.pop() {
            let prefix = next.root.strip_prefix(&checkout.root).unwrap_or(Path::new(""));
            let (mut changes, submodules) =
                Box::pin(self.git_in(&next).await?.own_changes()).await?;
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
                } else if has_content(&root) {
                    changes.push(Change { path, state: ChangeState::Untracked });
                }
            }
            let from_top = |change: Change| Change { path: prefix.join(change.path), ..change };
            found.all.extend(changes.into_iter().map(from_top));
        }
        Ok(found)
    }
}

impl Git {
    /// The changes outside submodules, and the paths of the submodules.
    async fn own_changes(&self) -> Result<(Vec<Change>, Vec<PathBuf>)> {
        let unlisted = async {
            let entries = self.index_entries(&[]).await?;
            let submodules = entries.iter().filter(|it| it.is_submodule());
            let submodules: Vec<_> = submodules.map(|it| it.path.clone()).collect();
            Ok((self.hidden_edits(entries).await?, submodules))
        };
        let (mut changes, (hidden, submodules)) = tokio::try_join!(self.listed(), unlisted)?;
        let listed: HashSet<_> = changes.iter().map(|change| change.path.clone()).collect();
        let hidden = hidden.into_iter().filter(|path| !listed.contains(path));
        changes.extend(hidden.map(|path| Change { path, state: ChangeState::Hidden }));
        Ok((changes, submodules))
    }

    /// What `git status` lists when it trusts no cache.
    async fn listed(&self) -> Result<Vec<Change>> {
        let settings = ["-c", "core.fsmonitor=false", "-c", "core.untrackedCache=false"];
        let status = ["--no-optional-locks", "status", "--porcelain", "-z", "--no-renames"];
        // Git would enter a submodule with that one's own configuration.
        let scope = ["--untracked-files=all", "--ignored=matching", "--ignore-submodules=dirty"];
        let args = [&settings[..], &status, &scope].concat();
        let output = self.raw(&args, None).await?;
        match output.stderr.lines().find(|line| line.contains("could not open directory")) {
            Some(line) => Err(Error::worktree(line.replacen("warning:", "git", 1))),
            None => Ok(records(&output.checked()?)
                .filter_map(StatusEntry::parse)
                .map(Into::into)
                .collect()),
        }
    }
}

/// In doubt, the answer is yes.
fn has_content(folder: &Path) -> bool {
    folder.is_dir() && !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

impl From<StatusEntry> for Change {
    fn from(entry: StatusEntry) -> Self {
        let state = match (entry.is_tracked(), entry.is_ignored()) {
            (false, true) => ChangeState::Ignored,
            (false, false) => ChangeState::Untracked,
            _ if entry.is_staged() || entry.is_intent_to_add() => ChangeState::Staged,
            _ => ChangeState::Edited,
        };
        // A folder is shown with its slash.
        Self { path: if entry.is_folder { entry.path.join("") } else { entry.path }, state }
    }
}
