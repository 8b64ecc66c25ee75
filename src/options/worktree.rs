//! The options that choose a repository and a branch, and prepare the worktree.

use std::path::PathBuf;

use napi::ValueType;
use sandcastle_core::error::Result;
use sandcastle_core::git::check_copy_path;
use sandcastle_core::run::options::{
    BranchStrategy, DEFAULT_HOOK_TIMEOUT, Hook, Hooks, SetupOptions, Timeouts, WorktreeOptions,
};
use sandcastle_core::sandbox::Provider;

use crate::js::{Js, MILLISECONDS};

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
    let command =
        js.object(r#"an object such as { command: "npm ci" }"#)?.get("command")?.string()?;
    // Unlike other timeouts, a hook's may be `null` for the default.
    let timeout = |_: &_| js.timeout("timeoutMs", MILLISECONDS, DEFAULT_HOOK_TIMEOUT);
    let timeout = js.optional("timeoutMs", timeout)?.unwrap_or(DEFAULT_HOOK_TIMEOUT);
    Ok(Hook { command, timeout, sudo: js.flag("sudo")? })
}
