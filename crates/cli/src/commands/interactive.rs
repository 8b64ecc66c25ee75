//! `sandcastle interactive`: an agent's own interface, without a script.

use std::sync::Arc;

use sandcastle_core::error::Result;
use sandcastle_core::events::Commit;
use sandcastle_core::events::{Style, plural};
use sandcastle_core::git::{self, Repo, TargetBranch, names};
use sandcastle_core::process::Terminal;
use sandcastle_core::run::options::{BranchStrategy, PromptOptions, WorktreeOptions};
use sandcastle_core::run::{self, Caller, GitOutcome, RunFailure};
use sandcastle_core::sandbox::FileSharing;

use crate::choices::{AgentFlags, Choices};
use crate::{project, text};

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
    #[command(flatten)]
    agent: AgentFlags,
    /// Work on this branch, in a worktree [default: work in your checkout]
    #[arg(long)]
    branch: Option<String>,
}

impl InteractiveCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        self.branch.as_deref().map(names::check_branch).transpose()?;
        let (host, repo) = (&caller.host, project::open_repo(caller).await?);
        let Choices { agent, provider, dir } = self.agent.resolve(caller, &repo).await?;
        let is_synced = provider.capabilities().files == FileSharing::Synced;
        let strategy = match self.branch {
            Some(branch) => BranchStrategy::Branch { branch, base: None },
            None if is_synced => BranchStrategy::MergeToHead,
            None => BranchStrategy::Head,
        };
        let worktree = WorktreeOptions::new(dir, strategy);
        let prompt = PromptOptions::inline(agent, self.prompt);
        let terminal = Terminal::open([0, 1, 2], Vec::new(), Arc::clone(&host.cleanup))?;
        // `sandcastle stop` ends the session, not this command, which still prints the summary.
        let session = Caller { cancel: caller.cancel.child_token(), ..caller.clone() };
        let result = run::interactive(&session, worktree, provider, prompt, &terminal).await;
        let (outcome, exit_code) = match result {
            Ok(result) => (result.git, Ok(result.exit_code)),
            Err(RunFailure { error, partial }) => match (partial.commits, partial.branch) {
                (Some(commits), Some(branch)) if !commits.is_empty() => {
                    let preserved_worktree_path = partial.preserved_worktree_path;
                    (
                        GitOutcome {
                            commits,
                            branch,
                            preserved_worktree_path,
                            ..Default::default()
                        },
                        Err(error),
                    )
                }
                _ => return Err(error),
            },
        };
        caller.console.out(summary(caller, &repo, &outcome).await?);
        exit_code
    }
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
