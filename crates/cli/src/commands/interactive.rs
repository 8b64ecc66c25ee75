//! `sandcastle interactive`: an agent's own interface, without a script.

use std::sync::Arc;

use clap::builder::NonEmptyStringValueParser;
use sandcastle_core::agent::builtin;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::Commit;
use sandcastle_core::events::{Style, plural};
use sandcastle_core::git::{self, Repo, TargetBranch, names};
use sandcastle_core::process::Terminal;
use sandcastle_core::prompt::dotenv;
use sandcastle_core::run::options::{BranchStrategy, PromptOptions, WorktreeOptions};
use sandcastle_core::run::{self, Caller, GitOutcome, RunFailure};
use sandcastle_core::sandbox::FileSharing;

use crate::project::{self, Project};
use crate::prompt::{self, BuiltinAgent, by_name};
use crate::sandboxes::{self, BUILTIN_SANDBOXES, SandboxRef};
use crate::scripts::Scripts;
use crate::text;

/// Work with an agent in its own interface, with no script to write
///
/// The agent, model, sandbox and image are those that the scripts in .sandcastle/
/// use, and the keys are those in .sandcastle/.env. What is still missing is asked
/// for. The session ends with a list of its commits, and with the agent's exit
/// code.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct InteractiveCommand {
    /// What to tell the agent first
    prompt: Option<String>,
    /// The agent
    #[arg(long, value_parser = by_name::<BuiltinAgent>())]
    agent: Option<BuiltinAgent>,
    /// The agent's model
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Where the agent runs
    #[arg(long, value_parser = sandboxes::parser())]
    sandbox: Option<SandboxRef>,
    /// Work on this branch, in a worktree [default: work in your checkout]
    #[arg(long)]
    branch: Option<String>,
    /// The sandbox's image
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    image_name: Option<String>,
}

/// The agent, its model and the sandbox.
type Choices = (BuiltinAgent, String, SandboxRef);

impl InteractiveCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        self.branch.as_deref().map(names::check_branch).transpose()?;
        let (host, repo) = (&caller.host, project::open_repo(caller).await?);
        let Project { dir, config_root } = Project::find(&repo).await?;
        let scripts = Scripts::read(&config_root);
        let (agent, model, sandbox) = self.choose(caller, &scripts).await?;

        let settings = scripts.settings(&config_root, self.image_name);
        let mut provider = sandbox.provider(host, &settings)?;
        if config_root != dir {
            provider.env = dotenv::load(&config_root.join(".sandcastle/.env"), host).await?;
        }
        let is_synced = provider.capabilities().files == FileSharing::Synced;
        let strategy = match self.branch {
            Some(branch) => BranchStrategy::Branch { branch, base: None },
            None if is_synced => BranchStrategy::MergeToHead,
            None => BranchStrategy::Head,
        };
        let worktree = WorktreeOptions::new(dir, strategy);
        let prompt = PromptOptions::inline(builtin::agent(agent.name, model)?, self.prompt);
        let terminal = Terminal::open([0, 1, 2], Vec::new(), Arc::clone(&host.cleanup))?;
        // `sandcastle stop` ends the session, not this command, which still prints the summary.
        let session = Caller { cancel: caller.cancel.child_token(), ..caller.clone() };
        let result = run::interactive(&session, worktree, provider, prompt, &terminal).await;
        let (outcome, exit_code) = match result {
            Ok(result) => (result.git, Ok(result.exit_code)),
            Err(RunFailure { error, partial }) => match (partial.commits, partial.branch) {
                (Some(commits), Some(branch)) if !commits.is_empty() => {
                    let preserved_worktree_path = partial.preserved_worktree_path;
                    (GitOutcome { commits, branch, preserved_worktree_path }, Err(error))
                }
                _ => return Err(error),
            },
        };
        caller.console.out(summary(caller, &repo, &outcome).await?);
        exit_code
    }

    /// Takes each from its flag, or else from the scripts if they agree, or else from a prompt.
    async fn choose(&self, caller: &Caller, scripts: &Scripts) -> Result<Choices> {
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

async fn summary(caller: &Caller, repo: &Repo, outcome: &GitOutcome) -> Result<String> {
    let (git, colour) = (repo.reader(&repo.checkout)?, caller.console.has_colour());
    let branch = text::line(&outcome.branch);
    let mut out = match outcome.commits.len() {
        0 => format!("No new commits on {branch}.\n"),
        count => format!("{} on {branch}:\n", plural(count, "commit")),
    };
    for Commit { sha } in &outcome.commits {
        let short = Style::Yellow.paint(sha.get(..7).unwrap_or(sha), colour);
        out += &format!("  {short} {}\n", text::line(&git.subject(sha).await?));
    }
    let head = git.head().await?;
    if !outcome.commits.is_empty() && head.name() != outcome.branch {
        let target = TargetBranch::new(repo, head).await?;
        let command = git::merge_command(&target, repo, &outcome.branch).await;
        out += &format!("To merge: {}\n", text::line(&command));
    }
    if let Some(path) = &outcome.preserved_worktree_path {
        out += &format!("The worktree is kept at {}\n", text::path(caller, path));
    }
    Ok(out)
}
