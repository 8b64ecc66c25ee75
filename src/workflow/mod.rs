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
use super::outcome::{Json, Outcome, Pending, sync_export};
use super::unread::{async_with_options, sync_with_options};
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::workflow::{
    self, Decision, ErrorCode, GateAction, ReplyAddress, WorkflowAnswer, WorkflowBudget,
    WorkflowEvent, WorkflowOutcome,
};
use sandcastle_core::workflow::{
    CheckpointOptions, TokenCounts, WorkflowObserver, WorkflowOptions, WorkflowReply,
};

fn misconfigured(error: Error) -> Error {
    ErrorCode::Configuration.attach(error)
}

/// Returns the task's paths, made absolute.
#[napi]
pub fn check_task(
    call: &Call,
    callee: String,
    task: Unknown<'_>,
    dispatcher: Unknown<'_>,
) -> Outcome<Json> {
    sync_with_options(&callee, task, |task| {
        let (host, dispatcher) = (&call.caller.host, Dispatcher::read(&Js::options(dispatcher)?)?);
        let checked = tasks::task(host, task, &dispatcher);
        checked.and_then(|_| tasks::paths(host, task)).map_err(misconfigured)
    })
}

#[napi]
pub fn check_workflow(call: &Call, workflow: Unknown<'_>) -> Outcome<()> {
    sync_export(|| {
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
    async_with_options(env, call, "start()", given, |caller, given| {
        let graph = tasks::graph(&caller.host, &Js::options(workflow)?).map_err(misconfigured)?;
        let workflow_options = workflow_options(given).map_err(misconfigured)?;
        Ok(async move {
            let WorkflowOutcome { report, errors } =
                workflow::start(&caller, graph, workflow_options).await?;
            Ok((report, errors.into_iter().map(failure).collect()))
        })
    })
}

/// An error as a value, for the facade to make a JavaScript one of.
fn failure(error: Error) -> Outcome<()> {
    sync_export(|| Err(error))
}

fn workflow_options(given: &Js<'_>) -> Result<WorkflowOptions> {
    given.mark_read("signal");
    let budget = given.get("budget")?;
    Ok(WorkflowOptions {
        checkpoint_options: given.optional("checkpoint", checkpoint_options)?,
        replies: replies(given).map_err(|error| ErrorCode::Reply.attach(error))?,
        timeout: given.timeout("timeoutMs", MILLISECONDS, Timeout { ms: f64::INFINITY })?,
        concurrency: given.optional("concurrency", Js::positive_integer)?.unwrap_or(1.0) as usize,
        stops_on_error: given.optional("stopOnError", Js::boolean)?.unwrap_or(true),
        budget: WorkflowBudget {
            attempts: budget.optional("attempts", non_negative_integer)?,
            tokens: TokenCounts::read(|name| {
                budget.get("usage")?.optional(name, non_negative_integer)
            })?,
        },
        observer: given.optional("observe", Callback::<()>::read)?.map(|call| Arc::new(call) as _),
    })
}

fn checkpoint_options(js: &Js<'_>) -> Result<CheckpointOptions> {
    let resume = |js: &Js<'_>| match js.string().as_deref() {
        Ok("retry-incomplete") => Ok(()),
        _ => Err(js.invalid(r#""retry-incomplete""#)),
    };
    Ok(CheckpointOptions {
        run_id: non_blank(&js.get("runId")?)?,
        version: js.optional("version", non_blank)?.unwrap_or_default(),
        retries_incomplete: js.optional("resume", resume)?.is_some(),
        store: js.optional("store", store::read)?,
    })
}

/// A reply may be a request or a stored record, spread out, so it may have more members.
fn replies(given: &Js<'_>) -> Result<Vec<WorkflowReply>> {
    given.mark_read("answers");
    given.mark_read("decisions");
    let given = given.untracked();
    let mut replies = given.optional_list("answers", |js| {
        Ok(WorkflowAnswer { address: address(js)?, value: js.get("value")?.string()? }.into())
    })?;
    if replies.is_empty() && !given.get("answers")?.is_absent() {
        return Err(Error::plain("answers must not be empty. Leave it out if there are none."));
    }
    replies.extend(given.optional_list("decisions", |js| {
        let (action, reason) = (js.get("action")?, js.get("reason")?.string()?);
        let known = action.string().ok().and_then(|name| GateAction::from_name(&name));
        let action = known.ok_or_else(|| action.invalid(r#""approve", "resume" or "reject""#))?;
        Ok(WorkflowReply::from(Decision { address: address(js)?, action, reason }))
    })?);
    Ok(replies)
}

fn address(js: &Js<'_>) -> Result<ReplyAddress> {
    let text = |key| js.get(key)?.string();
    Ok(ReplyAddress {
        execution_id: text("executionId")?,
        key: text("key")?,
        request_id: text("requestId")?,
        actor: text("actor")?,
    })
}

fn non_blank(js: &Js<'_>) -> Result<String> {
    let text = js.string().ok().filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| js.invalid("a string that is not blank"))
}

fn non_negative_integer(js: &Js<'_>) -> Result<u64> {
    Ok(js.number("a non-negative integer", |n| n >= 0.0 && n.floor() == n)? as u64)
}

#[async_trait]
impl WorkflowObserver for Callback<()> {
    async fn observe(&self, events: Vec<WorkflowEvent>) {
        self.call(Json::of(events)).await.ok();
    }
}
