//! The entry points' options, from JavaScript.

mod agent_loop;

use std::path::PathBuf;

use napi::ValueType;

pub use self::agent_loop::agent_loop;
use crate::custom;
use crate::js::{Js, MILLISECONDS};
use sandcastle_core::error::Result;
use sandcastle_core::git::check_copy_path;
use sandcastle_core::prompt::{PromptArg, PromptArgs};
use sandcastle_core::run::options::{
    BranchStrategy, DEFAULT_HOOK_TIMEOUT, Hook, Hooks, PromptOptions, SetupOptions, Timeouts,
    WorktreeOptions,
};
use sandcastle_core::sandbox::FileSharing;

/// For `run()` and `interactive()`.
pub fn workspace(options: &Js<'_>, tag: FileSharing) -> Result<WorktreeOptions> {
    let max_parallel = options.optional("maxParallel", Js::positive_integer)?;
    let needs_worktree = max_parallel.is_some() || tag == FileSharing::Synced;
    let default = if needs_worktree { BranchStrategy::MergeToHead } else { BranchStrategy::Head };
    let workspace =
        workspace_with(options, options.optional("branchStrategy", strategy)?.unwrap_or(default))?;
    Ok(WorktreeOptions { max_parallel: max_parallel.map(|count| count as u32), ..workspace })
}

pub fn workspace_with(options: &Js<'_>, strategy: BranchStrategy) -> Result<WorktreeOptions> {
    Ok(WorktreeOptions {
        cwd: options.optional("cwd", Js::string)?.map(PathBuf::from),
        trust_drivers: options.flag("trustRepoGitDrivers")?,
        submodules: options.flag("submodules")?,
        max_parallel: None,
        setup: setup(options, Timeouts::default())?,
        strategy,
    })
}

pub fn strategy(js: &Js<'_>) -> Result<BranchStrategy> {
    let is_short = js.kind() != ValueType::Object;
    let kind = if is_short { js } else { &js.get("type")? };
    match kind.string().as_deref() {
        Ok("head") => Ok(BranchStrategy::Head),
        Ok("merge-to-head") => Ok(BranchStrategy::MergeToHead),
        Ok("branch") if !is_short => named_branch(js),
        _ if is_short => {
            Err(js.invalid(r#""head", "merge-to-head" or { type: "branch", branch }"#))
        }
        _ => Err(kind.invalid(r#""head", "merge-to-head" or "branch""#)),
    }
}

pub fn named_branch(js: &Js<'_>) -> Result<BranchStrategy> {
    let base = js.optional("baseBranch", Js::string)?.filter(|base| !base.is_empty());
    Ok(BranchStrategy::Branch { branch: js.get("branch")?.non_empty_string()?, base })
}

pub fn setup(options: &Js<'_>, defaults: Timeouts) -> Result<SetupOptions> {
    let given = options.get("timeouts")?;
    let limit = |key, default| given.timeout(key, MILLISECONDS, default);
    let timeouts = Timeouts {
        worktree_create: limit("worktreeCreateMs", defaults.worktree_create)?,
        copy: limit("copyToWorktreeMs", defaults.copy)?,
        git_setup: limit("gitSetupMs", defaults.git_setup)?,
        commit_collection: limit("commitCollectionMs", defaults.commit_collection)?,
        merge: limit("mergeToHostMs", defaults.merge)?,
    };
    let copy = options.optional_list("copyToWorktree", Js::non_empty_string)?;
    copy.iter().try_for_each(|path| check_copy_path(path))?;
    Ok(SetupOptions { hooks: hooks(options)?, copy, timeouts })
}

pub fn hooks(options: &Js<'_>) -> Result<Hooks> {
    fn hook(js: &Js<'_>) -> Result<Hook> {
        js.expect(ValueType::Object, "an object such as { command: \"npm ci\" }")?;
        Ok(Hook {
            command: js.get("command")?.string()?,
            timeout: js
                .optional("timeoutMs", |_| {
                    js.timeout("timeoutMs", MILLISECONDS, DEFAULT_HOOK_TIMEOUT)
                })?
                .unwrap_or(DEFAULT_HOOK_TIMEOUT),
            sudo: js.flag("sudo")?,
        })
    }
    let hooks = options.get("hooks")?;
    let host = hooks.get("host")?;
    Ok(Hooks {
        worktree_ready: host.optional_list("onWorktreeReady", hook)?,
        host_ready: host.optional_list("onSandboxReady", hook)?,
        sandbox_ready: hooks.get("sandbox")?.optional_list("onSandboxReady", hook)?,
    })
}

pub fn prompt(options: &Js<'_>) -> Result<PromptOptions> {
    options.mark_read("signal");
    let args =
        options.get("promptArgs")?.entries()?.into_iter().map(|(key, value)| match value.kind() {
            ValueType::Null => Ok((key, PromptArg::Nullish("null"))),
            ValueType::Undefined => Ok((key, PromptArg::Nullish("undefined"))),
            _ => Ok((key, PromptArg::Text(value.text()?))),
        });
    Ok(PromptOptions {
        agent: custom::agent::read(&options.get("agent")?.untracked())?,
        name: options.optional("name", Js::string)?.filter(|name| !name.is_empty()),
        prompt: options.optional("prompt", Js::string)?,
        prompt_file: options.optional("promptFile", Js::string)?.map(PathBuf::from),
        prompt_args: args.collect::<Result<PromptArgs>>()?,
        allows_prompt_and_file: false,
        env: options.env()?,
    })
}
