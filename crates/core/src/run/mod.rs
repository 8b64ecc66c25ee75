//! The one pipeline: worktree, sandbox, hooks, agent, landing, clean-up.
//!
//! A [`RunScope`](venue::Venue) says where an agent works and what outlives an iteration. The loop in
//! [`iterate`] and the session in [`converse`] run on any venue, and each entry point only picks
//! one.

pub mod agent;
mod dialogue;
mod handles;
mod interactive;
mod isolation;
mod land;
mod logging;
pub mod options;
mod relay;
pub mod reporting;
pub mod roster;
mod scope;
mod setup;
mod sweep;
mod unattended;
pub mod verify;
mod watch;

use std::sync::Arc;

pub use agent::{budget, retry};
pub use dialogue::turn::DialogueTurn;
pub use dialogue::worktree::{DialogueOpenError, DialogueWorktree};
pub use handles::{OpenSandbox, OpenWorktree};
pub use interactive::InteractiveResult;
pub use relay::{StreamEvent, StreamObserver};
pub use sweep::sweep_until_done;
pub use unattended::RunResult;

use self::interactive::Manner;
use self::options::{BranchStrategy, LoopOptions, PromptOptions, WorktreeOptions};
use self::scope::RunScope;
use self::setup::branches::BranchPlan;
use self::setup::prompt::LoadedPrompt;
use self::setup::sandbox::SandboxSpec;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::events::{Console, Reporter};
use crate::process::{Host, Terminal};
use crate::sandbox::{FileSharing, Provider};

/// Who is calling, and how they can call it off.
#[derive(Clone)]
pub struct Caller {
    pub host: Arc<Host>,
    pub console: Arc<dyn Console>,
    pub cancel: Cancel,
}

impl Caller {
    /// For steps outside a run, which have no log: only their notices are shown.
    fn silent_reporter(&self) -> Reporter {
        Reporter::notices_only(Arc::clone(&self.console))
    }
}

/// `run()`: a new worktree and sandbox for each iteration.
pub async fn run(
    caller: &Caller,
    place: WorktreeOptions,
    provider: Provider,
    brief: PromptOptions,
    looping: LoopOptions,
) -> Result<RunResult> {
    check_head(&place, &provider)?;
    if place.strategy == BranchStrategy::Head && looping.verify.is_some() {
        return Err(Error::plain(
            "verify is not supported with the head branch strategy: the agent commits straight to \
             your branch, so nothing can be held back. Set branchStrategy to \"merge-to-head\".",
        ));
    }
    let dir = place.dir(&caller.host)?;
    let briefing = LoadedPrompt::for_loop(caller, brief, &looping, provider.files, &dir).await?;
    let env = briefing.sandbox_env(&caller.host, &dir, &provider).await?;
    let site = BranchPlan::open(caller, dir, &place, briefing.name.as_deref()).await;
    let site =
        site.inspect_err(|it| logging::record_refusal(caller, &looping.logging.target, it))?;
    let venue =
        RunScope::fresh(site, SandboxSpec::new(provider, env, place.setup), place.max_parallel);
    unattended::iterate(caller, venue, &briefing, &looping).await
}

/// `interactive()`: the agent's own interface on the user's terminal.
pub async fn interactive(
    caller: &Caller,
    place: WorktreeOptions,
    provider: Provider,
    brief: PromptOptions,
    terminal: &Terminal,
) -> Result<InteractiveResult> {
    check_head(&place, &provider)?;
    let dir = place.dir(&caller.host)?;
    let mut briefing = LoadedPrompt::for_session(caller, brief).await?;
    let env = briefing.sandbox_env(&caller.host, &dir, &provider).await?;
    let site = BranchPlan::open(caller, dir, &place, briefing.name.as_deref()).await?;
    briefing.ask_for_missing(caller, terminal).await?;
    let venue = RunScope::fresh(site, SandboxSpec::new(provider, env, place.setup), None);
    interactive::converse(caller, venue, &briefing, terminal, Manner::Framed).await
}

/// Refuses what can't work in the user's own checkout.
fn check_head(place: &WorktreeOptions, provider: &Provider) -> Result<()> {
    if place.strategy == BranchStrategy::Head && provider.files == FileSharing::Synced {
        return Err(Error::plain(
            "The head branch strategy is not supported with isolated providers. \
             Use merge-to-head, which is their default, or a named branch.",
        ));
    }
    if place.strategy == BranchStrategy::Head && !place.setup.copy.is_empty() {
        return Err(Error::plain(
            "copyToWorktree is not supported with head branch strategy: the agent already works in \
             your checkout. Remove it, or set branchStrategy.",
        ));
    }
    Ok(())
}
