//! A worktree that an agent returns to, perhaps days later, and that only `clean` removes.

use std::path::{Path, PathBuf};

use crate::error::{AtPath, Error, Result};
use crate::git::{Checkout, DialogueRecord};
use crate::process::shell;
use crate::run::Caller;
use crate::run::options::{BranchStrategy, SetupOptions, WorktreeOptions};
use crate::run::setup::branches::BranchPlan;
use crate::run::setup::worktree::WorkingTree;
use crate::run::sweep::{for_journal, sweep};
use crate::state::Journal;
use crate::state::Lock;
use crate::state::digest;

/// Dropping it leaves the worktree exactly as it is.
pub struct DialogueWorktree {
    pub(in crate::run) workspace: WorkingTree,
    /// Goes before the hold does, so that whoever finds one knows that its writer died.
    _journal: Journal,
    _hold: Option<Lock>,
}

/// Why a residence can't be entered.
pub enum DialogueOpenError {
    Missing(Error),
    InUse(Error),
    Invalid(Error),
}

impl From<Error> for DialogueOpenError {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl DialogueWorktree {
    /// With `known`, the worktree must still be there, and is never made anew.
    pub async fn open(
        caller: &Caller,
        repository: &Path,
        branch: &str,
        known: Option<&Path>,
        trust_drivers: bool,
    ) -> Result<Self, DialogueOpenError> {
        let place = WorktreeOptions {
            cwd: Some(repository.into()),
            strategy: BranchStrategy::Branch { branch: branch.into(), base: None },
            trust_drivers,
            submodules: false,
            max_parallel: None,
            setup: SetupOptions::default(),
        };
        let mut site = BranchPlan::open(caller, place.dir(&caller.host)?, &place, None).await?;
        site.follows_remote = false;
        let hold = site.lock_branch("a dialogue").map_err(DialogueOpenError::InUse)?;

        // The sweeper of a process that was killed may not have got to its agent yet.
        let name = format!("{}.v1", digest(branch));
        let file = site.repo.checkout.state_dir().join("journals").join(name);
        let left_running = std::fs::read_to_string(&file).ok();
        if let Some(list) = &left_running {
            sweep(&caller.host, list).await;
        }
        if let Some(path) = known {
            let checkout = check_known(&site, path).await?;
            if left_running.is_some() {
                // A git that was killed with it would block every commit from now on.
                std::fs::remove_file(checkout.git_dir.join("index.lock")).ok();
            }
        }
        let journal = Journal::open(&caller.host.cleanup, file, for_journal)?;
        let report = caller.silent_reporter();
        let workspace = WorkingTree::open(&site, true, &report, &caller.cancel).await?;
        Ok(Self { workspace, _journal: journal, _hold: hold })
    }

    /// Tells `clean` that the dialogue has begun a turn, and where its `checkpoint` is.
    pub fn record(&self, checkpoint: Option<PathBuf>) -> DialogueRecord {
        let site = &self.workspace.site;
        site.repo.record_dialogue(&site.branch, checkpoint)
    }

    pub fn path(&self) -> &Path {
        self.workspace.root()
    }
}

async fn check_known(site: &BranchPlan, path: &Path) -> Result<Checkout, DialogueOpenError> {
    let (branch, word) = (&site.branch, shell::quote_if_needed(&path.to_string_lossy()));
    if !path.try_exists().at("open", path)? {
        return Err(DialogueOpenError::Missing(Error::worktree(format!(
            "The worktree of '{branch}' is gone from {word}. Put it back, or carry on without its \
             uncommitted files: git -C {} worktree add --force {word} {branch}",
            shell::quote_if_needed(&site.repo.dir.to_string_lossy())
        ))));
    }
    let checkout = Checkout::linked(path, &site.repo.checkout.common_dir)?;
    let head = site.repo.reader(&checkout)?.head().await?;
    let is_rebasing = head.branch.is_none() && checkout.unfinished_operation().is_some();
    if head.branch.as_ref() == Some(branch) || is_rebasing {
        return Ok(checkout);
    }
    if site.origin.branch.as_ref() == Some(branch) {
        return Err(DialogueOpenError::InUse(Error::worktree(format!(
            "Branch '{branch}' is checked out in {}. Leave it there, then: git -C {word} switch {branch}",
            site.repo.dir.display()
        ))));
    }
    Err(DialogueOpenError::Invalid(Error::worktree(format!(
        "The worktree at {word} is no longer on '{branch}'. To carry on: git -C {word} switch {branch}"
    ))))
}
