//! A turn: one run of the agent's command, with its idle and completion timeouts.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::mpsc::Receiver;

use super::exit;
use super::sandbox::AgentSandbox;
use super::steering::{self, Messages};
use super::transcript::Transcript;
use crate::agent::meter::{Meter, MeterReading, Spend};
use crate::agent::{
    Agent, AgentEvent, AgentRequest, InputState, LiveCommand, LiveInput, PrintCommand,
};
use crate::cancel::{Timeout, sleep, timeout, unless_cancelled, with_grace};
use crate::egress::TokenMeter;
use crate::error::{Error, ErrorKind, Result};
use crate::events::{EventBuffer, EventKind, Level, Reporter, Usage, plural};
use crate::process::{Output, Stdin, Stdout, line_channel};
use crate::run::caller::Caller;
use crate::run::exec::exec_failed;
use crate::run::options::LoopOptions;
use crate::sandbox::Exec;

const MINUTE: Duration = Duration::from_secs(60);

const FIRST_LINES_BYTES: usize = 4096;

/// How long an agent that can be asked to stop gets before it is killed.
const CANCEL_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct TurnContext<'a> {
    pub caller: &'a Caller,
    pub report: &'a Reporter,
    pub agent: &'a Agent,
    pub options: &'a LoopOptions,
    pub sandbox: AgentSandbox<'a>,
}

pub struct Turn<'a> {
    context: TurnContext<'a>,
    buffer: EventBuffer<'a>,
    pub transcript: Transcript<'a>,
    meter: Box<dyn Meter>,
    spent_before: Spend,
    /// As in the last `Usage` event.
    reported: Spend,
    input: Option<Box<dyn LiveInput>>,
    /// The start of what a [`LiveInput`] got, since a command that is killed returns no output.
    first_lines: String,
    /// Whether the agent was stopped so that it can be given a message.
    pub was_interrupted: bool,
}

#[derive(PartialEq)]
enum StreamOutcome {
    Ended,
    /// The agent signalled completion, and then neither printed nor exited.
    Hanging,
    /// The user has sent a message that the agent can't take while it runs.
    Interrupted,
    /// The agent neither answered nor exited by its [`LiveInput::deadline`].
    Overdue,
}

impl<'a> Turn<'a> {
    pub fn new(context: TurnContext<'a>, spent_before: Spend) -> Self {
        let buffer = EventBuffer::new(context.report);
        let transcript = Transcript::new(&context.options.completion_signals);
        let (meter, reported, input) = (context.agent.meter(), spent_before, None);
        let (first_lines, was_interrupted) = Default::default();
        Self {
            context,
            buffer,
            transcript,
            meter,
            spent_before,
            reported,
            input,
            first_lines,
            was_interrupted,
        }
    }

    /// Emits the run's totals, if they have changed.
    pub fn report_usage(&mut self) {
        let spent = self.spent();
        if std::mem::replace(&mut self.reported, spent) != spent {
            self.context.report.emit(spent.into());
        }
    }

    /// How many of the messages that were sent live the agent never read.
    pub fn unread_messages(&self) -> usize {
        self.input.as_ref().map_or(0, |input| input.unread())
    }

    pub fn can_resume(&self) -> bool {
        self.input.as_ref().is_none_or(|input| input.can_resume())
    }

    fn reading(&self) -> MeterReading {
        let live = self.input.as_ref().and_then(|input| input.reading());
        live.unwrap_or_else(|| self.meter.reading())
    }

    /// What the run has spent, this turn included.
    pub fn spent(&self) -> Spend {
        self.spent_before + self.own_spend()
    }

    pub fn own_spend(&self) -> Spend {
        let metered = self.reading().spent;
        // The proxy also sees what the agent leaves out, or what a program of its own spends.
        let counts =
            [self.context.sandbox.proxied_usage(), metered.usage.or(self.transcript.total_usage)];
        let tokens = |usage: &Usage| usage.all_input_tokens() + usage.output_tokens;
        let usage = counts.into_iter().flatten().max_by(|a, b| tokens(a).total_cmp(&tokens(b)));
        Spend { usage, ..metered }
    }

    /// Returns the agent's output. However this ends, the agent is no longer running.
    pub async fn run(&mut self, request: &AgentRequest, messages: &mut Messages) -> Result<String> {
        let TurnContext { caller: Caller { cancel, .. }, report, agent, sandbox, .. } =
            self.context;
        let (command, stdin) = unless_cancelled(cancel, self.command(request)).await??;
        let (sender, mut lines) = line_channel();
        let exec = Exec {
            cwd: Some(sandbox.cwd.into()),
            stdin,
            env: sandbox.env.clone(),
            stdout: Stdout::Lines(sender),
            ..Exec::new(&command)
        };
        report.emit(EventKind::Prompt { text: request.prompt.clone() });
        report.emit(EventKind::AgentStarted);
        let grace = if agent.as_acp().is_some() { CANCEL_GRACE } else { Duration::ZERO };
        let this = &mut *self;
        let (exited, outcome) = with_grace(cancel, grace, async |kill| {
            let watch = async {
                let watch = this.watch(&mut lines, messages);
                let outcome = unless_cancelled(cancel, watch).await.flatten();
                if outcome.is_err() {
                    timeout(grace, this.ask_to_stop(&mut lines)).await.ok();
                }
                if !matches!(outcome, Ok(StreamOutcome::Ended)) {
                    kill.cancel();
                }
                drop(lines);
                outcome
            };
            tokio::join!(sandbox.inner.exec(exec, &kill), watch)
        })
        .await;
        if let Some(warning) = self.input.as_ref().and_then(|input| input.warning()) {
            report.notice(&format!("{} {warning}.", agent.name));
        }
        // Biased, so that the log gets the last text even on an abort, which skips the observer.
        tokio::select! {
            biased;
            () = self.buffer.finish() => {}
            () = cancel.cancelled() => {}
        }

        let fallback = match outcome? {
            StreamOutcome::Ended => {
                self.check_exit(exited.map_err(|error| exec_failed(error, &command))?)?
            }
            StreamOutcome::Overdue => match exited {
                Err(error) if !error.is_aborted() => return Err(exec_failed(error, &command)),
                _ => self
                    .check_exit(Output { stdout: self.first_lines.clone(), ..Output::default() })?,
            },
            StreamOutcome::Hanging => {
                let problem = "The completion signal was seen but the agent process is hanging";
                report.status(Level::Warning, &format!("{problem}, so it was stopped"));
                self.transcript.text.clone()
            }
            StreamOutcome::Interrupted => {
                // Any other error may mean that the agent is still running.
                if let Err(error) = exited
                    && !error.is_aborted()
                {
                    return Err(exec_failed(error, &command));
                }
                if !sandbox.inner.can_kill() {
                    let problem = "The agent could not be stopped for the message, so the run ends";
                    return Err(Error::plain(format!("{problem}. `exec` must obey its `signal`.")));
                }
                self.was_interrupted = true;
                return Ok(String::new());
            }
        };
        report.emit(EventKind::AgentStopped);
        let result = &self.transcript.result;
        Ok(if result.is_empty() { fallback } else { result.clone() })
    }

    /// The command and its stdin, which stays open if the agent and the sandbox allow it.
    async fn command(&mut self, request: &AgentRequest) -> Result<(String, Stdin)> {
        let TurnContext { agent, sandbox, .. } = self.context;
        sandbox.check_stdin(agent)?;
        let cli = agent.driver.unwrapped_cli().filter(|_| sandbox.keeps_stdin_open());
        let LiveCommand { command, stdin, input } = match cli
            .and_then(|it| it.live_command(request))
        {
            Some(live) => live,
            None => {
                let built = with_idle_timeout(self.context, agent.driver.print_command(request));
                let PrintCommand { command, stdin } = built.await?;
                let Some(acp) = agent.as_acp() else {
                    return Ok((command, stdin.map_or(Stdin::Closed, Stdin::bytes)));
                };
                acp.start(command, request, sandbox.cwd)
            }
        };
        self.input = Some(input);
        Ok((command, stdin))
    }

    /// Gives an agent that can be cancelled the chance to stop its tools and save its session.
    async fn ask_to_stop(&mut self, lines: &mut Receiver<Vec<String>>) {
        if self.input.as_mut().is_some_and(|input| input.cancel()) {
            while let Some(batch) = lines.recv().await
                && self.read(batch).await.is_ok()
            {}
        }
    }

    /// Completes `output` with what the agent's `session` adds: its final cost, and why it failed.
    pub fn finish(&mut self, mut output: Result<String>, session: Option<&str>) -> Result<String> {
        let budget = self.context.options.budget;
        if let Some(session) = session {
            self.meter.read_session(session);
        }
        let reading = self.reading();
        if reading.has_hit_budget && !output.as_ref().is_err_and(Error::is_aborted) {
            budget.check_after_cli_limit(&self.spent_before, &reading.spent)?;
        }
        // The agent may have failed because the proxy refused it.
        if self.context.sandbox.meter.is_some_and(TokenMeter::is_over_limit)
            && !output.as_ref().is_err_and(Error::is_aborted)
        {
            budget.check(&self.spent())?;
        }
        // An error code in the stream outranks what was guessed from the error's message.
        if let Err(error) = &mut output
            && let ErrorKind::Agent { reason, resets_at, .. } = &mut *error.kind
            && let Some(reported) = reading.failure
        {
            *resets_at = reported.resets_at.or(resets_at.filter(|_| *reason == reported.reason));
            *reason = reported.reason;
        }
        output.and_then(|output| budget.check(&self.spent()).map(|()| output))
    }

    /// Returns stdout, unless the agent failed.
    fn check_exit(&self, mut output: Output) -> Result<String> {
        if let Some(input) = &self.input {
            output.stdout = input.without_own_lines(&output.stdout);
        }
        let end = self.input.as_ref().and_then(|input| input.end());
        exit::check(&self.context.agent.name, &self.transcript, end, output)
    }

    /// Reads stdout until it ends, a timeout expires, the budget is exceeded or the user interrupts.
    async fn watch(
        &mut self,
        lines: &mut Receiver<Vec<String>>,
        messages: &mut Messages,
    ) -> Result<StreamOutcome> {
        let TurnContext { report, options, sandbox, .. } = self.context;
        let (idle, budget) = (options.idle_timeout, options.budget);
        let (mut timeout, mut minute) = (pin!(sleep(idle.duration())), pin!(sleep(MINUTE)));
        let (mut idle_minutes, mut is_done, mut proxied) = (0, false, None);
        loop {
            let takes_message = match self.input.as_ref().map(|it| it.state()) {
                Some(InputState::Open) => true,
                Some(InputState::Busy) => false,
                // If it can't be killed, the message waits for the end of the turn.
                Some(InputState::Unsupported) | None => sandbox.inner.can_kill(),
            };
            let deadline = self.input.as_ref().and_then(|input| input.deadline());
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => {
                    if !self.input.as_mut().is_some_and(|input| input.on_deadline()) {
                        let is_steered = self.unread_messages() > 0;
                        return Ok(if is_steered { StreamOutcome::Interrupted } else { StreamOutcome::Overdue });
                    }
                }
                text = report.inbox.next(), if takes_message => {
                    let sent = self.input.as_mut().and_then(|it| it.send(&steering::live(&text)));
                    let Some(delivery) = sent else { return Ok(StreamOutcome::Interrupted) };
                    self.buffer.flush().await;
                    messages.take(report, delivery);
                    self.transcript.forget_signals();
                    if std::mem::take(&mut is_done) {
                        timeout.set(sleep(idle.duration()));
                    }
                }
                () = sandbox.proxied_usage_changes(proxied) => {
                    proxied = sandbox.proxied_usage();
                    self.report_usage();
                    // The agent's own figures can't be trusted at every moment: see below.
                    budget.check(&(self.spent_before + Spend { usage: proxied, usd: None }))?;
                }
                batch = lines.recv() => {
                    let Some(batch) = batch else { return Ok(StreamOutcome::Ended) };
                    self.read(batch).await?;
                    // A CLI that is stopping by itself is left to finish writing its session.
                    let can_stop = |it: MeterReading| !it.needs_session && !it.has_hit_budget;
                    if budget.is_set() && can_stop(self.reading()) {
                        budget.check(&self.spent())?;
                    }
                    // Restarted after reading, so that a slow callback does not count as idle time.
                    is_done = self.transcript.has_signalled();
                    let next = if is_done { options.completion_timeout } else { idle };
                    timeout.set(sleep(next.duration()));
                    minute.set(sleep(MINUTE));
                    idle_minutes = 0;
                }
                () = self.buffer.flush_due() => self.buffer.flush().await,
                () = &mut timeout => {
                    return match (is_done, deadline) {
                        (true, _) => Ok(StreamOutcome::Hanging),
                        (false, Some(_)) if self.unread_messages() == 0 => Ok(StreamOutcome::Overdue),
                        (false, _) => Err(idle_error(idle)),
                    };
                }
                () = &mut minute, if !is_done => {
                    minute.set(sleep(MINUTE));
                    idle_minutes += 1;
                    let minutes = plural(idle_minutes, "minute");
                    report.status(Level::Warning, &format!("Agent idle for {minutes}"));
                }
            }
        }
    }

    async fn read(&mut self, mut lines: Vec<String>) -> Result<()> {
        // For each line that is kept: the input's events, and whether the agent read a message since the last.
        let (mut additions, mut has_read) = (Vec::new(), false);
        if let Some(input) = &mut self.input {
            lines.retain(|line| {
                if self.first_lines.len() + line.len() < FIRST_LINES_BYTES {
                    self.first_lines.extend([line, "\n"]);
                }
                let (unread, events) = (input.unread(), input.read(line));
                has_read |= input.unread() < unread;
                events
                    .map(|events| additions.push((events, std::mem::take(&mut has_read))))
                    .is_some()
            });
        }
        let mut additions = additions.into_iter();
        let parsed = self.context.agent.driver.read_lines(&lines, &mut *self.meter);
        let parsed = with_idle_timeout(self.context, parsed).await?;
        for (line, mut events) in lines.into_iter().zip(parsed) {
            let (added, follows_message) = additions.next().unwrap_or_default();
            events.extend(added);
            if follows_message {
                self.transcript.forget_signals();
            }
            // A parser that returns each line as text has dropped only its line feed.
            let is_whole_line = matches!(&events[..], [AgentEvent::Text { text }] if *text == line);
            let texts = events.iter().filter_map(|event| match event {
                AgentEvent::Text { text } => Some(text.as_str()),
                _ => None,
            });
            self.buffer.raw(line, texts);
            for event in events {
                self.transcript.record(&event);
                match event {
                    AgentEvent::Text { text } => self.buffer.text(text),
                    AgentEvent::ToolCall { name, args } => self.buffer.tool_call(name, args),
                    _ => {}
                }
            }
            if is_whole_line {
                self.transcript.end_line();
            }
        }
        if has_read {
            self.transcript.forget_signals();
        }
        if self.buffer.deliver().await {
            self.report_usage();
        }
        Ok(())
    }
}

/// Awaits a method of the agent provider, which in JavaScript may never settle.
async fn with_idle_timeout<T>(
    TurnContext { report, options, .. }: TurnContext<'_>,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let expired = async {
        sleep(options.idle_timeout.duration()).await;
        // A script that only blocked its event loop gets a chance to answer first.
        report.wait_for_event_loop().await;
        sleep(Duration::from_millis(250)).await;
    };
    tokio::select! {
        biased;
        result = call => result,
        () = expired => Err(idle_error(options.idle_timeout)),
    }
}

fn idle_error(timeout: Timeout) -> Error {
    let problem = format!("Agent idle for {} seconds — no output received", timeout.ms / 1000.0);
    let message = format!("{problem}. Raise idleTimeoutSeconds if it needs longer.");
    Error::new(ErrorKind::AgentIdleTimeout { timeout_ms: timeout.ms }, message)
}
