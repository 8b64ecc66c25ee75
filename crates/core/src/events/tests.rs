//! One list of events, and all that is made from it.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::cancel::Cancel;
use crate::error::Error;
use crate::process::Host;
use crate::{secrets, testing};

const OPTIONS: DisplayOptions = DisplayOptions { verbose: false, show_summary: true };

/// Stands in for the console and for `onAgentStreamEvent`.
#[derive(Default)]
struct Recorder {
    stdout: Mutex<String>,
    stderr: Mutex<String>,
    observed: Mutex<Vec<(usize, StreamEvent)>>,
}

#[async_trait]
impl Console for Recorder {
    fn out(&self, text: String) {
        self.stdout.lock().push_str(&text);
    }
    fn err(&self, text: String) {
        self.stderr.lock().push_str(&text);
    }
    fn has_colour(&self) -> bool {
        false
    }
    async fn flush(&self) {}
}

#[async_trait]
impl StreamObserver for Recorder {
    async fn observe(&self, iteration: usize, events: Vec<StreamEvent>) {
        self.observed.lock().extend(events.into_iter().map(|event| (iteration, event)));
    }
}

/// A registered run, which is still queued.
struct Fixture {
    report: Reporter,
    recorder: Arc<Recorder>,
    registry: RunRegistry,
    host: Arc<Host>,
    cancel: Cancel,
    dir: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let (dir, recorder) = (tempfile::tempdir().unwrap(), Arc::new(Recorder::default()));
        let (host, cancel) = (testing::host(dir.path(), &[("TZ", "UTC")]), Cancel::new());
        let registry = RunRegistry::new(dir.path());
        let report = Reporter::notices_only(recorder.clone());
        let history = history::History::new(dir.path(), 1);
        let report = report.register(&history, run_info(), &host, &cancel).await;
        Self { report, recorder, registry, host, cancel, dir }
    }

    async fn with_log() -> Self {
        let run = Self::new().await;
        run.report.log_to(File::create(run.dir.path().join("log")).unwrap(), &run.host, OPTIONS);
        run
    }

    /// Without its header.
    fn log(&self) -> String {
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
        let (time, rest) =
            log.strip_prefix("\n--- Run started: ").unwrap().split_once(" ---\n").unwrap();
        assert_eq!(format!("{:.3}", time.parse::<Timestamp>().unwrap()), time);
        rest.into()
    }

    async fn status(&self) -> RunStatus {
        self.report.flush().await;
        self.registry.list().await.remove(0).status
    }
}

fn run_info() -> RunInfo {
    let [name, agent, branch, sandbox] = ["fixer", "pi", "fix", "docker"].map(String::from);
    RunInfo { name: Some(name), agent, branch, sandbox, ..RunInfo::default() }
}

fn text(message: &str) -> StreamEvent {
    StreamEvent::Text { message: message.into() }
}

fn raw(line: &str) -> StreamEvent {
    StreamEvent::Raw { line: line.into() }
}

fn noon() -> Timestamp {
    "2030-01-02T12:00:00Z".parse().unwrap()
}

/// The events of a run, each with the phase that `ps` shows after it.
fn run_events() -> Vec<(EventKind, Phase)> {
    use EventKind::*;
    use Phase::*;
    let (title, details, check) = ("Setting up", vec!["npm ci".into()], "Verifying: npm test");
    let tool_call = StreamEvent::ToolCall { name: "Bash".into(), formatted_args: "ls".into() };
    let (reason, until) = (RetryReason::UsageLimit, noon());
    vec![
        (RunQueued(run_info()), Queued),
        (
            RunStarted { run: run_info(), max_iterations: Some(3), log: Some("/log".into()) },
            Starting,
        ),
        (IterationStarted { iteration: 1, is_correction: false }, Starting),
        (StepStarted { title: title.into() }, Starting),
        (StepEnded { title: title.into(), succeeded: true, details, duration_ms: 140 }, Starting),
        (
            SandboxReady {
                worktree: "/tree".into(),
                sandbox_id: Some("c0ffee".into()),
                commit: "abc".into(),
            },
            Working,
        ),
        (
            WaitingToRetry { reason, until, duration_ms: 1500 },
            Waiting { reason: "usage-limit".into(), until },
        ),
        (AgentStarted, Working),
        (Stream(raw("{}")), Working),
        (Stream(text("Look")), Working),
        (AgentActive, Working),
        (Stream(text("ing.\n\x1b[2JStill")), Working),
        (Stream(tool_call), Working),
        (Message { level: Level::Warning, text: "Idle".into() }, Working),
        (AgentStopped, Working),
        (EventKind::Usage { total_usage: None, cost_usd: Some(1.5) }, Working),
        (VerifyStarted, Verifying),
        (StepStarted { title: check.into() }, Verifying),
        (
            StepEnded { title: check.into(), succeeded: false, details: vec![], duration_ms: 2000 },
            Verifying,
        ),
        (
            Checked { command: "npm test".into(), passed: false, output: "1 failed".into() },
            Verifying,
        ),
        (IterationStarted { iteration: 2, is_correction: true }, Starting),
        (LandingStarted, Landing),
        (Landed { target: "main".into(), commit: "abc".into() }, Landing),
        (Notice { text: "Kept".into() }, Landing),
        (RunEnded(RunEnd { error: Some("It broke".into()), ..RunEnd::default() }), Landing),
        (Stream(text("bye")), Landing),
    ]
}

fn interactive_events() -> [EventKind; 3] {
    [
        EventKind::InteractiveStarted(run_info()),
        EventKind::TerminalAttached,
        EventKind::InteractiveEnded { branch: "fix".into(), commits: 2, exit_code: 0 },
    ]
}

#[test]
fn events_round_trip_through_json() {
    let event = |kind| RunEvent { run_id: RunId(0xbeef), time: noon(), kind };
    for kind in run_events().into_iter().map(|(kind, _)| kind).chain(interactive_events()) {
        let json = serde_json::to_value(event(kind.clone())).unwrap();
        assert!(json["type"].is_string(), "{json}");
        assert_eq!(serde_json::from_str::<RunEvent>(&json.to_string()).unwrap(), event(kind));
    }
    assert_eq!(
        json!(event(EventKind::IterationStarted { iteration: 1, is_correction: false })),
        json!({
            "runId": "0000beef", "time": "2030-01-02T12:00:00Z",
            "type": "iterationStarted", "iteration": 1, "isCorrection": false,
        })
    );
}

#[tokio::test]
async fn the_log_file_keeps_text_raw_and_starts_entries_on_a_fresh_line() {
    let run = Fixture::with_log().await;
    run_events().into_iter().for_each(|(event, _)| run.report.emit(event));
    run.report.flush().await;
    let expected = "Sandcastle Run\n  Agent: fixer\n  Sandbox: docker\n  Max iterations: 3\n  \
        Branch: fix\nIteration 1/3\nSetting up\n  npm ci\nSetting up done (0.1s)\n\
        Usage limit reached. Waiting 2s, until 2030-01-02 12:00:00 +00:00, to retry.\n\
        Agent started\nLooking.\n\x1b[2JStill\nBash(ls)\nIdle\nAgent stopped\n\
        Verifying: npm test\nVerifying: npm test failed (2.0s)\nKept\nIt broke\nbye\n";
    assert_eq!(run.log(), expected);
    assert_eq!([&*run.recorder.stdout.lock(), &*run.recorder.stderr.lock()], ["", "Kept\n"]);
}

#[tokio::test]
async fn the_terminal_gets_whole_lines_without_the_agents_control_codes() {
    let run = Fixture::new().await;
    run.report.show_on_terminal(&run.host, OPTIONS);
    run_events().into_iter().for_each(|(event, _)| run.report.emit(event));
    run.report.flush().await;
    let expected = "┌  fixer\n│\n◇  Sandcastle Run\n│    Agent: fixer\n│    Sandbox: docker\n\
        │    Max iterations: 3\n│    Branch: fix\n│\n●  [fixer] Iteration 1/3\n\
        ◌  Setting up\n│    npm ci\n◇  Setting up done (0.1s)\n\
        ▲  [fixer] Usage limit reached. Waiting 2s, until 2030-01-02 12:00:00 +00:00, to retry.\n\
        ◆  [fixer] Agent started\n│  Looking.\n│  [2JStill\n│  Bash(ls)\n▲  [fixer] Idle\n\
        ●  [fixer] Agent stopped\n◌  Verifying: npm test\n■  Verifying: npm test failed (2.0s)\n\
        │  bye\n";
    assert_eq!([&*run.recorder.stdout.lock(), &*run.recorder.stderr.lock()], [expected, "Kept\n"]);
}

#[tokio::test]
async fn the_status_follows_the_events_until_the_run_ends() {
    let run = Fixture::new().await;
    for (event, phase) in run_events() {
        run.report.emit(event.clone());
        assert_eq!(run.status().await.phase, phase, "after {event:?}");
    }
    let status = run.status().await;
    let mut stored: serde_json::Value = serde_json::from_slice(
        &fs::read(run.dir.path().join(format!("runs/{}.json", status.id))).unwrap(),
    )
    .unwrap();
    assert_eq!(
        stored,
        json!({
            "version": 1, "id": status.id, "name": "fixer", "agent": "pi", "branch": "fix",
            "sandbox": "docker", "sandboxId": "c0ffee", "worktree": "/tree", "log": "/log",
            "pid": std::process::id(), "iteration": 2, "maxIterations": 3, "phase": "landing",
            "startedAt": status.started_at, "activeAt": status.active_at,
        })
    );
    run.report.end(None, RunEnd::default()).await;
    assert!(run.registry.list().await.is_empty());

    // A status file with no lock is that of a run that was killed.
    stored["id"] = "dead".into();
    fs::write(run.dir.path().join("runs/dead.json"), stored.to_string()).unwrap();
    assert!(run.registry.list().await[0].has_died());
}

#[tokio::test]
async fn an_interactive_session_can_leave_out_its_summaries() {
    let run = Fixture::new().await;
    run.report.show_on_terminal(&run.host, DisplayOptions::default());
    interactive_events().into_iter().for_each(|event| run.report.emit(event));
    assert_eq!(run.status().await.phase, Phase::Interactive);
    assert_eq!(*run.recorder.stdout.lock(), "┌  fixer\n");
}

#[tokio::test(start_paused = true)]
async fn a_stop_request_cancels_the_run() {
    let run = Fixture::new().await;
    assert!(!run.report.was_stopped());
    run.registry.list().await[0].request_stop().unwrap();
    run.cancel.cancelled().await;
    assert!(run.report.was_stopped());
}

#[tokio::test]
async fn no_consumer_gets_a_secret() {
    let (key, run) = ("sk-events-0123456789", Fixture::with_log().await);
    secrets::register(&[("EVENTS_KEY".into(), key.into())].into());
    run.report.set_observer(run.recorder.clone());
    let [name, agent, sandbox] = [key; 3].map(String::from);
    run.report.emit(EventKind::RunQueued(RunInfo {
        name: Some(name),
        agent,
        sandbox,
        ..run_info()
    }));
    run.report.emit(EventKind::IterationStarted { iteration: 7, is_correction: true });
    run.report.notice(key);
    let mut buffer = EventBuffer::new(&run.report);
    buffer.text(key[..12].into());
    buffer.flush().await;
    buffer.text(key[12..].into());
    buffer.tool_call("Bash".into(), key.into());
    buffer.finish().await;

    let mask = "[$EVENTS_KEY]";
    let RunStatus { name, agent, sandbox, .. } = run.status().await;
    assert_eq!([name.unwrap(), agent, sandbox], [mask; 3]);
    let mut landed = EventKind::Landed { target: key.into(), commit: "abc".into() };
    landed.redact(&secrets::redactor());
    assert_eq!(landed, EventKind::Landed { target: mask.into(), commit: "abc".into() });
    run.report.end(Some(&Error::plain(key)), RunEnd::default()).await;
    assert_eq!(run.log(), format!("{mask}\n{mask}\nBash({mask})\n{mask}\n"));
    assert_eq!(*run.recorder.stderr.lock(), format!("{mask}\n"));
    let tool_call = StreamEvent::ToolCall { name: "Bash".into(), formatted_args: mask.into() };
    assert_eq!(*run.recorder.observed.lock(), [(7, text(mask)), (7, tool_call)]);
}

#[tokio::test]
async fn an_exiting_process_keeps_its_last_log_lines_and_unlists_the_run() {
    let run = Fixture::with_log().await;
    let before: String = (0..1000).map(|line| format!("{line}\n")).collect();
    before.lines().for_each(|line| run.report.status(Level::Info, line));
    run.host.cleanup.run_all().await;
    run.report.status(Level::Info, "during clean-up");
    run.report.emit(EventKind::LandingStarted);
    assert_eq!(run.log(), before + "during clean-up\n");
    run.report.flush().await;
    assert_eq!(fs::read_dir(run.dir.path().join("runs")).unwrap().count(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn a_stalled_log_slows_the_agent_and_blocks_no_other_clean_up() {
    let (run, (mut reader, writer)) = (Fixture::new().await, std::io::pipe().unwrap());
    run.report.log_to(std::os::fd::OwnedFd::from(writer).into(), &run.host, OPTIONS);
    let megabyte = || [text(&"x".repeat(1 << 20))];
    // The background write takes at most one batch before it stalls on the full pipe.
    let batches =
        futures_util::future::join_all([(); 2].map(|()| run.report.emit_stream(megabyte())));
    let mut batches = Box::pin(batches);
    assert!(futures_util::poll!(&mut batches).is_pending());

    let (cleaned_up, other_clean_up) = tokio::sync::oneshot::channel();
    let _guard = run.host.cleanup.register(async { cleaned_up.send(()).ok().and(None) });
    let drain = async {
        other_clean_up.await.unwrap();
        std::thread::spawn(move || std::io::read_to_string(&mut reader).unwrap())
    };
    let (_, _, log) = tokio::join!(batches, run.host.cleanup.run_all(), drain);
    drop(run);
    assert_eq!(log.join().unwrap().matches('x').count(), 2 << 20);
}

#[tokio::test(start_paused = true)]
async fn an_agent_is_active_even_if_none_of_its_output_is_shown() {
    let run = Fixture::new().await;
    let mut buffer = EventBuffer::new(&run.report);
    buffer.deliver().await;
    assert_eq!(run.status().await.phase, Phase::Queued);
    tokio::time::advance(Duration::from_secs(1)).await;
    buffer.deliver().await;
    assert_eq!(run.status().await.phase, Phase::Working);
}

#[test]
fn a_notice_loses_its_control_codes_and_keeps_its_lines() {
    let recorder = Arc::new(Recorder::default());
    Reporter::notices_only(recorder.clone()).notice("\x1b[31mKept\x1b[0m:\x07\r\n\t\u{202e}é");
    assert_eq!(*recorder.stderr.lock(), "Kept:\n\té\n");
}

#[tokio::test]
async fn raw_lines_and_text_lose_the_same_codes() {
    let run = Fixture::new().await;
    run.report.show_on_terminal(&run.host, DisplayOptions { verbose: true, ..OPTIONS });
    let line = "a\u{9b}\x07\r\u{202e}\tb";
    run.report.emit_stream([raw(line), text(&format!("{line}\n"))]).await;
    assert_eq!(*run.recorder.stdout.lock(), "a\tb\n│  a\tb\n");
}
