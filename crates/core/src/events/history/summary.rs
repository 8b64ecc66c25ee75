//! What a run came to, computed from its events.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::FailureReason;
use crate::events::event::{Commit, EventKind, RunEnd, RunEvent, RunId, RunInfo, Target};
use crate::events::sanitize::truncated;
use crate::events::{AgentWork, Phase, PullRequestLink, Refusal, Usage, plural};

const MAX_REFUSALS: usize = 10;
const MAX_TITLE_CHARS: usize = 100;
const MAX_REASON_CHARS: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct RunSummary {
    #[cfg_attr(feature = "testing", ts(type = "string"))]
    pub id: RunId,
    pub name: Option<String>,
    /// The first line of the prompt.
    pub title: Option<String>,
    #[serde(default)]
    pub prompt_digest: String,
    /// The id of the backlog's task that it worked on.
    pub task: Option<String>,
    pub agent: String,
    /// With `retry.fallback`: what each agent did. Until the run ends, only who has taken over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<AgentWork>>,
    pub sandbox: String,
    pub outcome: Outcome,
    /// The start of the error, or why the run may be unfinished.
    pub reason: Option<String>,
    pub agent_failure: Option<FailureReason>,
    /// What a running run is doing.
    pub status: Option<Phase>,
    /// The branch that has the commits: the target, once they have landed.
    pub branch: String,
    /// The branch that the agent worked on.
    pub source_branch: String,
    pub target: Option<Target>,
    /// Where the branch was when an iteration began whose commits are not in `commits` yet.
    pub base: Option<String>,
    pub commits: Vec<Commit>,
    /// How many of `commits`, from the first, have landed.
    #[serde(default)]
    pub landed_commits: usize,
    pub pull_request: Option<PullRequestLink>,
    /// The first few connections that `egress` refused.
    #[serde(default)]
    pub refused: Vec<Refusal>,
    /// Whether the latest check passed.
    pub check_passed: Option<bool>,
    pub total_usage: Option<Usage>,
    pub cost_usd: Option<f64>,
    pub iterations: usize,
    pub max_iterations: Option<usize>,
    pub session_id: Option<String>,
    /// The run's worktree, or once it has ended, the one that was kept.
    pub worktree: Option<PathBuf>,
    /// The worktree of the handle that it ran on, which `close()` may have kept.
    pub handle_worktree: Option<PathBuf>,
    pub log: Option<PathBuf>,
    #[cfg_attr(feature = "testing", ts(type = "string"))]
    pub started_at: Timestamp,
    /// For a run that died, the time of its last event.
    #[cfg_attr(feature = "testing", ts(type = "string", optional))]
    pub ended_at: Option<Timestamp>,
    #[serde(skip)]
    has_landed: bool,
    /// Whether the current iteration has.
    #[serde(skip)]
    is_landing: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub enum Outcome {
    #[default]
    Running,
    /// It was merged into its target.
    Landed,
    /// It succeeded, with no merge.
    Finished,
    Failed,
    Stopped,
    /// Its process was killed.
    Died,
}

impl Outcome {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Landed => "landed",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Died => "died",
        }
    }
}

impl RunSummary {
    /// The run's name, or else its title or its agent's name.
    pub fn label(&self) -> &str {
        self.name.as_ref().or(self.title.as_ref()).unwrap_or(&self.agent)
    }

    /// Whether it got as far as working on its branch.
    pub fn has_started(&self) -> bool {
        self.iterations > 0 || self.worktree.is_some() || !self.commits.is_empty()
    }

    pub(super) fn apply(&mut self, event: &RunEvent) {
        self.status = Phase::of(&event.kind).or(self.status.take());
        match &event.kind {
            EventKind::RunQueued(run) => {
                let RunInfo { name, agent, branch, sandbox, target, prompt_digest, task } =
                    run.clone();
                (self.prompt_digest, self.task) = (prompt_digest, task);
                (self.id, self.started_at) = (event.run_id, event.time);
                (self.name, self.agent, self.sandbox, self.target) = (name, agent, sandbox, target);
                (self.source_branch, self.branch) = (branch.clone(), branch);
            }
            EventKind::RunStarted { max_iterations, log, .. } => {
                (self.max_iterations, self.log) = (*max_iterations, log.clone());
            }
            EventKind::IterationStarted { iteration, .. } => self.iterations = *iteration,
            EventKind::SandboxReady { worktree, commit, .. } => {
                self.worktree = self.target.as_ref().map(|_| worktree.clone());
                self.base = Some(commit.clone());
            }
            EventKind::Prompt { text } if self.title.is_none() => self.title = title_of(text),
            EventKind::Usage { total_usage, cost_usd } => {
                (self.total_usage, self.cost_usd) = (*total_usage, *cost_usd);
            }
            EventKind::HandedOver { from, to, reason } => {
                let work = |name: &String| AgentWork { name: name.clone(), ..AgentWork::default() };
                let agents = self.agents.get_or_insert_with(|| vec![work(from)]);
                agents.last_mut().into_iter().for_each(|last| last.stopped_by = *reason);
                agents.push(work(to));
            }
            EventKind::Checked { passed, .. } => self.check_passed = Some(*passed),
            EventKind::Landed { .. } => (self.has_landed, self.is_landing) = (true, true),
            EventKind::Refused(it)
                if self.refused.len() < MAX_REFUSALS && !self.refused.contains(it) =>
            {
                self.refused.push(it.clone())
            }
            EventKind::PullRequest(pull) => self.pull_request = Some(pull.clone()),
            EventKind::Committed { commits } => {
                self.commits.extend_from_slice(commits);
                self.base = None;
                if std::mem::take(&mut self.is_landing) {
                    self.landed_commits = self.commits.len();
                }
            }
            EventKind::RunEnded(end) => self.end(end, event.time),
            _ => {}
        }
    }

    fn end(&mut self, end: &RunEnd, time: Timestamp) {
        self.outcome = match &end.error {
            Some(_) if end.was_aborted => Outcome::Stopped,
            Some(_) => Outcome::Failed,
            None if self.has_landed => Outcome::Landed,
            None => Outcome::Finished,
        };
        if self.outcome == Outcome::Landed
            || (self.has_landed && self.landed_commits == self.commits.len())
        {
            let target = self.target.as_ref().and_then(|target| target.branch.as_deref());
            self.branch = target.unwrap_or("HEAD").into();
        }
        // A single iteration is often run with no thought of a signal.
        let is_unfinished = end.completion_signal.is_none() && self.max_iterations > Some(1);
        let unfinished = is_unfinished.then(|| {
            format!("No completion signal after {}", plural(self.iterations, "iteration"))
        });
        self.reason = end.error.as_ref().map(|it| truncated(it, MAX_REASON_CHARS)).or(unfinished);
        (self.agent_failure, self.session_id) = (end.agent_failure, end.session_id.clone());
        self.agents.clone_from(&end.agents);
        self.worktree.clone_from(&end.preserved_worktree_path);
        self.handle_worktree.clone_from(&end.handle_worktree_path);
        (self.status, self.ended_at) = (None, Some(time));
    }

    /// The summary of a run whose process is gone, and whose last event was at `time`.
    pub(super) fn died(self, time: Timestamp) -> Self {
        let phase = self.status.as_ref().map_or("queued", Phase::name);
        let reason = Some(format!("Its process was killed while the run was {phase}"));
        Self { outcome: Outcome::Died, reason, status: None, ended_at: Some(time), ..self }
    }
}

fn title_of(prompt: &str) -> Option<String> {
    let mut lines = prompt.lines().map(|line| line.trim_start_matches('#').trim());
    let line = lines.find(|line| line.contains(char::is_alphanumeric))?;
    Some(truncated(line, MAX_TITLE_CHARS))
}
