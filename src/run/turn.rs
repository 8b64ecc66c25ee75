//! One run of the agent's command: reading its stream, and minding its timers.

use std::time::Duration;

use async_trait::async_trait;
use chrono::Utc;
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until};

use super::hooks::exec_failed;
use super::options::Looping;
use super::roster::Presence;
use super::transcript::Transcript;
use super::venue::Round;
use super::worker::Worker;
use crate::agent::meter::{Meter, Reported, Spend, Trouble};
use crate::agent::{self, Agent, Ask, trouble};
use crate::cancel::{Cancel, Limit, unless_cancelled};
use crate::error::{Error, Kind, Result};
use crate::process::{Output, line_channel};
use crate::report::{Event, Reporter, Tone, plural};
use crate::sandbox::Exec;

/// Text is held back until it makes a readable piece, or has rested this long.
const TEXT_REST: Duration = Duration::from_millis(50);
const TEXT_PIECE_UNITS: usize = 80;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum StreamEvent {
    Raw { line: String },
    Text { message: String },
    ToolCall { name: String, formatted_args: String },
}

/// `onAgentStreamEvent`.
#[async_trait]
pub trait Observer: Send + Sync {
    async fn observe(&self, iteration: usize, events: Vec<StreamEvent>);
}

pub struct Turn<'a> {
    agent: &'a Agent,
    looping: &'a Looping,
    report: &'a Reporter,
    presence: &'a Presence,
    iteration: usize,
    pub transcript: Transcript<'a>,
    /// What the agent's own words say, if it failed.
    worded: Option<Trouble>,
    meter: Box<dyn Meter>,
    spent_before: Spend,
    held_text: String,
    outbox: Vec<StreamEvent>,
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
            iteration: worker.tally.iteration,
            transcript: Transcript::new(&looping.signals),
            worded: None,
            meter: agent.meter(),
            spent_before: worker.tally.spent,
            held_text: String::new(),
            outbox: Vec::new(),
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
        let agent::PrintCommand { command, stdin } = self.agent.driver.print_command(ask).await?;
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
        self.release_text();
        self.deliver().await;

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
        let message = match (output.exit_code, &said.error) {
            (0, None) => return Ok(output.stdout),
            (0, Some(error)) => format!("{name} reported an error:\n{error}"),
            (code, _) => format!("{name} exited with code {code}:\n{detail}"),
        };
        let rest = if said.complaint().is_empty() { &detail } else { &output.stderr };
        let worded = trouble::diagnose(said.complaint(), rest, Utc::now());
        self.worded = Some(worded);
        Err(Error::new(Kind::Agent, message))
    }

    /// Takes in what the agent's session adds to its stream, and gives the turn's final outcome.
    pub fn settle(&mut self, output: Result<String>, session: Option<&str>) -> Result<String> {
        if let Some(session) = session {
            self.meter.read_session(session);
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
        // A total given at exit may yet be corrected by the session.
        let minds_budget = budget.is_set() && self.agent.figures().tokens != Reported::AtExit;
        let (mut last_line, mut last_text, mut silent_minutes) =
            (Instant::now(), Instant::now(), 0);
        loop {
            let is_done = self.transcript.has_signalled();
            let patience = if is_done { grace } else { idle };
            tokio::select! {
                biased;
                batch = lines.recv() => {
                    let Some(batch) = batch else { return Ok(Heard::Everything) };
                    if self.read(batch).await? {
                        last_text = Instant::now();
                    }
                    if minds_budget {
                        budget.check(&self.spent())?;
                    }
                    // After the reading, so that a slow callback isn't counted as a silent agent.
                    (last_line, silent_minutes) = (Instant::now(), 0);
                }
                () = sleep_until(last_text + TEXT_REST), if !self.held_text.is_empty() => {
                    self.release_text();
                    self.deliver().await;
                }
                () = sleep_until(last_line + patience.duration()) => {
                    return if is_done { Ok(Heard::Hanging) } else { Err(idle_timeout(idle)) };
                }
                () = sleep_until(last_line + MINUTE * (silent_minutes + 1)), if !is_done => {
                    silent_minutes += 1;
                    let silence = plural(silent_minutes as usize, "minute");
                    self.report.status(Tone::Warning, &format!("Agent idle for {silence}"));
                }
            }
        }
    }

    /// Returns whether the lines held any text.
    async fn read(&mut self, lines: Vec<String>) -> Result<bool> {
        self.presence.touch();
        let parsed = self.agent.driver.read_lines(&lines, &mut *self.meter).await?;
        let logging = &self.looping.logging;
        let mut had_text = false;
        for (line, events) in lines.into_iter().zip(parsed) {
            // A parser that passes each line on as text has only dropped its line feed.
            let is_whole_line =
                matches!(&events[..], [agent::Event::Text { text }] if *text == line);
            if logging.verbose || logging.observer.is_some() {
                self.outbox.push(StreamEvent::Raw { line });
            }
            for event in events {
                self.transcript.record(&event);
                match event {
                    agent::Event::Text { text } => {
                        had_text = true;
                        self.hold_text(text);
                    }
                    agent::Event::ToolCall { name, args } => {
                        self.release_text();
                        self.outbox.push(StreamEvent::ToolCall { name, formatted_args: args });
                    }
                    _ => {}
                }
            }
            if is_whole_line {
                self.transcript.end_line();
            }
        }
        self.deliver().await;
        Ok(had_text)
    }

    fn hold_text(&mut self, text: String) {
        if self.held_text.is_empty() {
            self.held_text = text;
        } else {
            self.held_text.push_str(&text);
        }
        let held = &self.held_text;
        if held.contains('\n')
            || [". ", "! ", "? "].iter().any(|end| held.ends_with(end))
            || held.encode_utf16().nth(TEXT_PIECE_UNITS - 1).is_some()
        {
            self.release_text();
        }
    }

    fn release_text(&mut self) {
        if !self.held_text.is_empty() {
            self.outbox.push(StreamEvent::Text { message: std::mem::take(&mut self.held_text) });
        }
    }

    /// Waits for the log and the observer, which slows the agent down if they fall behind.
    async fn deliver(&mut self) {
        let (events, logging) = (std::mem::take(&mut self.outbox), &self.looping.logging);
        if events.is_empty() {
            return;
        }
        self.report.emit_all(events.iter().filter_map(|event| match event {
            StreamEvent::Raw { line } => logging.verbose.then_some(Event::Raw(line)),
            StreamEvent::Text { message } => Some(Event::Text(message)),
            StreamEvent::ToolCall { name, formatted_args } => {
                Some(Event::ToolCall { name, args: formatted_args })
            }
        }));
        self.report.keep_pace().await;
        if let Some(observer) = &logging.observer {
            observer.observe(self.iteration, events).await;
        }
    }
}

fn idle_timeout(limit: Limit) -> Error {
    let message = format!(
        "Agent idle for {} seconds, so it was stopped. \
         Raise idleTimeoutSeconds if it needs longer.",
        limit.ms / 1000.0
    );
    Error::new(Kind::AgentIdleTimeout { timeout_ms: limit.ms }, message)
}
