//! The `code` that a workflow's errors carry.

use serde::Serialize;
use serde_json::json;

use crate::error::Error;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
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
    pub fn error(self, message: impl Into<String>) -> Error {
        self.attach(Error::plain(message))
    }

    /// Labels `error`, unless it is an abort or has a code already.
    pub fn attach(self, error: Error) -> Error {
        if error.is_aborted() || error.fields.contains_key("code") {
            return error;
        }
        error.with_fields(json!({ "code": self }))
    }
}
