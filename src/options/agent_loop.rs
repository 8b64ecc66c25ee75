//! The options of an unattended run: iterations, logging, output, `verify`, `retry` and `budget`.

use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::{StreamEvent, StreamObserver};
use sandcastle_core::prompt::output::{OutputSchema, OutputShape, OutputSpec, Validation};
use sandcastle_core::run::agent::{Budget, DEFAULT_MAX_WAIT, RetryPolicy};
use sandcastle_core::run::options::{
    DEFAULT_VERIFY_TIMEOUT, LogTarget, Logging, LoopOptions, VerifyOptions,
};

use crate::js::{Callback, FromJs, Js, Json, MILLISECONDS, SECONDS};

pub fn agent_loop(options: &Js<'_>) -> Result<LoopOptions> {
    let defaults = LoopOptions::default();
    let seconds = |key, default| options.timeout(key, SECONDS, default);
    let signals = options.optional("completionSignal", Js::strings)?;
    let max_iterations = options.optional("maxIterations", Js::positive_integer)?;
    Ok(LoopOptions {
        idle_timeout: seconds("idleTimeoutSeconds", defaults.idle_timeout)?,
        completion_timeout: seconds("completionTimeoutSeconds", defaults.completion_timeout)?,
        max_iterations: max_iterations.unwrap_or(defaults.max_iterations),
        completion_signals: signals.unwrap_or(defaults.completion_signals),
        logging: options.optional("logging", logging)?.unwrap_or_default(),
        resume_session: options.string_if_set("resumeSession")?,
        fork_session: options.flag("forkSession")?,
        output: options.optional("output", output)?,
        verify: options.optional("verify", verify)?,
        retry: options.optional("retry", retry)?,
        budget: options.optional("budget", budget)?.unwrap_or_default(),
    })
}

fn verify(js: &Js<'_>) -> Result<VerifyOptions> {
    let command = js.object(r#"an object such as { command: "npm test" }"#)?.get("command")?;
    Ok(VerifyOptions {
        // A blank command would pass everything.
        command: Some(command.non_empty_string()?)
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| command.invalid("a non-empty string"))?,
        timeout: js.timeout("timeoutMs", MILLISECONDS, DEFAULT_VERIFY_TIMEOUT)?,
        max_repairs: js.optional("maxRepairs", Js::count)?.unwrap_or(0),
    })
}

pub fn retry(js: &Js<'_>) -> Result<RetryPolicy> {
    js.object("an object such as { attempts: 5 }")?;
    Ok(RetryPolicy {
        attempts: js.get("attempts")?.positive_integer()?,
        max_wait: js.timeout("maxWaitSeconds", SECONDS, DEFAULT_MAX_WAIT)?,
    })
}

pub fn budget(js: &Js<'_>) -> Result<Budget> {
    let limit = |key| js.optional(key, Js::positive_number);
    // An unknown key is an error here, since a misspelt limit would mean no limit.
    match js.entries()?.into_iter().find(|(key, _)| !["tokens", "usd"].contains(&key.as_str())) {
        Some((key, _)) => Err(Error::plain(format!("budget takes tokens and usd, not {key}"))),
        None => Ok(Budget { tokens: limit("tokens")?, usd: limit("usd")? }),
    }
}

fn logging(js: &Js<'_>) -> Result<Logging> {
    let (kind, verbose) = (js.get("type")?, js.flag("verbose")?);
    match kind.string().as_deref() {
        Ok("stdout") => Ok(Logging { target: LogTarget::Terminal, verbose, observer: None }),
        Ok("file") => Ok(Logging {
            target: LogTarget::File(js.get("path")?.non_empty_string()?.into()),
            observer: js
                .optional("onAgentStreamEvent", Callback::<()>::read)?
                .map(|observer| Arc::new(observer) as _),
            verbose,
        }),
        _ => Err(kind.invalid(r#""file" or "stdout""#)),
    }
}

fn output(js: &Js<'_>) -> Result<OutputSpec> {
    let tag = || js.get("tag")?.non_empty_string();
    let shape = match js.optional("_tag", Js::string)?.as_deref() {
        Some("string") => OutputShape::Text { tag: tag()? },
        Some("object") => {
            let given = js.get("schema")?;
            let schema = Callback::<Validation>::read(&given)
                .map_err(|_| given.invalid("a Standard Schema, such as zod's"))?;
            OutputShape::Object { tag: tag()?, schema: Arc::new(schema) }
        }
        _ if js.get("tags")?.is_absent() => {
            return Err(js.invalid("Output.object(...), Output.string(...) or { tags }"));
        }
        _ => OutputShape::Tags(js.optional_list("tags", Js::non_empty_string)?),
    };
    Ok(OutputSpec { shape, max_retries: js.optional("maxRetries", Js::count)?.unwrap_or(0) })
}

#[async_trait]
impl StreamObserver for Callback<()> {
    async fn observe(&self, iteration: usize, events: Vec<StreamEvent>) {
        self.call(Json::of((iteration, events))).await.ok();
    }
}

#[async_trait]
impl OutputSchema for Callback<Validation> {
    async fn check(&self, json: &str) -> Result<Validation> {
        self.call(Json::of([json])).await
    }
}

impl FromJs for Validation {
    fn read(js: &Js<'_>) -> Result<Self> {
        let not_json = js.optional("syntaxError", Js::string)?.map(Self::NotJson);
        Ok(not_json
            .or(js.optional("issues", Js::string)?.map(Self::Invalid))
            .unwrap_or(Self::Valid))
    }
}
