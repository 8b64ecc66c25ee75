//! Getting the agent through one task: its turns, their sessions, retries, and what they cost.

use chrono::Utc;

use super::Caller;
use super::options::Looping;
use super::retry::{self, Verdict};
use super::roster::Presence;
use super::sessions::{Courier, Iteration};
use super::turn::Turn;
use super::venue::{Round, Venue};
use crate::agent::meter::{Spend, Trouble};
use crate::agent::{Agent, Ask};
use crate::cancel::{self, unless_cancelled};
use crate::error::{Error, Result};
use crate::prompt::output::Answer;
use crate::events::{Reporter, Tone};
use crate::sandbox::Tag;

const CARRY_ON: &str = "An error of the model's API interrupted you, and has now passed. \
    Carry on with the task from where you were, and finish it as first instructed.";

pub struct Worker<'a> {
    pub caller: &'a Caller,
    pub agent: &'a Agent,
    pub looping: &'a Looping,
    pub report: &'a Reporter,
    pub presence: &'a Presence,
    pub tally: Tally,
}

/// What outlasts a turn, even one that failed.
#[derive(Default)]
pub struct Tally {
    /// Counted from 1.
    pub iteration: usize,
    /// The latest one seen.
    pub session: Iteration,
    pub spent: Spend,
    has_warned: bool,
}

pub struct Done {
    pub iteration: Iteration,
    pub answer: Answer,
    pub signal: Option<String>,
    /// The session, if the agent can go on with it in this round's sandbox.
    pub resumable: Option<String>,
}

struct Failed {
    error: Error,
    trouble: Option<Trouble>,
    resumable: Option<String>,
    has_acted: bool,
}

impl Worker<'_> {
    /// Waits out limits and overloads, as far as `retry` allows.
    pub async fn work(&mut self, venue: &Venue, round: &Round, mut ask: Ask) -> Result<Done> {
        let (report, cancel) = (self.report, &self.caller.cancel);
        let mut tries = 0;
        loop {
            tries += 1;
            ask.max_budget_usd = self.looping.budget.usd_left(&self.tally.spent)?;
            let Failed { mut error, trouble, resumable, has_acted } =
                match self.turn(venue, round, &ask).await {
                    Ok(done) => return Ok(done),
                    Err(failed) => *failed,
                };
            let Some((retry, trouble)) = self.looping.retry.zip(trouble) else { return Err(error) };
            self.looping.budget.check(&self.tally.spent)?;
            let wait = match retry.judge(trouble, tries, Utc::now(), retry::jitter()) {
                Verdict::Wait(wait) => wait,
                Verdict::TooLate(at) => {
                    error.message += &format!("\n{}", retry.too_late(&self.caller.host, at));
                    return Err(error);
                }
                Verdict::GiveUp(why) => {
                    error.message.extend(why.map(|why| format!("\n{why}")));
                    return Err(error);
                }
            };
            report.status(Tone::Warning, &error.message);
            // A remote sandbox may not outlast the wait.
            venue.hand_back(round, report, cancel).await?;
            retry::wait(trouble.reason, wait, report, self.presence, self.caller).await?;
            if resumable.is_some() {
                // A session that failed at once may not have kept its prompt.
                let prompt = if has_acted { CARRY_ON.into() } else { ask.prompt };
                ask = Ask { prompt, resume_session: resumable, fork_session: false, ..ask };
            }
        }
    }

    async fn turn(&mut self, venue: &Venue, round: &Round, ask: &Ask) -> Result<Done, Box<Failed>> {
        let cancel = &self.caller.cancel;
        // On a signal, the sandbox has to stay until the session is out of it.
        let exit_delay = (self.agent.capture_sessions && self.agent.sessions.is_some())
            .then(|| self.caller.host.ledger.delay_exit());
        let mut turn = Turn::new(self);
        let output = turn.take(round, ask, cancel).await;
        let said = &turn.transcript;
        let mut iteration = Iteration {
            session_id: said.session_id.clone(),
            session_file_path: None,
            usage: said.usage,
            context_window: said.context_window,
        };
        // A failed or stopped agent's session is worth keeping too: the user can resume it.
        let captured = Box::pin(self.courier(venue, round).capture(&mut iteration)).await;
        drop(exit_delay);
        let output = output.and_then(|output| cancel::check(cancel).map(|()| output));
        let output = turn.settle(output, captured.as_ref().ok().and_then(Option::as_deref));
        let (spent, trouble, said) = (turn.spent(), turn.trouble(), turn.transcript);
        let can_resume = captured.is_ok() && self.agent.sessions.is_some();
        let resumable = said.session_id.clone().filter(|_| can_resume);
        if iteration.session_id.is_some() {
            self.tally.session = iteration.clone();
        }
        self.tally.spent = spent;
        match output.and_then(|output| captured.map(|_| output)) {
            Ok(result) => {
                self.warn_if_unmeasured();
                let signal = said.signal(&result).cloned();
                let answer = Answer { result, earlier_text: said.text };
                Ok(Done { iteration, answer, signal, resumable })
            }
            Err(error) => {
                let is_lost = trouble.is_some() && self.is_lost(venue, resumable.as_deref()).await;
                let resumable = resumable.filter(|_| !is_lost);
                Err(Box::new(Failed { error, trouble, resumable, has_acted: said.has_acted }))
            }
        }
    }

    /// On the host nothing is captured, which elsewhere shows whether a session was ever written.
    async fn is_lost(&self, venue: &Venue, session: Option<&str>) -> bool {
        let Some((store, id)) = self.agent.sessions.as_ref().zip(session) else { return false };
        let found = unless_cancelled(&self.caller.cancel, store.find(&self.caller.host, id));
        self.looping.retry.is_some()
            && venue.plan.provider.tag == Tag::None
            && found.await.flatten().is_ok_and(|found| found.path.is_none())
    }

    fn warn_if_unmeasured(&mut self) {
        let unmeasured = self.looping.budget.unmeasured(&self.tally.spent);
        if !unmeasured.is_empty() && !std::mem::replace(&mut self.tally.has_warned, true) {
            self.report.notice(&format!(
                "budget.{} has no effect so far: {} has reported no such figure.",
                unmeasured.join(" and budget."),
                self.agent.name
            ));
        }
    }

    pub fn courier<'a>(&'a self, venue: &'a Venue, round: &'a Round) -> Courier<'a> {
        Courier {
            caller: self.caller,
            agent: self.agent,
            report: self.report,
            station: &round.station,
            env: &round.agent_env,
            tag: venue.plan.provider.tag,
            dir: &venue.site.repo.dir,
            idle: self.looping.idle,
        }
    }
}
