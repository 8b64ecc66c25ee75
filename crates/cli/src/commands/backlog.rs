//! `sandcastle backlog` and `sandcastle retry`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use sandcastle_core::backlog::{
    self, BacklogOptions, DEFAULT_MAX_ATTEMPTS, Landing, ReviewOptions, TaskOutcome,
};
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::Result;
use sandcastle_core::forge::hosted::{HostedOptions, HostedRepo, Service, Trust};
use sandcastle_core::forge::{Beads, DEFAULT_TASK_FOLDER, Forge, TaskFiles, Tracker};
use sandcastle_core::git::check_protected_pattern;
use sandcastle_core::run::Caller;
use sandcastle_core::run::agent::{Budget, DEFAULT_MAX_WAIT, RetryPolicy};
use sandcastle_core::run::options::{
    BranchStrategy, DEFAULT_VERIFY_TIMEOUT, Hook, LoopOptions, PromptOptions, VerifyOptions,
    WorktreeOptions,
};
use sandcastle_core::run::pull_request::PullRequestOptions;

use crate::choices::{AgentFlags, Choices};
use crate::{project, text};

const SETUP_TIMEOUT: Timeout = Timeout::seconds(600.0);
const RETRY: RetryPolicy =
    RetryPolicy { attempts: 5.0, max_wait: DEFAULT_MAX_WAIT, fallback: Vec::new() };

/// Work on a tracker's tasks, until each has landed or needs you
///
/// The agent, model, sandbox, image and egress are by default those that the scripts
/// in .sandcastle/ use; nothing else is taken from them. Usage limits are waited out.
/// It exits with 1 if it stopped early, or a task needs you.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct BacklogCommand {
    /// Where the tasks are
    #[arg(long, required_unless_present = "dir")]
    tracker: Option<TrackerKind>,
    /// The folder of Markdown tasks [default: .sandcastle/tasks]
    #[arg(long, value_name = "FOLDER", conflicts_with = "label")]
    dir: Option<PathBuf>,
    /// Work only on issues with this label
    #[arg(long, value_parser = NonEmpty::new())]
    label: Option<String>,
    /// The forge's address [default: the remote's]
    #[arg(long)]
    url: Option<String>,
    /// [default: the remote's]
    #[arg(long, value_name = "OWNER/NAME")]
    repository: Option<String>,
    /// On a public repository, also take issues and comments from this user
    #[arg(long, value_name = "LOGIN")]
    trust: Vec<String>,
    #[command(flatten)]
    agent: AgentFlags,
    /// It gets {{ID}}, {{TITLE}} and {{BODY}} [default: a built-in prompt]
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// Have a second agent review each task, with this prompt or a built-in one
    #[arg(long, value_name = "FILE")]
    review: Option<Option<PathBuf>>,
    /// A command that prepares each sandbox, such as "npm ci"
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// A command that must pass before work lands, such as "npm test"
    #[arg(long, value_name = "COMMAND", value_parser = not_blank)]
    verify: Option<String>,
    /// How often the agent may repair a failed check
    #[arg(long, value_name = "N", default_value_t = 1, requires = "verify")]
    max_repairs: u32,
    /// The check must also pass with the target's version of these paths
    #[arg(long, value_name = "GLOB", requires = "verify")]
    protect: Vec<String>,
    /// How many checks may run at once [default: --max-parallel if each sandbox has its own network, or 1]
    #[arg(long, value_name = "N", requires = "verify", value_parser = clap::value_parser!(u32).range(1..))]
    verify_concurrency: Option<u32>,
    /// Open a pull request for each task, instead of merging it
    #[arg(long)]
    pull_request: bool,
    /// Open them as drafts
    #[arg(long, requires = "pull_request")]
    draft: bool,
    /// Their base [default: the current branch]
    #[arg(long, value_name = "BRANCH", requires = "pull_request")]
    base: Option<String>,
    /// How many tasks to work on at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    max_parallel: u32,
    /// How often a task may fail before it needs you
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_ATTEMPTS, value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: u32,
    /// The most to spend on all tasks, in US dollars
    #[arg(long, value_name = "USD", value_parser = positive)]
    budget: Option<f64>,
    /// Only list the tasks, in the order in which they would start
    #[arg(long)]
    dry_run: bool,
    /// Keep polling for new tasks and feedback
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    /// Print only the result, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum TrackerKind {
    #[value(alias = "github-issues")]
    Github,
    #[value(alias = "forgejo")]
    Gitea,
    Beads,
    Files,
}

fn not_blank(text: &str) -> Result<String, &'static str> {
    Some(text.to_owned())
        .filter(|it| !it.trim().is_empty())
        .ok_or("a blank check would pass everything")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|amount| *amount > 0.0).ok_or("it must be a positive number")
}

type TrackerAndForge = (Arc<dyn Tracker>, Option<Arc<dyn Forge>>);

impl BacklogCommand {
    pub async fn run(mut self, caller: &Caller) -> Result<i32> {
        self.protect.iter().try_for_each(|pattern| check_protected_pattern(pattern))?;
        let repo = project::open_repo(caller).await?;
        let choices = std::mem::take(&mut self.agent).resolve(caller, &repo).await?;
        let Choices { agent, provider, dir } = choices;
        let (tracker, tracker_as_forge) = self.tracker(caller, &dir);

        let mut worktree = WorktreeOptions::new(dir, BranchStrategy::MergeToHead);
        worktree.max_parallel = Some(self.max_parallel);
        let setup = self.setup.map(|command| Hook {
            command,
            timeout: SETUP_TIMEOUT,
            sudo: false,
            cache: None,
        });
        worktree.setup.hooks.sandbox_ready.extend(setup);
        let prompt = |prompt_file| PromptOptions {
            prompt_file,
            ..PromptOptions::inline(agent.clone(), None)
        };
        let (timeout, max_repairs, protect) =
            (DEFAULT_VERIFY_TIMEOUT, self.max_repairs, self.protect);
        let pull_request =
            PullRequestOptions { draft: self.draft, base: self.base, ..Default::default() };
        let options = BacklogOptions {
            prompt: prompt(self.prompt_file),
            review: self
                .review
                .map(|file| ReviewOptions { prompt: prompt(file), max_iterations: 1.0 }),
            agent_loop: LoopOptions {
                verify: self.verify.map(|command| VerifyOptions {
                    command,
                    timeout,
                    max_repairs,
                    protect,
                    concurrency: self.verify_concurrency,
                }),
                budget: Budget { usd: self.budget, tokens: None },
                retry: Some(RETRY),
                ..LoopOptions::default()
            },
            landing: if self.pull_request {
                Landing::PullRequest(pull_request)
            } else {
                Landing::Merge
            },
            max_attempts: self.max_attempts,
            is_dry_run: self.dry_run,
            watches: self.watch,
            poll_interval: None,
            is_quiet: self.json,
            tracker,
            tracker_as_forge,
            worktree,
            provider,
        };
        let result = Box::pin(backlog::run_backlog(caller, options)).await?;
        let needs_user = !self.dry_run
            && result.tasks.iter().any(|task| task.outcome == TaskOutcome::NeedsHuman);
        if self.json {
            caller.console.out(text::json(&result)?);
        } else if needs_user {
            caller.console.out(format!(
                "To see what needs you: {} report\n",
                text::own_command(&caller.host)
            ));
        }
        Ok(i32::from(needs_user || result.halted.is_some()))
    }

    fn tracker(&self, caller: &Caller, project: &Path) -> TrackerAndForge {
        let service = match self.tracker {
            Some(TrackerKind::Github) => Service::GitHub,
            Some(TrackerKind::Gitea) => Service::Gitea,
            Some(TrackerKind::Beads) => return (Arc::new(Beads::new(self.label.clone())), None),
            Some(TrackerKind::Files) | None => {
                let given = self.dir.as_ref().map(|dir| caller.host.resolve(dir));
                return (
                    Arc::new(TaskFiles {
                        folder: given.unwrap_or(project.join(DEFAULT_TASK_FOLDER)),
                    }),
                    None,
                );
            }
        };
        let hosted = HostedRepo::new(HostedOptions {
            service: Some(service),
            url: self.url.clone(),
            repository: self.repository.clone(),
            label: self.label.clone(),
            token: None,
            trust: Trust::Logins(self.trust.clone()),
        });
        (Arc::clone(&hosted) as _, Some(hosted))
    }
}

/// Give a backlog's task that needs you another go
///
/// The next backlog carries on from the task's branch, with new attempts. A task that
/// has landed is done again, if its tracker lists it.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct RetryCommand {
    /// Their ids, as `sandcastle report` shows them
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<String>,
}

impl RetryCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        for id in &self.tasks {
            let title = backlog::retry_task(&repo, id).await?;
            let task = text::line(&format!("{id}, {}", text::first_line(&title)));
            caller.console.out(format!("Task {task}: the next backlog gives it another go.\n"));
        }
        Ok(0)
    }
}
