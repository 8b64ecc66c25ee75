//! `run()`: iterations until the agent signals completion, then any corrections of its output.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::agent::fallback::AgentList;
use super::agent::{AgentRunner, IterationResult, RunTotals, sessions};
use super::caller::{Caller, RunContext};
use super::handover::Handovers;
use super::options::{BranchStrategy, LoopOptions, PromptOptions, WorktreeOptions};
use super::pull_request::{Publisher, Work, summary_of};
use super::reporting::UnqueuedRun;
use super::result::{PartialResult, RunFailure, RunResult};
use super::scope::{Reuse, RunScope};
use super::setup::{BranchPlan, LoadedPrompt, SandboxSpec, load_unattended};
use super::task::{Progress, Resume, Task, UnattendedAgent};
use super::{pipeline, reporting};
use crate::cancel::unless_cancelled;
use crate::error::{Error, Result};
use crate::events::{EventKind, Level, PullRequestLink, RunEnd};
use crate::forge::outage::OutageRetry;
use crate::git::TaskBranch;
use crate::prompt::Prompt;
use crate::prompt::output::OutputSpec;
use crate::sandbox::Provider;

/// Runs an agent unattended, in a new worktree and sandbox for each iteration.
pub async fn run(
    caller: &Caller,
    worktree: WorktreeOptions,
    provider: Provider,
    prompt: PromptOptions,
    options: LoopOptions,
) -> Result<RunResult, RunFailure> {
    worktree.validate(&provider)?;
    if worktree.strategy == BranchStrategy::Head && options.verify.is_some() {
        let why = "verify is not supported with the head branch strategy: the agent commits straight \
            to your branch, so nothing can be held back. Set branchStrategy to \"merge-to-head\".";
        return Err(Error::plain(why).into());
    }
    let dir = worktree.dir(&caller.host).await?;
    let is_parallel = worktree.max_parallel.is_some();
    let unqueued = UnqueuedRun::new(&prompt, &provider);
    let steps = async {
        let prompt =
            load_unattended(caller, prompt, &options, &provider, &dir, is_parallel).await?;
        let env = prompt.sandbox_env(&caller.host, &dir, &provider).await?;
        let name = prompt.name.as_deref();
        let branches = BranchPlan::resolve(caller, dir.clone(), &worktree, name).await;
        if let Err(error) = &branches {
            let report = caller.notice_reporter();
            reporting::log_refusal(caller, &report, &options.logging, error).await;
            report.end(Some(error), RunEnd::default()).await;
        }
        Ok((prompt, env, branches?))
    };
    let (prompt, env, branches) = unqueued.prepare(caller, &dir, steps).await?;
    let spec = SandboxSpec::new(provider, env, worktree.setup);
    run_in(caller, RunScope::new(branches, spec), &prompt, &options).await
}

/// The part of `run()` that the handles share.
pub(super) async fn run_in(
    caller: &Caller,
    mut scope: RunScope,
    prompt: &LoadedPrompt,
    options: &LoopOptions,
) -> Result<RunResult, RunFailure> {
    let (run, report) = reporting::enqueue(caller, &mut scope, prompt, &options.logging).await?;
    let (context, report) = (caller.context(&report), &report);
    let log_file_path = match reporting::start_run(caller, report, run, &scope, options).await {
        Ok(path) => path,
        Err(error) => return Err(reporting::end_unstarted(caller, report, error).await),
    };

    let (totals, progress, handovers) = Default::default();
    let agents = AgentList::new(&prompt.agent, options.fallback());
    let runner = AgentRunner { caller, agents, options, report, totals };
    let agent = UnattendedAgent { runner, progress, handovers };
    let mut run = RunLoop { context, scope, agent, pull_request: None };
    let outcome = Box::pin(run.run(prompt)).await.map_err(|error| context.explain(error));
    let git = pipeline::finish(run.scope, outcome.as_ref().err(), report).await;

    let (RunTotals { session, spent, .. }, pull_request) =
        (run.agent.runner.totals, run.pull_request);
    let Progress { iterations, completion_signal, stdout, last_answer, .. } = run.agent.progress;
    if outcome.is_ok() {
        let count = format!("{} iteration(s)", iterations.len());
        let (level, outcome) = match completion_signal {
            Some(_) => (Level::Success, format!("agent finished after {count}")),
            None => (Level::Warning, format!("reached {count} without completion signal")),
        };
        report.status(level, &format!("Run complete: {outcome}."));
    }
    for window in iterations.iter().filter_map(|iteration| iteration.context_window) {
        report.status(Level::Info, &format!("Context window: {window}"));
    }
    let (run_id, mut end) = (report.run_id(), git.run_end());
    (end.completion_signal, end.session_id) =
        (completion_signal.clone(), session.session_id.clone());
    let agents = Some(run.agent.handovers.work).filter(|work| !work.is_empty());
    end.agents.clone_from(&agents);
    report.end(outcome.as_ref().err(), end).await;

    let tags = match outcome {
        Ok(tags) => tags,
        Err(error) => {
            let IterationResult { session_id, session_file_path, .. } = session;
            let (iterations, spent, git) = (Some(iterations), Some(spent), git.into());
            let partial =
                PartialResult { iterations, session_id, session_file_path, spent, agents, ..git };
            return Err(RunFailure::of_run(run_id, error, partial));
        }
    };
    Ok(RunResult {
        run_id,
        git,
        spent,
        agents,
        iterations,
        completion_signal,
        stdout,
        log_file_path,
        pull_request,
        last_answer,
        tags,
    })
}

struct RunLoop<'a> {
    context: RunContext<'a>,
    scope: RunScope,
    agent: UnattendedAgent<'a>,
    pull_request: Option<PullRequestLink>,
}

impl RunLoop<'_> {
    /// Returns the output tags.
    async fn run(&mut self, prompt: &LoadedPrompt) -> Result<BTreeMap<String, String>> {
        let (report, options) = (self.context.report, self.agent.runner.options);
        if let Some(task) = &options.task {
            task.run_started(report.run_id()).await?;
        }
        let publisher = Box::pin(self.connect_forge(prompt)).await?;
        let (dir, provider) = (&self.scope.branches.repo.dir, &self.scope.spec.provider);
        let env_of = |agent| prompt.fallback_env(agent, self.context.host, dir, provider);
        let envs = try_join_all(options.fallback().iter().map(env_of)).await?;
        self.agent.handovers = Handovers::new(envs);
        let prompt = prompt.render(&self.scope.branches, report)?;
        let (session, fork) = (options.resume_session.as_deref(), options.fork_session);
        let follow_up = options.follow_up.as_deref();
        let resume = session.map(|session_id| Resume { session_id, fork, follow_up });

        let max = options.max_iterations;
        let has_signalled = |run: &Self| run.agent.progress.completion_signal.is_some();
        while !has_signalled(self) && (self.scope.iterations as f64) < max {
            self.iterate(&prompt, resume, false).await?;
        }
        if has_signalled(self) {
            let count = self.scope.iterations;
            let text = format!("Agent signaled completion after {count} iteration(s).");
            report.status(Level::Success, &text);
        } else {
            report.status(Level::Info, &format!("Reached max iterations ({max})."));
        }
        let tags = match &options.output {
            Some(output) => self.correct_output(output).await?,
            None => BTreeMap::new(),
        };
        if let Some(publisher) = &publisher {
            self.pull_request = Box::pin(self.open_pull_request(publisher)).await?;
        }
        Ok(tags)
    }

    /// Fails before any work if there is to be a pull request, and none could be opened.
    async fn connect_forge(&mut self, prompt: &LoadedPrompt) -> Result<Option<Publisher>> {
        let Some(options) = &self.agent.runner.options.pull_request else { return Ok(None) };
        let (RunContext { host, report, cancel }, plan) = (self.context, &self.scope.branches);
        let BranchStrategy::Branch { branch, base } = &plan.options.strategy else {
            let fix = r#"Set branchStrategy to { type: "branch", branch }."#;
            return Err(Error::plain(format!("pullRequest needs a named branch. {fix}")));
        };
        let usual_base =
            base.as_deref().filter(|it| *it != "HEAD").or(plan.origin.branch.as_deref());
        let publisher = Publisher::connect(&plan.repo, options, usual_base, report, cancel).await?;
        if publisher.base == *branch {
            return Err(Error::plain(format!(
                "'{branch}' can't be the base of its own pull request"
            )));
        }
        let SandboxSpec { env, provider, .. } = &mut self.scope.spec;
        prompt.withhold_forge_tokens(env, host, provider);
        Ok(Some(publisher))
    }

    async fn open_pull_request(&self, publisher: &Publisher) -> Result<Option<PullRequestLink>> {
        let (RunContext { report, cancel, .. }, plan) = (self.context, &self.scope.branches);
        let AgentRunner { agents, options, totals, .. } = &self.agent.runner;
        let retry = OutageRetry { report, cancel, has_connected: true };
        let branch = TaskBranch { repo: &plan.repo, name: &plan.branch };
        let commits = branch.commits_beyond(&[&publisher.fetch_base(retry).await?]).await?;
        let Some(tip) = branch.tip().await?.filter(|_| !commits.is_empty()) else {
            let (branch, base) = (&plan.branch, &publisher.base);
            report
                .notice(&format!("No pull request: '{branch}' has no commit that '{base}' lacks."));
            return Ok(None);
        };
        let work = Work {
            title: None,
            heading: None,
            summary: &summary_of(&self.agent.progress.last_answer, &options.completion_signals),
            check: options.verify.as_ref().map(|it| &*it.command),
            was_reviewed: false,
            agent: &agents.current().name,
            spent: totals.spent,
        };
        let steps = async {
            publisher.push(&plan.branch, &tip, retry).await?;
            publisher.open(&plan.branch, &commits, &work, retry).await
        };
        let link = report.task("Opening a pull request", steps).await?.link();
        report.emit(EventKind::PullRequest(link.clone()));
        Ok(Some(link))
    }

    async fn iterate(
        &mut self,
        prompt: &Prompt,
        resume: Option<Resume<'_>>,
        is_correction: bool,
    ) -> Result<()> {
        let iteration = self.scope.iterations + 1;
        self.context.report.emit(EventKind::IterationStarted { iteration, is_correction });
        let task = Task::Unattended(&mut self.agent, prompt, resume);
        Box::pin(pipeline::run_iteration(self.context, &mut self.scope, task)).await
    }

    /// Resumes the agent until its output is valid, or the retries are spent.
    async fn correct_output(&mut self, output: &OutputSpec) -> Result<BTreeMap<String, String>> {
        let RunContext { report, cancel, .. } = self.context;
        let mut retries = output.max_retries;
        loop {
            let validation = output.shape.check(&self.agent.progress.raw_tags);
            let error = match unless_cancelled(cancel, validation).await? {
                Err(error) if retries > 0 => error,
                outcome => return outcome,
            };
            retries -= 1;
            let Some(prompt) = output.shape.correction(&error, retries) else { return Err(error) };
            let session_id = &match unless_cancelled(cancel, self.resumable_session()).await? {
                Ok(id) => id,
                Err(why) => {
                    report.notice(&format!("output.maxRetries can't be used: {why}"));
                    return Err(error);
                }
            };
            report.status(Level::Warning, &format!("{error}. Asking the agent to correct it."));
            if let Some(tag) = output.shape.single_tag() {
                self.agent.progress.raw_tags.remove(tag);
            }
            let resume = Resume::of(session_id);
            self.iterate(&Prompt::literal(prompt), Some(resume), true).await?;
        }
    }

    /// The latest session, or why the agent can't resume it.
    async fn resumable_session(&self) -> Result<String, &'static str> {
        let (agent, host) = (self.agent.runner.agents.current(), self.context.host);
        self.agent
            .runner
            .totals
            .session
            .session_id
            .as_ref()
            .ok_or("the agent named no session.")?;
        let id = self.agent.progress.resumable_session.clone();
        let id = id.ok_or("the agent can't resume its session.")?;
        let went_with_sandbox = self.scope.reuse == Reuse::Nothing
            && self.scope.spec.provider.capabilities().has_own_home
            && !agent.capture_sessions;
        let dir = &self.scope.branches.repo.dir;
        if went_with_sandbox && !sessions::is_on_host(host, agent, dir, &id).await {
            return Err("the session is not on the host. Set captureSessions to true.");
        }
        Ok(id)
    }
}
