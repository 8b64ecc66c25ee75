//! Lists the worktrees that git knows of.

use std::path::PathBuf;

use crate::error::Result;
use crate::git::{Checkout, Git};
use crate::process::os;
use crate::state::read_text;

/// The files in a git folder that name a branch which a rebase or bisect will return to or move.
const BRANCH_LISTS: [&str; 4] = [
    "rebase-merge/head-name",
    "rebase-merge/update-refs",
    "rebase-apply/head-name",
    "BISECT_START",
];

/// An entry of `git worktree list`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WorktreeRecord {
    pub path: PathBuf,
    pub branch: Option<String>,
    pub head: String,
    /// Its folder has been deleted.
    pub is_stale: bool,
}

impl WorktreeRecord {
    pub fn is_on(&self, branch: &str) -> bool {
        self.branch.as_deref() == Some(branch)
    }

    pub fn real_path(&self) -> PathBuf {
        os::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone())
    }
}

pub async fn list(git: &Git) -> Result<Vec<WorktreeRecord>> {
    Ok(parse(&git.run(&["worktree", "list", "--porcelain"]).await?))
}

pub async fn checked_out_at(git: &Git, branch: &str) -> Result<Option<PathBuf>> {
    Ok(list(git).await?.into_iter().find(|record| record.is_on(branch)).map(|record| record.path))
}

/// Whether any worktree of the repository is rebasing or bisecting `branch`.
pub fn is_rebasing_or_bisecting(Checkout { common_dir, .. }: &Checkout, branch: &str) -> bool {
    let linked = std::fs::read_dir(common_dir.join("worktrees")).into_iter().flatten().flatten();
    let git_dirs = linked.map(|entry| entry.path()).chain([common_dir.clone()]);
    let files = git_dirs.flat_map(|git_dir| BRANCH_LISTS.map(|file| git_dir.join(file)));
    let is_branch = |name: &str| name.strip_prefix("refs/heads/").unwrap_or(name) == branch;
    files.filter_map(|file| read_text(&file)).any(|names| names.lines().any(is_branch))
}

fn parse(listing: &str) -> Vec<WorktreeRecord> {
    let mut all: Vec<WorktreeRecord> = Vec::new();
    for line in listing.lines() {
        let (label, value) = line.split_once(' ').unwrap_or((line, ""));
        let branch = value.strip_prefix("refs/heads/");
        match (label, all.last_mut()) {
            ("worktree", _) => {
                all.push(WorktreeRecord { path: value.into(), ..Default::default() })
            }
            ("HEAD", Some(last)) => last.head = value.into(),
            ("branch", Some(last)) => last.branch = branch.map(Into::into),
            ("prunable", Some(last)) => last.is_stale = !last.path.exists(),
            _ => {}
        }
    }
    all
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
