//! The user's repository: worktrees, locks and merging, behind a single gate to git.

#[path = "clean_checkout/changes.rs"]
mod aside;
#[path = "switch/backup.rs"]
mod backup;
#[path = "changes/scan.rs"]
mod changes;
mod checkout;
#[path = "clean_checkout/worktree.rs"]
mod clean_checkout;
#[path = "merge/merge_tree.rs"]
mod combine;
#[path = "command/config.rs"]
mod config;
#[path = "copy/copied.rs"]
mod copied;
#[path = "copy/copier.rs"]
mod copy;
#[path = "copy/planner.rs"]
mod copy_plan;
#[path = "copy/scan.rs"]
mod copy_scan;
mod dialogue;
#[path = "command/drivers.rs"]
mod drivers;
#[path = "copy/embedded_paths.rs"]
mod embedded_paths;
#[path = "switch/fast_forward.rs"]
mod fast_forward;
mod filters;
mod fingerprint;
#[path = "command/runner.rs"]
mod git;
mod gitlink;
#[path = "query/refs.rs"]
mod graph;
#[path = "clean_checkout/index_flags.rs"]
mod hidden;
#[path = "query/index.rs"]
mod index;
#[path = "command/discover.rs"]
mod layout;
#[path = "query/worktrees.rs"]
mod listing;
#[path = "worktree/locate.rs"]
mod locate;
#[path = "guard/tamper.rs"]
mod lookout;
#[path = "merge/land.rs"]
mod merge;
pub mod names;
#[path = "changes/keep_reason.rs"]
mod obstacle;
#[path = "command/overrides.rs"]
mod overrides;
#[path = "command/program.rs"]
mod program;
mod queue;
#[path = "merge/recovery.rs"]
mod recovery;
#[path = "query/reflog.rs"]
mod reflog;
#[path = "worktree/release.rs"]
mod release;
#[path = "worktree/leftovers.rs"]
mod remnants;
#[path = "merge/replay.rs"]
mod replay;
mod rescue;
mod sandbox_lease;
#[path = "worktree/save.rs"]
mod save;
#[path = "worktree/setup.rs"]
mod set_up;
mod staging;
#[path = "query/status.rs"]
mod status;
#[path = "clean_checkout/untracked_folders.rs"]
mod strays;
#[path = "worktree/submodules.rs"]
mod submodules;
#[path = "guard/snapshot.rs"]
mod survey;
#[path = "merge/target.rs"]
mod target;
#[path = "worktree/temporary_branch.rs"]
mod temporary;
#[path = "bundle/mod.rs"]
mod transfer;
mod trash;
mod unborn;
#[path = "changes/hidden_edits.rs"]
mod unlisted;
#[path = "worktree/remote.rs"]
mod upstream;
#[path = "worktree/open.rs"]
mod worktree;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use checkout::Checkout;
pub use clean_checkout::CleanCheckout;
pub use combine::MergeConflict;
pub use copied::CopiedFiles;
pub use copy::{check_copy_path, copy_failed};
pub use copy_plan::{CopyPlan, CopySource};
pub use dialogue::DialogueRecord;
pub use filters::{FilterAttributes, GitFilter};
pub use git::Git;
pub use graph::Head;
pub use lookout::TamperGuard;
pub use merge::{Merge, MergeResult};
pub use obstacle::KeepReason;
pub use program::git_version;
pub use release::ReleaseOutcome;
pub use remnants::{LeftoverWorktree, RemovalOptions, SkipReason, project_dir_of};
pub use sandbox_lease::{SandboxLease, process_tag};
pub use target::TargetBranch;
pub use transfer::{RefMap, SyncManifest, WorktreeState};
pub use worktree::{Worktree, WorktreeRequest};

use self::config::GitConfig;
use self::program::GitProgram;
use crate::error::{AtPath, Error, Result};
use crate::process::{Host, os};
use crate::state::atomic;
use crate::state::digest;
use crate::state::{Lock, Locks};

pub struct Repo {
    pub host: Arc<Host>,
    /// The caller's `cwd`, links and all. It holds `.sandcastle/`, and may be a subfolder.
    pub dir: PathBuf,
    /// The path of `dir` within the checkout.
    pub prefix: PathBuf,
    /// The user's own checkout.
    pub checkout: Checkout,
    pub locks: Locks,
    program: GitProgram,
    /// The configuration from before any agent ran.
    initial_config: GitConfig,
    trust_drivers: bool,
}

/// How commits made in a sandbox come to look like the user's own.
#[derive(Debug, Clone, Default)]
pub struct GitIdentity {
    pub name: Option<String>,
    pub email: Option<String>,
    /// `core.autocrlf`, on a host that checks files out with other line ends than a sandbox would.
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
        let checkout = program.discover(&real_dir).await?;
        checkout.validate()?;
        Ok(Arc::new(Self {
            prefix: real_dir.strip_prefix(&checkout.root).unwrap_or(Path::new("")).to_owned(),
            locks: Locks::new(checkout.state_dir().join("locks")),
            initial_config: program.config(&checkout).await?,
            host,
            dir,
            checkout,
            program,
            trust_drivers,
        }))
    }

    /// Git, in the user's checkout.
    pub async fn git(&self) -> Result<Git> {
        self.git_in(&self.checkout).await
    }

    /// Git in `checkout`, as it is now.
    pub async fn git_in(&self, checkout: &Checkout) -> Result<Git> {
        checkout.validate()?;
        Ok(self.git_with(checkout, self.program.config(checkout).await?))
    }

    /// Git for reading refs and commits, which runs nothing that the configuration names.
    pub fn reader(&self, checkout: &Checkout) -> Result<Git> {
        checkout.validate()?;
        Ok(self.git_with(checkout, self.initial_config.clone()))
    }

    fn git_with(&self, checkout: &Checkout, config: GitConfig) -> Git {
        let roots = [self.checkout.root.as_path(), &checkout.root, &checkout.common_dir];
        let overrides = config.overrides(|setting| {
            self.trust_drivers
                || (self.initial_config.contains(setting)
                    && drivers::is_self_contained(
                        &setting.value,
                        &roots,
                        self.program.search_path(),
                    ))
        });
        Git::new(&self.program, checkout, config, overrides)
    }

    pub fn identity(&self) -> GitIdentity {
        let get = |key| self.initial_config.get(key).filter(|v| !v.is_empty()).map(str::to_owned);
        let autocrlf = get("core.autocrlf").filter(|_| os::USES_CRLF);
        GitIdentity { name: get("user.name"), email: get("user.email"), autocrlf }
    }

    /// The files that the repository's configuration includes.
    pub fn included_configs(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.initial_config.includes().map(|path| self.checkout.common_dir.join(path));
        paths.filter_map(|path| dunce::canonicalize(path).ok())
    }

    /// Makes `.sandcastle/<name>`, hidden from the user's `git status`.
    pub fn sandcastle_dir(&self, name: &str) -> Result<PathBuf> {
        sandcastle_dir(&self.dir, name)
    }

    /// Claims `branch` until the lock is dropped. `holder` is shown to whoever is then refused.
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

    fn is_branch_locked(&self, branch: &str) -> bool {
        self.locks.is_held_exclusively(&branch_lock_name(branch))
    }
}

fn branch_lock_name(branch: &str) -> String {
    format!("branch-{}", digest(branch))
}

/// Like [`Repo::own_folder`], in a folder that need not be in a repository.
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
