//! Sync out: brings a sandbox's bundle into the worktree.

use std::collections::HashSet;
use std::path::Path;

use bstr::ByteSlice;

use super::export::WorktreeState;
use super::vetting;
use crate::cancel::{self, Cancel};
use crate::error::{Error, ErrorKind, Result};
use crate::events::Reporter;
use crate::git::command::{quoted, records};
use crate::git::merge::merge_tree::merge;
use crate::git::rescue::{rescue, rescue_branch_name};
use crate::git::staging::{TempIndex, update_index};
use crate::git::{Git, Worktree};

/// What a sandbox claims that its bundle holds.
pub struct SyncManifest {
    pub state: WorktreeState,
    /// A commit of `state.tree`, on top of `state.commit`.
    pub snapshot: String,
    pub is_on_branch: bool,
    /// The tips of its other branches, tags and stashes, which HEAD does not reach.
    pub other_commits: Vec<String>,
}

impl SyncManifest {
    pub fn has_changes(&self, base: &WorktreeState) -> bool {
        self.state != *base || !self.other_commits.is_empty()
    }
}

/// Stores the objects of `bundle`, and returns how many commits are new since `base`.
pub async fn receive_bundle(
    worktree: &Worktree,
    bundle: &Path,
    base: &WorktreeState,
    manifest: &SyncManifest,
) -> Result<usize> {
    let git = worktree.git().await?;
    // An abort must not cut this short: the bundle is the only copy of the work.
    let (never, bundle) = (Cancel::new(), bundle.to_string_lossy());
    cancel::scope(&never, git.run(&["bundle", "unbundle", &bundle])).await?;
    // The manifest is untrusted, and a ref to a missing object would break the repository.
    let WorktreeState { commit, tree } = &manifest.state;
    let commits = [&manifest.snapshot, commit].into_iter().chain(&manifest.other_commits);
    let mut check = Vec::from(["rev-list", "--objects", "--quiet"].map(String::from));
    check.extend(commits.map(|id| format!("{id}^{{commit}}")).chain([format!("{tree}^{{tree}}")]));
    check.extend(["--not", "--branches", "--tags", "--"].map(String::from));
    cancel::scope(&never, git.run_bytes(&check)).await?;
    Ok(git.commits(commit, &[&base.commit]).await?.len())
}

/// Moves the branch and the files from `base` to what was [received](receive_bundle).
///
/// If that is refused or fails, the work is put on rescue branches that the error names.
pub async fn apply_bundle(
    worktree: &Worktree,
    base: &WorktreeState,
    manifest: &SyncManifest,
    report: &Reporter,
) -> Result<()> {
    let (repo, git) = (&worktree.repo, worktree.git().await?);
    for commit in &manifest.other_commits {
        rescue(repo, commit, "another of the sandbox's branches, tags or stashes", report).await?;
    }
    let Err(mut error) = apply(worktree, &git, base, manifest).await else { return Ok(()) };
    if !matches!(*error.kind, ErrorKind::SyncOutPath { .. }) {
        error = error.context(ErrorKind::Sync, "Could not sync the sandbox's work to the host");
    }
    let commits = rescue_branch_name(repo).await?;
    let uncommitted = format!("{commits}-uncommitted");
    git.run(&["branch", &commits, &manifest.state.commit]).await?;
    git.run(&["branch", &uncommitted, &manifest.snapshot]).await?;
    let folder = worktree.path.with_file_name(commits.replace('/', "-"));
    let (repo, folder) = (quoted(&repo.dir), quoted(&folder));
    error.message += &format!(
        "\n\nIts commits are saved on branch '{commits}', and its uncommitted work on '{uncommitted}'. \
         Review them, then to get both as the sandbox had them:\n  \
         git -C {repo} worktree add {folder} {commits}\n  \
         git -C {folder} restore --source={uncommitted} -- ."
    );
    Err(error)
}

async fn apply(to: &Worktree, git: &Git, base: &WorktreeState, sent: &SyncManifest) -> Result<()> {
    let (Worktree { repo, branch, .. }, new) = (to, &sent.state);
    vetting::check(git, base, new).await?;
    if !sent.is_on_branch && !git.contains(&new.commit, &base.commit).await? {
        return Err(Error::plain(format!("the agent left '{branch}' for unrelated commits")));
    }
    let head = git.head().await?;
    if head.branch.as_ref() != Some(branch) {
        return Err(Error::plain(format!("the worktree is no longer on '{branch}'")));
    }
    let tip = if head.commit == base.commit {
        new.commit.clone()
    } else if git.contains(&head.commit, &new.commit).await? {
        head.commit.clone()
    } else {
        let message = format!("Merge the sandbox's commits into {branch}");
        merge(repo, git, [&head.commit, &new.commit], &message).await?
    };
    // This changes only what the sandbox changed, and fails if the host changed the same file.
    let index = TempIndex::of_files(git, &base.tree).await?;
    index.move_files(&base.tree, &new.tree).await?;
    git.run(&["update-ref", "-m", "sync from sandbox", "HEAD", &tip, &head.commit]).await?;
    git.run(&["reset", "--quiet", "--", "."]).await?;
    // An ignored file that the agent added by force must be staged, or it would not count as work.
    let added = ["diff-index", "--cached", "--name-only", "-z", "--diff-filter=A", &tip];
    let ignored = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
    let (added, ignored) =
        tokio::try_join!(index.git.run_bytes(&added), index.git.run_bytes(&ignored))?;
    let added: HashSet<_> = records(&added).collect();
    let forced = records(&ignored).filter(|path| added.contains(path));
    let forced: Vec<_> = forced.map(|path| path.to_os_str_lossy()).collect();
    update_index(git, &["--add"], &forced).await
}
