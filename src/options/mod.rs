//! Reads the options of the entry points.

mod agent_loop;
mod worktree;

use std::path::PathBuf;

use napi::ValueType;
use sandcastle_core::error::Result;
use sandcastle_core::prompt::{PromptArg, PromptArgs};
use sandcastle_core::run::options::PromptOptions;
use sandcastle_core::sandbox::{Provider, host};

pub use self::agent_loop::{agent_loop, budget, retry};
pub use self::worktree::{hooks, named_branch, setup, worktree, worktree_strategy, worktree_with};
use crate::custom;
use crate::js::Js;

pub fn provider(options: &Js<'_>) -> Result<Provider> {
    custom::launcher::provider(&options.get("sandbox")?)
}

pub fn provider_or_host(options: &Js<'_>) -> Result<Provider> {
    let provider = options.optional("sandbox", custom::launcher::provider)?;
    Ok(provider.unwrap_or_else(host::default_provider))
}

pub fn prompt(options: &Js<'_>) -> Result<PromptOptions> {
    options.mark_read("signal");
    let args = options.get("promptArgs")?.entries()?.into_iter().map(prompt_arg);
    Ok(PromptOptions {
        agent: custom::agent::read(&options.get("agent")?.untracked())?,
        name: options.string_if_set("name")?,
        prompt: options.optional("prompt", Js::string)?,
        prompt_file: options.optional("promptFile", Js::string)?.map(PathBuf::from),
        prompt_args: args.collect::<Result<PromptArgs>>()?,
        env: options.env()?,
    })
}

fn prompt_arg((key, value): (String, Js<'_>)) -> Result<(String, PromptArg)> {
    match value.kind() {
        ValueType::Null => Ok((key, PromptArg::Nullish("null"))),
        ValueType::Undefined => Ok((key, PromptArg::Nullish("undefined"))),
        _ => Ok((key, PromptArg::Text(value.text()?))),
    }
}
