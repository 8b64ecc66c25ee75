//! Reads the options of the entry points.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use napi::ValueType;
use sandcastle_core::cache::HookCache;
use sandcastle_core::egress::{EgressOptions, HostPattern};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::{EventListener, RunEvent, StreamEvent, StreamObserver};
use sandcastle_core::git::{check_copy_path, check_protected_pattern};
use sandcastle_core::prompt::output::{OutputSchema, OutputShape, OutputSpec, Validation};
use sandcastle_core::prompt::{PromptArg, PromptArgs};
use sandcastle_core::run::agent::{Budget, DEFAULT_MAX_WAIT, RetryPolicy};
use sandcastle_core::run::options::{
    BranchStrategy, DEFAULT_HOOK_TIMEOUT, DEFAULT_VERIFY_TIMEOUT, Hook, Hooks, LogTarget, Logging,
    LoopOptions, PromptOptions, SetupOptions, Timeouts, VerifyOptions, WorktreeOptions,
};
use sandcastle_core::run::pull_request::PullRequestOptions;
use sandcastle_core::sandbox::{Provider, host};

use crate::custom;
use crate::js::{Callback, FromJs, Js, Json, MILLISECONDS, SECONDS};

pub fn provider(options: &Js<'_>) -> Result<Provider> {
    with_egress(custom::launcher::provider(&options.get("sandbox")?)?, options)
}

pub fn provider_or_host(options: &Js<'_>) -> Result<Provider> {
    let provider = options.optional("sandbox", custom::launcher::provider)?;
    with_egress(provider.unwrap_or_else(host::default_provider), options)
}

pub fn with_egress(provider: Provider, options: &Js<'_>) -> Result<Provider> {
    provider.with_egress(options.optional("egress", egress)?)
}

/// For a call that starts no sandbox, where a mere warning would leave the network open.
pub fn refuse_egress(options: &Js<'_>) -> Result<()> {
    let late =
        |_: &_| Err(Error::plain("egress is set when a sandbox starts: pass it beside `sandbox`"));
    options.optional("egress", late).map(|_: Option<()>| ())
}

fn egress(js: &Js<'_>) -> Result<EgressOptions> {
    let host = |js: &Js<'_>| HostPattern::parse(&js.string()?);
    let secret = |(name, hosts): (String, Js<'_>)| match hosts.list(host)? {
        any if any.contains(&HostPattern::AnyPublic) => {
            Err(hosts.invalid(r#"a list of hosts, without "*""#))
        }
        hosts => Ok((name, hosts)),
    };
    // An unknown key is an error here, since a misspelt `secrets` would let the real values in.
    let is_unknown =
        |(key, _): &(String, _)| !["allow", "secrets", "login"].contains(&key.as_str());
    if let Some((key, _)) =
        js.object("an object such as { allow: [] }")?.entries()?.into_iter().find(is_unknown)
    {
        return Err(Error::plain(format!("egress takes allow, secrets and login, not {key}")));
    }
    Ok(EgressOptions {
        allow: js.optional_list("allow", host)?,
        secrets: js.get("secrets")?.entries()?.into_iter().map(secret).collect::<Result<_>>()?,
        uses_login: js.flag("login")?,
    })
}

pub fn prompt(options: &Js<'_>) -> Result<PromptOptions> {
    options.mark_read("signal");
    let agent = custom::agent::read(&options.get("agent")?.untracked())?;
    let rest = PromptOptions {
        name: options.string_if_set("name")?,
        env: options.env()?,
        listener: options.optional("onEvent", Callback::<()>::read)?.map(|it| Arc::new(it) as _),
        ..PromptOptions::inline(agent, None)
    };
    with_prompt(options, rest)
}

/// `rest`, with the `prompt`, `promptFile` and `promptArgs` of `options`.
pub fn with_prompt(options: &Js<'_>, rest: PromptOptions) -> Result<PromptOptions> {
    let args = options.get("promptArgs")?.entries()?.into_iter().map(prompt_arg);
    Ok(PromptOptions {
        prompt: options.optional("prompt", Js::string)?,
        prompt_file: options.optional("promptFile", Js::string)?.map(PathBuf::from),
        prompt_args: args.collect::<Result<PromptArgs>>()?,
        ..rest
    })
}

fn prompt_arg((key, value): (String, Js<'_>)) -> Result<(String, PromptArg)> {
    match value.kind() {
        ValueType::Null => Ok((key, PromptArg::Nullish("null"))),
        ValueType::Undefined => Ok((key, PromptArg::Nullish("undefined"))),
        _ => Ok((key, PromptArg::Text(value.text()?))),
    }
}

/// For `run()` and `interactive()`, whose strategy has a default.
pub fn worktree(options: &Js<'_>, provider: &Provider) -> Result<WorktreeOptions> {
    let max_parallel = options.optional("maxParallel", Js::positive_integer)?.map(|n| n as u32);
    let default = BranchStrategy::default_for(provider, max_parallel);
    let strategy = options.optional("branchStrategy", strategy)?.unwrap_or(default);
    Ok(WorktreeOptions { max_parallel, ..worktree_with(options, strategy)? })
}

pub fn worktree_with(options: &Js<'_>, strategy: BranchStrategy) -> Result<WorktreeOptions> {
    Ok(WorktreeOptions {
        cwd: options.optional("cwd", Js::string)?.map(PathBuf::from),
        trust_drivers: options.flag("trustRepoGitDrivers")?,
        submodules: options.flag("submodules")?,
        max_parallel: None,
        setup: setup(options, Timeouts::default())?,
        strategy,
    })
}

/// For `createWorktree()`, which needs a strategy that has a worktree.
pub fn worktree_strategy(options: &Js<'_>) -> Result<BranchStrategy> {
    let js = options.get("branchStrategy")?;
    let expected = r#""merge-to-head" or { type: "branch", branch }, as "head" has no worktree"#;
    let strategy = js.if_present(strategy)?.filter(|strategy| *strategy != BranchStrategy::Head);
    strategy.ok_or_else(|| js.invalid(expected))
}

fn strategy(js: &Js<'_>) -> Result<BranchStrategy> {
    let is_object = js.kind() == ValueType::Object;
    let kind = if is_object { &js.get("type")? } else { js };
    match kind.string().as_deref() {
        Ok("head") => Ok(BranchStrategy::Head),
        Ok("merge-to-head") => Ok(BranchStrategy::MergeToHead),
        Ok("branch") if is_object => named_branch(js),
        _ if is_object => Err(kind.invalid(r#""head", "merge-to-head" or "branch""#)),
        _ => Err(js.invalid(r#""head", "merge-to-head" or { type: "branch", branch }"#)),
    }
}

pub fn named_branch(js: &Js<'_>) -> Result<BranchStrategy> {
    let base = js.string_if_set("baseBranch")?;
    Ok(BranchStrategy::Branch { branch: js.get("branch")?.non_empty_string()?, base })
}

pub fn setup(options: &Js<'_>, defaults: Timeouts) -> Result<SetupOptions> {
    let given = options.get("timeouts")?;
    let timeout = |key, default| given.timeout(key, MILLISECONDS, default);
    let timeouts = Timeouts {
        worktree_create: timeout("worktreeCreateMs", defaults.worktree_create)?,
        copy: timeout("copyToWorktreeMs", defaults.copy)?,
        git_setup: timeout("gitSetupMs", defaults.git_setup)?,
        commit_collection: timeout("commitCollectionMs", defaults.commit_collection)?,
        merge: timeout("mergeToHostMs", defaults.merge)?,
    };
    let copy = options.optional_list("copyToWorktree", Js::non_empty_string)?;
    copy.iter().try_for_each(|path| check_copy_path(path))?;
    Ok(SetupOptions { hooks: hooks(options)?, copy, timeouts })
}

pub fn hooks(options: &Js<'_>) -> Result<Hooks> {
    let hooks = options.get("hooks")?;
    let host = hooks.get("host")?;
    Ok(Hooks {
        worktree_ready: host.optional_list("onWorktreeReady", hook)?,
        host_ready: host.optional_list("onSandboxReady", hook)?,
        sandbox_ready: hooks.get("sandbox")?.optional_list("onSandboxReady", hook)?,
    })
}

fn hook(js: &Js<'_>) -> Result<Hook> {
    js.object(r#"an object such as { command: "npm ci" }"#)?;
    let command = js.get("command")?.string()?;
    // Unlike other timeouts, a hook's may be `null` for the default.
    let timeout = |_: &_| js.timeout("timeoutMs", MILLISECONDS, DEFAULT_HOOK_TIMEOUT);
    let timeout = js.optional("timeoutMs", timeout)?.unwrap_or(DEFAULT_HOOK_TIMEOUT);
    Ok(Hook { command, timeout, sudo: js.flag("sudo")?, cache: js.optional("cache", hook_cache)? })
}

fn hook_cache(js: &Js<'_>) -> Result<HookCache> {
    js.object(r#"an object such as { key: ["package-lock.json"], paths: ["node_modules"] }"#)?;
    HookCache::new(&js.get("key")?.strings()?, &js.get("paths")?.strings()?)
}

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
        follow_up: None,
        output: options.optional("output", output)?,
        verify: options.optional("verify", verify)?,
        retry: options.optional("retry", retry)?,
        budget: options.optional("budget", budget)?.unwrap_or_default(),
        pull_request: options.optional("pullRequest", pull_request)?,
        task: None,
    })
}

pub fn pull_request(js: &Js<'_>) -> Result<PullRequestOptions> {
    if js.kind() == ValueType::Boolean {
        return Ok(PullRequestOptions::default());
    }
    Ok(PullRequestOptions {
        title: js.object("true, or an object such as { draft: true }")?.string_if_set("title")?,
        body: js.string_if_set("body")?,
        draft: js.flag("draft")?,
        base: js.string_if_set("base")?,
        forge: js.optional("forge", custom::forge::forge)?,
    })
}

fn verify(js: &Js<'_>) -> Result<VerifyOptions> {
    let command = js.object(r#"an object such as { command: "npm test" }"#)?.get("command")?;
    let protect = js.optional("protect", Js::strings)?.unwrap_or_default();
    protect.iter().try_for_each(|pattern| check_protected_pattern(pattern))?;
    Ok(VerifyOptions {
        protect,
        // A blank command would pass everything.
        command: Some(command.non_empty_string()?)
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| command.invalid("a non-empty string"))?,
        timeout: js.timeout("timeoutMs", MILLISECONDS, DEFAULT_VERIFY_TIMEOUT)?,
        max_repairs: js.optional("maxRepairs", Js::count)?.unwrap_or(0),
        concurrency: js.optional("concurrency", Js::positive_integer)?.map(|it| it as u32),
    })
}

pub fn retry(js: &Js<'_>) -> Result<RetryPolicy> {
    js.object("an object such as { attempts: 5 }")?;
    let fallback = js.optional_list("fallback", |agent| custom::agent::read(&agent.untracked()))?;
    let attempts = js.get("attempts")?;
    let is_implied = attempts.is_absent() && !fallback.is_empty();
    Ok(RetryPolicy {
        attempts: if is_implied { 1.0 } else { attempts.positive_integer()? },
        max_wait: js.timeout("maxWaitSeconds", SECONDS, DEFAULT_MAX_WAIT)?,
        fallback,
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
        Ok("file") => {
            let target = LogTarget::File(js.get("path")?.non_empty_string()?.into());
            let observer = js.optional("onAgentStreamEvent", Callback::<()>::read)?;
            Ok(Logging { target, verbose, observer: observer.map(|it| Arc::new(it) as _) })
        }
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
impl EventListener for Callback<()> {
    fn send(&self, events: Vec<RunEvent>) {
        Callback::send(self, Json::of(events));
    }

    /// Calls run in order, so an empty one returns only after all earlier ones.
    async fn flush(&self) {
        self.call(Json::NO_ARGS).await.ok();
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
        let invalid = js.optional("issues", Js::string)?.map(Self::Invalid);
        Ok(not_json.or(invalid).unwrap_or(Self::Valid))
    }
}
