//! `interactive()`: one iteration, with the agent's own interface on the user's terminal.

use super::caller::Caller;
use super::options::{Logging, PromptOptions, WorktreeOptions};
use super::reporting::UnqueuedRun;
use super::result::{InteractiveResult, RunFailure};
use super::scope::{Reuse, RunScope};
use super::setup::{BranchPlan, LoadedPrompt, SandboxSpec, load_interactive};
use super::task::{InteractiveAgent, Task};
use super::{pipeline, reporting};
use crate::events::{DisplayOptions, EventKind};
use crate::process::Terminal;
use crate::sandbox::Provider;

pub async fn interactive(
    caller: &Caller,
    worktree: WorktreeOptions,
    provider: Provider,
    prompt: PromptOptions,
    terminal: &Terminal,
) -> Result<InteractiveResult, RunFailure> {
    worktree.validate(&provider)?;
    let dir = worktree.dir(&caller.host).await?;
    let unqueued = UnqueuedRun::new(&prompt, &provider);
    let steps = async {
        let mut prompt = load_interactive(caller, prompt).await?;
        let env = prompt.sandbox_env(&caller.host, &dir, &provider).await?;
        let name = prompt.name.as_deref();
        let branches = BranchPlan::resolve(caller, dir.clone(), &worktree, name).await?;
        prompt.ask_for_args(caller, terminal).await?;
        Ok((prompt, env, branches))
    };
    let (prompt, env, branches) = unqueued.prepare(caller, &dir, steps).await?;
    let spec = SandboxSpec::new(provider, env, worktree.setup);
    interactive_in(caller, RunScope::new(branches, spec), &prompt, terminal).await
}

/// The part of `interactive()` that the handles share.
pub(super) async fn interactive_in(
    caller: &Caller,
    mut scope: RunScope,
    prompt: &LoadedPrompt,
    terminal: &Terminal,
) -> Result<InteractiveResult, RunFailure> {
    scope.spec.interactive = true;
    let (run, report) = reporting::enqueue(caller, &mut scope, prompt, &Logging::default()).await?;
    let (context, show_summary) = (caller.context(&report), scope.reuse != Reuse::Sandbox);
    report.show_on_terminal(&caller.host, DisplayOptions { verbose: false, show_summary });
    report.emit(EventKind::InteractiveStarted(run));

    let mut agent = InteractiveAgent { agent: &prompt.agent, terminal, exit_code: 0 };
    let steps = Box::pin(async {
        let prompt = &prompt.render(&scope.branches, &report)?;
        pipeline::run_iteration(context, &mut scope, Task::Interactive(&mut agent, prompt)).await
    });
    let outcome = steps.await.map_err(|error| context.explain(error));
    let git = pipeline::finish(scope, outcome.as_ref().err(), &report).await;

    let exit_code = agent.exit_code;
    if outcome.is_ok() {
        let (branch, commits) = (git.branch.clone(), git.commits.len());
        report.emit(EventKind::InteractiveEnded { branch, commits, exit_code });
    }
    report.end(outcome.as_ref().err(), git.run_end()).await;
    let run_id = report.run_id();
    match outcome {
        Ok(()) => Ok(InteractiveResult { run_id, git, exit_code }),
        Err(error) => Err(RunFailure::of_run(run_id, error, git.into())),
    }
}
