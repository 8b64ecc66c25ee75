//! The one error type. It crosses to JavaScript as tagged data, and the facade throws it.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Box<ErrorKind>,
    pub message: String,
    #[source]
    pub cause: Option<Cause>,
}

/// The kind of an error, and its data. From `Agent` on, each is thrown as the class `<kind>Error`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub enum ErrorKind {
    /// A plain `Error`: a bad option, or a failure that its caller has yet to classify.
    Plain,
    /// The step was cancelled. The facade throws the signal's reason instead.
    Aborted,
    /// An abort by `sandcastle stop`. The facade throws an `Error` named `AbortError`.
    Stopped,
    /// A JavaScript callback threw. The facade throws the same value, which is the cause.
    Thrown,
    /// An agent provider's method threw. The facade wraps the cause.
    Provider,
    /// An agent can't work in this sandbox, whatever its task.
    #[serde(rename = "Plain")]
    UnusableAgent,
    /// The agent's command failed, or reported an error.
    Agent {
        reason: FailureReason,
        /// When the usage limit ends, if the agent said.
        #[cfg_attr(feature = "testing", ts(type = "Date", optional))]
        resets_at: Option<jiff::Timestamp>,
        /// Whether the shell found no program to start.
        #[serde(skip)]
        is_missing: bool,
    },
    /// The agent printed nothing for too long.
    AgentIdleTimeout { timeout_ms: f64 },
    BudgetExceeded {
        /// Which limit of `budget` was crossed.
        unit: BudgetUnit,
        limit: f64,
        /// What the run had spent, in `unit`.
        spent: f64,
    },
    /// Listing an iteration's commits took too long.
    CommitCollectionTimeout { timeout_ms: f64 },
    /// A sandbox of any provider took too long to start.
    ContainerStartTimeout { timeout_ms: f64 },
    /// One of the `copyToWorktree` paths could not be copied.
    CopyToWorktree { path: String, stderr: String, exit_code: i32 },
    /// The `copyToWorktree` paths took too long to copy.
    CopyToWorktreeTimeout { timeout_ms: f64, paths: Vec<String> },
    /// The `cwd` option names no folder.
    Cwd { cwd: String },
    /// A hook or set-up command failed. There is no `exit_code` if it could not run at all.
    Exec { command: String, exit_code: Option<i32> },
    /// The agent can resume a session, but not fork it.
    ForkNotSupported { agent_provider: String },
    /// A command that configures git in the sandbox hung.
    GitSetupTimeout { timeout_ms: f64, command: String },
    /// A hook ran past its timeout.
    HookTimeout { timeout_ms: f64, command: String },
    /// Landing the worktree's branch took too long.
    MergeToHostTimeout { timeout_ms: f64, source_branch: String, target_branch: String },
    NativeSandboxUnavailable {
        /// A shell command that may make the sandbox available.
        fix_command: Option<String>,
    },
    Prompt {
        /// The exit code of the shell block that failed.
        exit_code: Option<i32>,
    },
    PromptExpansionTimeout {
        timeout_ms: f64,
        /// The shell block's command.
        expression: String,
        elapsed_ms: f64,
    },
    /// A provider could not start its sandbox. Scripts for 0.13.0 expect a `WorktreeError`.
    #[serde(rename = "Worktree")]
    SandboxStart,
    /// The session could not be copied to the host.
    SessionCapture { session_id: String },
    StructuredOutput {
        /// The output tag that was asked for.
        tag: String,
        /// The block's text, untrimmed, or undefined if there was no block.
        #[cfg_attr(feature = "testing", ts(type = "string | undefined"))]
        raw_matched: Option<String>,
    },
    /// Commits could not be moved: into a sandbox, out of it, or onto the target branch.
    Sync,
    /// Copying the repository into the sandbox took too long.
    SyncInTimeout { timeout_ms: f64 },
    /// The sandbox sent a path that is unsafe to write on the host.
    SyncOutPath { path: String },
    Verification {
        /// The last 100 lines or 8,000 bytes of the check's stdout and of its stderr, or else
        /// git's list of conflicts.
        output: String,
    },
    /// A worktree or its branch could not be made or used.
    Worktree,
    /// An `operation` on the worktree, such as `create`, took too long.
    WorktreeTimeout { timeout_ms: f64, path: String, operation: &'static str },
}

/// Why an agent failed, which decides whether a retry can help.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "AgentErrorReason"))]
pub enum FailureReason {
    UsageLimit,
    Overloaded,
    Auth,
    #[default]
    Other,
}

/// A key of the `budget` option.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub enum BudgetUnit {
    Tokens,
    Usd,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind: Box::new(kind), message: message.into(), cause: None }
    }

    pub fn plain(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Plain, message)
    }

    pub fn worktree(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Worktree, message)
    }

    pub fn prompt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Prompt { exit_code: None }, message)
    }

    pub fn aborted() -> Self {
        Self::new(ErrorKind::Aborted, "The operation was aborted")
    }

    pub fn is_aborted(&self) -> bool {
        matches!(*self.kind, ErrorKind::Aborted | ErrorKind::Stopped)
    }

    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<Cause>) -> Self {
        self.cause = Some(cause.into());
        self
    }

    /// Reclassifies a failure and says what was being done. An abort stays an abort.
    #[must_use]
    pub fn context(mut self, kind: ErrorKind, what: impl std::fmt::Display) -> Self {
        if !self.is_aborted() {
            *self.kind = kind;
            self.message = format!("{what}: {}", self.message);
        }
        self
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::plain(error.to_string())
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::plain(format!("Internal error in Sandcastle, please report it: {error}"))
    }
}

/// Says which file an I/O error is about.
pub trait AtPath<T> {
    fn at(self, action: &str, path: &std::path::Path) -> Result<T>;
}

impl<T> AtPath<T> for std::io::Result<T> {
    fn at(self, action: &str, path: &std::path::Path) -> Result<T> {
        self.map_err(|error| Error::plain(format!("Cannot {action} {}: {error}", path.display())))
    }
}
