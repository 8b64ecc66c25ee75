//! The user's repository, as one call sees it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkout::Checkout;
use super::command::{ConfigEntry, Git, GitConfig, GitError, GitProgram, overrides, quoted};
use super::query::worktrees;
use crate::cancel::{self, Cancel};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::process::{Host, os, shell};
use crate::state::{Lock, Locks, atomic, digest};

pub struct Repo {
    pub host: Arc<Host>,
    /// The caller's `cwd`, with symlinks unresolved. It holds `.sandcastle/`, and may be a subfolder.
    pub dir: PathBuf,
    /// The path of `dir` within the checkout.
    pub prefix: PathBuf,
    /// The user's own checkout.
    pub checkout: Checkout,
    pub locks: Locks,
    pub(super) program: GitProgram,
    /// The configuration from before any agent ran.
    pub(super) initial_config: GitConfig,
    pub(super) trust_drivers: bool,
}

/// The settings that make a sandbox's commits look like the user's own.
#[derive(Debug, Clone, Default)]
pub struct GitIdentity {
    pub name: Option<String>,
    pub email: Option<String>,
    /// `core.autocrlf`, on a host whose line endings differ from a sandbox's.
    pub autocrlf: Option<String>,
}

impl GitIdentity {
    /// The git settings that have a value, by their names in the `user` section.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [("name", &self.name), ("email", &self.email)];
        all.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)))
    }
}

impl Repo {
    pub async fn open(host: Arc<Host>, dir: PathBuf, trust_drivers: bool) -> Result<Arc<Self>> {
        let real_dir = os::canonicalize(&dir).at("open", &dir)?;
        let program = GitProgram::find(&host, &real_dir)?;
        let checkout = checkout_at(&program, &real_dir).await?;
        let prefix = real_dir.strip_prefix(&checkout.root).unwrap_or(Path::new("")).to_owned();
        let locks = Locks::new(checkout.state_dir().join("locks"));
        let initial_config = GitConfig::read(&program, &checkout).await?;
        let repo =
            Self { host, dir, prefix, checkout, locks, program, initial_config, trust_drivers };
        Ok(Arc::new(repo))
    }

    /// Git in the user's checkout.
    pub async fn git(&self) -> Result<Git> {
        self.git_in(&self.checkout).await
    }

    /// Git in `checkout`, with its configuration read afresh.
    pub async fn git_in(&self, checkout: &Checkout) -> Result<Git> {
        checkout.validate()?;
        Ok(self.git_with(checkout, GitConfig::read(&self.program, checkout).await?))
    }

    pub(super) async fn git_without_files(&self, git_dir: &Path) -> Result<Git> {
        let bare = Checkout::bare(git_dir);
        Ok(self.git_with(&bare, GitConfig::read(&self.program, &bare).await?))
    }

    /// Git for reading refs and commits only. That runs no configured program, so the process that
    /// would read the configuration again is saved.
    pub fn reader(&self, checkout: &Checkout) -> Result<Git> {
        checkout.validate()?;
        Ok(self.git_with(checkout, self.initial_config.clone()))
    }

    pub(super) fn git_with(&self, checkout: &Checkout, config: GitConfig) -> Git {
        let roots = [self.checkout.root.as_path(), &checkout.root, &checkout.common_dir];
        let is_safe = |entry: &ConfigEntry| {
            self.initial_config.contains(entry)
                && overrides::is_self_contained(&entry.value, &roots, &self.program.search_path)
        };
        let may_run = |entry: &ConfigEntry| self.trust_drivers || is_safe(entry);
        let program = self.program.pinned(checkout).with_config(&overrides::of(&config, may_run));
        Git::new(program, checkout.clone(), config)
    }

    /// A setting as it was before any agent ran. `key` is in lower case.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.initial_config.get(key)
    }

    pub fn identity(&self) -> GitIdentity {
        let get = |key| self.initial_config.non_empty(key).map(str::to_owned);
        let autocrlf = get("core.autocrlf").filter(|_| os::USES_CRLF);
        GitIdentity { name: get("user.name"), email: get("user.email"), autocrlf }
    }

    /// Keeps other runs off `branch`. `holder` is named in their error.
    pub fn lock_branch(&self, branch: &str, holder: &str) -> Result<Lock> {
        let name = branch_lock_name(branch);
        let Some(lock) = self.locks.try_exclusive(&name)? else {
            return Err(Error::worktree(format!(
                "Branch '{branch}' is in use by {}. Wait for it to finish, close its sandbox, \
                 or use another branch.",
                self.locks.holder(&name)
            )));
        };
        lock.set_holder(&format!("{holder} (pid {})", std::process::id()));
        Ok(lock)
    }

    pub(super) fn is_branch_locked(&self, branch: &str) -> bool {
        self.locks.is_held_exclusively(&branch_lock_name(branch))
    }

    /// When `branch` was locked, in seconds since 1970. `None` if it is free.
    pub(super) fn branch_locked_since(&self, branch: &str) -> Option<i64> {
        let since = self.locks.held_since(&branch_lock_name(branch))?;
        self.is_branch_locked(branch).then_some(since)
    }

    /// Needed to list, add or remove worktrees, since git fails on a half-made one.
    pub(super) async fn lock_worktree_list(&self, cancel: &Cancel) -> Result<Lock> {
        tokio::select! {
            lock = self.locks.exclusive("worktrees", cancel) => lock,
            // Clean-up waits for the lock even after an abort, but its holder's git may hang.
            () = cancel::cancelled_after_grace() => Err(Error::aborted()),
        }
    }

    /// Like [`Self::lock_worktree_list`], but writes nothing where Sandcastle has never run.
    pub(super) async fn lock_worktree_list_to_read(&self) -> Result<Option<Lock>> {
        if !self.checkout.state_dir().exists() {
            return Ok(None);
        }
        self.lock_worktree_list(&Cancel::new()).await.map(Some)
    }

    /// The top folder of each working tree, the main one first.
    pub async fn checkout_roots(&self) -> Result<Vec<PathBuf>> {
        let _list = self.lock_worktree_list_to_read().await?;
        let records = worktrees::list(&self.reader(&self.checkout)?).await?;
        Ok(records.iter().map(worktrees::WorktreeRecord::real_path).collect())
    }
}

fn branch_lock_name(branch: &str) -> String {
    format!("branch-{}", digest(branch))
}

/// Creates `.sandcastle/<name>` in `dir`, hidden from the user's `git status`.
pub fn sandcastle_dir(dir: &Path, name: &str) -> Result<PathBuf> {
    let folder = dir.join(".sandcastle").join(name);
    if folder.is_symlink() {
        return Err(Error::worktree(format!(
            "Refusing to write through {}: it is a symbolic link, which an agent may have left. Remove it.",
            folder.display()
        )));
    }
    fs::create_dir_all(&folder).at("create", &folder)?;
    atomic::git_ignore_all(&folder).map(|()| folder)
}

/// Finds the checkout that contains `dir`, or explains why there is none.
async fn checkout_at(program: &GitProgram, dir: &Path) -> Result<Checkout> {
    let args = ["rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"];
    let listing = program.output(dir, &args).await.and_then(|output| output.text());
    let listing = listing.map_err(|error| explain(dir, error))?;
    let mut paths = listing.lines().filter_map(|line| os::canonicalize(dir.join(line)).ok());
    let [Some(root), Some(git_dir), Some(common_dir)] = std::array::from_fn(|_| paths.next())
    else {
        return Err(Error::worktree(format!(
            "Cannot work in the repository of {}: its path has a line break or is not UTF-8, or \
             core.worktree names a missing folder. Move it, or correct that setting.",
            dir.display()
        )));
    };
    let checkout = Checkout { root, git_dir, common_dir };
    checkout.validate().map(|()| checkout)
}

/// Says what to do about git's refusal. Git exits with 128 for all of these, so stderr decides.
fn explain(dir: &Path, error: Error) -> Error {
    let cause = GitError::of(&error);
    let stderr = cause.map_or("", |cause| &cause.stderr);
    let said = |phrase| stderr.contains(phrase);
    let foreign = stderr.split_once("dubious ownership in repository at '");
    let foreign_root = foreign.and_then(|(_, rest)| rest.lines().next()?.strip_suffix('\''));
    let (shown, word) = (dir.display(), quoted(dir));
    let message = if cause.is_some_and(GitError::is_outside_repository) {
        format!(
            "{shown} is not a git repository, nor inside one. Set cwd to your checkout, or make \
             one: git -C {word} init"
        )
    } else if said("not a git repository") || said("gitfile") {
        format!(
            "{shown} is not a git repository any more: its .git file names a git folder that is \
             missing. If this is a worktree and its repository was moved, run this in the \
             repository: git worktree repair {word}"
        )
    } else if said("must be run in a work tree") || said("cannot use bare repository") {
        format!(
            "{shown} is a bare repository or a git folder, and has no files to work on. Set cwd \
             to a checkout; `git worktree add` makes one from a bare repository."
        )
    } else if let Some(root) = foreign_root {
        format!(
            "The repository at {root} belongs to another user, so git won't work in it (\"dubious \
             ownership\"). Run as its owner or, if you trust it: \
             git config --global --add safe.directory {}",
            shell::quote_if_needed(root)
        )
    } else if said("repository extension") || said("Expected git repo version") {
        format!(
            "The repository at {shown} was made by a newer git than the one on PATH. Upgrade \
             git.\n{error}"
        )
    } else {
        return error.context(ErrorKind::Worktree, format!("Cannot open a repository at {shown}"));
    };
    Error { cause: error.cause, ..Error::worktree(message) }
}
