//! Where one call's agent works, and what is made anew for each round of it.
//!
//! | Venue        | Worktree      | Sandbox       | Ready hooks |
//! |--------------|---------------|---------------|-------------|
//! | `fresh`      | each round    | each round    | each round  |
//! | `in_worktree`| the handle's  | once per call | each round  |
//! | `in_sandbox` | the handle's  | the handle's  | none        |

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::land::{MergeAction, TargetMerges};
use super::options::BranchStrategy;
use super::roster::{Phase, Presence, RunStatus};
use super::setup::branches::BranchPlan;
use super::setup::prompt::LoadedPrompt;
use super::setup::sandbox::{ActiveSandbox, HostHookOrder, SandboxSpec};
use super::setup::worktree::{KeptWorktree, PRESERVED, WorkingTree};
use crate::cancel::{self, Cancel};
use crate::error::{Error, Result};
use crate::events::Reporter;
use crate::process::Env;
use crate::prompt::Prompt;
use crate::secrets;
use crate::state::Lock;

#[derive(Clone, Copy, PartialEq)]
enum Reuse {
    Fresh,
    InWorktree,
    InSandbox,
}

pub struct RunScope {
    pub site: BranchPlan,
    pub plan: SandboxSpec,
    tenure: Reuse,
    /// The agent's own variables, if the sandbox was started without them.
    agent_env: Env,
    max_parallel: Option<u32>,
    locks: Vec<Lock>,
    workspace: Option<WorkingTree>,
    station: Option<Arc<ActiveSandbox>>,
    commits: Vec<String>,
    kept: Option<KeptWorktree>,
}

/// One use of the agent, between [`RunScope::begin`] and [`RunScope::end`].
pub struct Iteration {
    pub sandbox: Arc<ActiveSandbox>,
    pub agent_env: Env,
    /// Read after the hooks, so that their commits are not the agent's.
    pub base: String,
    pub started: SystemTime,
}

#[derive(Debug, Clone, Serialize)]
pub struct Commit {
    sha: String,
}

/// What a call leaves behind, whether or not it succeeded.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GitOutcome {
    pub commits: Vec<Commit>,
    pub branch: String,
    pub preserved_worktree_path: Option<PathBuf>,
}

impl RunScope {
    pub fn fresh(site: BranchPlan, plan: SandboxSpec, max_parallel: Option<u32>) -> Self {
        Self {
            site,
            plan,
            tenure: Reuse::Fresh,
            agent_env: Env::new(),
            max_parallel,
            locks: Vec::new(),
            workspace: None,
            station: None,
            commits: Vec::new(),
            kept: None,
        }
    }

    pub async fn in_worktree(mut workspace: WorkingTree, plan: SandboxSpec) -> Result<Self> {
        workspace.site = workspace.site.revisit().await?;
        let fresh = Self::fresh(workspace.site.clone(), plan, None);
        Ok(Self { tenure: Reuse::InWorktree, workspace: Some(workspace), ..fresh })
    }

    pub async fn in_sandbox(
        workspace: WorkingTree,
        station: Arc<ActiveSandbox>,
        plan: SandboxSpec,
        agent_env: Env,
    ) -> Result<Self> {
        let venue = Self::in_worktree(workspace, plan).await?;
        Ok(Self { tenure: Reuse::InSandbox, station: Some(station), agent_env, ..venue })
    }

    /// Whether each round has a new sandbox.
    pub fn is_fresh(&self) -> bool {
        self.tenure == Reuse::Fresh
    }

    /// Lists the call among the repository's live runs.
    pub fn announce(&self, briefing: &LoadedPrompt, cancel: &Cancel) -> Presence {
        let card = RunStatus {
            name: briefing.name.as_deref().map(|name| secrets::redact(name).into_owned()),
            agent: briefing.agent.name.clone(),
            branch: self.site.branch.clone(),
            sandbox: self.plan.provider.name.clone(),
            ..RunStatus::default()
        };
        Presence::announce(&self.site.repo, card, cancel)
    }

    /// Waits for a place among parallel runs, then claims the branch.
    pub async fn claim(&mut self, holder: &str, cancel: &Cancel) -> Result<()> {
        if let Some(count) = self.max_parallel {
            self.locks.push(self.site.repo.locks.slot(count, cancel).await?);
        }
        // An open sandbox already holds it.
        if self.tenure != Reuse::InSandbox {
            self.locks.extend(self.site.lock_branch(&format!("the agent '{holder}'"))?);
        }
        Ok(())
    }

    pub async fn begin(
        &mut self,
        report: &Reporter,
        presence: &Presence,
        cancel: &Cancel,
    ) -> Result<Iteration> {
        cancel::check(cancel)?;
        presence.enter(Phase::Starting);
        let workspace = match &mut self.workspace {
            Some(workspace) => workspace,
            empty => {
                let workspace =
                    empty.insert(WorkingTree::open(&self.site, true, report, cancel).await?);
                // One trip to the remote is enough for a run.
                self.site.follows_remote = false;
                workspace.mention_at_exit();
                let hooks = &self.plan.setup.hooks.worktree_ready;
                // A worktree kept from the last round has its copies, perhaps edited.
                let copies = if self.kept.is_some() { &[] } else { self.plan.worktree_copies() };
                workspace.prepare(copies, hooks, report, cancel).await?;
                workspace
            }
        };
        let hooks = &self.plan.setup.hooks;
        let set_up = async {
            let station = match &mut self.station {
                Some(station) => station,
                empty => empty.insert(Arc::new(
                    ActiveSandbox::start(workspace, &self.plan, report, cancel).await?,
                )),
            };
            station
                .prepare(workspace, &self.plan, HostHookOrder::Concurrent, report, cancel)
                .await?;
            Ok(Arc::clone(station))
        };
        let commands = |_: &_| {
            let on_host = hooks.host_ready.iter().map(|hook| format!("[host] {}", hook.command));
            hooks.sandbox_ready.iter().map(|hook| hook.command.clone()).chain(on_host).collect()
        };
        let station = report.detailed_task("Setting up sandbox", set_up, commands).await?;
        presence.update(|card| {
            card.phase = Phase::Working;
            card.worktree = Some(workspace.root().into());
            card.sandbox_id.clone_from(&station.inner.info().id);
        });
        let (base, started) = (workspace.tip().await?, SystemTime::now());
        Ok(Iteration { sandbox: station, agent_env: self.agent_env.clone(), base, started })
    }

    /// The files of the round in progress.
    pub fn workspace(&self) -> Result<&WorkingTree> {
        self.workspace.as_ref().ok_or_else(|| Error::plain("no round is in progress"))
    }

    pub async fn sync_out(
        &self,
        round: &Iteration,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        round.sandbox.sync_out(self.workspace()?, report, cancel).await
    }

    /// Runs the prompt's commands, once the sandbox has the branches that it names.
    pub async fn expand(
        &self,
        round: &Iteration,
        prompt: &Prompt,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<String> {
        let station = &round.sandbox;
        if let Some(workspace) = &self.workspace {
            Box::pin(station.sync_refs(workspace, prompt, cancel)).await?;
        }
        prompt.expand(&*station.inner, &station.cwd, report, cancel).await
    }

    /// Lists the round's commits and, if it `worked` and was not `verified`, lands them.
    pub async fn end<T>(
        &mut self,
        round: Iteration,
        worked: Result<T>,
        verified: Option<TargetMerges>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<T> {
        let worked = match (worked, self.sync_out(&round, report, cancel).await) {
            (Err(first), Err(second)) => {
                report.notice(&second.message);
                Err(first)
            }
            (worked, synced) => synced.and(worked),
        };
        let finished = if self.is_fresh() { self.station.take() } else { None };
        let fate = match verified {
            Some(caught_up) => MergeAction::Verified(caught_up),
            None if worked.is_ok() => MergeAction::Merge,
            None => MergeAction::Stay,
        };
        let land = async {
            let Some(workspace) = &self.workspace else { return Ok(()) };
            workspace.land(&round.base, &fate, &mut self.commits, report, cancel).await
        };
        let (landed, ()) = tokio::join!(land, stop(finished, report));
        let value = worked?;
        landed?;
        if self.is_fresh()
            && let Some(workspace) = self.workspace.take()
        {
            self.kept = workspace.close(report).await;
        }
        Ok(value)
    }

    /// Cleans up after the last round, however it went.
    pub async fn finish(mut self, failure: Option<&Error>, report: &Reporter) -> GitOutcome {
        if self.tenure != Reuse::InSandbox {
            stop(self.station.take(), report).await;
        }
        let is_fresh = self.is_fresh();
        if let Some(workspace) = self.workspace.take() {
            let kept = if failure.is_some_and(Error::is_aborted) {
                workspace.abandon().await
            } else {
                workspace.close(report).await
            };
            if is_fresh {
                if kept.is_none() && self.site.strategy != BranchStrategy::Head {
                    report.notice("Worktree removed (no uncommitted changes)");
                }
                self.kept = kept;
            }
        }
        match (&self.kept, failure) {
            (Some(kept), Some(_)) => report.notice(&kept.notice(PRESERVED)),
            (Some(kept), None) if kept.reason.is_some() => report.notice(&kept.notice(PRESERVED)),
            (Some(kept), None) => {
                report
                    .notice(&kept.notice("Run succeeded but worktree has uncommitted changes at"));
                self.site.drop_temporary_branch(Some(&kept.checkout), report).await;
            }
            (None, _) => {}
        }
        // The branch that has the commits.
        let has_landed =
            self.site.merges() && (failure.is_none() || (is_fresh && !self.has_branch().await));
        let branch = if has_landed { self.site.origin.name() } else { &self.site.branch };
        GitOutcome {
            branch: branch.to_owned(),
            commits: self.commits.into_iter().map(|sha| Commit { sha }).collect(),
            preserved_worktree_path: self.kept.map(|kept| kept.path),
        }
    }

    async fn has_branch(&self) -> bool {
        let repo = &self.site.repo;
        let Ok(git) = repo.reader(&repo.checkout) else { return true };
        !matches!(git.tip(&self.site.branch).await, Ok(None))
    }
}

async fn stop(station: Option<Arc<ActiveSandbox>>, report: &Reporter) {
    if let Some(station) = station {
        station.stop(report).await;
    }
}
