//! Taking uncommitted changes out of a worktree, so that its files are those of its commit.

use std::path::{Path, PathBuf};

use super::transfer::WHOLE;
use super::{Git, Worktree, merge, names};
use crate::error::{Error, Result};

/// Keeps a command line well within every system's limit.
const PATHS_PER_COMMAND: usize = 100;

/// Uncommitted changes, as a commit on top of the one that they were made to.
pub struct Loose {
    pub commit: String,
    pub paths: Vec<String>,
}

#[derive(Debug, PartialEq)]
struct Change<'a> {
    path: &'a str,
    is_untracked: bool,
    is_gone: bool,
}

impl Worktree {
    /// Records the changes and touches nothing. Untracked files under `spared` don't count.
    pub async fn loose_changes(&self, spared: &[PathBuf]) -> Result<Option<Loose>> {
        let git = self.repo.git_in(&self.checkout).await?;
        let listing = git.changes().await?;
        let changes = parse(&listing, spared);
        if changes.is_empty() {
            return Ok(None);
        }
        let head = git.head().await?.commit;
        let (_index, staged) = git.with_index_of(&head).await?;
        let is_a_file = |change: &&Change| {
            let on_disk = self.checkout.root.join(change.path).symlink_metadata();
            !change.is_gone && on_disk.is_ok_and(|found| !found.is_dir())
        };
        let paths: Vec<_> = changes.iter().map(|change| change.path).collect();
        let files: Vec<_> = changes.iter().filter(is_a_file).map(|change| change.path).collect();
        for (action, paths) in [("--force-remove", &paths), ("--add", &files)] {
            for some in paths.chunks(PATHS_PER_COMMAND) {
                staged.run(&[&["update-index", action, "--"], some].concat()).await?;
            }
        }
        let commit = git.snapshot(&staged.run(&["write-tree"]).await?, &[&head]).await?;
        Ok(Some(Loose { commit, paths: paths.into_iter().map(str::to_owned).collect() }))
    }

    /// Puts `loose` on a new branch, which it returns.
    pub async fn shelve(&self, loose: &Loose) -> Result<String> {
        let branch = format!("{}-uncommitted", names::rescue_branch());
        self.repo.git().await?.run(&["branch", &branch, &loose.commit]).await.map(|_| branch)
    }

    pub async fn unshelve(&self, branch: &str, loose: &Loose) -> Result<()> {
        let reference = format!("refs/heads/{branch}");
        self.repo.git().await?.run(&["update-ref", "-d", &reference, &loose.commit]).await.map(drop)
    }

    /// Git refuses if a file has changed again since `loose` was recorded.
    pub async fn take_out(&self, loose: &Loose, spared: &[PathBuf]) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        git.move_files(&loose.commit, "HEAD").await?;
        git.run(&["reset", "--quiet", "--", "."]).await?;
        match parse(&git.changes().await?, spared).first() {
            Some(Change { path, .. }) => Err(Error::worktree(format!(
                "Cannot set aside the uncommitted change to {path}. Commit it, or have git ignore it."
            ))),
            None => Ok(()),
        }
    }

    /// Applies `loose` to the files, though the commit under them may have moved on.
    pub async fn put_back(&self, loose: &Loose) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        let head = git.head().await?.commit;
        git.move_files(&head, &merge::tree(&self.repo, &git, &head, &loose.commit).await?).await
    }

    pub async fn fast_forward(&self, to: &str) -> Result<()> {
        self.repo.git_in(&self.checkout).await?.fast_forward(to).await
    }
}

impl Git {
    /// Git would enter a submodule with that one's own configuration, so they are left out.
    async fn changes(&self) -> Result<String> {
        let options = ["-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all"];
        self.run(&[&["--no-optional-locks", "status", "--porcelain"], &options[..]].concat()).await
    }

    async fn move_files(&self, from: &str, to: &str) -> Result<()> {
        let (_index, staged) = self.with_index_of(from).await?;
        staged.output(&["update-index", "-q", "--ignore-submodules", "--refresh"]).await?;
        staged.run(&[&WHOLE[..], &["read-tree", "-m", "-u", from, to]].concat()).await.map(drop)
    }
}

/// Leaves out nested repositories, which git lists as folders.
fn parse<'a>(listing: &'a str, spared: &[PathBuf]) -> Vec<Change<'a>> {
    let change = |entry: &'a str| {
        let (code, path) = entry.split_at_checked(3)?;
        Some(Change { path, is_untracked: code == "?? ", is_gone: code.ends_with("D ") })
    };
    let is_spared = |path: &str| spared.iter().any(|top| Path::new(path).starts_with(top));
    let counts = |change: &Change| {
        !(change.is_untracked && (change.path.ends_with('/') || is_spared(change.path)))
    };
    listing.split('\0').filter_map(change).filter(counts).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn only_untracked_files_are_spared() {
        let listing = "?? env/a\0 M env/b\0?? envoy\0?? nested/\0 D gone\0";
        let paths: Vec<_> = parse(listing, &["env".into()]).iter().map(|c| c.path).collect();
        assert_eq!(paths, ["env/b", "envoy", "gone"]);
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_name_is_read_back(path in "[^\0/]{1,20}") {
            let listing = format!("AD {path}\0");
            let expected = Change { path: &path, is_untracked: false, is_gone: true };
            prop_assert_eq!(parse(&listing, &[]), [expected]);
        }
    }
}
