//! `Reporter`: the one sink of a run's events. It redacts each, and hands it to every consumer.

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::console::Console;
use super::event::{Delivery, EventKind, Level, RunEnd, RunEvent, RunId, RunInfo, StreamEvent};
use super::history::{History, RecordWriter};
use super::log::LogWriter;
use super::registry::RunRegistration;
use super::render::{DisplayOptions, Entry, Layout, LogLayout, Renderer, TerminalLayout};
use super::sanitize;
use super::status::RunStatus;
use super::steering::SteeringInbox;
use crate::cancel::Cancel;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{CleanupGuard, Host};
use crate::secrets;

/// `onEvent`.
#[async_trait]
pub trait EventListener: Send + Sync {
    /// Queues `events`, without waiting.
    fn send(&self, events: Vec<RunEvent>);
    /// Returns once the listener has had all that was sent.
    async fn flush(&self);
}

/// `onAgentStreamEvent`.
#[async_trait]
pub trait StreamObserver: Send + Sync {
    async fn observe(&self, iteration: usize, events: Vec<StreamEvent>);
}

pub struct Reporter {
    console: Arc<dyn Console>,
    run_id: RunId,
    registered: Option<Registered>,
    listener: Option<Arc<dyn EventListener>>,
    /// Messages for the agent that it has yet to get.
    pub inbox: Arc<SteeringInbox>,
    /// Without a log, rendered text goes to stdout.
    log: OnceLock<LogWriter>,
    observer: OnceLock<Arc<dyn StreamObserver>>,
    views: Mutex<Views>,
}

/// A run's place in its repository's registry and history.
struct Registered {
    registration: RunRegistration,
    record: Option<Arc<RecordWriter>>,
    /// Ends the record and unlists the run, also if the process exits.
    removal: CleanupGuard,
}

/// What is computed from the events so far.
#[derive(Default)]
struct Views {
    renderer: Option<Renderer>,
    status: RunStatus,
}

impl Reporter {
    /// For work outside a run, where only notices are shown.
    pub fn notices_only(console: Arc<dyn Console>) -> Self {
        let (run_id, registered, listener, inbox, log, observer, views) = Default::default();
        Self { console, run_id, registered, listener, inbox, log, observer, views }
    }

    /// For a command of the CLI, whose progress is shown under `title`.
    pub fn for_command(console: Arc<dyn Console>, host: &Arc<Host>, title: &str) -> Self {
        let mut heading = String::new();
        TerminalLayout::new(console.has_colour()).write(Entry::Title, title, &mut heading);
        console.out(heading);
        let reporter = Self::notices_only(console);
        reporter.show_on_terminal(host, DisplayOptions::default());
        reporter
    }

    pub fn with_listener(self, listener: Option<Arc<dyn EventListener>>) -> Self {
        Self { listener, ..self }
    }

    /// Lists and records a new run, as queued. `sandcastle stop` cancels `cancel`.
    pub async fn register(
        mut self,
        history: &History,
        run: RunInfo,
        host: &Host,
        cancel: &Cancel,
    ) -> Self {
        let begin = history.clone();
        let begun = spawn_blocking(move || begin.begin_run()).await;
        let (id, lock, record) = begun.unwrap_or_else(|_| (RunId::random(), None, None));
        let (inbox, record) = (Arc::clone(&self.inbox), record.map(Arc::new));
        let registration = RunRegistration::new(&history.registry, (id, lock), inbox, cancel);
        let (status, ending) = (Arc::clone(&registration.writer), record.clone());
        let removal = host.cleanup.register(async move {
            // In this order, so that a record with no end and no lock means a crash.
            let remove = move || {
                ending.inspect(|record| record.close());
                status.remove();
            };
            spawn_blocking(remove).await.ok().and(None)
        });
        (self.run_id, self.registered) = (id, Some(Registered { registration, record, removal }));
        self.emit(EventKind::RunQueued(run));
        self.flush().await;
        self
    }

    pub fn run_id(&self) -> RunId {
        self.run_id
    }

    fn record(&self) -> Option<&RecordWriter> {
        self.registered.as_ref()?.record.as_deref()
    }

    pub fn show_on_terminal(&self, host: &Arc<Host>, options: DisplayOptions) {
        let layout = TerminalLayout::new(self.console.has_colour());
        self.views.lock().renderer = Some(Renderer::new(layout, options, Arc::clone(host)));
    }

    pub fn log_to(&self, file: File, host: &Arc<Host>, options: DisplayOptions) {
        self.log.get_or_init(|| LogWriter::new(file, &host.cleanup));
        let renderer = Renderer::new(LogLayout::default(), options, Arc::clone(host));
        self.views.lock().renderer = Some(renderer);
    }

    pub fn set_observer(&self, observer: Arc<dyn StreamObserver>) {
        self.observer.get_or_init(|| observer);
    }

    pub fn emit(&self, event: EventKind) {
        self.emit_all(std::iter::once(event), drop);
    }

    /// Emits a batch of the agent's output. Waits while a consumer is behind, which slows the
    /// agent down rather than buffering its output without bound.
    pub(super) async fn emit_stream(&self, events: impl IntoIterator<Item = StreamEvent>) {
        let (observer, mut observed) = (self.observer.get(), Vec::new());
        self.emit_all(events.into_iter().map(EventKind::Stream), |event| match event.kind {
            EventKind::Stream(event) if observer.is_some() => observed.push(event),
            _ => {}
        });
        match self.log.get() {
            Some(log) => log.file.catch_up().await,
            None => self.console.flush().await,
        }
        if let Some(record) = self.record() {
            record.file.catch_up().await;
        }
        if let Some(listener) = &self.listener {
            listener.flush().await;
        }
        if let Some(observer) = observer {
            let iteration = self.views.lock().status.iteration;
            observer.observe(iteration, observed).await;
        }
    }

    /// Every event passes through here. A batch costs one lock, one clock reading and one write.
    fn emit_all(&self, kinds: impl Iterator<Item = EventKind>, then: impl FnMut(RunEvent)) {
        let (redactor, mut text) = (secrets::redactor(), String::new());
        let Views { renderer, status } = &mut *self.views.lock();
        let (run_id, time) = (self.run_id, Timestamp::now());
        let mut events = Vec::from_iter(kinds.map(|kind| RunEvent { kind, run_id, time }));
        for event in &mut events {
            event.kind.redact(&redactor);
            if let Some(renderer) = renderer {
                renderer.render(&event.kind, &mut text);
            }
            if let EventKind::Notice { text } = &event.kind {
                self.console.err(sanitize::lines(text) + "\n");
            }
            let has_changed = status.apply(event);
            if let Some(registered) = self.registered.as_ref().filter(|_| has_changed) {
                registered.registration.save(status.clone());
            }
        }
        self.write(text);
        let recorded = || events.iter().filter(|event| event.kind.is_recorded());
        if let Some(record) = self.record() {
            record.append(recorded());
        }
        if let Some(listener) = self.listener.as_ref().filter(|_| recorded().next().is_some()) {
            listener.send(recorded().cloned().collect());
        }
        events.into_iter().for_each(then);
    }

    fn write(&self, text: String) {
        match self.log.get() {
            _ if text.is_empty() => {}
            Some(log) => log.file.append(text.as_bytes()),
            None => self.console.out(text),
        }
    }

    /// Whether any consumer uses [`StreamEvent::Raw`].
    pub(super) fn wants_raw_lines(&self) -> bool {
        let is_verbose = self.views.lock().renderer.as_ref().is_some_and(|it| it.options.verbose);
        is_verbose || self.observer.get().is_some()
    }

    pub fn status(&self, level: Level, text: &str) {
        self.emit(EventKind::Message { level, text: text.into() });
    }

    pub fn notice(&self, text: &str) {
        self.emit(EventKind::Notice { text: text.into() });
    }

    /// Prints a line through the script's `console.log`, whether or not there is a log file.
    pub fn print(&self, line: String) {
        self.console.log(line);
    }

    /// Reports `work` as a step, with how long it took.
    pub fn task<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        self.checked_task(title, work, |_| true)
    }

    /// Like [`Self::task`], for work that can fail without an error.
    pub fn checked_task<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
        has_succeeded: impl FnOnce(&T) -> bool,
    ) -> impl Future<Output = Result<T>> {
        // Unboxed, each layer of `async` would hold another copy of `work`.
        self.step(title, Box::pin(work), |value| has_succeeded(value).then(Vec::new))
    }

    /// Like [`Self::task`], with lines that describe the result.
    pub fn detailed_task<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
        details: impl FnOnce(&T) -> Vec<String>,
    ) -> impl Future<Output = Result<T>> {
        self.step(title, work, |value| Some(details(value)))
    }

    /// `details` returns `None` for a value that is a failure.
    async fn step<T>(
        &self,
        title: &str,
        work: impl Future<Output = Result<T>>,
        details: impl FnOnce(&T) -> Option<Vec<String>>,
    ) -> Result<T> {
        self.emit(EventKind::StepStarted { title: title.into() });
        let start = Instant::now();
        let result = work.await;
        if !result.as_ref().is_err_and(Error::is_aborted) {
            let (title, duration_ms) = (title.into(), start.elapsed().as_millis() as u64);
            let details = result.as_ref().ok().and_then(details);
            let (succeeded, details) = (details.is_some(), details.unwrap_or_default());
            self.emit(EventKind::StepEnded { title, succeeded, details, duration_ms });
        }
        result
    }

    /// Whether `sandcastle stop` has cancelled the run.
    pub fn was_stopped(&self) -> bool {
        self.registered.as_ref().is_some_and(|it| it.registration.stop_requested.is_cancelled())
    }

    /// Takes the oldest message from the inbox, and says how the agent got it.
    pub fn deliver_message(&self, delivery: Delivery) -> Option<String> {
        let text = self.inbox.take(delivery)?;
        self.emit(EventKind::Steered { text: text.clone(), delivery });
        Some(text)
    }

    /// Returns once the script's event loop has run.
    pub async fn wait_for_event_loop(&self) {
        self.console.out(String::new());
        self.console.flush().await;
    }

    /// Ends the agent's unfinished line, and returns once all consumers have caught up.
    pub async fn flush(&self) {
        if let Some(renderer) = &mut self.views.lock().renderer {
            let mut text = String::new();
            renderer.layout.end_line(&mut text);
            self.write(text);
        }
        if let Some(log) = self.log.get() {
            log.file.spawn_write().await.ok();
        }
        if let Some(registered) = &self.registered {
            registered.registration.spawn_write().await.ok();
        }
        if let Some(listener) = &self.listener {
            listener.flush().await;
        }
        self.console.flush().await;
    }

    /// Emits `RunEnded`. The log is flushed before the run is unlisted, as `logs -f` relies on.
    pub async fn end(&self, error: Option<&Error>, end: RunEnd) {
        if std::iter::from_fn(|| self.deliver_message(Delivery::Undelivered)).count() > 0 {
            self.notice(&format!("{} from `sandcastle steer`.", Delivery::Undelivered.describe()));
        }
        let agent_failure = error.and_then(|error| match *error.kind {
            ErrorKind::Agent { reason, .. } => Some(reason),
            _ => None,
        });
        let (was_aborted, error) =
            (error.is_some_and(Error::is_aborted), error.map(describe_failure));
        self.emit(EventKind::RunEnded(RunEnd { error, was_aborted, agent_failure, ..end }));
        self.flush().await;
        if let Some(registered) = &self.registered {
            registered.removal.run().await;
        }
    }
}

/// The error's message, after the step that failed.
fn describe_failure(error: &Error) -> String {
    let step = match &*error.kind {
        ErrorKind::Agent { .. } => "Agent invocation failed".into(),
        ErrorKind::Exec { command, .. } => format!("Command failed in sandbox ({command})"),
        ErrorKind::Worktree => "Git worktree operation failed".into(),
        ErrorKind::SandboxStart => "Sandbox start failed".into(),
        ErrorKind::Sync => "Git sync failed".into(),
        ErrorKind::Prompt { .. } => "Failed to resolve prompt".into(),
        _ => return error.message.clone(),
    };
    format!("{step}: {error}")
}
