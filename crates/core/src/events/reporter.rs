//! `Reporter`: the one sink of a run's events. It redacts each, and hands it to every consumer.

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::console::Console;
use super::event::{EventKind, Level, RunEvent, RunId, RunInfo, StreamEvent};
use super::log::LogWriter;
use super::registry::{RunRegistration, RunRegistry, RunStatus};
use super::render::{DisplayOptions, Entry, Layout, LogLayout, Renderer, TerminalLayout};
use super::sanitize;
use crate::cancel::Cancel;
use crate::error::{Error, ErrorKind, Result};
use crate::process::Host;
use crate::secrets;

/// `onAgentStreamEvent`.
#[async_trait]
pub trait StreamObserver: Send + Sync {
    async fn observe(&self, iteration: usize, events: Vec<StreamEvent>);
}

pub struct Reporter {
    console: Arc<dyn Console>,
    run_id: RunId,
    registration: Option<RunRegistration>,
    /// Without a log, rendered text goes to stdout.
    log: OnceLock<LogWriter>,
    observer: OnceLock<Arc<dyn StreamObserver>>,
    views: Mutex<Views>,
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
        let (log, observer, views) = Default::default();
        let run_id = RunId(uuid::Uuid::new_v4().as_fields().0);
        Self { console, run_id, registration: None, log, observer, views }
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

    /// Lists a new run in `registry`, as queued. `sandcastle stop` cancels `cancel`.
    pub async fn register(
        mut self,
        registry: &RunRegistry,
        run: RunInfo,
        host: &Host,
        cancel: &Cancel,
    ) -> Self {
        self.registration = Some(RunRegistration::new(registry, self.run_id, host, cancel));
        self.emit(EventKind::RunQueued(run));
        self.flush().await;
        self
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
            Some(log) if log.is_behind() => log.spawn_write().await.unwrap_or_default(),
            Some(_) => {}
            None => self.console.flush().await,
        }
        if let Some(observer) = observer {
            let iteration = self.views.lock().status.iteration;
            observer.observe(iteration, observed).await;
        }
    }

    /// Every event passes through here. A batch costs one lock, one clock reading and one write.
    fn emit_all(&self, events: impl Iterator<Item = EventKind>, mut then: impl FnMut(RunEvent)) {
        let (redactor, mut text) = (secrets::redactor(), String::new());
        let Views { renderer, status } = &mut *self.views.lock();
        let time = Timestamp::now();
        for mut kind in events {
            kind.redact(&redactor);
            let event = RunEvent { run_id: self.run_id, time, kind };
            if let Some(renderer) = renderer {
                renderer.render(&event.kind, &mut text);
            }
            if let EventKind::Notice { text } = &event.kind {
                self.console.err(sanitize::lines(text) + "\n");
            }
            let has_changed = status.apply(&event);
            if let Some(registration) = self.registration.as_ref().filter(|_| has_changed) {
                registration.save(status.clone());
            }
            then(event);
        }
        self.write(text);
    }

    fn write(&self, text: String) {
        match self.log.get() {
            _ if text.is_empty() => {}
            Some(log) => log.append(&text),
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

    /// Reports `work` as a run of `verify`'s `command`.
    pub async fn check<T>(
        &self,
        command: &str,
        work: impl Future<Output = Result<T>>,
        has_passed: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let value = self.checked_task(&format!("Verifying: {command}"), work, &has_passed).await?;
        self.emit(EventKind::Checked { command: command.into(), passed: has_passed(&value) });
        Ok(value)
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
        self.registration.as_ref().is_some_and(|it| it.stop_requested.is_cancelled())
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
            log.spawn_write().await.ok();
        }
        if let Some(registration) = &self.registration {
            registration.spawn_write().await.ok();
        }
        self.console.flush().await;
    }

    /// Emits `RunEnded`. The log is flushed before the run is unlisted, as `logs -f` relies on.
    pub async fn end(&self, error: Option<&Error>) {
        let was_aborted = error.is_some_and(Error::is_aborted);
        self.emit(EventKind::RunEnded { error: error.map(describe_failure), was_aborted });
        self.flush().await;
        if let Some(registration) = &self.registration {
            registration.removal.run().await;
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
