//! Tests of the agent loop's timers, on tokio's paused clock with a scripted sandbox.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::Step::{Exit, Print, Sleep};
use super::fallback::AgentList;
use super::runner::{AgentOutcome, RunStep};
use super::{AgentRunner, AgentSandbox, Budget, RetryPolicy, RunTotals};
use crate::agent::meter::Meter;
use crate::agent::{Agent, AgentCli, AgentDriver, AgentEvent, AgentRequest, PrintCommand, builtin};
use crate::cancel::{Cancel, Timeout};
use crate::error::{BudgetUnit, Error, ErrorKind, FailureReason, Result};
use crate::events::{Console, DisplayOptions, Reporter};
use crate::process::{Env, Output, Stdout};
use crate::run::caller::Caller;
use crate::run::options::{DEFAULT_COMPLETION_SIGNAL as SIGNAL, LoopOptions};
use crate::sandbox::{Capabilities, Exec, Sandbox, SandboxInfo};
use crate::testing;
use crate::workspace::{Workspace, WorkspaceContext, WorkspaceSync};

#[derive(Clone)]
enum Step {
    Print(Value),
    /// In seconds.
    Sleep(u64),
    Exit(i32),
}

/// Plays one script for each command. A script without an `Exit` hangs until it is killed.
#[derive(Default)]
struct ScriptedSandbox {
    info: SandboxInfo,
    scripts: Mutex<VecDeque<Vec<Step>>>,
    /// What happened to it, in order.
    history: Mutex<Vec<&'static str>>,
}

#[async_trait]
impl Sandbox for ScriptedSandbox {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        let Stdout::Lines(lines) = exec.stdout else { panic!("stdout must be streamed") };
        let script = self.scripts.lock().pop_front().unwrap();
        self.history.lock().push("start");
        let play = async {
            for step in script {
                match step {
                    Print(line) => lines.send(vec![line.to_string()]).await.unwrap(),
                    Sleep(seconds) => sleep(Duration::from_secs(seconds)).await,
                    Exit(exit_code) => return Output { exit_code, ..Output::default() },
                }
            }
            std::future::pending().await
        };
        let output = cancel.run_until_cancelled(play).await;
        self.history.lock().push(if output.is_some() { "exit" } else { "kill" });
        output.ok_or_else(Error::aborted)
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct CapturedConsole(Mutex<String>);

#[async_trait]
impl Console for CapturedConsole {
    fn out(&self, text: String) {
        self.0.lock().push_str(&text);
    }

    fn err(&self, text: String) {
        self.out(text);
    }

    fn has_colour(&self) -> bool {
        false
    }

    async fn flush(&self) {}
}

struct Observed {
    outcome: Result<AgentOutcome>,
    /// Whole seconds on the paused clock.
    seconds: u64,
    history: Vec<&'static str>,
    shown: String,
}

impl Observed {
    fn error(&self) -> &Error {
        self.outcome.as_ref().err().unwrap()
    }

    fn idle_warnings(&self) -> Vec<&str> {
        self.shown.lines().filter_map(|line| Some(line.split_once("Agent idle for ")?.1)).collect()
    }
}

#[async_trait]
impl Workspace for ScriptedSandbox {
    async fn sync_out(&self, _: WorkspaceContext<'_>) -> Result<()> {
        self.history.lock().push("sync out");
        Ok(())
    }
}

fn claude() -> Agent {
    builtin::agent("claude-code", "model".into()).unwrap()
}

async fn run(options: LoopOptions, scripts: Vec<Vec<Step>>) -> Observed {
    Box::pin(run_with(claude(), Cancel::new(), options, scripts)).await
}

async fn run_with(
    agent: Agent,
    cancel: Cancel,
    options: LoopOptions,
    scripts: Vec<Vec<Step>>,
) -> Observed {
    let console = Arc::new(CapturedConsole::default());
    let host = testing::host(Path::new("/"), &[("TZ", "UTC")]);
    let caller = &Caller { host, console: console.clone(), cancel };
    let report = &Reporter::notices_only(console.clone());
    report.show_on_terminal(&caller.host, DisplayOptions::default());
    let fake =
        Arc::new(ScriptedSandbox { scripts: Mutex::new(scripts.into()), ..Default::default() });
    let inner: Arc<dyn Sandbox> = fake.clone();
    let sandbox = AgentSandbox {
        meter: None,
        inner: &inner,
        capabilities: Capabilities::ISOLATED,
        cwd: "/",
        env: &Env::new(),
        host_cwd: Path::new("/"),
    };
    let context =
        WorkspaceContext { worktree: None, sandbox: &inner, report, cancel: &caller.cancel };
    let sync = WorkspaceSync { workspace: &*fake, context };
    let totals = RunTotals::default();
    let mut runner = AgentRunner {
        caller,
        report,
        agents: AgentList::new(&agent, &[]),
        options: &options,
        totals,
    };
    let start = Instant::now();
    let step = Box::pin(runner.run(sandbox, AgentRequest::default(), sync, &mut 0, true)).await;
    let outcome = step.map(|step| match step {
        RunStep::Answered(outcome) => *outcome,
        RunStep::HandOver { .. } => panic!("there is no fallback"),
    });
    let (history, shown) = (fake.history.lock().clone(), console.0.lock().clone());
    Observed { outcome, seconds: start.elapsed().as_secs(), history, shown }
}

fn say(text: &str) -> Step {
    let content = json!([{ "type": "text", "text": text }]);
    Print(json!({ "type": "assistant", "message": { "content": content } }))
}

fn spend(id: &str, tokens: u32) -> Step {
    Print(
        json!({ "type": "assistant", "message": { "id": id, "usage": { "input_tokens": tokens } } }),
    )
}

fn fail(message: &str) -> Vec<Step> {
    vec![Print(json!({ "type": "result", "is_error": true, "result": message })), Exit(1)]
}

fn idle(seconds: f64) -> LoopOptions {
    LoopOptions { idle_timeout: Timeout::seconds(seconds), ..LoopOptions::default() }
}

fn retrying(attempts: f64) -> LoopOptions {
    let retry =
        Some(RetryPolicy { attempts, max_wait: Timeout::seconds(7200.0), fallback: Vec::new() });
    LoopOptions { retry, ..LoopOptions::default() }
}

fn tokens(limit: f64) -> Budget {
    Budget { tokens: Some(limit), usd: None }
}

#[tokio::test(start_paused = true)]
async fn a_silent_agent_is_warned_of_each_minute_and_killed_at_the_idle_timeout() {
    let seen = run(idle(150.0), vec![vec![]]).await;
    assert_eq!(*seen.error().kind, ErrorKind::AgentIdleTimeout { timeout_ms: 150_000.0 });
    assert_eq!((seen.seconds, &*seen.history), (150, &["start", "kill"][..]));
    assert_eq!(seen.idle_warnings(), ["1 minute", "2 minutes"]);
}

#[tokio::test(start_paused = true)]
async fn any_line_restarts_the_idle_timeout_and_the_count_of_minutes() {
    let script = vec![Sleep(99), say("a"), Sleep(99), Print(json!("unparsed")), Sleep(99), Exit(0)];
    let seen = run(idle(100.0), vec![script]).await;
    assert!(seen.outcome.is_ok());
    assert_eq!((seen.seconds, seen.idle_warnings()), (297, vec!["1 minute"; 3]));
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_hangs_after_its_signal_is_killed_and_succeeds() {
    let options = LoopOptions { completion_timeout: Timeout::seconds(90.0), ..idle(10.0) };
    let seen = run(options, vec![vec![Sleep(5), say(SIGNAL)]]).await;
    assert_eq!((seen.seconds, &*seen.history), (95, &["start", "kill"][..]));
    assert!(seen.shown.contains("the agent process is hanging") && seen.idle_warnings().is_empty());
    assert_eq!(seen.outcome.unwrap().signal.as_deref(), Some(SIGNAL));
}

#[tokio::test(start_paused = true)]
async fn output_after_the_signal_restarts_the_completion_timeout() {
    let script = vec![say(SIGNAL), Sleep(59), say("\nBye"), Sleep(59), Exit(0)];
    let seen = run(LoopOptions::default(), vec![script]).await;
    assert_eq!((seen.seconds, &*seen.history), (118, &["start", "exit"][..]));
    assert!(seen.outcome.is_ok() && !seen.shown.contains("hanging"));
}

#[tokio::test(start_paused = true)]
async fn a_mention_of_the_signal_does_not_start_the_completion_timeout() {
    let seen = run(idle(200.0), vec![vec![say(&format!("I will print {SIGNAL}"))]]).await;
    assert!(matches!(*seen.error().kind, ErrorKind::AgentIdleTimeout { .. }));
    assert_eq!(seen.seconds, 200);
}

/// A provider whose `parseStreamLine` takes this many seconds.
struct SlowParser(u64);

#[async_trait]
impl AgentDriver for SlowParser {
    async fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        claude().driver.print_command(request).await
    }

    async fn interactive_args(&self, request: &AgentRequest) -> Result<Vec<String>> {
        claude().driver.interactive_args(request).await
    }

    fn builtin_cli(&self) -> Option<&dyn AgentCli> {
        None
    }

    async fn read_lines(
        &self,
        lines: &[String],
        meter: &mut dyn Meter,
    ) -> Result<Vec<Vec<AgentEvent>>> {
        sleep(Duration::from_secs(self.0)).await;
        claude().driver.read_lines(lines, meter).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_parser_is_not_idle_time_but_has_the_same_timeout() {
    for (parsing, killed_at) in [(9, 19), (1000, 10)] {
        let agent = Agent { driver: Arc::new(SlowParser(parsing)), ..claude() };
        let seen = Box::pin(run_with(agent, Cancel::new(), idle(10.0), vec![vec![say("a")]])).await;
        assert!(matches!(*seen.error().kind, ErrorKind::AgentIdleTimeout { .. }));
        assert_eq!((seen.seconds, &*seen.history), (killed_at, &["start", "kill"][..]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_usage_limit_is_waited_out_after_syncing_and_is_not_idle_time() {
    let scripts = vec![fail("429 Try again in 1 hour."), vec![Exit(0)]];
    let seen = run(retrying(2.0), scripts).await;
    assert!(seen.outcome.is_ok() && seen.idle_warnings().is_empty());
    assert_eq!(seen.history, ["start", "exit", "sync out", "start", "exit"]);
    // The wait is 1 to 3 seconds longer, less the real time that passed since the failure.
    assert!((3500..=3603).contains(&seen.seconds), "{}", seen.seconds);
}

#[tokio::test(start_paused = true)]
async fn an_overload_backs_off_until_the_attempts_are_spent() {
    let seen = run(retrying(4.0), vec![fail("API Error: 529"); 4]).await;
    let overloaded =
        ErrorKind::Agent { reason: FailureReason::Overloaded, resets_at: None, is_missing: false };
    assert_eq!(*seen.error().kind, overloaded);
    assert!(seen.error().message.contains("Gave up after 4 attempt(s)"));
    assert!((1 + 3 + 9..=2 + 6 + 18).contains(&seen.seconds), "{}", seen.seconds);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_no_allowed_wait_can_fix_is_returned_at_once() {
    let reset = Timestamp::from_second(Timestamp::now().as_second() + 86_400).unwrap();
    let late = format!("usage limit reached|{}", reset.as_second());
    let shown = reset.strftime("It resets at %Y-%m-%d %H:%M:%S +00:00").to_string();
    for (message, expected) in [("Invalid API key", "Invalid API key"), (&late, &shown)] {
        let seen = run(retrying(9.0), vec![fail(message)]).await;
        assert!(seen.error().message.contains(expected), "{}", seen.error());
        assert_eq!((seen.seconds, &*seen.history), (0, &["start", "exit"][..]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_ends_a_turn_or_a_retry_wait_at_once() {
    for (script, last) in [(vec![], "kill"), (fail("429 Try again in 1 hour."), "sync out")] {
        let cancel = Cancel::new();
        let running = Box::pin(run_with(claude(), cancel.clone(), retrying(2.0), vec![script]));
        let abort = async {
            sleep(Duration::from_secs(25)).await;
            cancel.cancel();
        };
        let (seen, ()) = tokio::join!(running, abort);
        assert!(seen.error().is_aborted());
        assert_eq!((seen.seconds, seen.history.last()), (25, Some(&last)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_line_that_exceeds_the_budget_kills_the_agent() {
    let script = vec![spend("a", 100), Sleep(7), spend("b", 1)];
    let seen = run(LoopOptions { budget: tokens(100.0), ..idle(600.0) }, vec![script]).await;
    let exceeded =
        ErrorKind::BudgetExceeded { unit: BudgetUnit::Tokens, limit: 100.0, spent: 101.0 };
    assert_eq!(*seen.error().kind, exceeded);
    assert_eq!((seen.seconds, &*seen.history), (7, &["start", "kill"][..]));
}

#[tokio::test(start_paused = true)]
async fn a_failed_turn_counts_towards_the_budget_of_its_retry() {
    let first = [vec![spend("a", 60)], fail("API Error: 529")].concat();
    let options = LoopOptions { budget: tokens(100.0), ..retrying(9.0) };
    let seen = run(options, vec![first, vec![spend("a", 60)]]).await;
    assert!(matches!(*seen.error().kind, ErrorKind::BudgetExceeded { spent: 120.0, .. }));
    assert_eq!(seen.history, ["start", "exit", "sync out", "start", "kill"]);
}
