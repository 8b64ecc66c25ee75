//! The entry points: `run()`, `interactive()`, the `sandcastle` command and the sweeper.

pub mod handles;

use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::run as pipeline;

use crate::js::{Call, Json, Pending, Terminal, async_export, async_with_options};
use crate::options;

#[napi]
pub fn run<'a>(call: &'a Call, given: Unknown<'_>) -> Pending<'a, Json> {
    async_with_options(call, "run()", given, |caller, given| {
        let (agent_loop, provider) = (options::agent_loop(given)?, options::provider(given)?);
        let (worktree, prompt) = (options::worktree(given, &provider)?, options::prompt(given)?);
        Ok(async move {
            let run = Box::pin(pipeline::run(&caller, worktree, provider, prompt, agent_loop));
            Ok(Json::of(run.await?))
        })
    })
}

#[napi]
pub fn interactive<'a>(
    call: &'a Call,
    given: Unknown<'_>,
    terminal: &Terminal,
) -> Pending<'a, Json> {
    async_with_options(call, "interactive()", given, |caller, given| {
        let (provider, terminal) = (options::provider_or_host(given)?, Arc::clone(&terminal.inner));
        let (worktree, prompt) = (options::worktree(given, &provider)?, options::prompt(given)?);
        Ok(async move {
            let session = pipeline::interactive(&caller, worktree, provider, prompt, &terminal);
            Ok(Json::of(session.await?))
        })
    })
}

#[napi]
pub fn cli(call: &Call, argv: Vec<String>) -> Pending<'_, i32> {
    async_export(call, |caller| Ok(async move { Ok(sandcastle_cli::main(&caller, argv).await) }))
}

/// Cleans up after a dead process. `records` is its clean-up registry, as a JSON array.
#[napi]
pub fn sweep(call: &Call, records: String) -> Pending<'_, ()> {
    async_export(call, |caller| {
        Ok(async move {
            pipeline::sweep_until_done(&caller.host, &records).await;
            Ok(())
        })
    })
}
