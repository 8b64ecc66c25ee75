//! `retry.fallback`: which agent takes the task over, and checking beforehand that it could.

use jiff::{SignedDuration, Timestamp};

use super::sandbox::AgentSandbox;
use crate::agent::failure::FailureCause;
use crate::agent::{Agent, catalog};
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::sandbox::Exec;
use crate::workspace::script;

/// How long new iterations avoid an agent that did not say when its limit resets.
const ASSUMED_OUTAGE: SignedDuration = SignedDuration::from_mins(15);

const CHECK_TIMEOUT: Timeout = Timeout::seconds(60.0);

/// The run's own agent, and then its fallbacks.
pub struct AgentList<'a> {
    entries: Vec<Entry<'a>>,
    current: usize,
}

struct Entry<'a> {
    agent: &'a Agent,
    /// Why it last failed, and when.
    outage: Option<(FailureCause, Timestamp)>,
    /// Whether it has failed since the last answer or wait. Short limits must not make agents take
    /// turns without end.
    has_failed_round: bool,
    /// Whether its key has been refused, which only a fallback is passed over for.
    is_dropped: bool,
}

impl Entry<'_> {
    /// An outage with no known end is taken to last for `assumed`.
    fn is_available(&self, now: Timestamp, assumed: SignedDuration) -> bool {
        !self.has_failed_round
            && !self.is_dropped
            && self.outage.is_none_or(|(cause, since)| {
                match cause.resets_at.filter(|it| *it > since) {
                    Some(reset) => reset <= now,
                    None => now.duration_since(since) >= assumed,
                }
            })
    }
}

impl<'a> AgentList<'a> {
    pub fn new(own: &'a Agent, fallback: &'a [Agent]) -> Self {
        let entries = [own].into_iter().chain(fallback).map(|agent| Entry {
            agent,
            outage: None,
            has_failed_round: false,
            is_dropped: false,
        });
        Self { entries: entries.collect(), current: 0 }
    }

    pub fn current(&self) -> &'a Agent {
        self.entries[self.current].agent
    }

    /// 0 for the run's own agent.
    pub fn position(&self) -> usize {
        self.current
    }

    /// The current agent's index in `retry.fallback`, unless it is the run's own.
    pub fn fallback_index(&self) -> Option<usize> {
        self.current.checked_sub(1)
    }

    pub fn has_fallback(&self) -> bool {
        self.entries.len() > 1
    }

    pub fn select(&mut self, position: usize) {
        self.current = position;
    }

    pub fn note_failure(&mut self, cause: FailureCause, now: Timestamp) {
        let entry = &mut self.entries[self.current];
        (entry.outage, entry.has_failed_round) = (Some((cause, now)), true);
    }

    pub fn drop_current(&mut self) {
        let entry = &mut self.entries[self.current];
        (entry.outage, entry.is_dropped) = (None, true);
    }

    pub fn end_round(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.has_failed_round = false);
    }

    pub fn first_available(&self, now: Timestamp) -> Option<usize> {
        self.entries.iter().position(|entry| entry.is_available(now, ASSUMED_OUTAGE))
    }

    /// Before it waits or gives up, a run also tries an agent whose outage is only assumed to last.
    pub fn next_to_try(&self, now: Timestamp) -> Option<usize> {
        let may_be_back = |entry: &Entry<'_>| entry.is_available(now, SignedDuration::ZERO);
        self.first_available(now).or_else(|| self.entries.iter().position(may_be_back))
    }

    /// The agent that is worth waiting for, when all have failed. One that named no time comes first.
    pub fn soonest(&self) -> Option<(usize, FailureCause)> {
        let causes =
            self.entries.iter().enumerate().filter_map(|(at, it)| Some((at, it.outage?.0)));
        causes.min_by_key(|(_, cause)| cause.resets_at)
    }

    /// After a wait, each agent gets another try, unless its limit is known to last.
    pub fn forget_failures(&mut self, now: Timestamp) {
        self.end_round();
        for entry in &mut self.entries {
            entry.outage.take_if(|(cause, _)| cause.resets_at.is_none_or(|reset| reset <= now));
        }
    }
}

/// Fails if `sandbox` lacks the program or the key of a built-in `agent`. A command that the user's
/// own code builds could be anything, and is not checked.
pub async fn check(agent: &Agent, sandbox: AgentSandbox<'_>, cancel: &Cancel) -> Result<()> {
    let name = &agent.name;
    let refuse = |problem: &str| {
        Err(Error::new(ErrorKind::UnusableAgent, format!("retry.fallback: {name} {problem}")))
    };
    sandbox
        .check_stdin(agent)
        .map_err(|it| it.context(ErrorKind::UnusableAgent, "retry.fallback"))?;
    let Some(cli) = agent.driver.unwrapped_cli() else { return Ok(()) };
    let entry = catalog::find(cli.name());
    let program = match cli.as_acp() {
        Some(acp) => first_program(&acp.command),
        None => entry.map(|entry| entry.program),
    };
    let exec = match (program, sandbox.has_posix_shell()) {
        (None, false) => return Ok(()),
        (Some(program), false) => {
            Exec::new(format!("where /q {program} || echo sandcastle-reply lacks=program"))
        }
        (program, true) => {
            let login = entry.and_then(|entry| entry.login.as_ref());
            let args = [program.unwrap_or("sh"), login.map_or("", |login| login.variables)];
            let files = login.iter().flat_map(|login| login.files).copied();
            script::exec(include_str!("check_agent.sh"), args.into_iter().chain(files))
        }
    };
    let exec = Exec { cwd: Some(sandbox.cwd.into()), env: sandbox.env.clone(), ..exec };
    let run = |cancel| async move { sandbox.inner.exec(exec, &cancel).await };
    let Some(output) = CHECK_TIMEOUT.run(cancel, run).await? else {
        return refuse(&format!("could not be checked in {CHECK_TIMEOUT}"));
    };
    match (script::value(&output.stdout, "lacks"), program, entry) {
        (Some("program"), Some(program), _) => refuse(&format!(
            "can't start, since `{program}` is not on the sandbox's PATH. Install it there."
        )),
        (Some("key"), _, Some(entry)) => {
            refuse(&format!("has no key. Set {} in .sandcastle/.env.", entry.keys.join(" or ")))
        }
        _ => Ok(()),
    }
}

/// `None` if the command begins with more than assignments and a plain name.
fn first_program(command: &str) -> Option<&str> {
    let is_plain = |word: &&str| word.chars().all(|c| c.is_alphanumeric() || "/._-+@=".contains(c));
    command.split_whitespace().take_while(is_plain).find(|word| !word.contains('='))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::builtin;
    use crate::error::FailureReason::UsageLimit;

    #[test]
    fn an_agent_is_avoided_until_its_limit_resets() {
        let agents = ["codex", "pi"].map(|name| builtin::agent(name, String::new()).unwrap());
        let mut list = AgentList::new(&agents[0], &agents[1..]);
        let at = |minutes: i64| Timestamp::from_second(minutes * 60).unwrap();
        list.note_failure(FailureCause { reason: UsageLimit, resets_at: Some(at(60)) }, at(0));
        list.select(1);
        list.note_failure(FailureCause { reason: UsageLimit, resets_at: None }, at(1));
        assert_eq!(list.first_available(at(60)), None);
        list.end_round();
        assert_eq!([2, 16, 60].map(|it| list.first_available(at(it))), [None, Some(1), Some(0)]);
        assert_eq!(list.soonest().unwrap().0, 1);
        list.forget_failures(at(2));
        assert_eq!(list.first_available(at(2)), Some(1));
    }

    #[test]
    fn only_a_plain_program_is_looked_for() {
        let commands = ["A=1 ./bin/x --acp", "A='b c' x", "$X acp", "(x)"];
        assert_eq!(commands.map(first_program), [Some("./bin/x"), None, None, None]);
    }
}
