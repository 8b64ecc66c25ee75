//! Sync out: imports a sandbox's pack, and brings its work into the worktree.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use bstr::ByteSlice;

use super::backups::BackupBranches;
use super::export::WorktreeState;
use super::vetting;
use crate::cancel::{self, Cancel, blocking};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::events::Reporter;
use crate::git::command::{quoted, records};
use crate::git::merge::merge_tree::merge;
use crate::git::quarantine::import_pack_with_any_paths;
use crate::git::query::status::diff_tree;
use crate::git::rescue::{rescue, rescue_branch_name};
use crate::git::staging::{TempIndex, commit_snapshot, update_index};
use crate::git::switch::restoring_files;
use crate::git::{Git, Worktree, names};

/// What a sandbox claims to hold.
#[derive(Clone, Default, PartialEq)]
pub struct SyncManifest {
    pub state: WorktreeState,
    pub is_on_branch: bool,
    /// The tips of its other branches, tags and stashes, which HEAD does not reach.
    pub other_commits: Vec<String>,
}

/// Stores the objects of `pack`, if they are sound and complete both `work` and `old_tree`.
pub async fn receive_pack(
    worktree: &Worktree,
    pack: &Path,
    SyncManifest { state, other_commits, .. }: &SyncManifest,
    old_tree: Option<&str>,
) -> Result<()> {
    let git = worktree.git().await?;
    let commits = other_commits.iter().chain([&state.commit]).map(|id| format!("{id}^{{commit}}"));
    let trees = old_tree.into_iter().chain([&*state.tree]).map(|id| format!("{id}^{{tree}}"));
    let tips: Vec<_> = commits.chain(trees).collect();
    // An abort must not cut this short: the pack may be the only copy of the work.
    cancel::scope(&Cancel::new(), import_pack_with_any_paths(&git, pack, &tips)).await
}

/// Keeps a refused pack where git won't read it. Returns advice for the error's message.
pub async fn keep_refused_pack(to: &Worktree, pack: &Path, work: &SyncManifest) -> Result<String> {
    let name = format!("sandcastle-refused-{}.pack", names::stamp(&to.repo.host));
    let (pack, kept) = (pack.to_owned(), to.checkout.common_dir.join(name));
    let (file, WorktreeState { commit, tree }) = (quoted(&kept), &work.state);
    blocking(move || reflink_copy::reflink_or_copy(&pack, &kept).at("write", &kept)).await?;
    Ok(format!(
        "\n\nThey are kept outside the object store. To look at them, in a spare clone:\n  \
         git unpack-objects <{file}\n  git switch --detach {commit}\n  git restore --source={tree} -- ."
    ))
}

/// Work that has been [received](receive_pack), on its way into the worktree.
pub struct IncomingWork<'a> {
    pub worktree: &'a Worktree,
    pub work: &'a SyncManifest,
    /// What the sandbox had at the last sync that was not a checkpoint.
    pub settled: &'a SyncManifest,
    /// What both sides last had. It advances if the worktree does.
    pub last: &'a mut WorktreeState,
    pub backups: &'a mut BackupBranches,
}

impl IncomingWork<'_> {
    /// Moves the branch and the files. If that is refused or fails, the work is put on rescue
    /// branches that the error names.
    pub async fn settle(mut self, report: &Reporter) -> Result<()> {
        let repo = &self.worktree.repo;
        let outcome = match self.apply().await {
            Err(error) => Err(self.save(error).await?),
            applied => applied,
        };
        // Only now, since a commit needs no rescue while a ref reaches it. A backup that can't be
        // deleted still keeps its commit.
        self.backups.retain(repo, &[]).await.ok();
        for commit in &self.work.other_commits {
            rescue(repo, commit, "another of the sandbox's branches, tags or stashes", report)
                .await?;
        }
        outcome
    }

    /// Saves the work of an agent that is still running. What it may yet undo must force no merge
    /// and no refusal, so the worktree follows only if that is simple. The rest is on backups.
    pub async fn checkpoint(mut self) -> Result<()> {
        let (repo, work, settled) = (&self.worktree.repo, self.work, self.settled);
        let is_new = |commit: &&String| !settled.other_commits.contains(commit);
        let mut kept: Vec<_> = work.other_commits.iter().filter(is_new).map(|id| &**id).collect();
        self.backups.add(repo, &kept).await?;
        let backup;
        if work.state != *self.last {
            // First, since this process may be killed while git writes the files.
            backup = self.backups.add_state(repo, &work.state).await?;
            if !self.is_simple().await? || self.apply().await.is_err() {
                kept.push(&backup);
            }
        }
        self.backups.retain(repo, &kept).await
    }

    /// Whether the agent is on its branch, which only it has moved, and no new file is in the way of
    /// one of the host's. Git would overwrite an ignored one.
    async fn is_simple(&self) -> Result<bool> {
        let (git, last) = (self.worktree.git().await?, &*self.last);
        if !self.work.is_on_branch || git.head().await?.commit != last.commit {
            return Ok(false);
        }
        let added =
            diff_tree(&git, &["--diff-filter=A", &last.tree, &self.work.state.tree]).await?;
        let is_free = move |path: &Path| {
            let found = git.checkout.root.join(path).symlink_metadata();
            found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        };
        blocking(move || Ok(added.iter().all(|file| is_free(&file.path)))).await
    }

    /// Changes nothing if it fails.
    async fn apply(&mut self) -> Result<()> {
        let Worktree { repo, branch, .. } = self.worktree;
        let (settled, last, new) = (&self.settled.state, &*self.last, &self.work.state);
        if new == last {
            return Ok(());
        }
        let git = &self.worktree.git().await?;
        vetting::check(git, settled, &last.tree, new).await?;
        if !self.work.is_on_branch && !git.contains(&new.commit, &settled.commit).await? {
            return Err(Error::plain(format!("the agent left '{branch}' for unrelated commits")));
        }
        let head = git.head().await?;
        if head.branch.as_ref() != Some(branch) && !self.worktree.is_speculative() {
            return Err(Error::plain(format!("the worktree is no longer on '{branch}'")));
        }
        let tip = if head.commit == last.commit {
            new.commit.clone()
        } else if new.commit == last.commit || git.contains(&head.commit, &new.commit).await? {
            head.commit.clone()
        } else {
            let message = format!("Merge the sandbox's commits into {branch}");
            merge(repo, git, [&head.commit, &new.commit], &message).await?
        };
        let index = TempIndex::of_files(git, &last.tree).await?;
        let step = async {
            // This changes only what the sandbox changed, and fails if the host changed the same file.
            index.move_files(&last.tree, &new.tree).await?;
            git.run(&["reset", "--quiet", &tip, "--", "."]).await?;
            let move_branch = async {
                stage_forced_files(git, &index, &tip).await?;
                git.run(&["update-ref", "-m", "sync from sandbox", "HEAD", &tip, &head.commit])
                    .await
            };
            let Err(error) = move_branch.await else { return Ok(()) };
            git.run(&["reset", "--quiet", "--", "."]).await.and(Err(error))
        };
        restoring_files(repo, git, [&last.tree, &new.tree], Box::pin(step)).await?;
        *self.last = new.clone();
        Ok(())
    }

    /// Puts the work on rescue branches, and returns `error` with their names.
    async fn save(&self, mut error: Error) -> Result<Error> {
        let (Worktree { repo, path, .. }, new) = (self.worktree, &self.work.state);
        if !matches!(*error.kind, ErrorKind::SyncOutPath { .. }) {
            error = error.context(ErrorKind::Sync, "Could not sync the sandbox's work to the host");
        }
        let (git, commits) = (repo.git().await?, rescue_branch_name(repo).await?);
        let uncommitted = format!("{commits}-uncommitted");
        git.run(&["branch", &commits, &new.commit]).await?;
        let snapshot = commit_snapshot(&git, &new.tree, &[&new.commit]).await?;
        git.run(&["branch", &uncommitted, &snapshot]).await?;
        let folder = path.with_file_name(commits.replace('/', "-"));
        let (repo, folder) = (quoted(&repo.dir), quoted(&folder));
        error.message += &format!(
            "\n\nIts commits are saved on branch '{commits}', and its uncommitted work on '{uncommitted}'. \
             Review them, then to get both as the sandbox had them:\n  \
             git -C {repo} worktree add {folder} {commits}\n  \
             git -C {folder} restore --source={uncommitted} -- ."
        );
        Ok(error)
    }
}

/// An ignored file that the agent added by force must be staged, or it would not count as work.
async fn stage_forced_files(git: &Git, index: &TempIndex, tip: &str) -> Result<()> {
    let added = ["diff-index", "--cached", "--name-only", "-z", "--diff-filter=A", tip];
    let ignored = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
    let (added, ignored) =
        tokio::try_join!(index.git.run_bytes(&added), index.git.run_bytes(&ignored))?;
    let added: HashSet<_> = records(&added).collect();
    let forced = records(&ignored).filter(|path| added.contains(path));
    let forced: Vec<_> = forced.map(|path| path.to_os_str_lossy()).collect();
    update_index(git, &["--add"], &forced).await
}
