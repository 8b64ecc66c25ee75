//! The host's half of syncing with an isolated sandbox.
//!
//! Everything travels as git objects: commits as they are, and uncommitted work as one more commit
//! on top. Git does the writing, so nothing that a sandbox names is ever opened by us.

mod history;
mod vetting;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

pub use self::history::RefMap;
use super::git::records;
use super::{Git, Worktree, combine};
use crate::cancel::{self, Cancel};
use crate::error::{Error, ErrorKind, Result};
use crate::events::Reporter;
use crate::process::shell;

const SNAPSHOT_REF: &str = "refs/worktree/sandcastle-snapshot";

/// A working tree at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct WorktreeState {
    pub commit: String,
    /// The files, committed or not, but for ignored ones.
    pub tree: String,
}

/// What a sandbox needs, beside the bundle, to rebuild a worktree.
pub struct BundleInfo {
    pub state: WorktreeState,
    pub object_format: String,
    /// The commits at which the history stops, one per line.
    pub shallow: String,
    /// What is to have its own name there.
    pub refs: RefMap,
    /// The ignore rules that are not in the tree.
    pub excludes: String,
}

/// What a sandbox says that its bundle holds.
pub struct SyncManifest {
    pub state: WorktreeState,
    /// A commit of `state.files`, on top of `state.commit`.
    pub snapshot: String,
    pub is_on_branch: bool,
    /// Commits that it has outside its HEAD.
    pub other_commits: Vec<String>,
}

impl SyncManifest {
    pub fn has_changes(&self, base: &WorktreeState) -> bool {
        self.state != *base || !self.other_commits.is_empty()
    }
}

impl Worktree {
    /// Writes this worktree's files to `bundle`, with all branches and tags, or else with only the
    /// recent history of its own branch and of `target`.
    pub async fn export(
        &self,
        target: Option<&str>,
        only_recent: bool,
        bundle: &Path,
        cancel: &Cancel,
    ) -> Result<BundleInfo> {
        let git = self.repo.git_in(&self.checkout).await?;
        let mut named = RefMap::new();
        if let Some(target) = target {
            named.extend(git.tip(target).await?.map(|tip| (format!("refs/heads/{target}"), tip)));
        }
        let tips: Vec<_> = named.values().map(String::as_str).collect();
        let mut shallow = git.own_boundary();
        let state = git.state().await?;
        if only_recent {
            shallow += &git.recent_boundary(tips.first().unwrap_or(&"HEAD")).await?;
            let git = git.cut_at(&shallow, bundle)?;
            let tags = git.recent_tags().await?;
            let tags: Vec<_> = tags.lines().collect();
            git.bundle(bundle, &state, &tips, &tags, cancel).await?;
        } else {
            git.bundle(bundle, &state, &tips, &["--branches", "--tags"], cancel).await?;
        }
        let host = &self.repo.host;
        let global = git
            .run_optional(&["config", "--type=path", "core.excludesFile"])
            .await?
            .map(PathBuf::from);
        let xdg =
            host.var("XDG_CONFIG_HOME").map_or_else(|| host.home().join(".config"), PathBuf::from);
        let excludes = [
            global.unwrap_or_else(|| xdg.join("git/ignore")),
            self.checkout.common_dir.join("info/exclude"),
        ];
        Ok(BundleInfo {
            excludes: excludes
                .map(|file| std::fs::read_to_string(file).unwrap_or_default())
                .join("\n"),
            state,
            object_format: git.config.get("extensions.objectformat").unwrap_or("sha1").into(),
            shallow,
            refs: named,
        })
    }

    /// Writes to `bundle` what a sandbox lacks of this worktree, and of the commits `also`. It has
    /// `base`, back to the commits in `shallow`. `None` if it lacks nothing.
    pub async fn export_since(
        &self,
        base: &WorktreeState,
        shallow: &str,
        also: &[&str],
        bundle: &Path,
        cancel: &Cancel,
    ) -> Result<Option<WorktreeState>> {
        let git = self.repo.git_in(&self.checkout).await?;
        let state = git.state().await?;
        if state == *base && also.is_empty() {
            return Ok(None);
        }
        let known = format!("^{}", base.commit);
        git.cut_at(shallow, bundle)?.bundle(bundle, &state, also, &[&known], cancel).await?;
        Ok(Some(state))
    }

    /// Like [`Self::export_since`], with the older history too if git needs it to relate `tips` to
    /// HEAD. Returns where the sandbox's history will then stop.
    pub async fn export_tips(
        &self,
        base: &WorktreeState,
        shallow: &str,
        tips: &[&str],
        bundle: &Path,
        cancel: &Cancel,
    ) -> Result<String> {
        let git = self.repo.git_in(&self.checkout).await?;
        let older = git.hidden_from(tips, shallow, bundle).await?;
        let also: Vec<_> = tips.iter().copied().chain(older.lines()).collect();
        self.export_since(base, shallow, &also, bundle, cancel).await?;
        Ok(if older.is_empty() { shallow.into() } else { git.own_boundary() })
    }

    /// The other branches, and the tags of commits, each with its commit.
    pub async fn other_refs(&self) -> Result<RefMap> {
        let git = self.repo.git_in(&self.checkout).await?;
        let mut refs = git.commit_refs().await?;
        refs.remove(&format!("refs/heads/{}", self.branch));
        Ok(refs)
    }

    /// Takes in the objects of `bundle`, and returns how many commits are new since `base`.
    pub async fn receive(
        &self,
        bundle: &Path,
        base: &WorktreeState,
        manifest: &SyncManifest,
    ) -> Result<usize> {
        let git = self.repo.git_in(&self.checkout).await?;
        // An abort must not cut this short: the bundle is the only copy of the work.
        let (never, bundle) = (Cancel::new(), bundle.to_string_lossy());
        cancel::scope(&never, git.run(&["bundle", "unbundle", &bundle])).await?;
        // The sandbox's word is not enough: a ref to a missing object would break the repository.
        let WorktreeState { commit, tree: files } = &manifest.state;
        let claimed = [&manifest.snapshot, commit].into_iter().chain(&manifest.other_commits);
        let claimed: Vec<_> = claimed
            .map(|id| format!("{id}^{{commit}}"))
            .chain([format!("{files}^{{tree}}")])
            .collect();
        let mut check = vec!["rev-list", "--objects", "--quiet"];
        check.extend(claimed.iter().map(String::as_str).chain([
            "--not",
            "--branches",
            "--tags",
            "--",
        ]));
        cancel::scope(&never, git.run(&check)).await?;
        Ok(git.commits(commit, &[&base.commit]).await?.len())
    }

    /// Moves the branch and the files from `base` to what was [received](Self::receive).
    ///
    /// If that is refused or fails, the work is put on branches that the error names.
    pub async fn accept(
        &self,
        base: &WorktreeState,
        manifest: &SyncManifest,
        report: &Reporter,
    ) -> Result<()> {
        let git = self.repo.git_in(&self.checkout).await?;
        for stray in &manifest.other_commits {
            if !git.is_on_a_ref(stray).await? {
                self.repo
                    .rescue(stray, "another of the sandbox's branches, tags or stashes", report)
                    .await?;
            }
        }
        let Err(mut error) = self.apply(&git, base, manifest).await else { return Ok(()) };
        if !matches!(*error.kind, ErrorKind::SyncOutPath { .. }) {
            error = error.context(ErrorKind::Sync, "Could not sync the sandbox's work to the host");
        }
        let commits = self.repo.rescue_branch().await?;
        let folder = self.path.with_file_name(commits.replace('/', "-"));
        let uncommitted = format!("{commits}-uncommitted");
        git.run(&["branch", &commits, &manifest.state.commit]).await?;
        git.run(&["branch", &uncommitted, &manifest.snapshot]).await?;
        let [repo, folder] =
            [&self.repo.dir, &folder].map(|path| shell::quote_if_needed(&path.to_string_lossy()));
        error.message += &format!(
            "\n\nIts commits are saved on branch '{commits}', and its uncommitted work on '{uncommitted}'. \
             Review them, then to get both as the sandbox had them:\n  \
             git -C {repo} worktree add {folder} {commits}\n  \
             git -C {folder} restore --source={uncommitted} -- ."
        );
        Err(error)
    }

    async fn apply(&self, git: &Git, base: &WorktreeState, manifest: &SyncManifest) -> Result<()> {
        let new = &manifest.state;
        vetting::check(git, base, new).await?;
        if !manifest.is_on_branch && !git.contains(&new.commit, &base.commit).await? {
            return Err(Error::plain(format!(
                "the agent left '{}' for unrelated commits",
                self.branch
            )));
        }
        let head = git.head().await?;
        if head.branch.as_ref() != Some(&self.branch) {
            return Err(Error::plain(format!("the worktree is no longer on '{}'", self.branch)));
        }
        let tip = if head.commit == base.commit {
            new.commit.clone()
        } else if git.contains(&head.commit, &new.commit).await? {
            head.commit.clone()
        } else {
            let message = format!("Merge the sandbox's commits into {}", self.branch);
            combine::commit(&self.repo, git, &head.commit, &new.commit, &message).await?
        };
        // Changes only what the sandbox changed, and refuses if the host changed that too.
        let (_index, staged) = git.stage_everything(&base.tree).await?;
        staged.move_files(&base.tree, &new.tree).await?;
        git.run(&["update-ref", "-m", "sync from sandbox", "HEAD", &tip, &head.commit]).await?;
        git.run(&["reset", "--quiet", "--", "."]).await?;
        // Outside the index, a file that was added by force would pass for no work at all.
        let added = ["diff-index", "--cached", "--name-only", "-z", "--diff-filter=A", &tip];
        let ignored = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
        let (added, ignored) =
            tokio::try_join!(staged.run_bytes(&added), staged.run_bytes(&ignored))?;
        let added: HashSet<_> = records(&added).collect();
        let forced = records(&ignored).filter(|path| added.contains(path));
        let forced: Vec<_> = forced.map(|path| path.to_path_lossy()).collect();
        git.update_index("--add", &forced).await
    }
}

impl Git {
    /// The checkout as it is now.
    async fn state(&self) -> Result<WorktreeState> {
        let commit = self.head().await?.commit;
        let (_index, staged) = self.stage_everything(&commit).await?;
        Ok(WorktreeState { tree: staged.run(&["write-tree"]).await?, commit })
    }

    /// Bundles `state`, the commits `also`, and `revisions`.
    async fn bundle(
        &self,
        file: &Path,
        state: &WorktreeState,
        also: &[&str],
        revisions: &[&str],
        cancel: &Cancel,
    ) -> Result<()> {
        let snapshot =
            self.snapshot(&state.tree, &[&[state.commit.as_str()], also].concat()).await?;
        self.run(&["update-ref", SNAPSHOT_REF, &snapshot]).await?;
        let create = ["bundle", "create", "--quiet", &file.to_string_lossy(), SNAPSHOT_REF];
        let bundled = self.run_detached(&[&create, revisions].concat(), cancel).await;
        self.run(&["update-ref", "-d", SNAPSHOT_REF]).await.and(bundled).map(drop)
    }
}
