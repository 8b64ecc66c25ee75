//! One run of the agent's command: reading its stream, and minding its timers.

use std::pin::pin;
use std::time::Duration;

use chrono::Utc;
use serde_json::json;
use tokio::sync::mpsc::Receiver;

use super::hooks::exec_failed;
use super::options::Looping;
use super::relay::Relay;
use super::roster::Presence;
use super::transcript::Transcript;
use super::venue::Round;
use super::worker::Worker;
use crate::agent::meter::{Meter, Spend, Trouble};
use crate::agent::{Agent, Ask, Event, PrintCommand, trouble};
use crate::cancel::{Cancel, Limit, sleep, unless_cancelled};
use crate::error::{Error, Kind, Result};
use crate::process::{Output, line_channel};
use crate::events::{Reporter, Tone, plural};
use crate::sandbox::Exec;

const MINUTE: Duration = Duration::from_secs(60);

pub struct Turn<'a> {
    agent: &'a Agent,
    looping: &'a Looping,
    report: &'a Reporter,
    presence: &'a Presence,
    relay: Relay<'a>,
    pub transcript: Transcript<'a>,
    /// What the agent's own words say, if it failed.
    worded: Option<Trouble>,
    meter: Box<dyn Meter>,
    spent_before: Spend,
}

enum Heard {
    Everything,
    /// It said that it was done, and then neither spoke nor exited.
    Hanging,
}

impl<'a> Turn<'a> {
    pub fn new(worker: &Worker<'a>) -> Self {
        let Worker { agent, looping, report, presence, .. } = *worker;
        Self {
            agent,
            looping,
            report,
            presence,
            relay: Relay::new(report, &looping.logging, worker.tally.iteration),
            transcript: Transcript::new(&looping.signals),
            worded: None,
            meter: agent.meter(),
            spent_before: worker.tally.spent,
        }
    }

    /// What the run has spent, this turn included.
    pub fn spent(&self) -> Spend {
        let metered = self.meter.spent();
        self.spent_before
            + Spend { usage: metered.usage.or(self.transcript.total_usage), ..metered }
    }

    /// Returns the agent's output. However this ends, the agent is no longer running.
    pub async fn take(&mut self, round: &Round, ask: &Ask, cancel: &Cancel) -> Result<String> {
        let built =
            within_idle(self.looping.idle, self.report, self.agent.driver.print_command(ask));
        let PrintCommand { command, stdin } = unless_cancelled(cancel, built).await??;
        let (sender, lines) = line_channel();
        let exec = Exec {
            cwd: Some(round.station.cwd.clone()),
            stdin: stdin.map(Into::into),
            env: round.agent_env.clone(),
            lines: Some(sender),
            ..Exec::new(&command)
        };
        let stop = cancel.child_token();
        self.report.status(Tone::Success, "Agent started");
        let listen = async {
            let heard = unless_cancelled(cancel, self.listen(lines)).await.flatten();
            if !matches!(heard, Ok(Heard::Everything)) {
                stop.cancel();
            }
            heard
        };
        let (exited, heard) = tokio::join!(round.station.sandbox.exec(exec, &stop), listen);
        // The log gets the last words even after an abort, which doesn't wait for the observer.
        tokio::select! {
            biased;
            () = self.relay.finish() => {}
            () = cancel.cancelled() => {}
        }

        let fallback = match heard? {
            Heard::Hanging => {
                let warning = "The completion signal was seen but the agent process is hanging, \
                               so it was stopped";
                self.report.status(Tone::Warning, warning);
                self.transcript.text.clone()
            }
            Heard::Everything => {
                self.judge(exited.map_err(|error| exec_failed(error, &command))?)?
            }
        };
        self.report.status(Tone::Info, "Agent stopped");
        let result = &self.transcript.result;
        Ok(if result.is_empty() { fallback } else { result.clone() })
    }

    /// Stdout, unless the agent failed.
    fn judge(&mut self, output: Output) -> Result<String> {
        let (name, said) = (&self.agent.name, &self.transcript);
        let detail = said.failure_detail(&output);
        let mut message = match (output.exit_code, &said.error) {
            (0, None) => return Ok(output.stdout),
            (0, Some(error)) => format!("{name} reported an error:\n{error}"),
            (code, _) => format!("{name} exited with code {code}:\n{detail}"),
        };
        if let Some(advice) = trouble::advice(&message) {
            message = format!("{}\n{advice}", message.trim_end());
        }
        let rest = if said.complaint().is_empty() { &detail } else { &output.stderr };
        self.worded = Some(trouble::diagnose(said.complaint(), rest, Utc::now()));
        Err(Error::new(Kind::Agent, message))
    }

    /// Takes in what the agent's session adds to its stream, and gives the turn's final outcome.
    pub fn settle(&mut self, output: Result<String>, session: Option<&str>) -> Result<String> {
        if let Some(session) = session {
            self.meter.read_session(session);
        }
        if self.meter.has_hit_budget() && !output.as_ref().is_err_and(Error::is_aborted) {
            self.looping.budget.check_stopped(&self.spent_before, &self.meter.spent())?;
        }
        let output = output.map_err(|error| match self.trouble() {
            Some(it) => error.with_fields(json!({ "reason": it.reason, "resetsAt": it.resets_at })),
            None => error,
        })?;
        self.looping.budget.check(&self.spent())?;
        Ok(output)
    }

    /// Why the agent itself failed, if it did.
    pub fn trouble(&self) -> Option<Trouble> {
        let worded = self.worded?;
        Some(match self.meter.trouble() {
            Some(told) if told.reason == worded.reason => {
                Trouble { resets_at: told.resets_at.or(worded.resets_at), ..told }
            }
            told => told.unwrap_or(worded),
        })
    }

    async fn listen(&mut self, mut lines: Receiver<Vec<String>>) -> Result<Heard> {
        let Looping { idle, grace, budget, .. } = *self.looping;
        let (mut silence, mut minute) = (pin!(sleep(idle.duration())), pin!(sleep(MINUTE)));
        let mut silent_minutes = 0;
        loop {
            let is_done = self.transcript.has_signalled();
            tokio::select! {
                biased;
                batch = lines.recv() => {
                    let Some(batch) = batch else { return Ok(Heard::Everything) };
                    self.read(batch).await?;
                    // A CLI that is stopping by itself is left to finish writing its session.
                    if budget.is_set() && self.meter.is_live() && !self.meter.has_hit_budget() {
                        budget.check(&self.spent())?;
                    }
                    // After the reading, so that a slow callback isn't counted as a silent agent.
                    let limit = if self.transcript.has_signalled() { grace } else { idle };
                    silence.set(sleep(limit.duration()));
                    minute.set(sleep(MINUTE));
                    silent_minutes = 0;
                }
                () = self.relay.rested() => self.relay.flush().await,
                () = &mut silence => {
                    return if is_done { Ok(Heard::Hanging) } else { Err(idle_timeout(idle)) };
                }
                () = &mut minute, if !is_done => {
                    minute.set(sleep(MINUTE));
                    silent_minutes += 1;
                    let silence = plural(silent_minutes, "minute");
                    self.report.status(Tone::Warning, &format!("Agent idle for {silence}"));
                }
            }
        }
    }

    async fn read(&mut self, lines: Vec<String>) -> Result<()> {
        self.presence.touch();
        let parsed = self.agent.driver.read_lines(&lines, &mut *self.meter);
        let parsed = within_idle(self.looping.idle, self.report, parsed).await?;
        for (line, events) in lines.into_iter().zip(parsed) {
            // A parser that passes each line on as text has only dropped its line feed.
            let is_whole_line = matches!(&events[..], [Event::Text { text }] if *text == line);
            self.relay.raw(line, &events);
            for event in events {
                self.transcript.record(&event);
                match event {
                    Event::Text { text } => self.relay.text(text),
                    Event::ToolCall { name, args } => self.relay.tool_call(name, args),
                    _ => {}
                }
            }
            if is_whole_line {
                self.transcript.end_line();
            }
        }
        self.relay.deliver().await;
        Ok(())
    }
}

/// Waits for a method of the agent's, which in JavaScript may never settle.
async fn within_idle<T>(
    idle: Limit,
    report: &Reporter,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let expired = async {
        sleep(idle.duration()).await;
        // A script that only kept its event loop busy gets to answer first.
        report.ping().await;
        sleep(Duration::from_millis(250)).await;
    };
    tokio::select! {
        biased;
        result = call => result,
        () = expired => Err(idle_timeout(idle)),
    }
}

fn idle_timeout(limit: Limit) -> Error {
    let message = format!(
        "Agent idle for {} seconds — no output received. \
         Raise idleTimeoutSeconds if it needs longer.",
        limit.ms / 1000.0
    );
    Error::new(Kind::AgentIdleTimeout { timeout_ms: limit.ms }, message)
}
