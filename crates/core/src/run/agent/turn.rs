//! A turn: one run of the agent's command, with its idle and completion timeouts.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc::Receiver;

use super::steering::{self, Messages};
use super::transcript::Transcript;
use crate::agent::failure::{self, FailureCause};
use crate::agent::meter::{Meter, MeterReading, Spend};
use crate::agent::{
    Agent, AgentEvent, AgentRequest, InputState, LiveCommand, LiveInput, PrintCommand,
};
use crate::cancel::{Timeout, sleep, unless_cancelled};
use crate::egress::TokenMeter;
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Delivery, EventBuffer, EventKind, Level, Reporter, Usage, plural};
use crate::process::{Env, Output, Stdin, Stdout, line_channel};
use crate::run::caller::Caller;
use crate::run::exec::exec_failed;
use crate::run::options::LoopOptions;
use crate::sandbox::{Capabilities, Exec, FileSharing, Sandbox};

const MINUTE: Duration = Duration::from_secs(60);

/// The sandbox of one iteration.
#[derive(Clone, Copy)]
pub struct AgentSandbox<'a> {
    pub inner: &'a Arc<dyn Sandbox>,
    pub capabilities: Capabilities,
    pub cwd: &'a str,
    /// The variables that the agent's command gets in addition to the sandbox's.
    pub env: &'a Env,
    /// The folder on the host that captured sessions belong to.
    pub host_cwd: &'a Path,
    /// Under `egress`, what the proxy has counted since the last turn.
    pub meter: Option<&'a TokenMeter>,
}

impl AgentSandbox<'_> {
    fn proxied_usage(&self) -> Option<Usage> {
        self.meter?.usage()
    }

    async fn proxied_usage_changes(&self, known: Option<Usage>) {
        match self.meter {
            Some(meter) => meter.changed_from(known).await,
            None => std::future::pending().await,
        }
    }

    /// An open stdin would slow a remote command, and Windows's own shell is not POSIX.
    fn keeps_stdin_open(&self) -> bool {
        let is_cmd = cfg!(windows) && self.capabilities.files == FileSharing::Host;
        self.inner.info().streams_stdin && !self.capabilities.is_remote && !is_cmd
    }
}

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
}

impl<'a> Turn<'a> {
    pub fn new(context: TurnContext<'a>, spent_before: Spend) -> Self {
        let buffer = EventBuffer::new(context.report);
        let transcript = Transcript::new(&context.options.completion_signals);
        let (meter, reported, input) = (context.agent.meter(), spent_before, None);
        let was_interrupted = false;
        Self { context, buffer, transcript, meter, spent_before, reported, input, was_interrupted }
    }

    /// Emits the run's totals, if they have changed.
    pub fn report_usage(&mut self) {
        let spent @ Spend { usage: total_usage, usd: cost_usd } = self.spent();
        if std::mem::replace(&mut self.reported, spent) != spent {
            self.context.report.emit(EventKind::Usage { total_usage, cost_usd });
        }
    }

    /// How many of the messages that were sent live the agent never read.
    pub fn unread_messages(&self) -> usize {
        self.input.as_ref().map_or(0, |input| input.unread())
    }

    /// What the run has spent, this turn included.
    pub fn spent(&self) -> Spend {
        let metered = self.meter.reading().spent;
        // The proxy also sees what the agent leaves out, or what a program of its own spends.
        let counts =
            [self.context.sandbox.proxied_usage(), metered.usage.or(self.transcript.total_usage)];
        let tokens = |usage: &Usage| usage.all_input_tokens() + usage.output_tokens;
        let usage = counts.into_iter().flatten().max_by(|a, b| tokens(a).total_cmp(&tokens(b)));
        self.spent_before + Spend { usage, ..metered }
    }

    /// Returns the agent's output. However this ends, the agent is no longer running.
    pub async fn run(&mut self, request: &AgentRequest, messages: &mut Messages) -> Result<String> {
        let TurnContext { caller: Caller { cancel, .. }, report, sandbox, .. } = self.context;
        let (command, stdin) = unless_cancelled(cancel, self.command(request)).await??;
        let (sender, lines) = line_channel();
        let exec = Exec {
            cwd: Some(sandbox.cwd.into()),
            stdin,
            env: sandbox.env.clone(),
            stdout: Stdout::Lines(sender),
            ..Exec::new(&command)
        };
        let kill = cancel.child_token();
        report.emit(EventKind::Prompt { text: request.prompt.clone() });
        report.emit(EventKind::AgentStarted);
        let watch = async {
            let outcome = unless_cancelled(cancel, self.watch(lines, messages)).await.flatten();
            if !matches!(outcome, Ok(StreamOutcome::Ended)) {
                kill.cancel();
            }
            outcome
        };
        let (exited, outcome) = tokio::join!(sandbox.inner.exec(exec, &kill), watch);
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
        let live = sandbox.keeps_stdin_open().then(|| agent.driver.live_command(request)).flatten();
        if let Some(LiveCommand { command, stdin, input }) = live {
            self.input = Some(input);
            return Ok((command, stdin));
        }
        let built = with_idle_timeout(self.context, agent.driver.print_command(request));
        let PrintCommand { command, stdin } = built.await?;
        Ok((command, stdin.map_or(Stdin::Closed, Stdin::bytes)))
    }

    /// Completes `output` with what the agent's `session` adds: its final cost, and why it failed.
    pub fn finish(&mut self, mut output: Result<String>, session: Option<&str>) -> Result<String> {
        let budget = self.context.options.budget;
        if let Some(session) = session {
            self.meter.read_session(session);
        }
        let reading = self.meter.reading();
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
            && let ErrorKind::Agent { reason, resets_at } = &mut *error.kind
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
        let (name, transcript) = (&self.context.agent.name, &self.transcript);
        let detail = transcript.failure_detail(&output);
        let mut message = match (output.exit_code, &transcript.error) {
            (0, None) => return Ok(output.stdout),
            (0, Some(error)) => format!("{name} reported an error:\n{error}"),
            (code, _) => format!("{name} exited with code {code}:\n{detail}"),
        };
        if let Some(advice) = failure::advice(&message) {
            message = format!("{}\n{advice}", message.trim_end());
        }
        let FailureCause { reason, resets_at } =
            failure::classify(transcript.error_message(), &detail, Timestamp::now());
        Err(Error::new(ErrorKind::Agent { reason, resets_at }, message))
    }

    /// Reads stdout until it ends, a timeout expires, the budget is exceeded or the user interrupts.
    async fn watch(
        &mut self,
        mut lines: Receiver<Vec<String>>,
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
            tokio::select! {
                biased;
                text = report.inbox.next(), if takes_message => {
                    if !self.input.as_mut().is_some_and(|it| it.send(&steering::live(&text))) {
                        return Ok(StreamOutcome::Interrupted);
                    }
                    self.buffer.flush().await;
                    messages.take(report, Delivery::Live);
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
                    if budget.is_set() && can_stop(self.meter.reading()) {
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
                    return if is_done { Ok(StreamOutcome::Hanging) } else { Err(idle_error(idle)) };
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
        if let Some(input) = &mut self.input {
            let unread = input.unread();
            lines.retain(|line| input.read(line));
            if input.unread() < unread {
                self.transcript.forget_signals();
            }
        }
        let parsed = self.context.agent.driver.read_lines(&lines, &mut *self.meter);
        let parsed = with_idle_timeout(self.context, parsed).await?;
        for (line, events) in lines.into_iter().zip(parsed) {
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
