//! The `code` that a workflow's errors carry.

use serde::Serialize;
use serde_json::json;

use crate::error::Error;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Code {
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

impl Code {
    pub fn error(self, message: impl Into<String>) -> Error {
        self.on(Error::plain(message))
    }

    /// Labels `error`, unless it is an abort or has a code already.
    pub fn on(self, error: Error) -> Error {
        if error.is_aborted() || error.fields.contains_key("code") {
            return error;
        }
        error.with_fields(json!({ "code": self }))
    }
}
