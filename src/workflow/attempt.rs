//! A task whose functions are in JavaScript, and what they can do with their attempt.

use std::sync::Arc;

use async_trait::async_trait;
use napi::bindgen_prelude::{PromiseRaw, Unknown};
use napi::{Env, ValueType};
use napi_derive::napi;
use serde_json::json;
use serde_json::value::RawValue;

use super::{failure, misconfigured, non_negative_integer};
use crate::call::Call;
use crate::callback::{Callback, FromJs};
use crate::js::Js;
use crate::outcome::{Json, Outcome, Pending, async_export, sync_export};
use crate::unread::sync_with_options;
use sandcastle_core::cancel::{self, Timeout};
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::workflow::{Attempt, Question, RawJson, TaskExecutor, TokenCounts};

/// Marks the failure of a function that did its work, but whose value can't be stored.
const HAS_RETURNED: &str = "hasReturned";

/// Marks the failure of an attempt that was given up on, which another must not overlap.
const MAY_BE_RUNNING: &str = "mayBeRunning";

/// How long a function gets to act on its `signal` after an abort or a timeout.
const STOP_TIMEOUT: Timeout = Timeout::seconds(5.0);

/// What a function of the user's gave, as JSON. What it threw stays in the facade, under a ticket.
struct TaskReturn(Result<Option<RawJson>>);

impl FromJs for TaskReturn {
    fn read(js: &Js<'_>) -> Result<Self> {
        let Some(ticket) = js.optional("ticket", Js::count)? else {
            return Ok(Self(js.optional("json", Js::string)?.map(raw).transpose()));
        };
        let error = Error::new(ErrorKind::Thrown, js.get("message")?.string()?);
        let fields = json!({ "ticket": ticket, HAS_RETURNED: js.flag(HAS_RETURNED)? });
        Ok(Self(Err(error.with_fields(fields))))
    }
}

impl TaskReturn {
    fn into_bool(self) -> Result<bool> {
        Ok(self.0?.is_some_and(|json| json.get() == "true"))
    }
}

fn raw(json: String) -> Result<RawJson> {
    RawValue::from_string(json).map_err(|error| Error::plain(error.to_string()))
}

/// The facade's functions, which call those of any task by its key. Each callback is a handle that
/// Node's event loop polls, so one for each task would slow every step of a large workflow.
#[derive(Clone)]
pub struct Dispatcher {
    attempt: Callback<TaskReturn, (Json, TaskAttempt)>,
    accepts: Callback<TaskReturn, (Json, Outcome<()>)>,
    /// Waits for the aborted calls that are still bringing work home, and says if there were any.
    await_aborted: Callback<bool>,
}

impl Dispatcher {
    pub(super) fn read(js: &Js<'_>) -> Result<Self> {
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
    pub(super) fn read(js: &Js<'_>, key: &str, dispatcher: &Dispatcher) -> Result<Self> {
        let function = |js: &Js<'_>| js.expect(ValueType::Function, "a function").map(drop);
        function(&js.get("perform")?)?;
        Ok(Self {
            dispatcher: dispatcher.clone(),
            key: key.into(),
            has_condition: js.optional("condition", function)?.is_some(),
            has_accepts: js.get("retry")?.optional("accepts", function)?.is_some(),
        })
    }

    /// Calls the task's function `name`, and gives up on one that ignores an abort or a timeout.
    async fn call(&self, name: &str, attempt: &Arc<Attempt>) -> Result<TaskReturn> {
        let Self { dispatcher, key, .. } = self;
        let args = (Json::of((key, name)), TaskAttempt { inner: Arc::clone(attempt) });
        let is_stuck = async {
            attempt.interrupt.cancelled().await;
            cancel::sleep(STOP_TIMEOUT.duration()).await;
            while dispatcher.await_aborted.call(Json::of([(); 0])).await.unwrap_or(false) {
                cancel::sleep(STOP_TIMEOUT.duration()).await;
            }
        };
        tokio::select! {
            returned = dispatcher.attempt.call(args) => return returned,
            () = is_stuck => {}
        }
        attempt.caller.console.err(format!(
            "Sandcastle: task {key:?} did not stop within {STOP_TIMEOUT} of its signal, and may still \
             be running. Pass its `signal` on to whatever it waits for.\n"
        ));
        Err(Error::aborted().with_fields(json!({ MAY_BE_RUNNING: true })))
    }
}

#[async_trait]
impl TaskExecutor for JsTaskExecutor {
    async fn perform(&self, attempt: &Arc<Attempt>) -> Result<Option<RawJson>> {
        self.call("perform", attempt).await?.0
    }

    async fn should_run(&self, attempt: &Arc<Attempt>) -> Result<bool> {
        Ok(!self.has_condition || self.call("condition", attempt).await?.into_bool()?)
    }

    async fn may_retry(&self, error: &Error, attempt: u64) -> Result<bool> {
        let is_marked = |mark| error.fields.get(mark) == Some(&json!(true));
        if is_marked(HAS_RETURNED) || is_marked(MAY_BE_RUNNING) {
            return Ok(false);
        }
        if !self.has_accepts {
            return Ok(true);
        }
        let copy = Error::new((*error.kind).clone(), &error.message).with_fields(&error.fields);
        let args = (Json::of((&self.key, attempt)), failure(copy));
        self.dispatcher.accepts.call(args).await?.into_bool()
    }
}

#[napi]
pub struct TaskAttempt {
    inner: Arc<Attempt>,
}

#[napi]
impl TaskAttempt {
    /// As JSON.
    #[napi(getter)]
    pub fn facts(&self) -> String {
        serde_json::to_string(&self.inner.context).unwrap_or_default()
    }

    #[napi]
    pub fn until_ended<'env>(&self, env: &'env Env) -> napi::Result<PromiseRaw<'env, Outcome<()>>> {
        let attempt = Arc::clone(&self.inner);
        env.spawn_future(async move {
            let ended = attempt.until_ended().await;
            Ok(sync_export(|| ended))
        })
    }

    #[napi]
    pub fn report_usage(&self, usage: Unknown<'_>) -> Outcome<()> {
        sync_with_options("reportUsage()", usage, |usage| {
            let usage = usage.named("usage");
            let tokens = TokenCounts::read(|name| {
                Ok(usage.optional(name, non_negative_integer)?.unwrap_or(0))
            });
            self.inner.report_usage(tokens.map_err(misconfigured)?, None)
        })
    }

    #[napi]
    pub fn save<'env>(&self, env: &'env Env, call: &Call, state: String) -> Pending<'env, ()> {
        let attempt = Arc::clone(&self.inner);
        async_export(env, call, |_| Ok(async move { attempt.save(raw(state)?).await }))
    }

    #[napi]
    pub fn suspend(&self, asked: Unknown<'_>, state: String) -> Outcome<()> {
        let question = |js: Js<'_>| {
            Ok(Question {
                question: js.get("question")?.string()?,
                choices: js.optional("choices", |list| list.list(Js::string))?,
                allow_free_text: js.optional("allowFreeText", Js::boolean)?,
            })
        };
        sync_with_options("suspend()", asked, |asked| {
            let question = question(asked.named("question")).map_err(misconfigured)?;
            self.inner.suspend(question, raw(state)?)
        })
    }
}
