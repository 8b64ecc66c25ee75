//! A task whose functions are in JavaScript, and what they can do with their attempt.

use std::sync::Arc;

use async_trait::async_trait;
use napi::Env;
use napi::bindgen_prelude::{PromiseRaw, Unknown};
use napi_derive::napi;
use serde_json::json;
use serde_json::value::RawValue;

use super::{failure, misconfigured, whole};
use crate::binding::call::Call;
use crate::binding::callback::{Callback, Reply};
use crate::binding::js::Js;
use crate::binding::outcome::{Json, Outcome, Pending, later, now};
use crate::error::{Error, Kind, Result};
use crate::workflow::{Attempt, Performer, Question, Raw, Tokens};

/// Marks the failure of a function that did its work, but whose value can't be stored.
const HAS_RETURNED: &str = "hasReturned";

/// What a function of the user's gave, as JSON. What it threw stays in the facade, under a ticket.
struct Returned(Result<Option<Raw>>);

impl Reply for Returned {
    fn read(js: &Js<'_>) -> Result<Self> {
        let Some(ticket) = js.optional("ticket", Js::count)? else {
            return Ok(Self(js.optional("json", Js::string)?.map(raw).transpose()));
        };
        let error = Error::new(Kind::Thrown, js.get("message")?.string()?);
        let fields = json!({ "ticket": ticket, HAS_RETURNED: js.flag(HAS_RETURNED)? });
        Ok(Self(Err(error.with_fields(fields))))
    }
}

impl Returned {
    fn into_bool(self) -> Result<bool> {
        Ok(self.0?.is_some_and(|json| json.get() == "true"))
    }
}

fn raw(json: String) -> Result<Raw> {
    RawValue::from_string(json).map_err(|error| Error::plain(error.to_string()))
}

pub struct JsPerformer {
    perform: Callback<Returned, TaskAttempt>,
    condition: Option<Callback<Returned, TaskAttempt>>,
    accepts: Option<Callback<Returned, (Outcome<()>, Json)>>,
}

impl JsPerformer {
    pub(super) fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self {
            perform: Callback::read(&js.get("perform")?)?,
            condition: js.optional("condition", Callback::read)?,
            accepts: js.get("retry")?.optional("accepts", Callback::read)?,
        })
    }
}

#[async_trait]
impl Performer for JsPerformer {
    async fn perform(&self, attempt: &Arc<Attempt>) -> Result<Option<Raw>> {
        self.perform.call(TaskAttempt { inner: Arc::clone(attempt) }).await?.0
    }

    async fn is_wanted(&self, attempt: &Arc<Attempt>) -> Result<bool> {
        let Some(condition) = &self.condition else { return Ok(true) };
        condition.call(TaskAttempt { inner: Arc::clone(attempt) }).await?.into_bool()
    }

    async fn may_retry(&self, error: &Error, attempt: u64) -> Result<bool> {
        if error.fields.get(HAS_RETURNED) == Some(&json!(true)) {
            return Ok(false);
        }
        let Some(accepts) = &self.accepts else { return Ok(true) };
        let copy = Error::new((*error.kind).clone(), &error.message).with_fields(&error.fields);
        accepts.call((failure(copy), Json::of(attempt))).await?.into_bool()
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
        serde_json::to_string(&self.inner.facts).unwrap_or_default()
    }

    #[napi]
    pub fn until_ended<'env>(&self, env: &'env Env) -> napi::Result<PromiseRaw<'env, Outcome<()>>> {
        let attempt = Arc::clone(&self.inner);
        env.spawn_future(async move {
            let ended = attempt.until_ended().await;
            Ok(now(|| ended))
        })
    }

    #[napi]
    pub fn report_usage(&self, usage: Unknown<'_>) -> Outcome<()> {
        now(|| {
            let usage = Js::new(usage, "usage");
            let tokens = Tokens::read(|name| Ok(usage.optional(name, whole)?.unwrap_or(0)));
            self.inner.report_usage(tokens.map_err(misconfigured)?, None)
        })
    }

    #[napi]
    pub fn save<'env>(&self, env: &'env Env, call: &Call, state: String) -> Pending<'env, ()> {
        let attempt = Arc::clone(&self.inner);
        later(env, call, |_| Ok(async move { attempt.save(raw(state)?).await }))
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
        now(|| {
            let question = question(Js::new(asked, "question")).map_err(misconfigured)?;
            self.inner.suspend(question, raw(state)?)
        })
    }
}
