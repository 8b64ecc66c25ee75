//! Passing a task between a run's agent and its fallbacks, and recording which did what.

use futures_util::future::join_all;

use super::agent::{AgentOutcome, AgentRunner, AgentSandbox, RunStep, fallback};
use super::iteration::Iteration;
use crate::agent::AgentRequest;
use crate::error::Result;
use crate::events::{AgentWork, Commit, EventKind, RetryReason};
use crate::process::Env;
use crate::sandbox::egress::AgentEnv;

const TAKE_OVER: &str = "Another agent began this task here, and had to stop. Its commits and \
    uncommitted changes are in place: look at them with `git log` and `git status`, keep what is \
    right, and finish the task.";

#[derive(Default)]
pub struct Handovers {
    /// Each fallback's own variables, with their real values.
    own_envs: Vec<AgentEnv>,
    /// The same, for the current sandbox.
    envs: Vec<Env>,
    /// Empty for a run that has no fallback.
    pub work: Vec<AgentWork>,
}

impl Handovers {
    pub fn new(own_envs: Vec<AgentEnv>) -> Self {
        Self { own_envs, ..Self::default() }
    }

    /// Lets the fallbacks work in the iteration's sandbox and, the first time, checks that they can.
    pub async fn prepare(
        &mut self,
        runner: &AgentRunner<'_>,
        iteration: &Iteration<'_>,
    ) -> Result<()> {
        let Iteration { sandbox, report, cancel, .. } = iteration;
        let (agents, is_first) = (runner.options.fallback(), self.envs.is_empty());
        self.envs.clear();
        for (agent, own) in agents.iter().zip(&self.own_envs) {
            self.envs.push(sandbox.admit(&agent.name, own, report, cancel).await?);
        }
        let checks = agents.iter().zip(&self.envs).filter(|_| is_first).map(|(agent, env)| {
            fallback::check(agent, AgentSandbox { env, ..iteration.agent_sandbox() }, cancel)
        });
        join_all(checks).await.into_iter().collect()
    }

    /// The iteration's sandbox, for the runner's current agent.
    pub fn sandbox<'s>(
        &'s self,
        runner: &AgentRunner<'_>,
        iteration: &'s Iteration<'_>,
    ) -> AgentSandbox<'s> {
        let sandbox = iteration.agent_sandbox();
        let env = runner.agents.fallback_index().and_then(|at| self.envs.get(at));
        AgentSandbox { env: env.unwrap_or(sandbox.env), ..sandbox }
    }

    /// Runs `request`. `task` is the prompt for an agent that takes over, or `None` if none may.
    pub async fn run(
        &mut self,
        runner: &mut AgentRunner<'_>,
        iteration: &Iteration<'_>,
        mut request: AgentRequest,
        task: Option<&str>,
    ) -> Result<AgentOutcome> {
        let mut failures = 0;
        loop {
            let (sandbox, has_fallback) =
                (self.sandbox(runner, iteration), runner.agents.has_fallback());
            let before = if has_fallback { Some(iteration.tree.tip().await?) } else { None };
            let run = runner.run(sandbox, request, iteration.sync, &mut failures, task.is_some());
            let step = Box::pin(run).await;
            if let Some(before) = before {
                Box::pin(self.record(runner, iteration, &before)).await;
            }
            let (next, reason) = match step? {
                RunStep::Answered(outcome) => return Ok(*outcome),
                RunStep::HandOver { next, reason } => (next, reason),
            };
            self.hand_over(runner, next, reason);
            let prompt = format!("{}\n\n{TAKE_OVER}", task.unwrap_or_default().trim_end());
            request = AgentRequest::unattended(prompt);
        }
    }

    /// A new iteration goes back to the first agent whose limit has passed.
    pub fn choose_agent(&mut self, runner: &mut AgentRunner<'_>) {
        let first = runner.agents.first_available(jiff::Timestamp::now());
        if let Some(first) = first.filter(|first| *first != runner.agents.position()) {
            self.hand_over(runner, first, None);
        }
    }

    fn hand_over(
        &mut self,
        runner: &mut AgentRunner<'_>,
        next: usize,
        reason: Option<RetryReason>,
    ) {
        let from = runner.agents.current().name.clone();
        runner.agents.select(next);
        self.work.last_mut().into_iter().for_each(|work| work.stopped_by = reason);
        let to = runner.agents.current().name.clone();
        runner.report.emit(EventKind::HandedOver { from, to, reason });
    }

    /// Credits the current agent with what it has spent, and with the commits since `before`.
    async fn record(
        &mut self,
        runner: &mut AgentRunner<'_>,
        iteration: &Iteration<'_>,
        before: &str,
    ) {
        let fallback = runner.agents.fallback_index();
        if self.work.last().is_none_or(|last| last.fallback != fallback) {
            let name = runner.agents.current().name.clone();
            self.work.push(AgentWork { name, fallback, ..AgentWork::default() });
        }
        let Iteration { tree, sync, .. } = iteration;
        let list = async {
            sync.sync_out().await?;
            // A repair may merge the target. Under the head strategy, the target is the agent's branch.
            let target = match tree.branches.merges() {
                true => tree.branches.origin_tip().await?,
                false => before.into(),
            };
            tree.reader()?.commits(&tree.tip().await?, &[before, &target]).await
        };
        // The sync that ends the iteration reports whatever fails here.
        let commits = list.await.unwrap_or_default();
        if let Some(work) = self.work.last_mut() {
            work.commits.extend(commits.into_iter().map(|sha| Commit { sha }));
            work.spent = work.spent + std::mem::take(&mut runner.totals.uncredited);
        }
    }
}
