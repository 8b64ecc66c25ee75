//! The entry points' options, from JavaScript.

mod looping;

use std::path::PathBuf;

use napi::ValueType;

pub use self::looping::looping;
use super::js::{Js, MILLISECONDS};
use super::js_agent;
use sandcastle_core::error::Result;
use sandcastle_core::prompt::{Arg, Args};
use sandcastle_core::git::check_copy_path;
use sandcastle_core::run::options::{
    Brief, DEFAULT_HOOK_LIMIT, Hook, Hooks, Placement, Setup, Strategy, Timeouts,
};
use sandcastle_core::sandbox::Tag;

/// For `run()` and `interactive()`.
pub fn placement(options: &Js<'_>, tag: Tag) -> Result<Placement> {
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
    let limit = |key, default| given.limit(key, MILLISECONDS, default);
    let timeouts = Timeouts {
        worktree_create: limit("worktreeCreateMs", defaults.worktree_create)?,
        copy: limit("copyToWorktreeMs", defaults.copy)?,
        git_setup: limit("gitSetupMs", defaults.git_setup)?,
        commit_collection: limit("commitCollectionMs", defaults.commit_collection)?,
        merge: limit("mergeToHostMs", defaults.merge)?,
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
    options.allow("signal");
    let args =
        options.get("promptArgs")?.entries()?.into_iter().map(|(key, value)| match value.kind() {
            ValueType::Null => Ok((key, Arg::Nullish("null"))),
            ValueType::Undefined => Ok((key, Arg::Nullish("undefined"))),
            _ => Ok((key, Arg::Text(value.text()?))),
        });
    Ok(Brief {
        agent: js_agent::read(&options.get("agent")?.extensible())?,
        name: options.optional("name", Js::string)?.filter(|name| !name.is_empty()),
        prompt: options.optional("prompt", Js::string)?,
        prompt_file: options.optional("promptFile", Js::string)?.map(PathBuf::from),
        prompt_args: args.collect::<Result<Args>>()?,
        may_combine: false,
        env: options.env()?,
    })
}
