//! The entry points' options, from JavaScript.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use napi::ValueType;

use super::callback::{Callback, Reply};
use super::js::{Js, MILLISECONDS, SECONDS};
use super::js_agent;
use super::outcome::Json;
use crate::error::{Error, Result};
use crate::prompt::output::{OutputSpec, Schema, Shape, Verdict};
use crate::prompt::{Arg, Args};
use crate::repo::check_copy_path;
use crate::run::budget::Budget;
use crate::run::options::{
    Brief, DEFAULT_GRACE, DEFAULT_HOOK_LIMIT, DEFAULT_IDLE, DEFAULT_SIGNAL, Hook, Hooks, LogTarget,
    Logging, Looping, Placement, Setup, Strategy, Timeouts,
};
use crate::run::retry::{DEFAULT_MAX_WAIT, Retry};
use crate::run::verify::{self, Verify};
use crate::run::{Caller, Observer, StreamEvent};
use crate::sandbox::Tag;

/// Options of earlier versions, which do nothing now, and their successors.
const RETIRED: &[(&str, &str)] = &[
    ("timeoutSeconds", "idleTimeoutSeconds"),
    ("model", "agent: claudeCode(model)"),
    ("worktree", "branchStrategy"),
    ("imageName", "sandbox: docker({ imageName })"),
    ("copyToSandbox", "copyToWorktree"),
    ("copyToWorkspace", "copyToWorktree"),
    ("hooks.onSandboxReady", "hooks.sandbox.onSandboxReady"),
    ("sandbox.branchStrategy", "branchStrategy on the call"),
    (
        "throwOnDuplicateWorktree",
        "createSandbox(), which holds its branch; a free worktree is always reused",
    ),
];

/// An entry point's options, with a warning for each retired one.
pub fn open<'env>(caller: &Caller, value: napi::Unknown<'env>) -> Result<Js<'env>> {
    let options = Js::options(value)?;
    RETIRED.iter().for_each(|(old, new)| warn_if_given(caller, &options, old, new));
    Ok(options)
}

pub fn warn_if_given(caller: &Caller, options: &Js<'_>, old: &str, new: &str) {
    let given = match old.split_once('.') {
        Some((outer, inner)) => options.get(outer).and_then(|outer| outer.get(inner)),
        None => options.get(old),
    };
    if given.is_ok_and(|given| !given.is_absent()) {
        caller
            .console
            .err(format!("Sandcastle: the option `{old}` is retired and ignored. Use {new}.\n"));
    }
}

/// For `run()` and `interactive()`.
pub fn placement(caller: &Caller, options: &Js<'_>, tag: Tag) -> Result<Placement> {
    warn_if_given(caller, options, "branch", "branchStrategy: { type: \"branch\", branch }");
    let max_parallel = options.optional("maxParallel", Js::at_least_one)?;
    let needs_worktree = max_parallel.is_some() || tag == Tag::Isolated;
    let default = if needs_worktree { Strategy::MergeToHead } else { Strategy::Head };
    let placement =
        placement_on(options, options.optional("branchStrategy", strategy)?.unwrap_or(default))?;
    Ok(Placement { max_parallel: max_parallel.map(|count| count as u32), ..placement })
}

pub fn placement_on(options: &Js<'_>, strategy: Strategy) -> Result<Placement> {
    Ok(Placement {
        cwd: options.optional("cwd", Js::string)?.map(PathBuf::from),
        trust_drivers: options.flag("trustRepoGitDrivers")?,
        submodules: options.flag("submodules")?,
        max_parallel: None,
        setup: setup(options, Timeouts::default())?,
        strategy,
    })
}

pub fn strategy(js: &Js<'_>) -> Result<Strategy> {
    let is_short = js.kind() != ValueType::Object;
    let kind = if is_short { js } else { &js.get("type")? };
    match kind.string().as_deref() {
        Ok("head") => Ok(Strategy::Head),
        Ok("merge-to-head") => Ok(Strategy::MergeToHead),
        Ok("branch") if !is_short => named_branch(js),
        _ if is_short => Err(js.refuse(r#""head", "merge-to-head" or { type: "branch", branch }"#)),
        _ => Err(kind.refuse(r#""head", "merge-to-head" or "branch""#)),
    }
}

pub fn named_branch(js: &Js<'_>) -> Result<Strategy> {
    let base = js.optional("baseBranch", Js::string)?.filter(|base| !base.is_empty());
    Ok(Strategy::Branch { branch: js.get("branch")?.filled_string()?, base })
}

pub fn setup(options: &Js<'_>, defaults: Timeouts) -> Result<Setup> {
    let given = options.get("timeouts")?;
    let timeouts = Timeouts {
        worktree_create: given.limit("worktreeCreateMs", MILLISECONDS, defaults.worktree_create)?,
        copy: given.limit("copyToWorktreeMs", MILLISECONDS, defaults.copy)?,
        git_setup: given.limit("gitSetupMs", MILLISECONDS, defaults.git_setup)?,
        commit_collection: given.limit(
            "commitCollectionMs",
            MILLISECONDS,
            defaults.commit_collection,
        )?,
        merge: given.limit("mergeToHostMs", MILLISECONDS, defaults.merge)?,
    };
    let copy = options.each("copyToWorktree", Js::filled_string)?;
    copy.iter().try_for_each(|path| check_copy_path(path))?;
    Ok(Setup { hooks: hooks(options)?, copy, timeouts })
}

pub fn hooks(options: &Js<'_>) -> Result<Hooks> {
    fn hook(js: &Js<'_>) -> Result<Hook> {
        js.expect(ValueType::Object, "an object such as { command: \"npm ci\" }")?;
        Ok(Hook {
            command: js.get("command")?.string()?,
            limit: js
                .optional("timeoutMs", |_| js.limit("timeoutMs", MILLISECONDS, DEFAULT_HOOK_LIMIT))?
                .unwrap_or(DEFAULT_HOOK_LIMIT),
            sudo: js.flag("sudo")?,
        })
    }
    let hooks = options.get("hooks")?;
    let host = hooks.get("host")?;
    Ok(Hooks {
        worktree_ready: host.each("onWorktreeReady", hook)?,
        host_ready: host.each("onSandboxReady", hook)?,
        sandbox_ready: hooks.get("sandbox")?.each("onSandboxReady", hook)?,
    })
}

pub fn brief(options: &Js<'_>) -> Result<Brief> {
    let args =
        options.get("promptArgs")?.entries()?.into_iter().map(|(key, value)| match value.kind() {
            ValueType::Null => Ok((key, Arg::Nullish("null"))),
            ValueType::Undefined => Ok((key, Arg::Nullish("undefined"))),
            _ => Ok((key, Arg::Text(value.text()?))),
        });
    Ok(Brief {
        agent: js_agent::read(&options.get("agent")?)?,
        name: options.optional("name", Js::string)?.filter(|name| !name.is_empty()),
        prompt: options.optional("prompt", Js::string)?,
        prompt_file: options.optional("promptFile", Js::string)?.map(PathBuf::from),
        prompt_args: args.collect::<Result<Args>>()?,
        may_combine: false,
        env: options.env()?,
    })
}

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
