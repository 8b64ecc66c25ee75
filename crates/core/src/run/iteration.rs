//! An iteration in progress: what the agent, the check and the landing work on.

use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::agent::AgentSandbox;
use super::caller::RunContext;
use super::setup::{ActiveSandbox, SandboxSpec, WorkingTree};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::events::{EventKind, Reporter};
use crate::process::Env;
use crate::prompt::Prompt;
use crate::sandbox::egress::AgentEnv;
use crate::workspace::WorkspaceSync;

pub struct Iteration<'a> {
    pub tree: &'a WorkingTree,
    pub sandbox: &'a ActiveSandbox,
    /// The agent's own variables, if the sandbox was started without them.
    pub agent_env: Env,
    /// The branch's tip after the hooks, so that their commits are not counted as the agent's.
    pub base: String,
    pub started: SystemTime,
    pub report: &'a Reporter,
    pub cancel: &'a Cancel,
    pub sync: WorkspaceSync<'a>,
}

impl<'a> Iteration<'a> {
    /// Marks the end of set-up: whatever is committed from here on is the agent's.
    pub async fn begin(
        context @ RunContext { report, cancel, .. }: RunContext<'a>,
        spec: &'a SandboxSpec,
        tree: &'a WorkingTree,
        sandbox: &'a ActiveSandbox,
    ) -> Result<Self> {
        sandbox.has_had_agent.store(true, Ordering::Relaxed);
        let sandbox_id = sandbox.inner.info().id.clone();
        let (base, started) = (tree.tip().await?, SystemTime::now());
        let (worktree, commit) = (tree.root().into(), base.clone());
        report.emit(EventKind::SandboxReady { worktree, sandbox_id, commit });
        let agent = spec.agent.as_deref().unwrap_or_default();
        let agent_env =
            sandbox.admit(agent, &AgentEnv::of(&spec.agent_env), report, cancel).await?;
        let sync = sandbox.sync(context, tree);
        Ok(Self { tree, sandbox, agent_env, base, started, report, cancel, sync })
    }

    pub fn agent_sandbox(&self) -> AgentSandbox<'_> {
        let ActiveSandbox { inner, capabilities, cwd, egress, .. } = self.sandbox;
        let meter = egress.as_ref().map(|egress| &egress.proxy.meter);
        let (env, host_cwd) = (&self.agent_env, &self.tree.branches.repo.dir);
        AgentSandbox { inner, capabilities: *capabilities, cwd, env, host_cwd, meter }
    }

    /// Runs the prompt's shell blocks, once the sandbox has the branches that they name.
    pub async fn expand(&self, prompt: &Prompt) -> Result<String> {
        let ActiveSandbox { inner, cwd, workspace, .. } = self.sandbox;
        workspace.sync_refs(self.sync.context, &|name| prompt.mentions(name)).await?;
        prompt.expand(&**inner, cwd, self.report, self.cancel).await
    }
}
