//! Having a worktree hold exactly one commit for a while, plus its ignored files.
//!
//! Uncommitted changes are set aside, on a branch in case of a crash, and put back afterwards.
//! Each submodule that is filled in gets the same treatment.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;

use super::aside::{SparedPaths, Stash};
use super::backup::has_no_symlink_parent;
use super::git::records;
use super::hidden::IndexFlags;
use super::strays::UntrackedFolders;
use super::{Checkout, Git, Head, Worktree, names};
use crate::error::{Error, Result};
use crate::events::{Level, Reporter, abbreviated_list};
use crate::process::{CleanupGuard, os, shell};

/// More than this many paths are counted, not named.
const NAMED_PATHS: usize = 10;

/// Settings under which `git status` would miss an edit.
const STRICT_STATUS: [(&str, &str); 4] = [
    ("core.ignorestat", "false"),
    ("core.trustctime", "true"),
    ("core.checkstat", "default"),
    ("core.fsmonitor", "false"),
];

pub struct CleanCheckout<'a> {
    worktree: &'a Worktree,
    report: &'a Reporter,
    /// The worktree first, and each submodule after its parent.
    repos: Vec<CleanedRepo>,
    strays: UntrackedFolders,
    /// Says where things are, should the process exit meanwhile.
    exit_notices: Vec<CleanupGuard>,
}

/// One repository's part.
struct CleanedRepo {
    checkout: Checkout,
    spared: SparedPaths,
    hidden: IndexFlags,
    /// With the branch that holds them.
    stashed: Option<(Stash, String)>,
    /// Where a submodule was, if the agent had moved it off the commit that its parent records.
    original_head: Option<Head>,
    is_tidy: bool,
}

impl<'a> CleanCheckout<'a> {
    /// `since` is when the agent began.
    pub fn new(worktree: &'a Worktree, report: &'a Reporter, since: SystemTime) -> Self {
        let root = &worktree.checkout.root;
        let shelf = root.with_file_name(format!(".aside-{}", names::stamp(&worktree.repo.host)));
        let strays = UntrackedFolders::new(shelf, root.clone(), since);
        Self { worktree, report, repos: Vec::new(), strays, exit_notices: Vec::new() }
    }

    /// Moves the branch from `from` to `to`. Returns false if the worktree is at neither.
    /// However this ends, [`Self::restore`] must follow.
    pub async fn check_out(&mut self, from: &str, to: &str, spared: SparedPaths) -> Result<bool> {
        self.set_aside(self.worktree.checkout.clone(), spared).await?;
        if from != to {
            self.remove_blocking_files(from, to).await?;
        }
        if !self.worktree.move_branch(from, to).await? {
            return Ok(false);
        }
        let users = self.worktree.repo.checkout.root.clone();
        self.clean_folders(0, from, to, &users).await?;
        if !self.strays.moved.is_empty() {
            let (paths, shelf) = (listed(&self.strays.moved), self.strays.holding_dir.display());
            self.report
                .status(Level::Info, &format!("Setting aside in {shelf}, for the check: {paths}"));
            self.notify_at_exit(self.folders_notice());
        }
        Ok(true)
    }

    /// What was set aside, for a message.
    pub fn set_aside_paths(&self) -> Option<String> {
        let loose = self.repos.iter().filter_map(|level| Some((level, &level.stashed.as_ref()?.0)));
        let loose = loose.flat_map(|(level, loose)| self.shown_paths(level, loose));
        let moved = self.repos.iter().filter(|level| level.original_head.is_some());
        let strays = self.strays.moved.iter().chain(&self.strays.removed).cloned();
        let paths: Vec<_> =
            loose.chain(moved.map(|level| self.prefix(level))).chain(strays).collect();
        (!paths.is_empty()).then(|| listed(&paths))
    }

    /// From now on, nothing is put back unless [`Self::undo_writes`] has succeeded.
    pub fn mark_dirty(&mut self) {
        self.repos.iter_mut().for_each(|level| level.is_tidy = false);
    }

    /// Removes what the check wrote, which would otherwise pass for the agent's work.
    pub async fn undo_writes(&mut self) -> Result<()> {
        for at in 0..self.repos.len() {
            let level = &self.repos[at];
            let git = self.git(&level.checkout).await?;
            if let Some(written) = git.record_stash(&git.status().await?, &level.spared).await? {
                let (paths, commit) = (listed(&self.shown_paths(level, &written)), &written.commit);
                let status =
                    format!("Undoing what the check wrote, which commit {commit} holds: {paths}");
                self.report.status(Level::Info, &status);
                git.remove_stashed(&written, &level.spared).await?;
            }
            self.repos[at].is_tidy = true;
        }
        Ok(())
    }

    /// Puts everything back or, failing that, says where it is.
    pub async fn restore(self) {
        if self.strays.put_back().is_err() {
            self.report.notice(&self.folders_notice());
        }
        for level in self.repos.iter().rev() {
            let restored = self.restore_repo(level).await;
            if let Some((_, branch)) = level.stashed.as_ref().filter(|_| restored.is_err()) {
                self.report.notice(&self.stash_notice(level, branch));
            }
        }
        self.exit_notices.iter().for_each(CleanupGuard::dismiss);
    }

    async fn git(&self, checkout: &Checkout) -> Result<Git> {
        let repo = &self.worktree.repo;
        let git = repo.git_in(checkout).await?;
        let mut settings = STRICT_STATUS.to_vec();
        if !self.is_sparse() {
            settings.push(("core.sparsecheckout", "false"));
        }
        if git.config.flag("core.filemode") == Some(false) && os::stores_modes(&checkout.root) {
            settings.push(("core.filemode", "true"));
        }
        Ok(git.with_settings(&settings))
    }

    /// Only the user can choose that a check sees part of the commit.
    fn is_sparse(&self) -> bool {
        self.worktree.repo.initial_config.flag("core.sparsecheckout") == Some(true)
    }

    /// Adds a level, whose files are then those of its HEAD.
    async fn set_aside(&mut self, checkout: Checkout, mut spared: SparedPaths) -> Result<()> {
        let git = self.git(&checkout).await?;
        let hidden = IndexFlags::clear(&git, self.is_sparse()).await?;
        let at = self.repos.len();
        let level = CleanedRepo {
            checkout,
            spared: SparedPaths::new(),
            hidden,
            stashed: None,
            original_head: None,
            is_tidy: true,
        };
        self.repos.push(level);
        // The ignore rules may be about to change, which must not turn these into litter.
        let status = git.status().await?;
        spared.extend(status.iter().filter(|it| it.is_ignored()).map(|it| it.path.clone()));
        let loose = git.record_stash(&status, &spared).await?;
        self.repos[at].spared = spared;
        let Some(loose) = loose else { return Ok(()) };

        let branch = format!("{}-uncommitted", self.worktree.repo.rescue_branch().await?);
        git.run(&["branch", &branch, &loose.commit]).await?;
        let paths = listed(&self.shown_paths(&self.repos[at], &loose));
        self.report.status(
            Level::Info,
            &format!("Setting aside on branch '{branch}', for the check: {paths}"),
        );
        self.notify_at_exit(self.stash_notice(&self.repos[at], &branch));
        let CleanedRepo { stashed, spared, .. } = &mut self.repos[at];
        git.remove_stashed(&stashed.insert((loose, branch)).0, spared).await
    }

    /// Removes the ignored files and those of set-up that `to` has its own version of, such as a
    /// lock file that another run has committed.
    async fn remove_blocking_files(&self, from: &str, to: &str) -> Result<()> {
        let git = self.git(&self.worktree.checkout).await?;
        let mut incoming = git.diff_tree(&["--diff-filter=A", from, to]).await?;
        incoming.retain(|difference| !difference.is_submodule());
        if incoming.is_empty() {
            return Ok(());
        }
        let paths = git.blocking_files(&incoming, &git.status().await?);
        if !paths.is_empty() {
            let (commit, paths) = (git.discard_untracked(&paths).await?, listed(&paths));
            let status = format!("Replacing untracked files, which commit {commit} holds: {paths}");
            self.report.status(Level::Info, &status);
        }
        Ok(())
    }

    /// Sees to the untracked folders and the submodules of level `at`, which has moved from `from`
    /// to `to`. `users` is its counterpart in the user's checkout.
    async fn clean_folders(&mut self, at: usize, from: &str, to: &str, users: &Path) -> Result<()> {
        let CleanedRepo { checkout, spared, hidden, .. } = &self.repos[at];
        let (git, root) = (self.git(checkout).await?, checkout.root.clone());
        let others = ["ls-files", "-z", "--others", "--directory", "--exclude-standard"];
        for folder in records(&git.run_bytes(&others).await?).filter_map(|it| it.strip_suffix(b"/"))
        {
            self.strays.take_out(&root, &folder.to_path_lossy(), spared)?;
        }
        for path in hidden.submodules.clone() {
            let folder = root.join(&path);
            // The agent may have deleted it, which the status does not show.
            if !folder.exists()
                && has_no_symlink_parent(&folder)
                && git.submodule_commit(to, &path).await?.is_some()
            {
                fs::create_dir_all(&folder).ok();
            }
            if !fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
                continue;
            }
            let nested = Checkout::nested(&folder).ok().filter(|nested| nested.root == folder);
            let (Some(nested), Some(commit)) = (nested, git.submodule_commit(to, &path).await?)
            else {
                // Files in a submodule that is not filled in, or one that the commit lacks.
                if !self.repos[at].spared.contains(&path) {
                    self.strays.move_away(&folder)?;
                    fs::create_dir(&folder).ok();
                }
                continue;
            };
            let (inner, users) = (self.repos.len(), users.join(&path));
            let spared = self.repos[at].spared.iter().filter_map(|it| it.strip_prefix(&path).ok());
            let spared = spared.map(Path::to_owned).collect();
            self.set_aside(nested.clone(), spared).await?;
            let submodule = self.git(&nested).await?;
            let head = submodule.head().await?;
            if head.commit != commit {
                let was_recorded =
                    git.submodule_commit(from, &path).await? == Some(head.commit.clone());
                self.repos[inner].original_head = (!was_recorded).then(|| head.clone());
                submodule.check_out_submodule(&self.worktree.repo, &head, &commit, &users).await?;
            }
            Box::pin(self.clean_folders(inner, &head.commit, &commit, &users)).await?;
        }
        Ok(())
    }

    async fn restore_repo(&self, level: &CleanedRepo) -> Result<()> {
        if level.stashed.is_none() && level.original_head.is_none() && !level.hidden.has_flags() {
            return Ok(());
        }
        if !level.is_tidy {
            return Err(Error::plain("the check's own files are still there"));
        }
        let git = self.git(&level.checkout).await?;
        if let Some(Head { branch, commit }) = &level.original_head {
            let place = branch.as_ref().map_or(["--detach", commit], |branch| ["--", branch]);
            git.run(&[&["switch", "--quiet", "--no-overwrite-ignore"], &place[..]].concat())
                .await?;
        }
        if let Some((loose, branch)) = &level.stashed {
            git.apply_stash(&self.worktree.repo, loose).await?;
            git.run(&[
                "update-ref",
                "--no-deref",
                "-d",
                &format!("refs/heads/{branch}"),
                &loose.commit,
            ])
            .await?;
        }
        level.hidden.restore(&git).await
    }

    fn notify_at_exit(&mut self, notice: String) {
        self.exit_notices.push(self.worktree.repo.host.cleanup.register(async { Some(notice) }));
    }

    fn prefix(&self, level: &CleanedRepo) -> PathBuf {
        let root = &level.checkout.root;
        root.strip_prefix(&self.worktree.checkout.root).unwrap_or(root).to_owned()
    }

    fn shown_paths(&self, level: &CleanedRepo, loose: &Stash) -> Vec<PathBuf> {
        let prefix = self.prefix(level);
        loose.paths.iter().map(|path| prefix.join(path)).collect()
    }

    fn stash_notice(&self, level: &CleanedRepo, branch: &str) -> String {
        let git = if level.checkout == self.worktree.checkout {
            "git".into()
        } else {
            format!("git -C {}", shell::quote_if_needed(&level.checkout.root.to_string_lossy()))
        };
        format!(
            "Uncommitted changes that were set aside for the check are saved on branch '{branch}'.\n  \
             To apply them: {git} cherry-pick --no-commit -m 1 {branch}"
        )
    }

    fn folders_notice(&self) -> String {
        format!(
            "Folders that were set aside for the check are in {}",
            self.strays.holding_dir.display()
        )
    }
}

fn listed(paths: &[PathBuf]) -> String {
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    abbreviated_list(&paths, NAMED_PATHS)
}
