//! What one run owns, and what it reuses from a handle.

use std::sync::{Arc, OnceLock};

use super::caller::Caller;
use super::options::WorktreeOptions;
use super::reporting::{self, Logging};
use super::result::Commit;
use super::setup::{
    ActiveSandbox, BranchPlan, KeptWorktree, LoadedPrompt, SandboxSpec, WorkingTree,
};
use crate::error::Result;
use crate::events::{Reporter, RunInfo};
use crate::state::Lock;

/// What a run's iterations share.
#[allow(clippy::large_enum_variant, reason = "a run has only one")]
pub enum Reuse {
    /// `run()` and `interactive()`: each iteration makes a worktree and a sandbox.
    Nothing(Arc<BranchPlan>, WorktreeOptions),
    /// A worktree handle's call: its first iteration starts the sandbox for all of them.
    Worktree(WorkingTree, OnceLock<ActiveSandbox>),
    /// A sandbox handle's call.
    Sandbox(WorkingTree, Arc<ActiveSandbox>),
}

/// What a run works on, and what it has made so far. `pipeline::finish` releases it.
pub struct RunScope {
    pub spec: SandboxSpec,
    pub reuse: Reuse,
    /// How many iterations have begun.
    pub iterations: usize,
    pub commits: Vec<Commit>,
    /// The last iteration's own worktree, if it was not removed.
    pub kept: Option<KeptWorktree>,
    /// The `maxParallel` slot and the branch lock.
    locks: Vec<Lock>,
}

impl RunScope {
    pub fn new(spec: SandboxSpec, reuse: Reuse) -> Self {
        Self { spec, reuse, iterations: 0, commits: Vec::new(), kept: None, locks: Vec::new() }
    }

    pub fn branches(&self) -> &Arc<BranchPlan> {
        match &self.reuse {
            Reuse::Nothing(branches, _) => branches,
            Reuse::Worktree(tree, _) | Reuse::Sandbox(tree, _) => &tree.branches,
        }
    }

    pub fn is_handle(&self) -> bool {
        !matches!(self.reuse, Reuse::Nothing(..))
    }

    /// Lists the run in `sandcastle ps`, and takes its locks.
    pub async fn open(
        &mut self,
        caller: &Caller,
        prompt: &LoadedPrompt,
        logging: &Logging,
    ) -> Result<(RunInfo, Reporter)> {
        let run = RunInfo {
            name: prompt.name.clone(),
            agent: prompt.agent.name.clone(),
            branch: self.branches().branch.clone(),
            sandbox: self.spec.provider.name.clone(),
        };
        let report = reporting::register(caller, &self.branches().repo, &run).await;
        if let Err(error) = self.lock(caller, run.label()).await {
            reporting::end_refused(caller, &report, logging, &error).await;
            return Err(caller.context(&report).explain(error));
        }
        Ok((run, report))
    }

    /// Waits for a slot among parallel runs, then locks the branch.
    async fn lock(&mut self, caller: &Caller, agent: &str) -> Result<()> {
        match &self.reuse {
            Reuse::Nothing(branches, WorktreeOptions { max_parallel: Some(count), .. }) => {
                self.locks.push(branches.repo.locks.slot(*count, &caller.cancel).await?);
            }
            // The handle has the branch lock for as long as it is open.
            Reuse::Sandbox(..) => return Ok(()),
            Reuse::Nothing(..) | Reuse::Worktree(..) => {}
        }
        self.locks.extend(self.branches().lock_branch(&format!("the agent '{agent}'"))?);
        Ok(())
    }
}
