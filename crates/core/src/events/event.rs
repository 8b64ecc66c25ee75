//! `RunEvent`: everything that happens in a run, as serialisable data.
//!
//! The history stores these and `onEvent` gets them, so a field can be added, with a default, but
//! not changed. The doc comments are also the public TypeScript types', through `npm run types`.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::usage::{Spend, Usage};
use crate::error::FailureReason;
use crate::secrets::Redactor;

/// Something that happened in a run. Secrets in it are masked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct RunEvent {
    #[serde(flatten)]
    pub kind: EventKind,
    #[cfg_attr(feature = "testing", ts(type = "string"))]
    pub run_id: RunId,
    /// In ISO 8601.
    #[cfg_attr(feature = "testing", ts(type = "string"))]
    pub time: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub enum EventKind {
    /// Always the first event. The run may now wait for a slot under `maxParallel`.
    RunQueued(RunInfo),
    RunStarted {
        run: RunInfo,
        /// Absent for no limit.
        max_iterations: Option<usize>,
        /// Absent when logging to stdout.
        log: Option<PathBuf>,
    },
    /// Takes the place of `RunStarted` in `interactive()`.
    InteractiveStarted(RunInfo),
    IterationStarted {
        /// From 1.
        iteration: usize,
        /// Whether the agent is only asked to correct its structured output.
        is_correction: bool,
    },
    /// A timed step, such as setting up the sandbox or merging.
    StepStarted { title: String },
    /// An aborted step has neither succeeded nor failed, and so has no such event.
    StepEnded { title: String, succeeded: bool, details: Vec<String>, duration_ms: u64 },
    /// The sandbox has started and its hooks have run.
    SandboxReady {
        worktree: PathBuf,
        sandbox_id: Option<String>,
        /// The branch's tip. Later commits are the agent's.
        commit: String,
    },
    /// What the agent is about to be given.
    Prompt { text: String },
    /// Once for each turn, retries and repairs included.
    AgentStarted,
    /// The agent is printing. At most one a second, even if none of its output is shown.
    #[cfg_attr(feature = "testing", ts(skip))]
    AgentActive,
    /// Only for a turn that succeeded.
    AgentStopped,
    /// The run's totals so far, as far as the agent reports them.
    Usage { total_usage: Option<Usage>, cost_usd: Option<f64> },
    /// A message from `sandcastle steer` or the dashboard.
    Steered { text: String, delivery: Delivery },
    /// The wait ends with the next `AgentStarted`.
    WaitingToRetry {
        reason: RetryReason,
        #[cfg_attr(feature = "testing", ts(type = "string"))]
        until: Timestamp,
        duration_ms: u64,
    },
    /// Under `retry.fallback`, another agent takes over. `reason` is absent if that one is available
    /// again, or if the other's key was refused.
    HandedOver { from: String, to: String, reason: Option<RetryReason> },
    /// The agent's own interface is about to take over the terminal.
    TerminalAttached,
    /// Verifying includes the wait in the merge queue, and any number of checks.
    VerifyStarted,
    /// `verify`'s command has run to its end.
    Checked {
        command: String,
        passed: bool,
        /// The last 100 lines or 8,000 bytes of its stdout and of its stderr.
        output: String,
    },
    /// The iteration's work is over, and its commits are being synced out and merged.
    LandingStarted,
    /// The branch `target` has moved to `commit`.
    Landed { target: String, commit: String },
    /// An iteration's own commits, whether or not they landed.
    Committed { commits: Vec<Commit> },
    /// `egress` has refused a connection. Each destination is reported once for each sandbox.
    Refused(Refusal),
    /// The run's branch has been pushed, and has this pull request.
    PullRequest(PullRequestLink),
    /// Progress that only a person needs to read.
    Message { level: Level, text: String },
    /// A warning that the user must not miss, so it goes to stderr too.
    Notice { text: String },
    /// The result of an `interactive()` that did not fail.
    InteractiveEnded { branch: String, commits: usize, exit_code: i32 },
    /// Always the last event.
    RunEnded(RunEnd),
    #[serde(untagged)]
    Stream(StreamEvent),
}

/// The agent's output, as `onAgentStreamEvent` gets it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "AgentOutputEvent"))]
pub enum StreamEvent {
    /// A line of stdout, unparsed.
    #[cfg_attr(feature = "testing", ts(skip))]
    Raw { line: String },
    /// A chunk of any size.
    Text { message: String },
    /// `formatted_args` is a summary for display, such as a command or a path.
    ToolCall { name: String, formatted_args: String },
}

/// What identifies a run to the user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct RunInfo {
    pub name: Option<String>,
    pub agent: String,
    /// The branch that the agent works on. Empty if the run failed before it had one.
    pub branch: String,
    /// The provider's name.
    pub sandbox: String,
    /// Absent if the agent works in the user's own checkout.
    pub target: Option<Target>,
    /// The same for runs that have the same `prompt`, `promptFile` and `promptArgs`.
    #[serde(default)]
    pub prompt_digest: String,
    /// The id of the backlog's task that the run works on.
    pub task: Option<String>,
}

/// The user's branch, as it was when a run began.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "RunTarget", optional_fields))]
pub struct Target {
    /// Absent on a detached HEAD.
    pub branch: Option<String>,
    pub commit: String,
}

/// How a run ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct RunEnd {
    /// Absent if the run succeeded.
    pub error: Option<String>,
    pub was_aborted: bool,
    /// Why the agent failed, if that is the error.
    pub agent_failure: Option<FailureReason>,
    pub completion_signal: Option<String>,
    /// The last session, for `resumeSession`.
    pub session_id: Option<String>,
    /// Set if the worktree was kept.
    pub preserved_worktree_path: Option<PathBuf>,
    /// Set if the run was on a handle, whose worktree outlives it.
    pub handle_worktree_path: Option<PathBuf>,
    /// Set for a run that has `retry.fallback`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<AgentWork>>,
}

/// What one agent did, until the run ended or another took over.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct AgentWork {
    pub name: String,
    /// Its index in `retry.fallback`. Absent for the run's own agent.
    pub fallback: Option<usize>,
    pub commits: Vec<Commit>,
    #[serde(flatten)]
    pub spent: Spend,
    /// Why it handed the task over.
    pub stopped_by: Option<RetryReason>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct PullRequestLink {
    pub number: u64,
    pub url: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("Sandcastle refused {destination}. To allow it, add {} to egress.allow", self.entries())]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "EgressRefusal"))]
pub struct Refusal {
    /// As `host:port`.
    pub destination: String,
    /// The entries that `egress.allow` lacks.
    pub allow: Vec<String>,
}

impl Refusal {
    fn entries(&self) -> String {
        Vec::from_iter(self.allow.iter().map(|entry| format!("{entry:?}"))).join(", ")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Commit {
    pub sha: String,
}

/// How a message reached an agent: `live`, as it worked; by stopping it, after which its session
/// was `resumed` or it was `restarted` afresh; or in the `prompt` of its next turn. A message is
/// `undelivered` if the run ended first.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "SteeringDelivery"))]
pub enum Delivery {
    Live,
    Resumed,
    Restarted,
    Prompt,
    Undelivered,
}

impl Delivery {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Live => "Sent live: the agent reads it when its current step ends",
            Self::Resumed => "The agent's session was resumed with the message",
            Self::Restarted => "The agent was started afresh, with the message after its prompt",
            Self::Prompt => "The message was added to the prompt of the agent's next turn",
            Self::Undelivered => "The run ended before its agent got the message",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "MessageLevel"))]
pub enum Level {
    Info,
    Success,
    Warning,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub enum RetryReason {
    UsageLimit,
    Overloaded,
}

impl RetryReason {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::UsageLimit => "usage-limit",
            Self::Overloaded => "overloaded",
        }
    }
}

/// Eight hex digits. It is `Copy`, so that an event costs no allocation of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RunId(pub(super) u32);

impl RunId {
    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4().as_fields().0)
    }

    pub fn parse(hex: &str) -> Option<Self> {
        let is_id = hex.len() == 8 && hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        u32::from_str_radix(hex, 16).ok().filter(|_| is_id).map(Self)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for RunId {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        Self::parse(&hex).ok_or("a run's id is eight hex digits")
    }
}

impl RunInfo {
    /// The run's name, or else the agent's.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.agent)
    }
}

impl From<Spend> for EventKind {
    fn from(Spend { usage: total_usage, usd: cost_usd }: Spend) -> Self {
        Self::Usage { total_usage, cost_usd }
    }
}

impl EventKind {
    /// Whether the history and `onEvent` get it. The others repeat what those have.
    pub(super) fn is_recorded(&self) -> bool {
        !matches!(self, Self::AgentActive | Self::Stream(StreamEvent::Raw { .. }))
    }

    pub(super) fn redact(&mut self, redactor: &Redactor) {
        self.edit_texts(|text| {
            if let Cow::Owned(hidden) = redactor.redact(text) {
                *text = hidden;
            }
        });
    }

    /// Edits all text that is only shown. Paths, ids and a queued run's branches stay intact,
    /// because `ps`, `stop`, `report` and `clean` act on them.
    pub(super) fn edit_texts(&mut self, edit: impl Fn(&mut String)) {
        match self {
            Self::RunQueued(RunInfo { name, agent, sandbox, .. }) => {
                name.iter_mut().chain([agent, sandbox]).for_each(edit);
            }
            Self::RunStarted { run, .. } | Self::InteractiveStarted(run) => {
                let RunInfo { name, agent, branch, sandbox, target, .. } = run;
                let target = target.iter_mut().flat_map(|target| &mut target.branch);
                name.iter_mut().chain([agent, branch, sandbox]).chain(target).for_each(edit);
            }
            Self::StepEnded { title, details, .. }
            | Self::Refused(Refusal { destination: title, allow: details }) => {
                details.iter_mut().chain([title]).for_each(edit);
            }
            Self::Stream(StreamEvent::ToolCall { name: first, formatted_args: second })
            | Self::HandedOver { from: first, to: second, .. }
            | Self::Checked { command: first, output: second, .. } => {
                [first, second].into_iter().for_each(edit);
            }
            Self::RunEnded(RunEnd { error, completion_signal, session_id, agents, .. }) => {
                let names = agents.iter_mut().flatten().map(|agent| &mut agent.name);
                [error, completion_signal, session_id]
                    .into_iter()
                    .flatten()
                    .chain(names)
                    .for_each(edit);
            }
            Self::Stream(StreamEvent::Raw { line: text } | StreamEvent::Text { message: text })
            | Self::StepStarted { title: text }
            | Self::Prompt { text }
            | Self::Steered { text, .. }
            | Self::InteractiveEnded { branch: text, .. }
            | Self::Landed { target: text, .. }
            | Self::PullRequest(PullRequestLink { url: text, .. })
            | Self::Message { text, .. }
            | Self::Notice { text } => edit(text),
            Self::IterationStarted { .. }
            | Self::SandboxReady { .. }
            | Self::AgentStarted
            | Self::AgentActive
            | Self::AgentStopped
            | Self::Usage { .. }
            | Self::WaitingToRetry { .. }
            | Self::TerminalAttached
            | Self::VerifyStarted
            | Self::LandingStarted
            | Self::Committed { .. } => {}
        }
    }
}
