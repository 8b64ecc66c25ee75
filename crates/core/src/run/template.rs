//! Options that are loaded once, and then run for each task of a backlog.

use std::sync::Arc;

use super::agent::{Budget, sessions};
use super::caller::Caller;
use super::options::{BranchStrategy, LoopOptions, PromptOptions, TaskProgress, WorktreeOptions};
use super::result::{RunFailure, RunResult};
use super::scope::RunScope;
use super::setup::{BranchPlan, LoadedPrompt, SandboxSpec, load_unattended};
use super::unattended::run_in;
use crate::error::Result;
use crate::events::EventListener;
use crate::git::{Head, Repo};
use crate::process::Env;
use crate::prompt::PromptArgs;
use crate::sandbox::Provider;

/// Work that lands meanwhile can't change its prompt or its variables.
pub struct RunTemplate {
    repo: Arc<Repo>,
    worktree: WorktreeOptions,
    provider: Provider,
    env: Env,
    pub prompt: LoadedPrompt,
    pub options: LoopOptions,
}

/// What is particular to one run.
pub struct TaskRun {
    pub id: String,
    pub name: String,
    pub branch: String,
    /// The target, and the commit of it that the work began at.
    pub origin: Head,
    /// Whether finished work is merged into the target.
    pub lands: bool,
    /// Whether `verify` applies. It doesn't before a review.
    pub is_checked: bool,
    pub args: PromptArgs,
    /// Text that follows the prompt.
    pub appendix: String,
    /// A session, and the prompt to resume it with if it still exists.
    pub resume: Option<(String, String)>,
    pub budget: Budget,
    pub progress: Arc<dyn TaskProgress>,
    pub listener: Arc<dyn EventListener>,
}

impl RunTemplate {
    pub async fn load(
        caller: &Caller,
        repo: &Arc<Repo>,
        (worktree, provider): (WorktreeOptions, Provider),
        (prompt, options): (PromptOptions, LoopOptions),
    ) -> Result<Self> {
        let prompt = load_unattended(caller, prompt, &options, &provider, &repo.dir, false).await?;
        let env = prompt.sandbox_env(&caller.host, &repo.dir, &provider).await?;
        Ok(Self { repo: Arc::clone(repo), worktree, provider, env, prompt, options })
    }

    pub async fn run(&self, caller: &Caller, run: TaskRun) -> Result<RunResult, RunFailure> {
        let TaskRun { branch, origin, budget, .. } = run;
        let mut options = LoopOptions { budget, task: Some(run.progress), ..self.options.clone() };
        options.verify.take_if(|_| !run.is_checked);
        let mut prompt = self.prompt.for_task(run.args, run.appendix);
        if let Some((session, text)) = run.resume {
            let resuming = LoopOptions {
                resume_session: Some(session),
                max_iterations: 1.0,
                ..options.clone()
            };
            let (host, capabilities) = (&caller.host, self.provider.capabilities());
            if sessions::check_resumable(
                host,
                &prompt.agent,
                capabilities,
                &self.repo.dir,
                &resuming,
            )
            .await
            .is_ok()
            {
                options = resuming;
                // A fallback lacks the session, so it needs the whole prompt, shell blocks and all.
                match options.fallback() {
                    [] => prompt = prompt.replaced_by(text),
                    _ => options.follow_up = Some(text),
                }
            }
        }
        (prompt.name, prompt.task, prompt.listener) =
            (Some(run.name), Some(run.id), Some(run.listener));

        let strategy = match run.lands {
            true => BranchStrategy::MergeToHead,
            false => {
                BranchStrategy::Branch { branch: branch.clone(), base: Some(origin.commit.clone()) }
            }
        };
        let worktree = WorktreeOptions { strategy, ..self.worktree.clone() };
        let mut spec =
            SandboxSpec::new(self.provider.clone(), self.env.clone(), worktree.setup.clone());
        prompt.withhold_forge_tokens(&mut spec.env, &caller.host, &self.provider);
        let branches = BranchPlan::for_task(&self.repo, worktree, branch, origin).await?;
        Box::pin(run_in(caller, RunScope::new(branches, spec), &prompt, &options)).await
    }
}
