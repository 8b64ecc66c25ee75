//! One run of the agent's command: reading its stream, and minding its timers.

use std::pin::pin;
use std::time::Duration;

use chrono::Utc;
use tokio::sync::mpsc::Receiver;

use super::runner::AgentRunner;
use super::transcript::Transcript;
use crate::agent::meter::{FailureCause, Meter, Spend};
use crate::agent::{Agent, AgentEvent, AgentRequest, PrintCommand, failure};
use crate::cancel::{Cancel, Timeout, sleep, unless_cancelled};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{EventBuffer, EventKind, Level, Reporter, plural};
use crate::process::{Output, Stdin, Stdout, line_channel};
use crate::run::exec::exec_failed;
use crate::run::iteration::Iteration;
use crate::run::options::LoopOptions;
use crate::sandbox::Exec;

const MINUTE: Duration = Duration::from_secs(60);

pub struct Turn<'a> {
    agent: &'a Agent,
    looping: &'a LoopOptions,
    report: &'a Reporter,
    relay: EventBuffer<'a>,
    pub transcript: Transcript<'a>,
    /// What the agent's own words say, if it failed.
    worded: Option<FailureCause>,
    meter: Box<dyn Meter>,
    spent_before: Spend,
}

enum StreamOutcome {
    Ended,
    /// It said that it was done, and then neither spoke nor exited.
    Hanging,
}

impl<'a> Turn<'a> {
    pub fn new(worker: &AgentRunner<'a>) -> Self {
        let AgentRunner { agent, looping, report, .. } = *worker;
        Self {
            agent,
            looping,
            report,
            relay: EventBuffer::new(report),
            transcript: Transcript::new(&looping.completion_signals),
            worded: None,
            meter: agent.meter(),
            spent_before: worker.totals.spent,
        }
    }

    /// What the run has spent, this turn included.
    pub fn spent(&self) -> Spend {
        let metered = self.meter.spent();
        self.spent_before
            + Spend { usage: metered.usage.or(self.transcript.total_usage), ..metered }
    }

    /// Returns the agent's output. However this ends, the agent is no longer running.
    pub async fn run(
        &mut self,
        round: &Iteration<'_>,
        request: &AgentRequest,
        cancel: &Cancel,
    ) -> Result<String> {
        let built = within_idle(
            self.looping.idle_timeout,
            self.report,
            self.agent.driver.print_command(request),
        );
        let PrintCommand { command, stdin } = unless_cancelled(cancel, built).await??;
        let (sender, lines) = line_channel();
        let exec = Exec {
            cwd: Some(round.sandbox.cwd.clone()),
            stdin: stdin.map_or(Stdin::Closed, Stdin::bytes),
            env: round.agent_env.clone(),
            stdout: Stdout::Lines(sender),
            ..Exec::new(&command)
        };
        let stop = cancel.child_token();
        self.report.emit(EventKind::AgentStarted);
        let listen = async {
            let outcome = unless_cancelled(cancel, self.listen(lines)).await.flatten();
            if !matches!(outcome, Ok(StreamOutcome::Ended)) {
                stop.cancel();
            }
            outcome
        };
        let (exited, outcome) = tokio::join!(round.sandbox.inner.exec(exec, &stop), listen);
        // The log gets the last words even after an abort, which doesn't wait for the observer.
        tokio::select! {
            biased;
            () = self.relay.finish() => {}
            () = cancel.cancelled() => {}
        }

        let fallback = match outcome? {
            StreamOutcome::Hanging => {
                let warning = "The completion signal was seen but the agent process is hanging, \
                               so it was stopped";
                self.report.status(Level::Warning, warning);
                self.transcript.text.clone()
            }
            StreamOutcome::Ended => {
                self.check_exit(exited.map_err(|error| exec_failed(error, &command))?)?
            }
        };
        self.report.emit(EventKind::AgentStopped);
        let result = &self.transcript.result;
        Ok(if result.is_empty() { fallback } else { result.clone() })
    }

    /// Stdout, unless the agent failed.
    fn check_exit(&mut self, output: Output) -> Result<String> {
        let (name, said) = (&self.agent.name, &self.transcript);
        let detail = said.failure_detail(&output);
        let mut message = match (output.exit_code, &said.error) {
            (0, None) => return Ok(output.stdout),
            (0, Some(error)) => format!("{name} reported an error:\n{error}"),
            (code, _) => format!("{name} exited with code {code}:\n{detail}"),
        };
        if let Some(advice) = failure::advice(&message) {
            message = format!("{}\n{advice}", message.trim_end());
        }
        let rest = if said.error_message().is_empty() { &detail } else { &output.stderr };
        self.worded = Some(failure::classify(said.error_message(), rest, Utc::now()));
        Err(Error::new(ErrorKind::Agent { reason: Default::default(), resets_at: None }, message))
    }

    /// Takes in what the agent's session adds to its stream, and gives the turn's final outcome.
    pub fn finish(&mut self, output: Result<String>, session: Option<&str>) -> Result<String> {
        if let Some(session) = session {
            self.meter.read_session(session);
        }
        if self.meter.has_hit_budget() && !output.as_ref().is_err_and(Error::is_aborted) {
            self.looping.budget.check_stopped(&self.spent_before, &self.meter.spent())?;
        }
        let output = output.map_err(|error| match self.trouble() {
            Some(FailureCause { reason, resets_at }) => {
                let resets_at =
                    resets_at.and_then(|at| std::time::SystemTime::from(at).try_into().ok());
                Error::new(ErrorKind::Agent { reason, resets_at }, error.message)
            }
            None => error,
        })?;
        self.looping.budget.check(&self.spent())?;
        Ok(output)
    }

    /// Why the agent itself failed, if it did.
    pub fn trouble(&self) -> Option<FailureCause> {
        let worded = self.worded?;
        Some(match self.meter.failure_cause() {
            Some(told) if told.reason == worded.reason => {
                FailureCause { resets_at: told.resets_at.or(worded.resets_at), ..told }
            }
            told => told.unwrap_or(worded),
        })
    }

    async fn listen(&mut self, mut lines: Receiver<Vec<String>>) -> Result<StreamOutcome> {
        let LoopOptions { idle_timeout: idle, completion_timeout: grace, budget, .. } =
            *self.looping;
        let (mut silence, mut minute) = (pin!(sleep(idle.duration())), pin!(sleep(MINUTE)));
        let mut silent_minutes = 0;
        loop {
            let is_done = self.transcript.has_signalled();
            tokio::select! {
                biased;
                batch = lines.recv() => {
                    let Some(batch) = batch else { return Ok(StreamOutcome::Ended) };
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
                () = self.relay.flush_due() => self.relay.flush().await,
                () = &mut silence => {
                    return if is_done { Ok(StreamOutcome::Hanging) } else { Err(idle_timeout(idle)) };
                }
                () = &mut minute, if !is_done => {
                    minute.set(sleep(MINUTE));
                    silent_minutes += 1;
                    let silence = plural(silent_minutes, "minute");
                    self.report.status(Level::Warning, &format!("Agent idle for {silence}"));
                }
            }
        }
    }

    async fn read(&mut self, lines: Vec<String>) -> Result<()> {
        let parsed = self.agent.driver.read_lines(&lines, &mut *self.meter);
        let parsed = within_idle(self.looping.idle_timeout, self.report, parsed).await?;
        for (line, events) in lines.into_iter().zip(parsed) {
            // A parser that passes each line on as text has only dropped its line feed.
            let is_whole_line = matches!(&events[..], [AgentEvent::Text { text }] if *text == line);
            let texts = events.iter().filter_map(|event| match event {
                AgentEvent::Text { text } => Some(text.as_str()),
                _ => None,
            });
            self.relay.raw(line, texts);
            for event in events {
                self.transcript.record(&event);
                match event {
                    AgentEvent::Text { text } => self.relay.text(text),
                    AgentEvent::ToolCall { name, args } => self.relay.tool_call(name, args),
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
    idle: Timeout,
    report: &Reporter,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let expired = async {
        sleep(idle.duration()).await;
        // A script that only kept its event loop busy gets to answer first.
        report.wait_for_event_loop().await;
        sleep(Duration::from_millis(250)).await;
    };
    tokio::select! {
        biased;
        result = call => result,
        () = expired => Err(idle_timeout(idle)),
    }
}

fn idle_timeout(limit: Timeout) -> Error {
    let message = format!(
        "Agent idle for {} seconds — no output received. \
         Raise idleTimeoutSeconds if it needs longer.",
        limit.ms / 1000.0
    );
    Error::new(ErrorKind::AgentIdleTimeout { timeout_ms: limit.ms }, message)
}
