//! The worktrees that git knows of.

use std::path::PathBuf;

use super::checkout::read_text;
use super::{Git, Repo};
use crate::cancel::{self, Cancel};
use crate::error::{Error, Result};
use crate::state::Lock;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct WorktreeRecord {
    pub path: PathBuf,
    pub branch: Option<String>,
    pub head: String,
    /// Its folder has been deleted.
    pub is_stale: bool,
}

impl Repo {
    /// To be held while the list is read or changed: git itself trips over half-made worktrees.
    pub(super) async fn lock_worktree_list(&self, cancel: &Cancel) -> Result<Lock> {
        tokio::select! {
            lock = self.locks.exclusive("worktrees", cancel) => lock,
            // Clean-up waits for it even after an abort, but its holder's git may hang.
            () = cancel::cancelled_after_grace() => Err(Error::aborted()),
        }
    }

    /// The same for a reader, who leaves no trace where nothing has ever run.
    pub(super) async fn lock_worktree_list_to_read(&self) -> Result<Option<Lock>> {
        if !self.checkout.state_dir().exists() {
            return Ok(None);
        }
        self.lock_worktree_list(&Cancel::new()).await.map(Some)
    }

    /// The top folder of each working tree, the main one first.
    pub async fn checkout_roots(&self) -> Result<Vec<PathBuf>> {
        let _list = self.lock_worktree_list_to_read().await?;
        let listed = self.reader(&self.checkout)?.worktrees().await?;
        let real = |path: PathBuf| dunce::canonicalize(&path).unwrap_or(path);
        Ok(listed.into_iter().map(|listed| real(listed.path)).collect())
    }
}

impl Git {
    pub(super) async fn worktrees(&self) -> Result<Vec<WorktreeRecord>> {
        Ok(parse(&self.run(&["worktree", "list", "--porcelain"]).await?))
    }

    /// Whether any worktree has left `branch` for a rebase or bisect, and will come back to it or move it.
    pub(super) fn is_rebasing_or_bisecting(&self, branch: &str) -> bool {
        let common = &self.checkout.common_dir;
        let linked = std::fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
        linked.map(|entry| entry.path()).chain([common.clone()]).any(|git_dir| {
            let lists = [
                "rebase-merge/head-name",
                "rebase-merge/update-refs",
                "rebase-apply/head-name",
                "BISECT_START",
            ];
            lists.iter().filter_map(|file| read_text(&git_dir.join(file))).any(|names| {
                names.lines().any(|name| name.strip_prefix("refs/heads/").unwrap_or(name) == branch)
            })
        })
    }
}

fn parse(listing: &str) -> Vec<WorktreeRecord> {
    let mut worktrees: Vec<WorktreeRecord> = Vec::new();
    for line in listing.lines() {
        let (label, value) = line.split_once(' ').unwrap_or((line, ""));
        match (label, worktrees.last_mut()) {
            ("worktree", _) => {
                worktrees.push(WorktreeRecord { path: value.into(), ..WorktreeRecord::default() })
            }
            ("HEAD", Some(last)) => last.head = value.into(),
            ("branch", Some(last)) => {
                last.branch = value.strip_prefix("refs/heads/").map(str::to_owned)
            }
            ("prunable", Some(last)) => last.is_stale = !last.path.exists(),
            _ => {}
        }
    }
    worktrees
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn paths_and_branches_come_back_whole(path in "/absent[a-z :é/]{1,12}", branch in "[a-zé/-]{1,12}") {
            let listing = format!(
                "worktree /a\nHEAD 1\ndetached\n\n\
                 worktree {path}\nHEAD 2\nbranch refs/heads/{branch}\nprunable gone\n"
            );
            let first = WorktreeRecord { path: "/a".into(), head: "1".into(), ..WorktreeRecord::default() };
            let second = WorktreeRecord { path: path.into(), branch: Some(branch), head: "2".into(), is_stale: true };
            prop_assert_eq!(parse(&listing), [first, second]);
        }
    }
}
