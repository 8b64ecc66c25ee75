//! The options of the entry points, in the groups that they share.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::agent::{Budget, RetryPolicy};
use super::pull_request::PullRequestOptions;
use crate::agent::Agent;
use crate::cache::HookCache;
use crate::cancel::Timeout;
use crate::error::{Error, ErrorKind, Result};
use crate::events::{EventListener, RunId, StreamObserver};
use crate::process::{Env, Host};
use crate::prompt::output::OutputSpec;
use crate::prompt::{PromptArg, PromptArgs};
use crate::sandbox::Provider;
use crate::state::digest;
use crate::workspace;

pub const DEFAULT_COMPLETION_SIGNAL: &str = "<promise>COMPLETE</promise>";
/// With this, a task's agent says that it can't finish, even if it also mentions the signal.
pub const BLOCKED_SIGNAL: &str = "<promise>BLOCKED</promise>";
pub const DEFAULT_HOOK_TIMEOUT: Timeout = Timeout::seconds(60.0);
pub const DEFAULT_VERIFY_TIMEOUT: Timeout = Timeout::seconds(600.0);

/// Which repository an agent works in, on which branch, and how its worktree is prepared.
#[derive(Clone)]
pub struct WorktreeOptions {
    pub cwd: Option<PathBuf>,
    pub strategy: BranchStrategy,
    pub trust_drivers: bool,
    pub submodules: bool,
    pub max_parallel: Option<u32>,
    pub setup: SetupOptions,
}

impl WorktreeOptions {
    pub fn new(cwd: PathBuf, strategy: BranchStrategy) -> Self {
        let (cwd, setup) = (Some(cwd), SetupOptions::default());
        Self { cwd, strategy, trust_drivers: false, submodules: false, max_parallel: None, setup }
    }

    /// `cwd` as an absolute path, once it is known to be a folder.
    pub async fn dir(&self, host: &Host) -> Result<PathBuf> {
        let dir = host.resolve(self.cwd.clone().unwrap_or_default());
        let problem = match tokio::fs::metadata(&dir).await {
            Ok(metadata) if metadata.is_dir() => return Ok(dir),
            Ok(_) => "is not a directory",
            Err(_) => "does not exist",
        };
        let cwd = dir.to_string_lossy().into_owned();
        Err(Error::new(ErrorKind::Cwd { cwd: cwd.clone() }, format!("cwd {problem}: {cwd}")))
    }

    /// Refuses what can't work in the user's own checkout.
    pub(super) fn validate(&self, provider: &Provider) -> Result<()> {
        let problem = match self.strategy {
            BranchStrategy::Head if !workspace::shares_files(provider) => {
                "The head branch strategy is not supported with isolated providers. \
                 Use merge-to-head, which is their default, or a named branch."
            }
            BranchStrategy::Head if !self.setup.copy.is_empty() => {
                "copyToWorktree is not supported with head branch strategy: the agent already \
                 works in your checkout. Remove it, or set branchStrategy."
            }
            _ => return Ok(()),
        };
        Err(Error::plain(problem))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum BranchStrategy {
    /// The agent works in the user's own checkout.
    Head,
    /// The agent works on a temporary branch, which is merged into the user's.
    MergeToHead,
    /// The agent works on `branch`, which starts from `base` if it is new.
    Branch { branch: String, base: Option<String> },
}

impl BranchStrategy {
    /// Parallel runs and isolated sandboxes can't work in the user's own checkout.
    pub fn default_for(provider: &Provider, max_parallel: Option<u32>) -> Self {
        let needs_worktree = max_parallel.is_some() || !workspace::shares_files(provider);
        if needs_worktree { Self::MergeToHead } else { Self::Head }
    }
}

#[derive(Clone, Default)]
pub struct SetupOptions {
    pub hooks: Hooks,
    /// `copyToWorktree`.
    pub copy: Vec<String>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Default)]
pub struct Hooks {
    /// `host.onWorktreeReady`.
    pub worktree_ready: Vec<Hook>,
    /// `host.onSandboxReady`.
    pub host_ready: Vec<Hook>,
    /// `sandbox.onSandboxReady`.
    pub sandbox_ready: Vec<Hook>,
}

impl Hooks {
    /// The `onSandboxReady` commands of both sides, as the log lists them.
    pub(super) fn ready_commands(&self) -> Vec<String> {
        let on_host = self.host_ready.iter().map(|hook| format!("[host] {}", hook.command));
        self.sandbox_ready.iter().map(|hook| hook.command.clone()).chain(on_host).collect()
    }
}

#[derive(Clone)]
pub struct Hook {
    pub command: String,
    pub timeout: Timeout,
    pub sudo: bool,
    pub cache: Option<HookCache>,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub worktree_create: Timeout,
    pub copy: Timeout,
    pub git_setup: Timeout,
    pub commit_collection: Timeout,
    pub merge: Timeout,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            worktree_create: Timeout::seconds(300.0),
            copy: Timeout::seconds(60.0),
            git_setup: Timeout::seconds(10.0),
            commit_collection: Timeout::seconds(30.0),
            merge: Timeout::seconds(30.0),
        }
    }
}

/// Which agent runs, and what it is given.
pub struct PromptOptions {
    pub agent: Agent,
    pub name: Option<String>,
    pub prompt: Option<String>,
    pub prompt_file: Option<PathBuf>,
    pub prompt_args: PromptArgs,
    pub env: Env,
    /// `onEvent`.
    pub listener: Option<Arc<dyn EventListener>>,
}

impl PromptOptions {
    pub fn inline(agent: Agent, prompt: Option<String>) -> Self {
        let (prompt_args, env) = Default::default();
        Self { agent, name: None, prompt, prompt_file: None, prompt_args, env, listener: None }
    }

    /// Tells apart the tasks of runs that have the same name.
    pub(super) fn digest(&self) -> String {
        let args = self.prompt_args.iter().filter_map(|(key, value)| match value {
            PromptArg::Text(value) => Some((key, value)),
            PromptArg::Nullish(_) => None,
        });
        let parts = (&self.prompt, &self.prompt_file, Vec::from_iter(args));
        format!("{:.12}", digest(serde_json::to_vec(&parts).unwrap_or_default()))
    }
}

/// How an unattended agent is run and supervised.
#[derive(Clone)]
pub struct LoopOptions {
    /// A whole number, or infinity.
    pub max_iterations: f64,
    pub completion_signals: Vec<String>,
    pub idle_timeout: Timeout,
    /// How long an agent that has signalled completion may take to exit.
    pub completion_timeout: Timeout,
    pub logging: Logging,
    pub resume_session: Option<String>,
    pub fork_session: bool,
    /// What the resumed session is told. The prompt is then only for an agent that lacks the session.
    pub follow_up: Option<String>,
    pub output: Option<OutputSpec>,
    pub verify: Option<VerifyOptions>,
    pub retry: Option<RetryPolicy>,
    pub budget: Budget,
    pub pull_request: Option<PullRequestOptions>,
    /// Set for a backlog's run, whose work is checked and landed only once its agent has finished.
    pub task: Option<Arc<dyn TaskProgress>>,
}

impl Default for LoopOptions {
    fn default() -> Self {
        Self {
            max_iterations: 1.0,
            completion_signals: vec![DEFAULT_COMPLETION_SIGNAL.into()],
            idle_timeout: Timeout::seconds(600.0),
            completion_timeout: Timeout::seconds(60.0),
            logging: Logging::default(),
            resume_session: None,
            fork_session: false,
            follow_up: None,
            output: None,
            verify: None,
            retry: None,
            budget: Budget::default(),
            pull_request: None,
            task: None,
        }
    }
}

impl LoopOptions {
    pub fn fallback(&self) -> &[Agent] {
        self.retry.as_ref().map_or(&[], |retry| &retry.fallback)
    }

    /// Refuses options that contradict each other, the agent or a fallback.
    pub(super) fn validate(&self, agent: &Agent) -> Result<()> {
        let (name, output) = (&agent.name, self.output.as_ref());
        let has_single_tag = output.is_some_and(|output| output.shape.single_tag().is_some());
        let problem = if self.resume_session.is_some() && self.max_iterations > 1.0 {
            "resumeSession cannot be combined with maxIterations > 1: only one iteration can continue a session"
        } else if self.fork_session && self.resume_session.is_none() {
            "forkSession requires resumeSession, to name the session to fork"
        } else if self.fork_session && !agent.can_fork {
            return Err(crate::agent::fork_not_supported(name));
        } else if has_single_tag && self.max_iterations != 1.0 {
            "output requires maxIterations to be 1; `output: { tags }` works with more"
        } else {
            return [agent]
                .into_iter()
                .chain(self.fallback())
                .try_for_each(|it| self.check_fits(it));
        };
        Err(Error::plain(problem))
    }

    fn check_fits(&self, agent: &Agent) -> Result<()> {
        if self.output.as_ref().is_some_and(|it| it.max_retries > 0) && agent.sessions.is_none() {
            return Err(Error::plain(format!(
                "output.maxRetries requires an agent provider that supports session resumption, and {} does not",
                agent.name
            )));
        }
        self.budget.check_reported(agent)
    }
}

/// How a backlog follows a task's run, so that after a kill it repeats no finished work.
#[async_trait]
pub trait TaskProgress: Send + Sync {
    /// How many tasks the backlog works on at once.
    fn max_parallel(&self) -> u32;

    async fn run_started(&self, run: RunId) -> Result<()>;

    /// Whether the agent has finished, perhaps in an earlier run.
    fn is_agent_done(&self) -> bool;

    /// `answer` is the agent's last. If it `is_done`, its work is on the host.
    async fn agent_answered(&self, answer: &str, is_done: bool) -> Result<()>;

    /// The agent must do more, though it had finished.
    async fn repair_started(&self) -> Result<()>;

    /// The target is about to move to `commit`. An error prevents it.
    async fn before_landing(&self, commit: &str) -> Result<()>;

    /// A commit that the prompt names, which is not on the task's branch.
    fn needed_commit(&self) -> Option<String>;
}

#[derive(Clone, Default)]
pub struct Logging {
    pub target: LogTarget,
    pub verbose: bool,
    pub observer: Option<Arc<dyn StreamObserver>>,
}

#[derive(Clone, Default)]
pub enum LogTarget {
    #[default]
    DefaultFile,
    File(PathBuf),
    Terminal,
}

#[derive(Debug, Clone)]
pub struct VerifyOptions {
    pub command: String,
    pub timeout: Timeout,
    pub max_repairs: u32,
    /// Globs. The check must also pass with the target's version of these paths.
    pub protect: Vec<String>,
    /// How many checks may run at once in the merge queue.
    pub concurrency: Option<u32>,
}
