//! The steps of an iteration, in order: worktree, sandbox, hooks, agent, check, land, clean up.
//!
//! Every entry point is made of these steps. They differ only in what they [reuse](Reuse).

use super::caller::RunContext;
use super::iteration::Iteration;
use super::land::{Merges, land};
use super::result::GitOutcome;
use super::scope::{Reuse, RunScope};
use super::setup::{self, ActiveSandbox, PRESERVED};
use super::task::Task;
use super::verify::Verifier;
use crate::cancel::{self, Cancel};
use crate::error::{Error, Result};
use crate::events::{EventKind, Reporter};

/// Runs one iteration. However it ends, the agent has stopped and its work has been synced out.
/// A failure ends the run, and [`finish`] releases whatever `scope` still holds.
pub async fn run_iteration(
    context: RunContext<'_>,
    scope: &mut RunScope,
    mut task: Task<'_, '_>,
) -> Result<()> {
    cancel::check(context.cancel)?;
    scope.iterations += 1;
    let (report, spec, is_fresh) = (context.report, &scope.spec, scope.reuse == Reuse::Nothing);

    // 1. Worktree.
    let tree = scope.tree.get_or_try_init(|| Box::pin(scope.open_worktree(context))).await?;
    if is_fresh {
        Box::pin(setup::prepare_worktree(context, tree, &tree.copied_paths, &spec.hooks)).await?;
    }

    // 2. Sandbox, and 3. hooks. The log shows them as one step.
    let set_up = Box::pin(async {
        let start = || ActiveSandbox::start(context, tree, spec);
        let sandbox = scope.sandbox.get_or_try_init(start).await?;
        let hooks = Box::pin(setup::prepare_sandbox(context, tree, sandbox, spec));
        sandbox.reporting(report, hooks).await.map(|()| sandbox)
    });
    let hooks = spec.hooks.ready_commands();
    let sandbox = report.detailed_task("Setting up sandbox", set_up, |_| hooks).await?;

    // 4. Agent.
    let iteration = &Iteration::begin(context, spec, tree, sandbox).await?;
    if scope.reuse == Reuse::Sandbox && scope.iterations == 1 {
        // What a handle spent before this run is not the run's.
        iteration.agent_sandbox().meter.inspect(|meter| meter.reset());
    }
    let _limit = task.limit_tokens(iteration);
    let mut outcome = sandbox.reporting(report, Box::pin(task.run(iteration))).await;

    // 5. Check, with repairs. The verifier itself merges the work that passes.
    let mut verified = None;
    if let Task::Unattended(agent, ..) = task
        && let options = agent.runner.options
        && (options.verify.is_some() || options.task.is_some())
    {
        let merges = verified.insert(Merges::default());
        if outcome.is_ok() {
            let check = Box::pin(Verifier { iteration, options }.run(agent, merges));
            outcome = sandbox.reporting(report, check).await;
            agent.runner.count_proxied(iteration.agent_sandbox());
        }
    }

    // 6. Land. A sandbox that served only this iteration stops meanwhile.
    let synced = Cancel::new();
    let landing = Box::pin(async {
        let outcome = sync_out(iteration, outcome).await;
        synced.cancel();
        let landed = land(iteration, outcome.is_ok(), verified, &mut scope.commits).await;
        outcome.and(landed)
    });
    if !is_fresh {
        // The sandbox and the worktree outlast the iteration.
        return landing.await;
    }
    let (outcome, ()) = tokio::join!(landing, sandbox.stop_during_sync(Some(&synced), report));

    // 7. Clean up.
    scope.sandbox.take();
    remove_worktree(scope, outcome.as_ref().err(), report).await;
    outcome
}

/// Runs even after a failure or an abort: the sandbox may have the only copy of the work.
async fn sync_out(iteration: &Iteration<'_>, outcome: Result<()>) -> Result<()> {
    iteration.report.emit(EventKind::LandingStarted);
    iteration.sync.first_error(outcome, iteration.sync.sync_out().await)
}

/// Removes the worktree, unless it holds work, a handle still uses it, or the run was aborted.
async fn remove_worktree(scope: &mut RunScope, failure: Option<&Error>, report: &Reporter) {
    let Some(tree) = scope.tree.take() else { return };
    let has_worktree = tree.worktree.is_some();
    let kept = tree.close(failure, report).await;
    if scope.reuse == Reuse::Nothing {
        if failure.is_some() && has_worktree && kept.is_none() {
            report.notice("Worktree removed (no uncommitted changes)");
        }
        scope.kept = kept;
    }
}

/// Releases what the run still holds, its locks last, and says where its work is.
pub async fn finish(mut scope: RunScope, failure: Option<&Error>, report: &Reporter) -> GitOutcome {
    if let Some(sandbox) = scope.sandbox.take().filter(|_| scope.reuse != Reuse::Sandbox) {
        sandbox.stop(report).await;
    }
    let handle_worktree_path =
        scope.tree.get().filter(|it| it.is_shared).map(|it| it.root().into());
    remove_worktree(&mut scope, failure, report).await;
    let (branches, is_fresh) = (&scope.branches, scope.reuse == Reuse::Nothing);
    match &scope.kept {
        Some(kept) if failure.is_none() && kept.reason.is_none() => {
            report.notice(&kept.notice("Run succeeded but worktree has uncommitted changes at"));
            branches.drop_temporary_branch(Some(&kept.checkout), report).await;
        }
        Some(kept) => report.notice(&kept.notice(PRESERVED)),
        None => {}
    }
    // A failed run's temporary branch is deleted only if all its commits have landed.
    let has_landed = branches.merges()
        && (failure.is_none() || (is_fresh && matches!(branches.branch_tip().await, Ok(None))));
    let branch = if has_landed { branches.origin.name() } else { &branches.branch }.into();
    let preserved_worktree_path = scope.kept.map(|kept| kept.path);
    GitOutcome { branch, commits: scope.commits, preserved_worktree_path, handle_worktree_path }
}
