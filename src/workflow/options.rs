//! Reads the options of `start()`.

use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::workflow::checkpoint::{
    Answer, Decision, GateAction, Reply, ReplyAddress, TokenCounts, WorkflowBudget,
};
use sandcastle_core::workflow::engine::{
    CheckpointOptions, WorkflowEvent, WorkflowObserver, WorkflowOptions,
};
use sandcastle_core::workflow::{ErrorCode, WithCode, WorkflowError};

use super::store;
use super::values::{non_blank, non_negative_integer};
use crate::js::{Callback, Js, Json, MILLISECONDS};

pub fn read(js: &Js<'_>) -> Result<WorkflowOptions, WorkflowError> {
    js.mark_read("signal");
    let budget = js.get("budget")?;
    Ok(WorkflowOptions {
        checkpoint: js.optional("checkpoint", checkpoint_options)?,
        replies: replies(js).with_code(ErrorCode::Reply)?,
        timeout: js.timeout("timeoutMs", MILLISECONDS, Timeout { ms: f64::INFINITY })?,
        concurrency: js.optional("concurrency", Js::positive_integer)?.unwrap_or(1.0) as usize,
        stops_on_error: js.optional("stopOnError", Js::boolean)?.unwrap_or(true),
        budget: WorkflowBudget {
            attempts: budget.optional("attempts", non_negative_integer)?,
            tokens: TokenCounts::read(|name| {
                budget.get("usage")?.optional(name, non_negative_integer)
            })?,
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
    let mut replies = js.optional_list("answers", |js| {
        Ok(Answer { address: address(js)?, value: js.get("value")?.string()? }.into())
    })?;
    if replies.is_empty() && !js.get("answers")?.is_absent() {
        return Err(Error::plain("answers must not be empty. Leave it out if there are none."));
    }
    replies.extend(js.optional_list("decisions", |js| {
        let (action, reason) = (js.get("action")?, js.get("reason")?.string()?);
        let known = action.string().ok().and_then(|name| GateAction::from_name(&name));
        let action = known.ok_or_else(|| action.invalid(r#""approve", "resume" or "reject""#))?;
        Ok(Reply::from(Decision { address: address(js)?, action, reason }))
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

#[async_trait]
impl WorkflowObserver for Callback<()> {
    async fn observe(&self, events: Vec<WorkflowEvent>) {
        self.call(Json::of(events)).await.ok();
    }
}
