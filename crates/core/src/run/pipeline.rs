//! The steps of an iteration, in order: worktree, sandbox, hooks, agent, check, land, clean up.
//!
//! Every entry point is made of these steps. They differ only in what they [reuse](Reuse).

use std::sync::Arc;

use super::caller::RunContext;
use super::iteration::Iteration;
use super::land::{self, MergeAction};
use super::result::{Commit, GitOutcome};
use super::scope::{Reuse, RunScope};
use super::setup::{
    self, ActiveSandbox, KeptWorktree, OpenMode, PRESERVED, SandboxSpec, WorkingTree,
};
use super::task::{Task, UnattendedAgent};
use super::verify::Verifier;
use crate::cancel;
use crate::error::{Error, Result};
use crate::events::{EventKind, Reporter};

const SETUP_TITLE: &str = "Setting up sandbox";

/// Runs one iteration. However it ends, the agent has stopped and its work has been synced out.
pub async fn run_iteration(
    context: RunContext<'_>,
    scope: &mut RunScope,
    task: Task<'_, '_>,
) -> Result<()> {
    cancel::check(context.cancel)?;
    scope.iterations += 1;
    let (spec, commits) = (&scope.spec, &mut scope.commits);

    match &scope.reuse {
        Reuse::Nothing(branches, options) => {
            // One fetch is enough for a run, and a kept worktree has its copies, perhaps edited.
            let follows_remote = branches.follows_remote && scope.iterations == 1;
            let copy = if scope.kept.is_some() { &[] } else { spec.worktree_copies() };
            let mode = OpenMode { has_branch_lock: true, follows_remote };

            let mut tree = WorkingTree::open(branches, options, mode, context).await?;
            tree.notify_at_exit();
            let steps = async {
                let sandbox = set_up(context, &mut tree, copy, spec).await?;
                let work = run_agent(context, spec, &tree, &sandbox, task).await;
                let landing = async { land(work?, commits).await };
                tokio::join!(landing, sandbox.stop(context.report)).0
            };
            let outcome = steps.await;
            scope.kept = remove_worktree(tree, outcome.as_ref().err(), context.report).await;
            outcome
        }
        Reuse::Worktree(tree, started) => {
            let sandbox = match started.get() {
                Some(sandbox) => reuse_sandbox(context, tree, sandbox, spec).await?,
                None => {
                    let sandbox = start_sandbox(context, tree, spec).await?;
                    started.get_or_init(|| sandbox)
                }
            };
            land(run_agent(context, spec, tree, sandbox, task).await?, commits).await
        }
        Reuse::Sandbox(tree, sandbox) => {
            let sandbox = reuse_sandbox(context, tree, sandbox, spec).await?;
            land(run_agent(context, spec, tree, sandbox, task).await?, commits).await
        }
    }
}

/// Copies `copy` into a new worktree and runs its hooks, then starts a sandbox on it.
pub async fn set_up(
    context: RunContext<'_>,
    tree: &mut WorkingTree,
    copy: &[String],
    spec: &SandboxSpec,
) -> Result<ActiveSandbox> {
    setup::prepare_worktree(context, tree, copy, &spec.hooks.worktree_ready).await?;
    start_sandbox(context, tree, spec).await
}

/// Starts a sandbox and runs the `onSandboxReady` hooks. A failure leaves nothing running.
async fn start_sandbox(
    context: RunContext<'_>,
    tree: &WorkingTree,
    spec: &SandboxSpec,
) -> Result<ActiveSandbox> {
    let start = Box::pin(async {
        let sandbox = ActiveSandbox::start(context, tree, spec).await?;
        if let Err(error) = setup::prepare_sandbox(context, tree, &sandbox, spec).await {
            sandbox.stop(context.report).await;
            return Err(error);
        }
        Ok(sandbox)
    });
    context.report.detailed_task(SETUP_TITLE, start, |_| spec.hooks.ready_commands()).await
}

/// Runs the `onSandboxReady` hooks again, in a sandbox that outlives the iteration.
async fn reuse_sandbox<'s>(
    context: RunContext<'_>,
    tree: &WorkingTree,
    sandbox: &'s ActiveSandbox,
    spec: &SandboxSpec,
) -> Result<&'s ActiveSandbox> {
    let prepare = setup::prepare_sandbox(context, tree, sandbox, spec);
    context.report.detailed_task(SETUP_TITLE, prepare, |()| spec.hooks.ready_commands()).await?;
    Ok(sandbox)
}

/// An iteration whose agent has stopped. Its commits are listed even if `outcome` is a failure.
struct AgentWork<'a> {
    iteration: Iteration<'a>,
    outcome: Result<()>,
    action: MergeAction,
}

/// Runs the agent and the check, then syncs the work out of the sandbox.
async fn run_agent<'a>(
    context: RunContext<'a>,
    spec: &'a SandboxSpec,
    tree: &'a WorkingTree,
    sandbox: &'a ActiveSandbox,
    task: Task<'_, '_>,
) -> Result<AgentWork<'a>> {
    let iteration = Iteration::begin(context, spec, tree, sandbox).await?;
    let mut verifier = task.verify_options().map(|options| Verifier::new(options, &iteration));
    let steps = Box::pin(async {
        match task {
            Task::Interactive(agent, prompt) => agent.run(&iteration, prompt).await,
            Task::Unattended(agent, prompt, resume) => {
                agent.run(&iteration, prompt, resume).await?;
                let Some(verifier) = &mut verifier else { return Ok(()) };
                check(&iteration, verifier, agent).await
            }
        }
    });
    let outcome = steps.await;

    // Even after a failure or an abort: the sandbox may have the only copy of the work.
    context.report.emit(EventKind::LandingStarted);
    let outcome = match (outcome, iteration.sync_out().await) {
        (Err(error), Err(sync_error)) => {
            context.report.notice(&sync_error.message);
            Err(error)
        }
        (outcome, synced) => outcome.and(synced),
    };
    let action = match verifier {
        Some(verifier) => MergeAction::Verified(verifier.merges),
        None if outcome.is_ok() => MergeAction::Merge,
        None => MergeAction::Skip,
    };
    Ok(AgentWork { iteration, outcome, action })
}

/// Has the agent repair its work until the verifier accepts it, or the repairs are spent.
async fn check(
    iteration: &Iteration<'_>,
    verifier: &mut Verifier<'_>,
    agent: &mut UnattendedAgent<'_>,
) -> Result<()> {
    while let Some(rejection) = verifier.verify().await? {
        let instructions = verifier.begin_repair(&rejection).await?;
        agent.repair(iteration, instructions).await?;
    }
    Ok(())
}

/// The agent's own failure outranks a failure to land.
async fn land(work: AgentWork<'_>, commits: &mut Vec<Commit>) -> Result<()> {
    let landed = Box::pin(land::land(&work.iteration, work.action, commits)).await;
    work.outcome.and(landed)
}

/// Removes an iteration's own worktree, unless it holds work or the run was aborted.
async fn remove_worktree(
    tree: WorkingTree,
    failure: Option<&Error>,
    report: &Reporter,
) -> Option<KeptWorktree> {
    let has_worktree = tree.worktree.is_some();
    let kept = tree.close(failure, report).await;
    if failure.is_some() && has_worktree && kept.is_none() {
        report.notice("Worktree removed (no uncommitted changes)");
    }
    kept
}

/// Releases what the run still holds after its last iteration, and says where its work is.
pub async fn finish(scope: RunScope, failure: Option<&Error>, report: &Reporter) -> GitOutcome {
    // The locks stay in `scope` until this returns.
    let (is_handle, branches) = (scope.is_handle(), Arc::clone(scope.branches()));
    if let Reuse::Worktree(_, started) = &scope.reuse
        && let Some(sandbox) = started.get()
    {
        sandbox.stop(report).await;
    }
    if let Reuse::Worktree(tree, _) | Reuse::Sandbox(tree, _) = scope.reuse {
        tree.close(failure, report).await;
    }
    match &scope.kept {
        Some(kept) if failure.is_none() && kept.reason.is_none() => {
            report.notice(&kept.notice("Run succeeded but worktree has uncommitted changes at"));
            branches.drop_temporary_branch(Some(&kept.checkout), report).await;
        }
        Some(kept) => report.notice(&kept.notice(PRESERVED)),
        None => {}
    }
    // A failed run's temporary branch is deleted only if all its commits have landed.
    let has_landed =
        branches.merges() && (failure.is_none() || (!is_handle && branches.is_branch_gone().await));
    GitOutcome {
        branch: if has_landed { branches.origin.name() } else { &branches.branch }.into(),
        commits: scope.commits,
        preserved_worktree_path: scope.kept.map(|kept| kept.path),
    }
}
