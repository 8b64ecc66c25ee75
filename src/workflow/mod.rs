//! The exports of `@ai-hero/sandcastle/workflow`. `js/workflow/binding.ts` declares them.

pub mod attempt;
mod errors;
mod options;
pub mod store;
mod tasks;
mod values;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::workflow::ErrorCode::Configuration;
use sandcastle_core::workflow::{self, WithCode};

use self::attempt::Dispatcher;
use self::errors::{ErrorValue, error_value};
use crate::js::{
    Call, Js, Json, Outcome, Pending, async_with_options, sync_export, sync_with_options,
};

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
        let options = options::read(options).with_code(Configuration)?;
        Ok(async move {
            let outcome = workflow::start(&caller, graph, options).await?;
            Ok((outcome.report.get().into(), outcome.errors.into_iter().map(error_value).collect()))
        })
    })
}
