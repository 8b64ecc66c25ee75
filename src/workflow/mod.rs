//! The exports of `@ai-hero/sandcastle/workflow`. `js/workflow/binding.ts` declares them.

pub mod attempt;
pub mod store;
mod tasks;

use std::sync::Arc;

use async_trait::async_trait;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::workflow::ErrorCode::{self, Configuration};
use sandcastle_core::workflow::checkpoint::{GateAction, Reply, ReplyAddress};
use sandcastle_core::workflow::checkpoint::{TokenCounts, WorkflowBudget};
use sandcastle_core::workflow::engine::{CheckpointOptions, StartOptions};
use sandcastle_core::workflow::engine::{WorkflowEvent, WorkflowObserver};
use sandcastle_core::workflow::{self, WithCode, WorkflowError};

use self::attempt::{Dispatcher, ErrorValue, error_value};
use crate::js::{Call, Callback, Js, Json, MILLISECONDS, Outcome, Pending};
use crate::js::{async_with_options, sync_export, sync_with_options};

/// Returns the task's paths, made absolute.
#[napi]
pub fn check_task(call: &Call, callee: String, task: Unknown<'_>) -> Outcome<Json> {
    sync_with_options(&callee, task, |task| {
        let (host, dispatcher) = (&call.caller.host, Dispatcher::read(&task.get("dispatcher")?)?);
        let checked = tasks::task(host, task, &dispatcher);
        Ok(checked.and_then(|_| tasks::paths(host, task)).with_code(Configuration)?)
    })
}

#[napi]
pub fn check_workflow(call: &Call, workflow: Unknown<'_>) -> Outcome<()> {
    sync_export(|| {
        tasks::graph(&call.caller.host, &Js::options(workflow)?).with_code(Configuration)?;
        Ok(())
    })
}

/// Resolves to the report, as JSON, and the errors.
#[napi]
pub fn start_workflow<'a>(
    call: &'a Call,
    workflow: Unknown<'_>,
    options: Unknown<'_>,
) -> Pending<'a, (String, Vec<ErrorValue>)> {
    async_with_options(call, "start()", options, |caller, options| {
        let graph = tasks::graph(&caller.host, &Js::options(workflow)?).with_code(Configuration)?;
        let options = start_options(options).with_code(Configuration)?;
        Ok(async move {
            let (report, errors) = workflow::start(caller, graph, options).await?;
            Ok((report.get().into(), errors.into_iter().map(error_value).collect()))
        })
    })
}

fn start_options(js: &Js<'_>) -> Result<StartOptions, WorkflowError> {
    js.mark_read("signal");
    let budget = js.get("budget")?;
    let limit = |name: &str| budget.get("usage")?.optional(name, non_negative_integer);
    Ok(StartOptions {
        checkpoint: js.optional("checkpoint", checkpoint_options)?,
        replies: replies(js).with_code(ErrorCode::Reply)?,
        timeout: js.timeout("timeoutMs", MILLISECONDS, Timeout { ms: f64::INFINITY })?,
        concurrency: js.optional("concurrency", Js::positive_integer)?.unwrap_or(1.0) as usize,
        stops_on_error: js.optional("stopOnError", Js::boolean)?.unwrap_or(true),
        budget: WorkflowBudget {
            attempts: budget.optional("attempts", non_negative_integer)?,
            tokens: TokenCounts::read(limit)?,
        },
        observer: js.optional("observe", Callback::<()>::read)?.map(|call| Arc::new(call) as _),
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

/// Unknown members get no warning, since a script may spread a request or a record into its reply.
fn replies(js: &Js<'_>) -> Result<Vec<Reply>> {
    js.mark_read("answers");
    js.mark_read("decisions");
    let js = js.untracked();
    let answer = |js: &Js<'_>| Ok(Reply::answer(address(js)?, js.get("value")?.string()?));
    let mut replies = js.optional_list("answers", answer)?;
    if replies.is_empty() && !js.get("answers")?.is_absent() {
        return Err(Error::plain("answers must not be empty. Leave it out if there are none."));
    }
    replies.extend(js.optional_list("decisions", |js| {
        let (action, reason) = (js.get("action")?, js.get("reason")?.string()?);
        let known = action.string().ok().and_then(|name| GateAction::from_name(&name));
        let action = known.ok_or_else(|| action.invalid(r#""approve", "resume" or "reject""#))?;
        Ok(Reply::decision(address(js)?, action, reason))
    })?);
    Ok(replies)
}

fn address(js: &Js<'_>) -> Result<ReplyAddress> {
    let text = |key| js.get(key)?.string();
    let (execution_id, key) = (text("executionId")?, text("key")?);
    Ok(ReplyAddress { execution_id, key, request_id: text("requestId")?, actor: text("actor")? })
}

#[async_trait]
impl WorkflowObserver for Callback<()> {
    async fn observe(&self, events: Vec<WorkflowEvent>) {
        self.call(Json::of(events)).await.ok();
    }
}

fn non_blank(js: &Js<'_>) -> Result<String> {
    let text = js.string().ok().filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| js.invalid("a string that is not blank"))
}

fn non_negative_integer(js: &Js<'_>) -> Result<u64> {
    Ok(js.number("a non-negative integer", |n| n >= 0.0 && n.floor() == n)? as u64)
}
