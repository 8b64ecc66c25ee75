//! Makes a worktree and its submodules hold exactly one commit, plus ignored files, for a check.
//!
//! Uncommitted changes are stashed on a rescue branch meanwhile, in case of a crash.

mod set_aside;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bstr::ByteSlice;

use self::set_aside::{IndexFlags, Spared, Stash, UntrackedFolders, discard_untracked};
use super::command::{git_in, records};
use super::files::{has_no_symlink_parent, is_empty_dir};
use super::query::index::{self, IndexEntry, SUBMODULE_MODE};
use super::query::status::{self, DiffEntry};
use super::rescue::{save_stash, saved_notice};
use super::switch::{SWITCH, switch};
use super::worktree::submodules::fetch_if_missing;
use super::{Checkout, Git, Head, Worktree, names};
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::events::{Level, Reporter, abbreviated_list};
use crate::process::{CleanupGuard, os};
use crate::state::Lock;

/// Overrides for the settings that could make `git status` miss an edit.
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
    folders: Arc<UntrackedFolders>,
    /// Tell the user where their work is, if the process exits before it is restored.
    exit_notices: Vec<CleanupGuard>,
    /// On the branches that hold the changes, so that no other run rescues them once deleted.
    branch_locks: Vec<Lock>,
    /// Whether the branch stays where it is, and the worktree is to go back to it.
    is_speculative: bool,
}

/// What must be restored in the worktree's own repository, or in one submodule.
struct CleanedRepo {
    checkout: Checkout,
    /// Its path within the worktree.
    prefix: PathBuf,
    spared: Spared,
    flags: IndexFlags,
    submodules: Vec<PathBuf>,
    /// The uncommitted changes, and the branch that holds them.
    stashed: Option<(Stash, String)>,
    /// A submodule's HEAD, if the agent had moved it off the commit that its parent records.
    original_head: Option<Head>,
    /// Whether it may hold files that the check wrote.
    is_dirty: bool,
}

impl CleanedRepo {
    fn paths_of(&self, changes: &Stash) -> Vec<PathBuf> {
        changes.paths.iter().map(|path| self.prefix.join(path)).collect()
    }

    fn stash_notice(&self, branch: &str) -> String {
        let is_submodule = !self.prefix.as_os_str().is_empty();
        let git = git_in(is_submodule.then_some(&*self.checkout.root));
        saved_notice("Uncommitted changes that were set aside for the check", branch, &git)
    }
}

impl<'a> CleanCheckout<'a> {
    /// `since` is when the agent began.
    pub fn new(worktree: &'a Worktree, report: &'a Reporter, since: SystemTime) -> Self {
        let root = &worktree.checkout.root;
        let name = format!(".aside-{}", names::stamp(&worktree.repo.host));
        let folders = UntrackedFolders::new(root.with_file_name(name), root.clone(), since).into();
        let (repos, exit_notices, branch_locks) = Default::default();
        Self { worktree, report, repos, folders, exit_notices, branch_locks, is_speculative: false }
    }

    /// For a commit that has other runs' unverified work, until [`Self::confirm`].
    pub fn speculative(self) -> Self {
        Self { is_speculative: true, ..self }
    }

    /// Goes from `from` to `to`, and leaves only that commit's files. Returns false if
    /// the worktree is at neither. [`Self::restore`] must follow, even after an error.
    pub async fn check_out(&mut self, from: &str, to: &str, spared: Spared) -> Result<bool> {
        self.stash(self.worktree.checkout.clone(), spared).await?;
        let has_moved = if self.is_speculative {
            self.refuse_moved_submodules(from, to).await?;
            self.worktree.enter_speculative(from, to).await?
        } else {
            self.remove_blocking_files(from, to).await?;
            self.worktree.move_branch(from, to).await?
        };
        if !has_moved {
            return Ok(false);
        }
        self.clean_folders(0, from, to).await?;
        let moved = self.folders.moved.lock().clone();
        if !moved.is_empty() {
            let holding_dir = self.folders.holding_dir.display();
            self.report_paths(format!("Setting aside in {holding_dir}, for the check"), &moved);
            self.notify_at_exit(self.folders_notice());
        }
        Ok(true)
    }

    /// Moves the branch from `from` to the speculative commit after all.
    pub async fn confirm(&mut self, from: &str) -> Result<()> {
        self.worktree.keep_speculative(from).await.map(|()| self.is_speculative = false)
    }

    /// The paths that were set aside, as a list for a message.
    pub fn set_aside_paths(&self) -> Option<String> {
        let stashed = self.repos.iter().filter_map(|it| Some(it.paths_of(&it.stashed.as_ref()?.0)));
        let mut paths: Vec<_> = stashed.flatten().collect();
        let switched = self.repos.iter().filter(|repo| repo.original_head.is_some());
        paths.extend(switched.map(|repo| repo.prefix.clone()));
        paths.extend_from_slice(&self.folders.moved.lock());
        paths.extend_from_slice(&self.folders.removed.lock());
        (!paths.is_empty()).then(|| listed(&paths))
    }

    /// Notes that the check has run. Stashes are then restored only after [`Self::undo_writes`].
    pub fn mark_dirty(&mut self) {
        self.repos.iter_mut().for_each(|repo| repo.is_dirty = true);
    }

    /// Removes what the check wrote, which would otherwise pass for the agent's work.
    pub async fn undo_writes(&mut self) -> Result<()> {
        for at in 0..self.repos.len() {
            let repo = &self.repos[at];
            let git = self.git(&repo.checkout).await?;
            let status = status::read(&git).await?;
            if let Some(written) = Stash::of(&git, &status, &repo.spared).await? {
                let commit = &written.commit;
                let action = format!("Undoing what the check wrote, which commit {commit} holds");
                self.report_paths(action, &repo.paths_of(&written));
                written.remove(&git, &repo.spared).await?;
            }
            self.repos[at].is_dirty = false;
        }
        Ok(())
    }

    /// Puts everything back or, failing that, tells the user where it is.
    pub async fn restore(mut self) {
        // An isolated sandbox that has yet to send what the check wrote must find HEAD as it was.
        let is_dirty = self.repos.iter().any(|repo| repo.is_dirty);
        if !is_dirty && Box::pin(self.worktree.leave_speculative(self.report)).await.is_err() {
            self.mark_dirty();
        }
        let folders = Arc::clone(&self.folders);
        if blocking(move || folders.restore()).await.is_err() {
            self.report.notice(&self.folders_notice());
        }
        for repo in self.repos.iter().rev() {
            if let (Err(_), Some((_, branch))) = (self.restore_repo(repo).await, &repo.stashed) {
                self.report.notice(&repo.stash_notice(branch));
            }
        }
        self.exit_notices.iter().for_each(CleanupGuard::dismiss);
    }

    /// Fails if a submodule would change, since leaving a speculative commit would not undo that.
    async fn refuse_moved_submodules(&self, from: &str, to: &str) -> Result<()> {
        let git = self.worktree.repo.reader(&self.worktree.checkout)?;
        let is_submodule = |it: &DiffEntry| {
            it.mode == SUBMODULE_MODE || self.repos[0].submodules.contains(&it.path)
        };
        match status::diff_tree(&git, &[from, to]).await?.into_iter().find(is_submodule) {
            Some(it) => {
                Err(Error::plain(format!("the submodule {} would change", it.path.display())))
            }
            None => Ok(()),
        }
    }

    async fn git(&self, checkout: &Checkout) -> Result<Git> {
        let git = self.worktree.repo.git_in(checkout).await?;
        let mut config = STRICT_STATUS.to_vec();
        if !self.is_sparse() {
            config.push(("core.sparsecheckout", "false"));
        }
        if git.config.flag("core.filemode") == Some(false) && os::stores_modes(&checkout.root) {
            config.push(("core.filemode", "true"));
        }
        Ok(git.with_config(&config))
    }

    /// Only the user, not the agent, can choose that a check sees just part of the commit.
    fn is_sparse(&self) -> bool {
        self.worktree.repo.initial_config.is_sparse()
    }

    /// Adds `checkout` to `repos`, and stashes its changes.
    async fn stash(&mut self, checkout: Checkout, spared: Spared) -> Result<()> {
        let git = self.git(&checkout).await?;
        let entries = index::entries(&git, &[]).await?;
        let (at, root) = (self.repos.len(), &checkout.root);
        self.repos.push(CleanedRepo {
            prefix: root.strip_prefix(&self.worktree.checkout.root).unwrap_or(root).into(),
            flags: IndexFlags::clear(&git, &entries, self.is_sparse()).await?,
            submodules: index::paths(&entries, IndexEntry::is_submodule),
            checkout,
            spared,
            stashed: None,
            original_head: None,
            is_dirty: false,
        });
        // The ignore rules may be about to change, and these must not then pass for the check's.
        let (status, spared) = (status::read(&git).await?, &mut self.repos[at].spared);
        spared.extend(status.iter().filter(|it| it.is_ignored()).map(|it| it.path.clone()));
        let Some(changes) = Stash::of(&git, &status, spared).await? else { return Ok(()) };
        let branch = save_stash(&self.worktree.repo, &git, &changes.commit).await?;
        self.branch_locks.extend(self.worktree.repo.lock_branch(&branch, "a check").ok());
        let action = format!("Setting aside on branch '{branch}', for the check");
        self.report_paths(action, &self.repos[at].paths_of(&changes));
        self.notify_at_exit(self.repos[at].stash_notice(&branch));
        let CleanedRepo { stashed, spared, .. } = &mut self.repos[at];
        stashed.insert((changes, branch)).0.remove(&git, spared).await
    }

    /// Removes the ignored and spared files that `to` has its own version of, such as a lock file
    /// that another run has committed.
    async fn remove_blocking_files(&self, from: &str, to: &str) -> Result<()> {
        if from == to {
            return Ok(());
        }
        let git = self.git(&self.worktree.checkout).await?;
        let mut incoming = status::diff_tree(&git, &["--diff-filter=A", from, to]).await?;
        incoming.retain(|entry| entry.mode != SUBMODULE_MODE);
        if incoming.is_empty() {
            return Ok(());
        }
        let paths = status::blocking_files(&git, &incoming, &status::read(&git).await?);
        if !paths.is_empty() {
            let commit = discard_untracked(&git, &paths).await?;
            let action = format!("Replacing untracked files, which commit {commit} holds");
            self.report_paths(action, &paths);
        }
        Ok(())
    }

    /// Hides the untracked folders of `repos[at]`, which has moved from `from` to `to`, and cleans
    /// its submodules.
    async fn clean_folders(&mut self, at: usize, from: &str, to: &str) -> Result<()> {
        let CleanedRepo { checkout, spared, submodules, .. } = &self.repos[at];
        let (git, submodules) = (self.git(checkout).await?, submodules.clone());
        let others = ["ls-files", "-z", "--others", "--directory", "--exclude-standard"];
        let others = git.run_bytes(&others).await?;
        let (folders, root, spared) = (self.folders.clone(), checkout.root.clone(), spared.clone());
        blocking(move || {
            let mut untracked = records(&others).filter_map(|path| path.strip_suffix(b"/"));
            untracked.try_for_each(|folder| folders.hide(&root, &folder.to_path_lossy(), &spared))
        })
        .await?;
        for path in submodules {
            Box::pin(self.clean_submodule(at, &git, &path, from, to)).await?;
        }
        Ok(())
    }

    /// Cleans the submodule at `path` of `repos[parent]`, and checks out the commit that `to` records.
    async fn clean_submodule(
        &mut self,
        parent: usize,
        git: &Git,
        path: &Path,
        from: &str,
        to: &str,
    ) -> Result<()> {
        let (folder, spared) = (git.checkout.root.join(path), &self.repos[parent].spared);
        // The agent may have deleted the folder, which the status does not show.
        if !folder.exists()
            && has_no_symlink_parent(&folder)
            && submodule_commit(git, to, path).await?.is_some()
        {
            fs::create_dir_all(&folder).ok();
        }
        if is_empty_dir(&folder) != Some(false) {
            return Ok(());
        }
        let nested = Checkout::nested(&folder).ok().filter(|nested| nested.root == folder);
        let (Some(nested), Some(commit)) = (nested, submodule_commit(git, to, path).await?) else {
            // These are files in a submodule that is not checked out, or that `to` lacks.
            if !spared.contains(path) {
                self.folders.move_away(&folder)?;
                fs::create_dir(&folder).ok();
            }
            return Ok(());
        };
        let inside = spared.iter().filter_map(|it| it.strip_prefix(path).ok());
        let (at, spared) = (self.repos.len(), inside.map(Path::to_owned).collect());
        self.stash(nested.clone(), spared).await?;
        let submodule = self.git(&nested).await?;
        let head = submodule.head().await?;
        if head.commit != commit {
            if submodule_commit(git, from, path).await?.as_ref() != Some(&head.commit) {
                self.repos[at].original_head = Some(head.clone());
            }
            let repo = &self.worktree.repo;
            let user_copy = repo.checkout.root.join(&self.repos[at].prefix);
            fetch_if_missing(&submodule, &commit, &user_copy).await?;
            switch(repo, &submodule, &["--detach", &commit], &head.commit, &commit).await?;
        }
        self.clean_folders(at, &head.commit, &commit).await
    }

    async fn restore_repo(&self, repo: &CleanedRepo) -> Result<()> {
        if repo.stashed.is_none() && repo.original_head.is_none() && repo.flags.is_empty() {
            return Ok(());
        }
        if repo.is_dirty {
            return Err(Error::plain("the check's own files are still there"));
        }
        let git = self.git(&repo.checkout).await?;
        if let Some(Head { branch, commit }) = &repo.original_head {
            let head = branch.as_ref().map_or(["--detach", commit], |branch| ["--", branch]);
            git.run(&[&SWITCH[..], &head].concat()).await?;
        }
        if let Some((changes, branch)) = &repo.stashed {
            changes.apply(&self.worktree.repo, &git).await?;
            git.delete_branch(branch, &changes.commit).await?;
        }
        repo.flags.restore(&git).await
    }

    fn report_paths(&self, action: String, paths: &[PathBuf]) {
        self.report.status(Level::Info, &format!("{action}: {}", listed(paths)));
    }

    fn notify_at_exit(&mut self, notice: String) {
        self.exit_notices.push(self.worktree.repo.host.cleanup.register(async { Some(notice) }));
    }

    fn folders_notice(&self) -> String {
        let holding_dir = self.folders.holding_dir.display();
        format!("Folders that were set aside for the check are in {holding_dir}")
    }
}

/// The commit that `commit` records for the submodule at `path`.
async fn submodule_commit(git: &Git, commit: &str, path: &Path) -> Result<Option<String>> {
    let entry = git.run_on_paths(&["--literal-pathspecs", "ls-tree", commit], &[path]).await?;
    let id = entry.strip_prefix(b"160000 commit ").and_then(|rest| rest.split_str("\t").next());
    Ok(id.map(|id| id.to_str_lossy().into()))
}

/// Names the first ten paths, and counts the rest.
fn listed(paths: &[PathBuf]) -> String {
    abbreviated_list(&Vec::from_iter(paths.iter().map(|path| path.display().to_string())), 10)
}
