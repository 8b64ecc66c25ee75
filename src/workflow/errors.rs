//! Sends a workflow's errors to JavaScript.

use napi::Either;
use sandcastle_core::error::Error;
use sandcastle_core::workflow::WorkflowError;

use crate::js::{Failure, Outcome};

impl From<WorkflowError> for Failure {
    fn from(failure: WorkflowError) -> Self {
        let details = serde_json::to_value(&failure).unwrap_or_default();
        Self::new(failure.error, details)
    }
}

/// The cause of an error for which a task's function threw. The value itself stays in the facade.
#[derive(Debug, thiserror::Error)]
#[error("a task's function threw")]
pub struct ThrownValue {
    /// The value's position in the facade's list.
    pub index: u32,
    /// The function did its work, but its value can't be stored.
    pub has_returned: bool,
}

impl ThrownValue {
    pub fn behind(error: &Error) -> Option<&Self> {
        error.cause.as_ref()?.downcast_ref()
    }
}

/// An error as a value: the index of a [`ThrownValue`], or a failure of Sandcastle's own.
pub type ErrorValue = Either<u32, Outcome<()>>;

pub fn error_value(failure: WorkflowError) -> ErrorValue {
    match ThrownValue::behind(&failure.error) {
        Some(thrown) => Either::A(thrown.index),
        None => Either::B(Outcome::from(Err(failure.into()))),
    }
}
