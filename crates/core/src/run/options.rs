//! The options of the entry points, in the groups that they share.

use std::path::PathBuf;
use std::sync::Arc;

use super::Observer;
use super::budget::Budget;
use super::retry::Retry;
use super::verify::Verify;
use crate::agent::Agent;
use crate::cancel::Limit;
use crate::error::{Error, Kind, Result};
use crate::process::{Env, Host};
use crate::prompt::Args;
use crate::prompt::output::OutputSpec;

pub const DEFAULT_SIGNAL: &str = "<promise>COMPLETE</promise>";
pub const DEFAULT_IDLE: Limit = Limit::seconds(600.0);
pub const DEFAULT_GRACE: Limit = Limit::seconds(60.0);
pub const DEFAULT_HOOK_LIMIT: Limit = Limit::seconds(60.0);

/// Which repository, on which branch, prepared how.
pub struct Placement {
    pub cwd: Option<PathBuf>,
    pub strategy: Strategy,
    pub trust_drivers: bool,
    pub submodules: bool,
    pub max_parallel: Option<u32>,
    pub setup: Setup,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Strategy {
    Head,
    MergeToHead,
    Branch { branch: String, base: Option<String> },
}

#[derive(Clone, Default)]
pub struct Setup {
    pub hooks: Hooks,
    pub copy: Vec<String>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Default)]
pub struct Hooks {
    pub worktree_ready: Vec<Hook>,
    pub host_ready: Vec<Hook>,
    pub sandbox_ready: Vec<Hook>,
}

#[derive(Clone)]
pub struct Hook {
    pub command: String,
    pub limit: Limit,
    pub sudo: bool,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub worktree_create: Limit,
    pub copy: Limit,
    pub git_setup: Limit,
    pub commit_collection: Limit,
    pub merge: Limit,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            worktree_create: Limit::seconds(300.0),
            copy: Limit::seconds(60.0),
            git_setup: Limit::seconds(10.0),
            commit_collection: Limit::seconds(30.0),
            merge: Limit::seconds(30.0),
        }
    }
}

/// Which agent, told what.
pub struct Brief {
    pub agent: Agent,
    pub name: Option<String>,
    pub prompt: Option<String>,
    pub prompt_file: Option<PathBuf>,
    pub prompt_args: Args,
    /// Whether `prompt` may follow `prompt_file`, as one task of many.
    pub may_combine: bool,
    pub env: Env,
}

/// How an unattended agent is run and watched.
pub struct Looping {
    /// A whole number, or infinity.
    pub max_iterations: f64,
    pub signals: Vec<String>,
    pub idle: Limit,
    pub grace: Limit,
    pub logging: Logging,
    pub resume: Option<String>,
    pub fork: bool,
    pub output: Option<OutputSpec>,
    pub verify: Option<Verify>,
    pub retry: Option<Retry>,
    pub budget: Budget,
}

impl Default for Looping {
    fn default() -> Self {
        Self {
            max_iterations: 1.0,
            signals: vec![DEFAULT_SIGNAL.into()],
            idle: DEFAULT_IDLE,
            grace: DEFAULT_GRACE,
            logging: Logging::default(),
            resume: None,
            fork: false,
            output: None,
            verify: None,
            retry: None,
            budget: Budget::default(),
        }
    }
}

#[derive(Default)]
pub struct Logging {
    pub target: LogTarget,
    pub verbose: bool,
    pub observer: Option<Arc<dyn Observer>>,
}

#[derive(Default)]
pub enum LogTarget {
    #[default]
    DefaultFile,
    File(PathBuf),
    Terminal,
}

impl Placement {
    /// `cwd`, resolved.
    pub(super) fn dir(&self, host: &Host) -> Result<PathBuf> {
        let dir = host.resolve(self.cwd.clone().unwrap_or_default());
        let problem = match std::fs::metadata(&dir) {
            Ok(meta) if meta.is_dir() => return Ok(dir),
            Ok(_) => "is not a directory",
            Err(_) => "does not exist",
        };
        let cwd = dir.to_string_lossy().into_owned();
        Err(Error::new(Kind::Cwd { cwd: cwd.clone() }, format!("cwd {problem}: {cwd}")))
    }
}

impl Looping {
    /// Refuses options that contradict each other or the agent.
    pub(super) fn check(&self, agent: &Agent) -> Result<()> {
        let (name, output) = (&agent.name, self.output.as_ref());
        let problem = if self.resume.is_some() && self.max_iterations > 1.0 {
            "resumeSession cannot be combined with maxIterations > 1: only one iteration can continue a session".into()
        } else if self.fork && self.resume.is_none() {
            "forkSession requires resumeSession, to name the session to fork".into()
        } else if self.fork && !agent.can_fork {
            return Err(crate::agent::cannot_fork(name));
        } else if output.is_some_and(|output| output.shape.single_tag().is_some())
            && self.max_iterations != 1.0
        {
            "output requires maxIterations to be 1; `output: { tags }` works with more".into()
        } else if output.is_some_and(|output| output.max_retries > 0) && agent.sessions.is_none() {
            format!(
                "output.maxRetries requires an agent provider that supports session resumption, and {name} does not"
            )
        } else {
            return self.budget.check_reported(agent);
        };
        Err(Error::plain(problem))
    }
}
