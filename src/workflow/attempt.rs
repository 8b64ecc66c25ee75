//! Runs a task whose functions are in JavaScript, and gives them their attempt.

use std::sync::Arc;

use async_trait::async_trait;
use napi::bindgen_prelude::Unknown;
use napi::{Either, ValueType};
use napi_derive::napi;
use sandcastle_core::cancel::{self, Timeout};
use sandcastle_core::error::{Error, ErrorKind};
use sandcastle_core::workflow::ErrorCode::Configuration;
use sandcastle_core::workflow::checkpoint::{Question, RawJson, TokenCounts};
use sandcastle_core::workflow::engine::{Attempt, TaskExecutor};
use sandcastle_core::workflow::{Result, WithCode, WorkflowError};
use serde_json::value::RawValue;

use super::non_negative_integer;
use crate::js::{Call, Callback, Failure, FromJs, Js, Json, Outcome, Pending};
use crate::js::{async_export, sync_with_options};

/// How long a function gets to act on its `signal` after an abort or a timeout.
const STOP_TIMEOUT: Timeout = Timeout::seconds(5.0);

/// The JSON that a task's function returned, or the error for what it threw.
struct TaskReturn(Result<Option<RawJson>, Error>);

impl FromJs for TaskReturn {
    fn read(js: &Js<'_>) -> Result<Self, Error> {
        let Some(index) = js.optional("thrownIndex", Js::count)? else {
            return Ok(Self(js.optional("json", Js::string)?.map(raw).transpose()));
        };
        let thrown = ThrownValue { index, has_returned: js.flag("hasReturned")? };
        Ok(Self(Err(Error::new(ErrorKind::Thrown, js.get("message")?.string()?).caused_by(thrown))))
    }
}

fn is_true(TaskReturn(json): TaskReturn) -> Result<bool> {
    Ok(json?.is_some_and(|json| json.get() == "true"))
}

fn raw(json: String) -> Result<RawJson, Error> {
    RawValue::from_string(json).map_err(|error| Error::plain(error.to_string()))
}

/// The facade's functions that call any task's functions by its key. Node's event loop polls each
/// callback, so a callback for each task would slow every step of a large workflow.
#[derive(Clone)]
pub struct Dispatcher {
    attempt: Callback<TaskReturn, (Json, TaskAttempt)>,
    accepts: Callback<TaskReturn, (Json, ErrorValue)>,
    /// Waits for aborted calls that are still saving work, and returns whether there were any.
    await_aborted: Callback<bool>,
}

impl Dispatcher {
    pub(super) fn read(js: &Js<'_>) -> Result<Self, Error> {
        Ok(Self {
            attempt: Callback::read(&js.get("attempt")?)?,
            accepts: Callback::read(&js.get("accepts")?)?,
            await_aborted: Callback::read(&js.get("awaitAborted")?)?,
        })
    }
}

pub struct JsTaskExecutor {
    dispatcher: Dispatcher,
    key: String,
    has_condition: bool,
    has_accepts: bool,
}

impl JsTaskExecutor {
    pub(super) fn read(js: &Js<'_>, key: &str, dispatcher: &Dispatcher) -> Result<Self, Error> {
        let function = |js: &Js<'_>| js.expect(ValueType::Function, "a function").map(drop);
        function(&js.get("perform")?)?;
        Ok(Self {
            dispatcher: dispatcher.clone(),
            key: key.into(),
            has_condition: js.optional("condition", function)?.is_some(),
            has_accepts: js.get("retry")?.optional("accepts", function)?.is_some(),
        })
    }

    /// Calls the task's function `name`, and abandons it if it ignores an abort or a timeout.
    async fn call(&self, name: &str, attempt: &Arc<Attempt>) -> Result<TaskReturn> {
        let Self { dispatcher, key, .. } = self;
        let args = (Json::of((key, name)), TaskAttempt { inner: Arc::clone(attempt) });
        let is_stuck = async {
            attempt.interrupt.cancelled().await;
            cancel::sleep(STOP_TIMEOUT.duration()).await;
            while dispatcher.await_aborted.call(Json::NO_ARGS).await.unwrap_or(false) {
                cancel::sleep(STOP_TIMEOUT.duration()).await;
            }
        };
        tokio::select! {
            returned = dispatcher.attempt.call(args) => return Ok(returned?),
            () = is_stuck => {}
        }
        attempt.caller.console.err(format!(
            "Sandcastle: task {key:?} did not stop within {STOP_TIMEOUT} of its signal, and may still \
             be running. Pass its `signal` on to whatever it waits for.\n"
        ));
        let mut error = WorkflowError::from(Error::aborted());
        error.attempt.may_be_running = true;
        Err(error)
    }
}

#[async_trait]
impl TaskExecutor for JsTaskExecutor {
    async fn perform(&self, attempt: &Arc<Attempt>) -> Result<Option<RawJson>> {
        Ok(self.call("perform", attempt).await?.0?)
    }

    async fn should_run(&self, attempt: &Arc<Attempt>) -> Result<bool> {
        Ok(!self.has_condition || is_true(self.call("condition", attempt).await?)?)
    }

    async fn may_retry(&self, failure: &WorkflowError, attempt: u64) -> Result<bool> {
        let WorkflowError { error, code, .. } = failure;
        let value = match thrown_value(error) {
            Some(ThrownValue { has_returned: true, .. }) => return Ok(false),
            _ if !self.has_accepts => return Ok(true),
            Some(thrown) => Either::A(thrown.index),
            None => {
                let copy = Error::new((*error.kind).clone(), &error.message);
                error_value(WorkflowError { code: *code, ..copy.into() })
            }
        };
        is_true(self.dispatcher.accepts.call((Json::of((&self.key, attempt)), value)).await?)
    }
}

#[napi]
pub struct TaskAttempt {
    inner: Arc<Attempt>,
}

#[napi]
impl TaskAttempt {
    /// The `AttemptContext`, as JSON.
    #[napi(getter)]
    pub fn context(&self) -> String {
        serde_json::to_string(&self.inner.context).unwrap_or_default()
    }

    #[napi]
    pub async fn until_ended(&self) -> Outcome<()> {
        Outcome::from(self.inner.until_ended().await.map_err(Failure::from))
    }

    #[napi]
    pub fn report_usage(&self, usage: Unknown<'_>) -> Outcome<()> {
        sync_with_options("reportUsage()", usage, |usage| {
            let usage = usage.named("usage");
            let count = |name: &str| usage.optional(name, non_negative_integer);
            let tokens = TokenCounts::read(|name| count(name).map(Option::unwrap_or_default));
            Ok(self.inner.report_usage(tokens.with_code(Configuration)?, None)?)
        })
    }

    #[napi]
    pub fn save<'a>(&self, call: &'a Call, state: String) -> Pending<'a, ()> {
        let attempt = Arc::clone(&self.inner);
        async_export(call, |_| Ok(async move { Ok(attempt.save(raw(state)?).await?) }))
    }

    #[napi]
    pub fn suspend(&self, asked: Unknown<'_>, state: String) -> Outcome<()> {
        sync_with_options("suspend()", asked, |asked| {
            let question = question(&asked.named("question")).with_code(Configuration)?;
            Ok(self.inner.suspend(question, raw(state)?)?)
        })
    }
}

fn question(js: &Js<'_>) -> Result<Question, Error> {
    let question = js.get("question")?.string()?;
    let choices = js.optional("choices", |list| list.list(Js::string))?;
    Ok(Question { question, choices, allow_free_text: js.optional("allowFreeText", Js::boolean)? })
}

impl From<WorkflowError> for Failure {
    fn from(failure: WorkflowError) -> Self {
        let details = serde_json::to_value(&failure).unwrap_or_default();
        Self::new(failure.error, details)
    }
}

/// The cause of an error for which a task's function threw. The value itself stays in the facade.
#[derive(Debug, thiserror::Error)]
#[error("a task's function threw")]
struct ThrownValue {
    /// The value's position in the facade's list.
    index: u32,
    /// The function did its work, but its value can't be stored.
    has_returned: bool,
}

fn thrown_value(error: &Error) -> Option<&ThrownValue> {
    error.cause.as_ref()?.downcast_ref()
}

/// An error as a value: the index of a `ThrownValue`, or a failure of Sandcastle's own.
pub type ErrorValue = Either<u32, Outcome<()>>;

pub fn error_value(failure: WorkflowError) -> ErrorValue {
    match thrown_value(&failure.error) {
        Some(thrown) => Either::A(thrown.index),
        None => Either::B(Outcome::from(Err(failure.into()))),
    }
}
