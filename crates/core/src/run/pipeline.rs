//! The steps of an iteration, in order: worktree, sandbox, hooks, agent, check, land, clean up.
//!
//! Every entry point is made of these steps. They differ only in what they [reuse](Reuse).

use super::caller::RunContext;
use super::iteration::Iteration;
use super::land::{self, MergeAction};
use super::options::{BranchStrategy, WorktreeOptions};
use super::result::GitOutcome;
use super::scope::{Progress, Reuse, RunScope};
use super::setup::prepare::{prepare_sandbox, prepare_worktree};
use super::setup::sandbox::{ActiveSandbox, SandboxSpec};
use super::setup::worktree::{KeptWorktree, OpenMode, WorkingTree};
use super::task::{Task, UnattendedAgent};
use super::verify::Verifier;
use crate::cancel;
use crate::error::{Error, Result};
use crate::events::{EventKind, Reporter};

/// Runs one iteration. However it ends, the agent has stopped and its work is on the host.
pub async fn run_iteration(
    context: RunContext<'_>,
    scope: &RunScope,
    progress: &mut Progress,
    task: Task<'_, '_>,
) -> Result<()> {
    let (report, spec) = (context.report, &scope.spec);
    cancel::check(&context.caller.cancel)?;
    progress.iterations += 1;

    match &scope.reuse {
        Reuse::Nothing(options) => {
            let mut tree = create_worktree(context, scope, options, progress).await?;
            // A worktree kept from the last iteration has its copies, perhaps edited.
            let copy = if progress.kept.is_some() { &[] } else { spec.worktree_copies() };
            let outcome = async {
                let sandbox = set_up(context, &mut tree, copy, spec).await?;
                let work = work(context, spec, &tree, &sandbox, task).await;
                let landing = async { land(work?, progress).await };
                tokio::join!(landing, sandbox.stop(report)).0
            };
            let outcome = outcome.await;
            progress.kept = remove_worktree(tree, outcome.as_ref().err(), report).await;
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
            land(work(context, spec, tree, sandbox, task).await?, progress).await
        }
        Reuse::Sandbox(tree, sandbox) => {
            let sandbox = reuse_sandbox(context, tree, sandbox, spec).await?;
            land(work(context, spec, tree, sandbox, task).await?, progress).await
        }
    }
}

// 1. Worktree

async fn create_worktree(
    context: RunContext<'_>,
    scope: &RunScope,
    options: &WorktreeOptions,
    progress: &Progress,
) -> Result<WorkingTree> {
    // One fetch from the remote is enough for a run.
    let follows_remote = scope.branches.follows_remote && progress.iterations == 1;
    let mode = OpenMode { has_branch_lock: true, follows_remote };
    let (report, cancel) = (context.report, &context.caller.cancel);
    let mut tree = WorkingTree::open(&scope.branches, options, mode, report, cancel).await?;
    tree.notify_at_exit();
    Ok(tree)
}

// 2. Sandbox, and 3. Hooks

/// Copies `copy` into a new worktree and runs its hooks, then starts a sandbox on it.
pub async fn set_up(
    context @ RunContext { caller, report }: RunContext<'_>,
    tree: &mut WorkingTree,
    copy: &[String],
    spec: &SandboxSpec,
) -> Result<ActiveSandbox> {
    prepare_worktree(tree, copy, &spec.hooks.worktree_ready, report, &caller.cancel).await?;
    start_sandbox(context, tree, spec).await
}

/// Starts a sandbox and runs the `onSandboxReady` hooks. A failure leaves nothing running.
async fn start_sandbox(
    context @ RunContext { caller, report }: RunContext<'_>,
    tree: &WorkingTree,
    spec: &SandboxSpec,
) -> Result<ActiveSandbox> {
    let start = Box::pin(async {
        let sandbox = ActiveSandbox::start(context, tree, spec).await?;
        if let Err(error) = prepare_sandbox(tree, &sandbox, spec, report, &caller.cancel).await {
            sandbox.stop(report).await;
            return Err(error);
        }
        Ok(sandbox)
    });
    report.detailed_task(SETUP_TITLE, start, |_| spec.hooks.sandbox_ready_commands()).await
}

/// Runs the `onSandboxReady` hooks again, in a sandbox that outlives the iteration.
async fn reuse_sandbox<'s>(
    RunContext { caller, report }: RunContext<'_>,
    tree: &WorkingTree,
    sandbox: &'s ActiveSandbox,
    spec: &SandboxSpec,
) -> Result<&'s ActiveSandbox> {
    let prepare = prepare_sandbox(tree, sandbox, spec, report, &caller.cancel);
    report.detailed_task(SETUP_TITLE, prepare, |()| spec.hooks.sandbox_ready_commands()).await?;
    Ok(sandbox)
}

const SETUP_TITLE: &str = "Setting up sandbox";

// 4. Agent

/// An iteration whose agent has stopped. Its commits are listed even if `outcome` is a failure.
struct Work<'a> {
    iteration: Iteration<'a>,
    outcome: Result<()>,
    action: MergeAction,
}

/// Runs the agent and the check, then syncs the work out of the sandbox.
async fn work<'a>(
    context: RunContext<'a>,
    spec: &'a SandboxSpec,
    tree: &'a WorkingTree,
    sandbox: &'a ActiveSandbox,
    task: Task<'_, '_>,
) -> Result<Work<'a>> {
    let iteration = Iteration::begin(context, spec, tree, sandbox).await?;
    let mut verifier = task.verify_options().map(|options| Verifier::new(options, &iteration));
    let outcome = Box::pin(async {
        match task {
            Task::Interactive { agent, prompt } => agent.run(&iteration, prompt).await,
            Task::Unattended { agent, prompt, resume } => {
                agent.run(&iteration, prompt, resume).await?;
                let Some(verifier) = &mut verifier else { return Ok(()) };
                check(&iteration, verifier, agent).await
            }
        }
    });
    let outcome = outcome.await;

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
    Ok(Work { iteration, outcome, action })
}

// 5. Check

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

// 6. Land

/// The agent's own failure outranks a failure to land.
async fn land(work: Work<'_>, progress: &mut Progress) -> Result<()> {
    let landed = Box::pin(land::land(&work.iteration, work.action, &mut progress.commits)).await;
    work.outcome.and(landed)
}

// 7. Clean up

/// Removes an iteration's own worktree, unless it holds work or the run was aborted.
async fn remove_worktree(
    tree: WorkingTree,
    failure: Option<&Error>,
    report: &Reporter,
) -> Option<KeptWorktree> {
    let has_worktree = tree.branches.strategy != BranchStrategy::Head;
    let kept = tree.close_after(failure, report).await;
    if failure.is_some() && has_worktree && kept.is_none() {
        report.notice("Worktree removed (no uncommitted changes)");
    }
    kept
}

/// Releases what the run still holds after its last iteration, and says where its work is.
pub async fn finish(
    scope: RunScope,
    progress: Progress,
    failure: Option<&Error>,
    report: &Reporter,
) -> GitOutcome {
    // The rest of `scope`, and so the branch lock, lives until this returns.
    let (is_handle, branches) = (scope.reuse.is_handle(), scope.branches);
    match scope.reuse {
        Reuse::Nothing(_) => {}
        Reuse::Worktree(tree, started) => {
            if let Some(sandbox) = started.get() {
                sandbox.stop(report).await;
            }
            tree.close_after(failure, report).await;
        }
        Reuse::Sandbox(tree, _) => drop(tree.close_after(failure, report).await),
    }
    match &progress.kept {
        Some(kept) if failure.is_none() && kept.reason.is_none() => {
            report.notice(&kept.notice("Run succeeded but worktree has uncommitted changes at"));
            branches.drop_temporary_branch(Some(&kept.checkout), report).await;
        }
        Some(kept) => report.notice(&kept.preserved_notice()),
        None => {}
    }
    // A failed run's temporary branch is deleted only if all its commits have landed.
    let has_landed =
        branches.merges() && (failure.is_none() || (!is_handle && branches.is_branch_gone().await));
    GitOutcome {
        branch: if has_landed { branches.origin.name() } else { &branches.branch }.into(),
        commits: progress.commits,
        preserved_worktree_path: progress.kept.map(|kept| kept.path),
    }
}
