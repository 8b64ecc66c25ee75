//! What an agent is given: its prompt and its environment.

use std::path::Path;

use crate::agent::Agent;
use crate::cancel::unless_cancelled;
use crate::error::{Error, Result};
use crate::events::{Level, Reporter, Style};
use crate::process::{Env, Host, Terminal, shell};
use crate::prompt::{Prompt, PromptArg, PromptArgs, PromptTemplate, dotenv};
use crate::run::Caller;
use crate::run::agent::sessions;
use crate::run::options::{LoopOptions, PromptOptions};
use crate::sandbox::{FileSharing, Provider};
use crate::secrets;

const SOURCE_BRANCH: &str = "SOURCE_BRANCH";
const TARGET_BRANCH: &str = "TARGET_BRANCH";
const BUILT_IN: [&str; 2] = [SOURCE_BRANCH, TARGET_BRANCH];

/// A [`PromptOptions`] whose prompt file has been read.
pub struct LoadedPrompt {
    pub agent: Agent,
    pub name: Option<String>,
    template: Option<PromptTemplate>,
    literal: Option<String>,
    args: PromptArgs,
    env: Env,
}

impl LoadedPrompt {
    /// For an unattended run in the repository at `dir`.
    pub async fn for_loop(
        caller: &Caller,
        brief: PromptOptions,
        looping: &LoopOptions,
        tag: FileSharing,
        dir: &Path,
    ) -> Result<Self> {
        looping.check(&brief.agent)?;
        let resumable = sessions::check_resumable(caller, &brief.agent, tag, dir, looping);
        unless_cancelled(&caller.cancel, resumable).await??;
        if brief.prompt.is_none() && brief.prompt_file.is_none() {
            return Err(Error::prompt("Must provide either prompt or promptFile"));
        }
        let briefing = Self::read(&caller.host, brief).await?;
        briefing.check_tag(looping).map(|()| briefing)
    }

    /// For an interactive session, where a prompt is optional.
    pub async fn for_session(caller: &Caller, brief: PromptOptions) -> Result<Self> {
        if !brief.agent.supports_interactive {
            return Err(Error::plain(format!(
                "Agent provider \"{}\" does not support buildInteractiveArgs, required for interactive sessions. It can only be run().",
                brief.agent.name
            )));
        }
        let briefing = Self::read(&caller.host, brief).await?;
        briefing.check_args().map(|()| briefing)
    }

    async fn read(host: &Host, brief: PromptOptions) -> Result<Self> {
        let template = match (&brief.prompt, &brief.prompt_file) {
            (Some(_), Some(_)) if !brief.allows_prompt_and_file => {
                return Err(Error::prompt(
                    "Cannot provide both prompt and promptFile, except with maxParallel",
                ));
            }
            (_, Some(file)) => Some(PromptTemplate::read(&host.resolve(file)).await?),
            (_, None) => None,
        };
        let PromptOptions { agent, name, prompt: literal, prompt_args: args, env, .. } = brief;
        Ok(Self { agent, name, template, literal, args, env })
    }

    fn check_args(&self) -> Result<()> {
        if self.template.is_none() && self.literal.is_some() && !self.args.is_empty() {
            return Err(Error::prompt(
                "promptArgs is only supported with promptFile: an inline prompt is literal",
            ));
        }
        match BUILT_IN.iter().find(|key| self.args.contains_key(**key)) {
            Some(key) => Err(Error::prompt(format!(
                "\"{key}\" is a built-in prompt argument and cannot be overridden via promptArgs"
            ))),
            None => Ok(()),
        }
    }

    /// The run's name, or else the agent's.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.agent.name)
    }

    /// An agent can't be expected to use a tag that it was never told of.
    fn check_tag(&self, looping: &LoopOptions) -> Result<()> {
        let Some(tag) = looping.output.as_ref().and_then(|output| output.shape.single_tag()) else {
            return Ok(());
        };
        let mut texts =
            self.template.iter().map(PromptTemplate::text).chain(self.literal.as_deref());
        if texts.any(|text| text.contains(&format!("<{tag}>"))) {
            return Ok(());
        }
        Err(Error::plain(format!(
            "output tag <{tag}> not found in the resolved prompt. Tell the agent to answer between <{tag}> and </{tag}>."
        )))
    }

    /// The variables for a sandbox that is made for this agent.
    pub async fn sandbox_env(&self, host: &Host, dir: &Path, provider: &Provider) -> Result<Env> {
        let own = self.own_env(provider)?;
        Ok(provider_env(host, dir, provider).await?.into_iter().chain(own).collect())
    }

    /// The variables for this agent's command, in a sandbox that was made without it.
    pub fn command_env(&self, provider: &Provider) -> Result<Env> {
        let env = self.own_env(provider)?;
        let invalid: Vec<_> =
            env.keys().filter(|key| !shell::is_identifier(key)).cloned().collect();
        if invalid.is_empty() {
            return Ok(env);
        }
        Err(Error::plain(format!(
            "Invalid agent provider env key(s): {}. Use letters, digits and underscores.",
            invalid.join(", ")
        )))
    }

    fn own_env(&self, provider: &Provider) -> Result<Env> {
        let shared: Vec<_> =
            self.agent.env.keys().filter(|key| provider.env.contains_key(*key)).cloned().collect();
        if !shared.is_empty() {
            return Err(Error::plain(format!(
                "Overlapping env keys between agent provider and sandbox provider: {}. Set each in one of the two.",
                shared.join(", ")
            )));
        }
        secrets::register(&self.agent.env);
        secrets::register(&self.env);
        Ok(self.agent.env.clone().into_iter().chain(self.env.clone()).collect())
    }

    /// Asks the user for each placeholder that has no value.
    pub async fn ask_for_missing(&mut self, caller: &Caller, terminal: &Terminal) -> Result<()> {
        for key in self
            .template
            .iter()
            .flat_map(PromptTemplate::keys)
            .filter(|key| !BUILT_IN.contains(key))
        {
            while !matches!(self.args.get(key), Some(PromptArg::Text(_))) {
                let mark = Style::Blue.paint("◆", caller.console.has_colour());
                let question = async {
                    caller.console.out(format!("{mark}  Enter value for {{{{{key}}}}}: "))
                };
                let Some(answer) =
                    unless_cancelled(&caller.cancel, terminal.ask(question)).await??
                else {
                    caller.console.out("\n".into());
                    return Err(Error::prompt(format!(
                        "The question for \"{{{{{key}}}}}\" was cancelled, or input ended. Pass it in promptArgs."
                    )));
                };
                if !answer.trim().is_empty() {
                    self.args.insert(key.into(), PromptArg::Text(answer));
                }
            }
        }
        Ok(())
    }

    pub fn prompt(
        &self,
        source_branch: &str,
        target_branch: &str,
        report: &Reporter,
    ) -> Result<Prompt> {
        // Not before now, so that the run's log says why it failed.
        self.check_args()?;
        let Some(template) = &self.template else {
            return Ok(Prompt::literal(self.literal.clone().unwrap_or_default()));
        };
        let mut args = self.args.clone();
        args.insert(SOURCE_BRANCH.into(), PromptArg::Text(source_branch.into()));
        args.insert(TARGET_BRANCH.into(), PromptArg::Text(target_branch.into()));
        let mut prompt = template.fill(&args)?;
        let used = template.keys();
        for key in self.args.keys().filter(|key| !used.contains(&key.as_str())) {
            let warning =
                format!("Prompt argument \"{key}\" was provided but not referenced in the prompt");
            report.status(Level::Warning, &warning);
        }
        if let Some(task) = &self.literal {
            let gap = if template.text().ends_with('\n') { "\n" } else { "\n\n" };
            prompt.push_literal(format!("{gap}{task}"));
        }
        Ok(prompt)
    }
}

/// `.sandcastle/.env`, under the provider's own variables.
pub async fn provider_env(host: &Host, dir: &Path, provider: &Provider) -> Result<Env> {
    let mut env = read_dotenv(host, dir).await?;
    secrets::register(&provider.env);
    env.extend(provider.env.clone());
    Ok(env)
}

pub async fn read_dotenv(host: &Host, dir: &Path) -> Result<Env> {
    secrets::register(&host.env);
    dotenv::load(&dir.join(".sandcastle/.env"), host).await.inspect(secrets::register)
}
