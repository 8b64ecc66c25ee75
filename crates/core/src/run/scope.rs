//! What one run owns, and what it reuses from a handle.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::caller::RunContext;
use super::setup::{ActiveSandbox, BranchPlan, KeptWorktree, OpenMode, SandboxSpec, WorkingTree};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::events::Commit;
use crate::state::Lock;

/// What a run takes from a handle.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    /// `run()` and `interactive()`: each iteration makes a worktree and a sandbox.
    Nothing,
    /// The first iteration starts a sandbox for all of them.
    Worktree,
    Sandbox,
}

/// What a run works on, and what it has made so far. `pipeline::finish` releases it.
pub struct RunScope {
    pub branches: Arc<BranchPlan>,
    pub spec: SandboxSpec,
    pub reuse: Reuse,
    /// An iteration fills these two if they are empty.
    pub tree: OnceCell<WorkingTree>,
    pub sandbox: OnceCell<Arc<ActiveSandbox>>,
    /// How many iterations have begun.
    pub iterations: usize,
    pub commits: Vec<Commit>,
    /// The last iteration's own worktree, if it was not removed.
    pub kept: Option<KeptWorktree>,
    /// The `maxParallel` slot and the branch lock.
    locks: Vec<Lock>,
}

impl RunScope {
    pub fn new(branches: Arc<BranchPlan>, spec: SandboxSpec) -> Self {
        let reuse = Reuse::Nothing;
        let (tree, sandbox, commits, locks) = Default::default();
        Self { branches, spec, reuse, tree, sandbox, iterations: 0, commits, kept: None, locks }
    }

    /// For a call on a handle.
    pub fn reusing(tree: WorkingTree, open: Option<Arc<ActiveSandbox>>, spec: SandboxSpec) -> Self {
        let reuse = if open.is_some() { Reuse::Sandbox } else { Reuse::Worktree };
        let scope = Self::new(Arc::clone(&tree.branches), spec);
        Self { reuse, tree: tree.into(), sandbox: OnceCell::new_with(open), ..scope }
    }

    /// Waits for a slot among parallel runs, then locks the branch.
    pub async fn lock(&mut self, agent: &str, cancel: &Cancel) -> Result<()> {
        // A user at the keyboard doesn't queue behind unattended runs.
        let queues = self.reuse == Reuse::Nothing && !self.spec.interactive;
        if let Some(count) = self.branches.options.max_parallel.filter(|_| queues) {
            self.locks.push(self.branches.repo.locks.slot(count, cancel).await?);
        }
        // A sandbox handle has the branch lock for as long as it is open.
        if self.reuse != Reuse::Sandbox {
            self.locks.extend(self.branches.lock_branch(&format!("the agent '{agent}'"))?);
        }
        Ok(())
    }

    /// Opens an iteration's own worktree.
    pub async fn open_worktree(&self, context: RunContext<'_>) -> Result<WorkingTree> {
        // One fetch is enough for a run.
        let mode = OpenMode { has_branch_lock: true, may_fetch: self.iterations == 1 };
        let mut tree = WorkingTree::open(context, &self.branches, mode).await?;
        tree.notify_at_exit();
        // A kept worktree has its copies, perhaps edited.
        if self.kept.is_none() {
            tree.copied_paths = self.spec.worktree_copies().into();
        }
        Ok(tree)
    }
}
