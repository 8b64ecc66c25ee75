//! `run()` and `interactive()`.

use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::run as pipeline;

use crate::js::{Call, Json, Pending, Terminal, async_with_options};
use crate::options;

#[napi]
pub fn run<'env>(env: &'env Env, call: &Call, given: Unknown<'_>) -> Pending<'env, Json> {
    async_with_options(env, call, "run()", given, |caller, given| {
        let (agent_loop, provider) = (options::agent_loop(given)?, options::provider(given)?);
        let (worktree, prompt) = (options::worktree(given, &provider)?, options::prompt(given)?);
        Ok(async move {
            let run = Box::pin(pipeline::run(&caller, worktree, provider, prompt, agent_loop));
            Ok(Json::of(run.await?))
        })
    })
}

#[napi]
pub fn interactive<'env>(
    env: &'env Env,
    call: &Call,
    given: Unknown<'_>,
    terminal: &Terminal,
) -> Pending<'env, Json> {
    async_with_options(env, call, "interactive()", given, |caller, given| {
        let (provider, terminal) = (options::provider_or_host(given)?, Arc::clone(&terminal.inner));
        let (worktree, prompt) = (options::worktree(given, &provider)?, options::prompt(given)?);
        Ok(async move {
            let session = pipeline::interactive(&caller, worktree, provider, prompt, &terminal);
            Ok(Json::of(session.await?))
        })
    })
}
