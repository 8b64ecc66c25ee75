//! Loading what an agent is given: its prompt and its environment variables.

use std::path::Path;
use std::sync::Arc;

use super::branches::BranchPlan;
use crate::agent::{Agent, catalog};
use crate::cancel::unless_cancelled;
use crate::egress::{configures_model, keys_for_other_servers};
use crate::error::{Error, Result};
use crate::events::{EventListener, Level, Reporter, Style};
use crate::process::{Env, Host, Terminal, shell};
use crate::prompt::{Prompt, PromptArg, PromptArgs, PromptTemplate, dotenv, fill_literal};
use crate::run::agent::sessions;
use crate::run::caller::Caller;
use crate::run::options::{LoopOptions, PromptOptions};
use crate::sandbox::Provider;
use crate::sandbox::egress::AgentEnv;
use crate::secrets;

const SOURCE_BRANCH: &str = "SOURCE_BRANCH";
const TARGET_BRANCH: &str = "TARGET_BRANCH";
const BUILT_IN_ARGS: [&str; 2] = [SOURCE_BRANCH, TARGET_BRANCH];

/// [`PromptOptions`] whose prompt file has been read.
#[derive(Clone)]
pub struct LoadedPrompt {
    pub agent: Agent,
    pub name: Option<String>,
    pub listener: Option<Arc<dyn EventListener>>,
    pub digest: String,
    /// The id of the backlog's task that it is for.
    pub task: Option<String>,
    template: Option<PromptTemplate>,
    literal: Option<String>,
    args: PromptArgs,
    env: Env,
    /// Whether `.env` may hold the key of another agent than the one that reads it.
    has_fallback: bool,
}

/// Also refuses `options` that can't work with the agent, the provider or the prompt.
pub async fn load_unattended(
    caller: &Caller,
    prompt: PromptOptions,
    options: &LoopOptions,
    provider: &Provider,
    dir: &Path,
    is_parallel: bool,
) -> Result<LoadedPrompt> {
    options.validate(&prompt.agent)?;
    let (agent, capabilities) = (&prompt.agent, provider.capabilities());
    let resumable = sessions::check_resumable(&caller.host, agent, capabilities, dir, options);
    unless_cancelled(&caller.cancel, resumable).await??;
    if prompt.prompt.is_none() && prompt.prompt_file.is_none() {
        return Err(Error::prompt("Must provide either prompt or promptFile"));
    }
    let mut loaded = LoadedPrompt::load(&caller.host, prompt, is_parallel).await?;
    loaded.has_fallback = !options.fallback().is_empty();
    loaded.validate_output_tag(options).map(|()| loaded)
}

/// An interactive agent needs no prompt.
pub async fn load_interactive(caller: &Caller, prompt: PromptOptions) -> Result<LoadedPrompt> {
    let Agent { name, supports_interactive, .. } = &prompt.agent;
    if !supports_interactive {
        return Err(Error::plain(format!(
            "Agent provider \"{name}\" does not support buildInteractiveArgs, required for interactive sessions. It can only be run()."
        )));
    }
    let loaded = LoadedPrompt::load(&caller.host, prompt, false).await?;
    loaded.validate_args().map(|()| loaded)
}

impl LoadedPrompt {
    /// One of several parallel runs may have both: a shared prompt file, followed by its own task.
    async fn load(host: &Host, options: PromptOptions, is_parallel: bool) -> Result<Self> {
        if options.prompt.is_some() && options.prompt_file.is_some() && !is_parallel {
            let message = "Cannot provide both prompt and promptFile, except with maxParallel";
            return Err(Error::prompt(message));
        }
        let template = match &options.prompt_file {
            Some(file) => Some(PromptTemplate::read(&host.resolve(file)).await?),
            None => None,
        };
        let digest = options.digest();
        let PromptOptions {
            agent, name, prompt: literal, prompt_args: args, env, listener, ..
        } = options;
        let (task, has_fallback) = (None, false);
        Ok(Self { agent, name, listener, digest, task, template, literal, args, env, has_fallback })
    }

    /// The prompt of one task: `args` fill its placeholders, even an inline prompt's, and `appendix`
    /// follows it.
    pub fn for_task(&self, mut args: PromptArgs, appendix: String) -> Self {
        let mut prompt = self.clone();
        if let Some(template) = &self.template {
            let used = template.keys();
            args.retain(|key, _| used.contains(&&**key) && !BUILT_IN_ARGS.contains(&&**key));
            prompt.args.extend(args);
            prompt.literal = Some(appendix).filter(|it| !it.is_empty());
        } else {
            let text = fill_literal(self.text(), &args);
            prompt.literal = Some(format!("{text}\n\n{appendix}").trim_end().into());
        }
        prompt
    }

    pub fn replaced_by(self, literal: String) -> Self {
        Self { template: None, literal: Some(literal), args: PromptArgs::new(), ..self }
    }

    /// The prompt file, or else the inline prompt, with nothing filled in.
    pub fn text(&self) -> &str {
        self.template
            .as_ref()
            .map(PromptTemplate::text)
            .or(self.literal.as_deref())
            .unwrap_or_default()
    }

    /// Fails unless `promptArgs` and the `given` keys, which it must not have, fill every placeholder.
    pub fn validate_with(&self, given: &[&str]) -> Result<()> {
        self.validate_args()?;
        if let Some(key) = given.iter().find(|key| self.args.contains_key(**key)) {
            return Err(built_in_error(key));
        }
        let blank = |key: &&str| ((*key).to_owned(), PromptArg::Text(String::new()));
        let args = given.iter().chain(&BUILT_IN_ARGS).map(blank).chain(self.args.clone()).collect();
        self.template.iter().try_for_each(|template| template.fill(&args).map(drop))
    }

    /// Blanks the variables of the host and of `.env` that hold a forge's token, unless the agent
    /// logs in with them.
    pub fn withhold_forge_tokens(&self, env: &mut Env, host: &Host, provider: &Provider) {
        let tokens = crate::forge::used_tokens();
        let own_keys = catalog::find(&self.agent.name).map(|it| it.keys).unwrap_or_default();
        let is_wanted = |key: &String| {
            own_keys.contains(&&**key)
                || [&self.agent.env, &self.env, &provider.env].iter().any(|it| it.contains_key(key))
        };
        let holders = host
            .env
            .iter()
            .chain(&*env)
            .filter(|(key, value)| tokens.contains(value.trim()) && !is_wanted(key));
        for key in Vec::from_iter(holders.map(|(key, _)| key.clone())) {
            // `.env` may give the sandbox a token of its own under that name.
            if env.get(&key).is_none_or(|value| tokens.contains(value.trim())) {
                env.insert(key, String::new());
            }
        }
    }

    fn validate_args(&self) -> Result<()> {
        if self.template.is_none() && self.literal.is_some() && !self.args.is_empty() {
            let why = "promptArgs is only supported with promptFile: an inline prompt is literal";
            return Err(Error::prompt(why));
        }
        match BUILT_IN_ARGS.iter().find(|key| self.args.contains_key(**key)) {
            Some(key) => Err(built_in_error(key)),
            None => Ok(()),
        }
    }

    /// An agent can't be expected to use a tag that it was never told of.
    fn validate_output_tag(&self, options: &LoopOptions) -> Result<()> {
        let Some(tag) = options.output.as_ref().and_then(|output| output.shape.single_tag()) else {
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

    /// The variables for a sandbox that is started for this agent.
    pub async fn sandbox_env(&self, host: &Host, dir: &Path, provider: &Provider) -> Result<Env> {
        let own = self.agent_env(&self.agent, provider)?;
        Ok(provider_env(host, dir, provider).await?.into_iter().chain(own).collect())
    }

    /// The variables for this agent's commands, in a sandbox that was started without them.
    pub fn command_env(&self, provider: &Provider) -> Result<Env> {
        self.command_env_of(&self.agent, provider)
    }

    /// The same for a fallback, which must not get the key or the server that the agent's `env` has.
    pub async fn fallback_env(
        &self,
        fallback: &Agent,
        host: &Host,
        dir: &Path,
        provider: &Provider,
    ) -> Result<AgentEnv> {
        let mut usual = provider_env(host, dir, provider).await?;
        let inherited = |key| host.var(key).filter(|_| !provider.capabilities().is_confined);
        let own = self.agent.env.keys().map(String::as_str).filter(|key| configures_model(key));
        let overridden =
            own.chain(keys_for_other_servers(&self.agent.env).map(|it| it as &str)).map(|key| {
                (
                    key.into(),
                    usual.remove(key).unwrap_or_else(|| inherited(key).unwrap_or("").into()),
                )
            });
        Ok(AgentEnv {
            restored: overridden.collect(),
            own: self.command_env_of(fallback, provider)?,
        })
    }

    fn command_env_of(&self, agent: &Agent, provider: &Provider) -> Result<Env> {
        let env = self.agent_env(agent, provider)?;
        let invalid = env.keys().filter(|key| !shell::is_identifier(key));
        let advice = "Use letters, digits and underscores.";
        refuse_keys("Invalid agent provider env key(s)", invalid, advice).map(|()| env)
    }

    fn agent_env(&self, agent: &Agent, provider: &Provider) -> Result<Env> {
        let shared = agent.env.keys().filter(|key| provider.env.contains_key(*key));
        let problem = "Overlapping env keys between agent provider and sandbox provider";
        refuse_keys(problem, shared, "Set each in one of the two.")?;
        secrets::register(&agent.env);
        secrets::register(&self.env);
        let withheld = keys_for_other_servers(&agent.env).filter(|_| self.has_fallback);
        let blanks = withheld.map(|key| (key.into(), String::new()));
        Ok(agent.env.clone().into_iter().chain(self.env.clone()).chain(blanks).collect())
    }

    /// Asks the user for each placeholder that has no value.
    pub async fn ask_for_args(&mut self, caller: &Caller, terminal: &Terminal) -> Result<()> {
        let Caller { console, cancel, .. } = caller;
        let keys = self.template.iter().flat_map(PromptTemplate::keys);
        for key in keys.filter(|key| !BUILT_IN_ARGS.contains(key)) {
            while !matches!(self.args.get(key), Some(PromptArg::Text(_))) {
                let mark = Style::Blue.paint("◆", console.has_colour());
                let question =
                    async { console.out(format!("{mark}  Enter value for {{{{{key}}}}}: ")) };
                let Some(answer) = unless_cancelled(cancel, terminal.ask(question)).await?? else {
                    console.out("\n".into());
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

    /// Fills in the placeholders. The shell blocks run later, in each iteration's sandbox.
    pub fn render(&self, branches: &BranchPlan, report: &Reporter) -> Result<Prompt> {
        // Validated only once the log is open, so that the log says why the run failed.
        self.validate_args()?;
        let Some(template) = &self.template else {
            return Ok(Prompt::literal(self.literal.clone().unwrap_or_default()));
        };
        let mut args = self.args.clone();
        args.insert(SOURCE_BRANCH.into(), PromptArg::Text(branches.branch.clone()));
        args.insert(TARGET_BRANCH.into(), PromptArg::Text(branches.origin.name().into()));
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

fn built_in_error(key: &str) -> Error {
    Error::prompt(format!(
        "\"{key}\" is a built-in prompt argument and cannot be overridden via promptArgs"
    ))
}

fn refuse_keys<'k>(problem: &str, keys: impl Iterator<Item = &'k String>, fix: &str) -> Result<()> {
    let keys: Vec<_> = keys.map(String::as_str).collect();
    let message = || format!("{problem}: {}. {fix}", keys.join(", "));
    if keys.is_empty() { Ok(()) } else { Err(Error::plain(message())) }
}

/// `.sandcastle/.env`, overridden by the provider's own variables.
pub async fn provider_env(host: &Host, dir: &Path, provider: &Provider) -> Result<Env> {
    let mut env = read_dotenv(host, dir).await?;
    secrets::register(&provider.env);
    env.extend(provider.env.clone());
    Ok(env)
}

/// Reads `.sandcastle/.env`, and registers its secrets and the host's for redaction.
pub async fn read_dotenv(host: &Host, dir: &Path) -> Result<Env> {
    secrets::register(&host.env);
    dotenv::load(&dir.join(".sandcastle/.env"), host).await.inspect(secrets::register)
}
