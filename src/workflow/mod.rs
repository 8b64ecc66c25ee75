//! `@ai-hero/sandcastle/workflow`. `js/workflow/binding.ts` describes these exports.

pub mod attempt;
pub mod store;
mod tasks;

use std::sync::Arc;

use async_trait::async_trait;
use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use self::attempt::Dispatcher;
use super::call::Call;
use super::callback::Callback;
use super::js::{Js, MILLISECONDS};
use super::outcome::{Json, Outcome, Pending, now};
use super::unread::{configure, later_with};
use sandcastle_core::cancel::Limit;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::workflow::{self, Action, Address, Answer, Budget, Code, Decision, Ending, Event};
use sandcastle_core::workflow::{Observer, Reply, Saving, Settings, Tokens};

fn misconfigured(error: Error) -> Error {
    Code::Configuration.on(error)
}

/// Returns the task's paths, made absolute.
#[napi]
pub fn check_task(
    call: &Call,
    callee: String,
    task: Unknown<'_>,
    dispatcher: Unknown<'_>,
) -> Outcome<Json> {
    configure(&callee, task, |task| {
        let (host, dispatcher) = (&call.caller.host, Dispatcher::read(&Js::options(dispatcher)?)?);
        let checked = tasks::task(host, task, &dispatcher);
        checked.and_then(|_| tasks::paths(host, task)).map_err(misconfigured)
    })
}

#[napi]
pub fn check_workflow(call: &Call, workflow: Unknown<'_>) -> Outcome<()> {
    now(|| {
        tasks::graph(&call.caller.host, &Js::options(workflow)?).map(drop).map_err(misconfigured)
    })
}

#[napi]
pub fn start_workflow<'env>(
    env: &'env Env,
    call: &Call,
    workflow: Unknown<'_>,
    given: Unknown<'_>,
) -> Pending<'env, (String, Vec<Outcome<()>>)> {
    later_with(env, call, "start()", given, |caller, given| {
        let graph = tasks::graph(&caller.host, &Js::options(workflow)?).map_err(misconfigured)?;
        let settings = settings(given).map_err(misconfigured)?;
        Ok(async move {
            let Ending { report, errors } = workflow::start(&caller, graph, settings).await?;
            Ok((report, errors.into_iter().map(failure).collect()))
        })
    })
}

/// An error as a value, for the facade to make a JavaScript one of.
fn failure(error: Error) -> Outcome<()> {
    now(|| Err(error))
}

fn settings(given: &Js<'_>) -> Result<Settings> {
    given.allow("signal");
    let budget = given.get("budget")?;
    Ok(Settings {
        saving: given.optional("checkpoint", saving)?,
        replies: replies(given).map_err(|error| Code::Reply.on(error))?,
        limit: given.limit("timeoutMs", MILLISECONDS, Limit { ms: f64::INFINITY })?,
        concurrency: given.optional("concurrency", Js::at_least_one)?.unwrap_or(1.0) as usize,
        stops_on_error: given.optional("stopOnError", Js::boolean)?.unwrap_or(true),
        budget: Budget {
            attempts: budget.optional("attempts", whole)?,
            tokens: Tokens::read(|name| budget.get("usage")?.optional(name, whole))?,
        },
        observer: given.optional("observe", Callback::<()>::read)?.map(|call| Arc::new(call) as _),
    })
}

fn saving(js: &Js<'_>) -> Result<Saving> {
    let resume = |js: &Js<'_>| match js.string().as_deref() {
        Ok("retry-incomplete") => Ok(()),
        _ => Err(js.refuse(r#""retry-incomplete""#)),
    };
    Ok(Saving {
        run_id: words(&js.get("runId")?)?,
        version: js.optional("version", words)?.unwrap_or_default(),
        retries_incomplete: js.optional("resume", resume)?.is_some(),
        store: js.optional("store", store::read)?,
    })
}

/// A reply may be a request or a stored record, spread out, so it may have more members.
fn replies(given: &Js<'_>) -> Result<Vec<Reply>> {
    given.allow("answers");
    given.allow("decisions");
    let given = given.extensible();
    let mut replies = given.each("answers", |js| {
        Ok(Answer { address: address(js)?, value: js.get("value")?.string()? }.into())
    })?;
    if replies.is_empty() && !given.get("answers")?.is_absent() {
        return Err(Error::plain("answers must not be empty. Leave it out if there are none."));
    }
    replies.extend(given.each("decisions", |js| {
        let (action, reason) = (js.get("action")?, js.get("reason")?.string()?);
        let known = action.string().ok().and_then(|name| Action::named(&name));
        let action = known.ok_or_else(|| action.refuse(r#""approve", "resume" or "reject""#))?;
        Ok(Reply::from(Decision { address: address(js)?, action, reason }))
    })?);
    Ok(replies)
}

fn address(js: &Js<'_>) -> Result<Address> {
    let text = |key| js.get(key)?.string();
    Ok(Address {
        execution_id: text("executionId")?,
        key: text("key")?,
        request_id: text("requestId")?,
        actor: text("actor")?,
    })
}

fn words(js: &Js<'_>) -> Result<String> {
    let text = js.string().ok().filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| js.refuse("a string that is not blank"))
}

fn whole(js: &Js<'_>) -> Result<u64> {
    Ok(js.number("a non-negative integer", |n| n >= 0.0 && n.floor() == n)? as u64)
}

#[async_trait]
impl Observer for Callback<()> {
    async fn observe(&self, events: Vec<Event>) {
        self.call(Json::of(events)).await.ok();
    }
}
