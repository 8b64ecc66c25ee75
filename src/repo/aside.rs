//! Taking uncommitted changes out of a worktree, so that its files are those of its commit.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::index::{self, Entry};
use super::staging::PATHS_PER_COMMAND;
use super::{Git, Worktree, combine};
use crate::error::{Error, Result};

/// How `git status` marks what it ignores.
const IGNORED: &str = "!! ";

/// Files whose filter may drop something, such as a notebook's outputs. LFS drops nothing.
const FILTERED: [&str; 4] = ["--", ".", ":(exclude,attr:!filter)", ":(exclude,attr:filter=lfs)"];

/// Untracked files at or below these paths are left alone.
type Spared = HashSet<PathBuf>;

/// Uncommitted changes.
pub struct Loose {
    /// Shaped like a stash: the files, on top of their commit and of `index`.
    pub commit: String,
    pub paths: Vec<String>,
    /// A commit of what was staged.
    index: String,
    /// The tree of the files as git sees them, through their filters.
    seen: String,
    /// Those of `paths` that exist.
    files: Vec<String>,
}

#[derive(Debug, PartialEq)]
struct Change<'a> {
    path: &'a str,
    is_untracked: bool,
    is_gone: bool,
}

impl Worktree {
    /// What git ignores at present.
    pub async fn ignored(&self) -> Result<Spared> {
        let listing = self.repo.git_in(&self.checkout).await?.changes().await?;
        Ok(listing.split('\0').filter_map(|it| Some(it.strip_prefix(IGNORED)?.into())).collect())
    }

    /// Records the changes and touches nothing.
    pub async fn loose_changes(&self, spared: &Spared) -> Result<Option<Loose>> {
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
        staged.update_index("--force-remove", &paths).await?;
        staged.update_index("--add", &files).await?;
        let seen = staged.run(&["write-tree"]).await?;
        // An index with conflicts has no tree.
        let index = git.run(&["write-tree"]).await.unwrap_or_else(|_| format!("{head}^{{tree}}"));
        let index = git.snapshot(&index, &[&head]).await?;
        let commit = git.snapshot(&staged.unfiltered_tree(&files).await?, &[&head, &index]).await?;
        let [paths, files] = [paths, files].map(|all| all.into_iter().map(Into::into).collect());
        Ok(Some(Loose { commit, paths, index, seen, files }))
    }

    /// Puts `loose` on a new branch, which it returns.
    pub async fn shelve(&self, loose: &Loose) -> Result<String> {
        let branch = format!("{}-uncommitted", self.repo.rescue_branch().await?);
        self.repo.git().await?.run(&["branch", &branch, &loose.commit]).await.map(|_| branch)
    }

    pub async fn unshelve(&self, branch: &str, loose: &Loose) -> Result<()> {
        self.repo.delete_branch(branch, &loose.commit).await
    }

    /// Git refuses if a file has changed again since `loose` was recorded.
    pub async fn take_out(&self, loose: &Loose, spared: &Spared) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        git.swap_files(&loose.seen, "HEAD").await?;
        git.run(&["reset", "--quiet", "--", "."]).await?;
        match parse(&git.changes().await?, spared).first() {
            Some(Change { path, .. }) => Err(Error::worktree(format!(
                "Cannot set aside the uncommitted change to {path}. Commit it, or have git ignore it."
            ))),
            None => Ok(()),
        }
    }

    /// Applies `loose` to the files and the index, though the commit under them may have moved on.
    ///
    /// Fails if git now ignores any of it, since that would not keep the worktree from removal.
    pub async fn put_back(&self, loose: &Loose) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        let head = git.head().await?.commit;
        git.swap_files(&head, &combine::tree(&self.repo, &git, &head, &loose.commit).await?)
            .await?;
        let index = combine::tree(&self.repo, &git, &head, &loose.index).await?;
        git.run(&["reset", "--quiet", &index, "--", "."]).await?;
        for some in loose.files.chunks(PATHS_PER_COMMAND) {
            // A leading colon would be pathspec magic.
            let some: Vec<_> = some.iter().map(|path| format!("./{path}")).collect();
            let args = ["check-ignore", "--"].into_iter().chain(some.iter().map(String::as_str));
            if let Some(ignored) = git.find(&args.collect::<Vec<_>>()).await? {
                return Err(Error::worktree(format!("Git now ignores {ignored}")));
            }
        }
        Ok(())
    }

    /// Returns whether the worktree is then at `to`, which it is not if it was already beyond.
    pub async fn fast_forward(&self, to: &str) -> Result<bool> {
        let git = self.repo.git_in(&self.checkout).await?;
        git.fast_forward(to).await?;
        Ok(git.head().await?.commit == to)
    }
}

impl Git {
    /// Git would enter a submodule with that one's own configuration, so they are left out.
    async fn changes(&self) -> Result<String> {
        let options = ["-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all"];
        let status = ["--no-optional-locks", "status", "--porcelain", "--ignored=matching"];
        self.run(&[status, options].concat()).await
    }

    /// The index's tree, with those of `files` that have a filter as they are on disk.
    async fn unfiltered_tree(&self, files: &[&str]) -> Result<String> {
        let listing = self.run(&[index::LIST, FILTERED].concat()).await?;
        for Entry { mode, path, .. } in Entry::all(&listing) {
            if mode.starts_with("100") && files.contains(&path) {
                let blob = self.run(&["hash-object", "-w", "--no-filters", "--", path]).await?;
                self.run(&["update-index", "--cacheinfo", mode, &blob, path]).await?;
            }
        }
        self.run(&["write-tree"]).await
    }

    async fn swap_files(&self, from: &str, to: &str) -> Result<()> {
        let (_index, staged) = self.with_index_of(from).await?;
        staged.output(&["update-index", "-q", "--ignore-submodules", "--refresh"]).await?;
        staged.move_files(from, to).await
    }
}

/// Leaves out what is ignored, and nested repositories, which git lists as folders.
fn parse<'a>(listing: &'a str, spared: &Spared) -> Vec<Change<'a>> {
    let change = |entry: &'a str| {
        let (code, path) = entry.split_at_checked(3).filter(|(code, _)| *code != IGNORED)?;
        Some(Change { path, is_untracked: code == "?? ", is_gone: code.ends_with("D ") })
    };
    let is_spared = |path: &str| Path::new(path).ancestors().any(|top| spared.contains(top));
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
        let listing = "?? env/a\0 M env/b\0?? envoy\0?? nested/\0!! log\0 D gone\0";
        let paths: Vec<_> =
            parse(listing, &["env/".into()].into()).iter().map(|c| c.path).collect();
        assert_eq!(paths, ["env/b", "envoy", "gone"]);
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_name_is_read_back(path in "[^\0/]{1,20}") {
            let listing = format!("AD {path}\0");
            let expected = Change { path: &path, is_untracked: false, is_gone: true };
            prop_assert_eq!(parse(&listing, &Spared::new()), [expected]);
        }
    }
}
