//! The user's repository, as one call sees it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkout::Checkout;
use super::command::{ConfigEntry, Git, GitConfig, GitProgram, discover, drivers, overrides};
use super::query::worktrees;
use crate::cancel::{self, Cancel};
use crate::error::{AtPath, Error, Result};
use crate::process::{Host, os};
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
    trust_drivers: bool,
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
        [("name", &self.name), ("email", &self.email)]
            .into_iter()
            .filter_map(|(key, value)| Some((key, value.as_deref()?)))
    }
}

impl Repo {
    pub async fn open(host: Arc<Host>, dir: PathBuf, trust_drivers: bool) -> Result<Arc<Self>> {
        let real_dir = dunce::canonicalize(&dir).at("open", &dir)?;
        let program = GitProgram::find(&host, &real_dir)?;
        let checkout = discover::checkout_at(&program, &real_dir).await?;
        Ok(Arc::new(Self {
            prefix: real_dir.strip_prefix(&checkout.root).unwrap_or(Path::new("")).to_owned(),
            locks: Locks::new(checkout.state_dir().join("locks")),
            initial_config: GitConfig::read(&program, &checkout).await?,
            host,
            dir,
            checkout,
            program,
            trust_drivers,
        }))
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

    /// Git for reading refs and commits only. That runs no configured program, so the process that
    /// would read the configuration again is saved.
    pub fn reader(&self, checkout: &Checkout) -> Result<Git> {
        checkout.validate()?;
        Ok(self.git_with(checkout, self.initial_config.clone()))
    }

    pub(super) fn git_with(&self, checkout: &Checkout, config: GitConfig) -> Git {
        let roots = [self.checkout.root.as_path(), &checkout.root, &checkout.common_dir];
        let may_run = |entry: &ConfigEntry| {
            self.trust_drivers
                || (self.initial_config.contains(entry)
                    && drivers::is_self_contained(&entry.value, &roots, self.program.search_path()))
        };
        let program = self.program.pinned(checkout).with_config(overrides::of(&config, may_run));
        Git::new(program, checkout.clone(), config)
    }

    pub fn identity(&self) -> GitIdentity {
        let get = |key| self.initial_config.non_empty(key).map(str::to_owned);
        let autocrlf = get("core.autocrlf").filter(|_| os::USES_CRLF);
        GitIdentity { name: get("user.name"), email: get("user.email"), autocrlf }
    }

    /// The files that the repository's configuration includes.
    pub fn included_configs(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.initial_config.includes().map(|path| self.checkout.common_dir.join(path));
        paths.filter_map(|path| dunce::canonicalize(path).ok())
    }

    /// The default location of one of git's per-user files, such as `ignore`.
    pub(super) fn user_git_file(&self, name: &str) -> PathBuf {
        let xdg = self.host.var("XDG_CONFIG_HOME").map(PathBuf::from);
        xdg.unwrap_or_else(|| self.host.home().join(".config")).join("git").join(name)
    }

    /// Creates `.sandcastle/<name>`, hidden from the user's `git status`.
    pub fn sandcastle_dir(&self, name: &str) -> Result<PathBuf> {
        sandcastle_dir(&self.dir, name)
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

/// Like [`Repo::sandcastle_dir`], in a folder that need not be in a repository.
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
