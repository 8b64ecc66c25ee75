//! `interactive()`: one iteration, with the agent's own interface on the user's terminal.

use super::caller::{Caller, RunContext};
use super::options::{PromptOptions, WorktreeOptions};
use super::pipeline;
use super::reporting::{self, Logging};
use super::result::{InteractiveResult, RunFailure};
use super::scope::{Progress, Reuse, RunScope};
use super::setup::branches::BranchPlan;
use super::setup::prompt::LoadedPrompt;
use super::setup::sandbox::SandboxSpec;
use super::task::{InteractiveAgent, Task};
use crate::events::EventKind;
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
    let mut prompt = LoadedPrompt::for_interactive(caller, prompt).await?;
    let env = prompt.sandbox_env(&caller.host, &dir, &provider).await?;
    let branches = BranchPlan::resolve(caller, dir, &worktree, prompt.name.as_deref()).await?;
    prompt.ask_for_missing_args(caller, terminal).await?;
    let spec = SandboxSpec::new(provider, env, worktree.setup.clone());
    // A user at the keyboard doesn't queue behind unattended runs.
    let reuse = Reuse::Nothing(WorktreeOptions { max_parallel: None, ..worktree });
    interactive_in(caller, RunScope::new(branches, spec, reuse), &prompt, terminal).await
}

/// The part of `interactive()` that the handles share.
pub(super) async fn interactive_in(
    caller: &Caller,
    mut scope: RunScope,
    prompt: &LoadedPrompt,
    terminal: &Terminal,
) -> Result<InteractiveResult, RunFailure> {
    scope.spec.interactive = true;
    let (run, report) = &scope.open(caller, prompt, &Logging::default()).await?;
    let context = RunContext { caller, report };
    let show_summary = !matches!(scope.reuse, Reuse::Sandbox(..));
    reporting::start_interactive(caller, report, run, show_summary);

    let mut agent = InteractiveAgent { agent: &prompt.agent, terminal, exit_code: 0 };
    let mut progress = Progress::default();
    let outcome = Box::pin(async {
        let prompt = &prompt.render(&scope.branches, report)?;
        let task = Task::Interactive { agent: &mut agent, prompt };
        pipeline::run_iteration(context, &scope, &mut progress, task).await
    });
    let outcome = outcome.await.map_err(|error| context.explain(error));
    let git = pipeline::finish(scope, progress, outcome.as_ref().err(), report).await;

    let exit_code = agent.exit_code;
    if outcome.is_ok() {
        let (branch, commits) = (git.branch.clone(), git.commits.len());
        report.emit(EventKind::InteractiveEnded { branch, commits, exit_code });
    }
    report.end(outcome.as_ref().err()).await;
    match outcome {
        Ok(()) => Ok(InteractiveResult { git, exit_code }),
        Err(error) => Err(RunFailure::new(error, git.into())),
    }
}
