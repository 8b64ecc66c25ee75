//! `sandcastle steer`: give a running agent a message.

use std::time::Duration;

use sandcastle_core::cancel::{self, Cancel, unless_cancelled};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::{Delivery, Phase, RegisteredRun};
use sandcastle_core::run::Caller;

use crate::{progress, project, runs};

/// Enough to stop an agent and fetch its session from a remote sandbox.
pub const DEFAULT_TIMEOUT_SECONDS: u32 = 60;

/// Give a running agent a message, and let the run go on
///
/// Claude Code gets it as it works. Another agent is stopped, and then its session
/// is resumed with the message, or else it starts afresh with the message after its
/// prompt. The message also holds for the run's later iterations.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct SteerCommand {
    /// The run's id or name, as `sandcastle ps` shows it
    run: String,
    /// The message, in quotes
    #[arg(allow_hyphen_values = true)]
    text: String,
    /// How long to wait to hear how it was delivered
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT_SECONDS)]
    timeout: u32,
}

impl SteerCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        let mut run = runs::find_unfinished(&repo, &self.run).await?;
        let title = runs::title(&run);
        let steering = steer(&mut run, &self.text, self.timeout, &caller.cancel);
        let outcome = progress::show(caller, &format!("Waiting for {title}"), steering).await?;
        caller.console.out(format!("{title}: {outcome}\n"));
        Ok(0)
    }
}

/// Returns a sentence that says what became of the message.
pub async fn steer(
    run: &mut RegisteredRun,
    text: &str,
    timeout_seconds: u32,
    cancel: &Cancel,
) -> Result<String> {
    let title = runs::title(run);
    if !run.is_alive {
        return Err(runs::died_error(run));
    }
    // An interactive session has no iterations.
    if run.status.iteration == 0 && matches!(run.status.phase, Phase::Interactive | Phase::Working)
    {
        return Err(Error::plain(format!("Run {title} is interactive. Type in its own terminal.")));
    }
    let mut message = run.send_message(text)?;
    let wait = async {
        loop {
            tokio::time::sleep(Duration::from_millis(25)).await;
            // In this order, since a run replies before it moves on or ends.
            let was_claimed = message.is_claimed();
            run.refresh().await;
            let delivery = message.delivery().or((!run.is_alive).then_some(Delivery::Undelivered));
            if delivery.is_some() || (was_claimed && run.status.phase != Phase::Working) {
                return delivery;
            }
        }
    };
    let timeout = Duration::from_secs(timeout_seconds.into());
    let waited = unless_cancelled(cancel, cancel::timeout(timeout, wait)).await;
    let was_withdrawn = message.withdraw();
    match waited?.ok().flatten() {
        Some(delivery @ Delivery::Undelivered) => {
            Err(Error::plain(format!("{}.", delivery.describe())))
        }
        Some(delivery) => Ok(format!("{}.", delivery.describe())),
        None if was_withdrawn => Err(Error::plain(format!(
            "Run {title} did not take the message within {timeout_seconds}s, so it was withdrawn. \
             Check whether its process, {}, is suspended.",
            run.status.pid
        ))),
        None => Ok(format!(
            "Queued: the run is {}. Its agent gets the message on its next turn, if it has one.",
            run.status.phase.name()
        )),
    }
}
