//! `RunEvent`: everything that happens in a run, as serialisable data.

use std::num::ParseIntError;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::secrets::Redactor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunEvent {
    pub run_id: RunId,
    pub time: Timestamp,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum EventKind {
    /// The run is waiting for a slot under `maxParallel`, or for its branch's lock.
    RunQueued(RunInfo),
    /// `max_iterations` is `None` for no limit, and `log` for the terminal.
    RunStarted { run: RunInfo, max_iterations: Option<usize>, log: Option<PathBuf> },
    /// Takes the place of `RunStarted` in `interactive()`.
    InteractiveStarted(RunInfo),
    /// Counted from 1. A correction only asks the agent to fix its structured output.
    IterationStarted { iteration: usize, is_correction: bool },
    /// A timed step, such as setting up the sandbox or merging.
    StepStarted { title: String },
    /// An aborted step has neither succeeded nor failed, and so has no such event.
    StepEnded { title: String, succeeded: bool, details: Vec<String>, duration_ms: u64 },
    /// The sandbox has started and its hooks have run.
    SandboxReady { worktree: PathBuf, sandbox_id: Option<String> },
    /// Once for each turn, retries and repairs included.
    AgentStarted,
    /// The agent is printing. At most one a second, even if none of its output is shown.
    AgentActive,
    /// Only for a turn that succeeded.
    AgentStopped,
    /// The run's totals so far, as far as the agent reports them.
    Usage { tokens: Option<f64>, cost_usd: Option<f64> },
    /// The wait ends with the next `AgentStarted`.
    WaitingToRetry { reason: RetryReason, until: Timestamp, duration_ms: u64 },
    /// The agent's own interface is about to take over the terminal.
    TerminalAttached,
    /// Verifying includes the wait in the merge queue, and any number of checks.
    VerifyStarted,
    /// `verify`'s command has run to its end.
    Checked { command: String, passed: bool },
    /// The iteration's work is over, and its commits are being synced out and merged.
    LandingStarted,
    /// The branch `target` has moved to `commit`.
    Landed { target: String, commit: String },
    /// Progress that only a person needs to read.
    Message { level: Level, text: String },
    /// A warning that the user must not miss, so it goes to stderr too.
    Notice { text: String },
    /// The result of an `interactive()` that did not fail.
    InteractiveEnded { branch: String, commits: usize, exit_code: i32 },
    /// Always the last event.
    RunEnded { error: Option<String>, was_aborted: bool },
    #[serde(untagged)]
    Stream(StreamEvent),
}

/// The agent's output, as `onAgentStreamEvent` gets it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum StreamEvent {
    /// A line of stdout, unparsed.
    Raw { line: String },
    /// A chunk of any size.
    Text { message: String },
    /// `formatted_args` is a summary for display, such as a command or a path.
    ToolCall { name: String, formatted_args: String },
}

/// What identifies a run to the user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    pub name: Option<String>,
    pub agent: String,
    pub branch: String,
    /// The provider's name.
    pub sandbox: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Info,
    Success,
    Warning,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RetryReason {
    UsageLimit,
    Overloaded,
}

/// Eight hex digits. It is `Copy`, so that an event costs no allocation of its own.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RunId(pub(super) u32);

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        format!("{:08x}", id.0)
    }
}

impl TryFrom<String> for RunId {
    type Error = ParseIntError;

    fn try_from(hex: String) -> Result<Self, ParseIntError> {
        u32::from_str_radix(&hex, 16).map(Self)
    }
}

impl RunInfo {
    /// The run's name, or else the agent's.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.agent)
    }
}

impl EventKind {
    /// Masks secrets in all text that is shown. Paths, ids and a queued run's branch stay intact,
    /// because `ps`, `stop` and `clean` act on them.
    pub(super) fn redact(&mut self, redactor: &Redactor) {
        let hide = |text: &mut String| {
            if let std::borrow::Cow::Owned(hidden) = redactor.redact(text) {
                *text = hidden;
            }
        };
        match self {
            Self::RunQueued(RunInfo { name, agent, sandbox, .. }) => {
                name.iter_mut().chain([agent, sandbox]).for_each(hide);
            }
            Self::RunStarted { run, .. } | Self::InteractiveStarted(run) => {
                let RunInfo { name, agent, branch, sandbox } = run;
                name.iter_mut().chain([agent, branch, sandbox]).for_each(hide);
            }
            Self::StepEnded { title, details, .. } => {
                details.iter_mut().chain([title]).for_each(hide);
            }
            Self::Stream(StreamEvent::ToolCall { name, formatted_args }) => {
                [name, formatted_args].into_iter().for_each(hide);
            }
            Self::RunEnded { error, .. } => error.iter_mut().for_each(hide),
            Self::Stream(StreamEvent::Raw { line: text } | StreamEvent::Text { message: text })
            | Self::StepStarted { title: text }
            | Self::Checked { command: text, .. }
            | Self::InteractiveEnded { branch: text, .. }
            | Self::Landed { target: text, .. }
            | Self::Message { text, .. }
            | Self::Notice { text } => hide(text),
            Self::IterationStarted { .. }
            | Self::SandboxReady { .. }
            | Self::AgentStarted
            | Self::AgentActive
            | Self::AgentStopped
            | Self::Usage { .. }
            | Self::WaitingToRetry { .. }
            | Self::TerminalAttached
            | Self::VerifyStarted
            | Self::LandingStarted => {}
        }
    }
}
