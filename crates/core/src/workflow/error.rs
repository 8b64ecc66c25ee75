//! A workflow's error: an [`Error`] with a `code`, and what the failed attempt had achieved.

use std::path::PathBuf;

use serde::Serialize;

use crate::error::Error;
use crate::run::PartialResult;

pub type Result<T, E = WorkflowError> = std::result::Result<T, E>;

/// Serialises to the fields that the JavaScript error has beside those of `error`.
#[derive(Debug, Serialize)]
pub struct WorkflowError {
    #[serde(skip)]
    pub error: Error,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    #[serde(flatten)]
    pub attempt: Box<FailedAttempt>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedAttempt {
    /// The task's function ignored its signal, so another attempt would overlap it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_be_running: bool,
    #[serde(flatten)]
    pub partial: PartialResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<DialogueDetails>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<DialogueRecovery>,
}

#[derive(Debug, Serialize)]
pub struct DialogueDetails {
    pub key: String,
    pub turns: u64,
}

/// Where a failed dialogue's work is.
#[derive(Debug, Serialize)]
pub struct DialogueRecovery {
    pub branch: String,
    pub directory: Option<PathBuf>,
    pub conversation: Option<String>,
}

/// The `code` of an error. `docs/workflows.md` gives the causes of each.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowErrorCode"))]
#[serde(rename_all = "lowercase")]
pub enum ErrorCode {
    Budget,
    Checkpoint,
    Configuration,
    Conflict,
    Process,
    Provider,
    Quota,
    Rejected,
    Reply,
    Response,
    Session,
    Timeout,
    Workspace,
}

impl ErrorCode {
    pub fn error(self, message: impl Into<String>) -> WorkflowError {
        self.attach(Error::plain(message))
    }

    /// Gives `error` this code, unless it is an abort or has a code already.
    pub fn attach(self, error: impl Into<WorkflowError>) -> WorkflowError {
        let error = error.into();
        let code = error.code.or((!error.error.is_aborted()).then_some(self));
        WorkflowError { code, ..error }
    }
}

/// [`ErrorCode::attach`] for a result.
pub trait WithCode<T> {
    fn with_code(self, code: ErrorCode) -> Result<T>;
}

impl<T, E: Into<WorkflowError>> WithCode<T> for Result<T, E> {
    fn with_code(self, code: ErrorCode) -> Result<T> {
        self.map_err(|error| code.attach(error))
    }
}

impl<E: Into<Error>> From<E> for WorkflowError {
    fn from(error: E) -> Self {
        Self { error: error.into(), code: None, attempt: Box::default() }
    }
}
