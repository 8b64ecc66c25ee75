//! The agent and the sandbox of a command that has no script: from flags, the project's scripts, or a prompt.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use sandcastle_core::agent::{Agent, builtin};
use sandcastle_core::egress::HostPattern;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::git::Repo;
use sandcastle_core::prompt::dotenv;
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::Provider;

use crate::project::Project;
use crate::prompt::{self, BuiltinAgent, by_name};
use crate::sandboxes::{self, BUILTIN_SANDBOXES, SandboxRef};
use crate::scripts::Scripts;

#[derive(Default, clap::Args)]
pub struct AgentFlags {
    /// The agent
    #[arg(long, value_parser = by_name::<BuiltinAgent>())]
    agent: Option<BuiltinAgent>,
    /// The agent's model
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Where the agent runs
    #[arg(long, value_parser = sandboxes::parser())]
    sandbox: Option<SandboxRef>,
    /// The sandbox's image
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    image_name: Option<String>,
    /// Keep the keys outside the sandbox, and let it reach only the agent's API and these hosts
    #[arg(long, value_name = "HOSTS", num_args = 0..=1, value_delimiter = ',', require_equals = true)]
    egress: Option<Vec<String>>,
}

pub struct Choices {
    pub agent: Agent,
    pub provider: Provider,
    /// Where a script would be run.
    pub dir: PathBuf,
}

impl AgentFlags {
    pub async fn resolve(self, caller: &Caller, repo: &Repo) -> Result<Choices> {
        let Project { dir, config_root } = Project::find(repo).await?;
        let scripts = Scripts::read(&config_root);
        let (agent, model, sandbox) = self.choose(caller, &scripts).await?;
        let mut provider =
            sandbox.provider(&caller.host, &scripts.settings(&config_root, self.image_name))?;
        if config_root != dir {
            provider.env =
                dotenv::load(&config_root.join(".sandcastle/.env"), &caller.host).await?;
        }
        // To choose the host itself is to choose its network too.
        let mut egress = scripts.egress()?.filter(|_| sandbox.is_confined());
        if let Some(hosts) = self.egress {
            let hosts =
                hosts.iter().map(|host| HostPattern::parse(host)).collect::<Result<Vec<_>>>()?;
            egress.get_or_insert_default().allow.extend(hosts);
        }
        Ok(Choices {
            agent: builtin::agent(agent.name, model)?,
            provider: provider.with_egress(egress)?,
            dir,
        })
    }

    /// Takes each from its flag, or else from the scripts if they agree, or else from a prompt.
    async fn choose(
        &self,
        caller: &Caller,
        scripts: &Scripts,
    ) -> Result<(BuiltinAgent, String, SandboxRef)> {
        let agent = self.agent.or(only(scripts.agents()));
        let sandbox = self.sandbox.or(only(scripts.sandboxes()));
        let flags = [("--agent", agent.is_none()), ("--sandbox", sandbox.is_none())];
        let missing = Vec::from_iter(flags.iter().filter(|it| it.1).map(|it| it.0)).join(" and ");
        if !missing.is_empty() && !prompt::has_terminal() {
            let error = format!("There is no terminal to ask on, so pass {missing}");
            return Err(Error::plain(error + ". --help lists the choices."));
        }
        let agent = prompt::flag_or_prompt(caller, agent).await?;
        let model = match self.model.clone().or_else(|| scripts.model(agent)) {
            Some(model) => model,
            None if !prompt::has_terminal() => agent.default_model.into(),
            None => prompt::input(caller, "Which model?", Some(agent.default_model)).await?,
        };
        let sandbox = match sandbox {
            Some(sandbox) => sandbox,
            None => prompt_for_sandbox(caller, scripts).await?,
        };
        Ok((agent, model, sandbox))
    }
}

fn only<T>(items: Vec<T>) -> Option<T> {
    <[T; 1]>::try_from(items).ok().map(|[item]| item)
}

/// The scripts' sandboxes come first, so that one of them is preselected.
async fn prompt_for_sandbox(caller: &Caller, scripts: &Scripts) -> Result<SandboxRef> {
    let mut builtins = BUILTIN_SANDBOXES;
    // An unconfined sandbox always comes last: Enter alone must not choose it.
    builtins.sort_by_key(|it| (!it.is_confined(), !scripts.calls(it.factory())));
    let item = |it: SandboxRef| Some((it, it.name(), it.menu_hint()?));
    let menu = builtins.into_iter().filter_map(item).collect();
    prompt::select(caller, "Where should it run?", menu).await
}
