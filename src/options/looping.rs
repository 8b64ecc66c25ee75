//! The options of an unattended run.

use std::sync::Arc;

use async_trait::async_trait;
use napi::ValueType;

use crate::callback::{Callback, Reply};
use crate::js::{Js, MILLISECONDS, SECONDS};
use crate::outcome::Json;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::prompt::output::{OutputSpec, Schema, Shape, Verdict};
use sandcastle_core::run::budget::Budget;
use sandcastle_core::run::options::{
    DEFAULT_GRACE, DEFAULT_IDLE, DEFAULT_SIGNAL, LogTarget, Logging, Looping,
};
use sandcastle_core::run::retry::{DEFAULT_MAX_WAIT, Retry};
use sandcastle_core::run::verify::{self, Verify};
use sandcastle_core::run::{Observer, StreamEvent};

pub fn looping(options: &Js<'_>) -> Result<Looping> {
    Ok(Looping {
        idle: options.limit("idleTimeoutSeconds", SECONDS, DEFAULT_IDLE)?,
        grace: options.limit("completionTimeoutSeconds", SECONDS, DEFAULT_GRACE)?,
        max_iterations: options.optional("maxIterations", Js::at_least_one)?.unwrap_or(1.0),
        signals: options
            .optional("completionSignal", Js::strings)?
            .unwrap_or_else(|| vec![DEFAULT_SIGNAL.into()]),
        logging: options.optional("logging", logging)?.unwrap_or_default(),
        resume: options.optional("resumeSession", Js::string)?.filter(|id| !id.is_empty()),
        fork: options.flag("forkSession")?,
        output: options.optional("output", output)?,
        verify: options.optional("verify", verify)?,
        retry: options.optional("retry", retry)?,
        budget: options.optional("budget", budget)?.unwrap_or_default(),
    })
}

fn verify(js: &Js<'_>) -> Result<Verify> {
    js.expect(ValueType::Object, "an object such as { command: \"npm test\" }")?;
    let command = js.get("command")?;
    Ok(Verify {
        // A blank one would pass everything.
        command: Some(command.filled_string()?)
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| command.refuse("a non-empty string"))?,
        limit: js.limit("timeoutMs", MILLISECONDS, verify::DEFAULT_LIMIT)?,
        max_repairs: js.optional("maxRepairs", Js::count)?.unwrap_or(0),
    })
}

fn retry(js: &Js<'_>) -> Result<Retry> {
    js.expect(ValueType::Object, "an object such as { attempts: 5 }")?;
    Ok(Retry {
        attempts: js.get("attempts")?.at_least_one()?,
        max_wait: js.limit("maxWaitSeconds", SECONDS, DEFAULT_MAX_WAIT)?,
    })
}

fn budget(js: &Js<'_>) -> Result<Budget> {
    let limit = |key| js.optional(key, |js| js.number("a positive number", |n| n > 0.0));
    // A misspelt limit would be no limit.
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
            target: LogTarget::File(js.get("path")?.filled_string()?.into()),
            observer: js
                .optional("onAgentStreamEvent", Callback::<()>::read)?
                .map(|observer| Arc::new(observer) as _),
            verbose,
        }),
        _ => Err(kind.refuse(r#""file" or "stdout""#)),
    }
}

fn output(js: &Js<'_>) -> Result<OutputSpec> {
    let tag = || js.get("tag")?.filled_string();
    let shape = match js.optional("_tag", Js::string)?.as_deref() {
        Some("string") => Shape::Text { tag: tag()? },
        Some("object") => {
            let given = js.get("schema")?;
            let schema = Callback::<Verdict>::read(&given)
                .map_err(|_| given.refuse("a Standard Schema, such as zod's"))?;
            Shape::Object { tag: tag()?, schema: Arc::new(schema) }
        }
        _ if js.get("tags")?.is_absent() => {
            return Err(js.refuse("Output.object(...), Output.string(...) or { tags }"));
        }
        _ => Shape::Tags(js.each("tags", Js::filled_string)?),
    };
    Ok(OutputSpec { shape, max_retries: js.optional("maxRetries", Js::count)?.unwrap_or(0) })
}

#[async_trait]
impl Observer for Callback<()> {
    async fn observe(&self, iteration: usize, events: Vec<StreamEvent>) {
        self.call(Json::of((iteration, events))).await.ok();
    }
}

#[async_trait]
impl Schema for Callback<Verdict> {
    async fn check(&self, json: &str) -> Result<Verdict> {
        self.call(Json::of([json])).await
    }
}

impl Reply for Verdict {
    fn read(js: &Js<'_>) -> Result<Self> {
        let not_json = js.optional("syntaxError", Js::string)?.map(Self::NotJson);
        Ok(not_json
            .or(js.optional("issues", Js::string)?.map(Self::Invalid))
            .unwrap_or(Self::Valid))
    }
}
