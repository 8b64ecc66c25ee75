//! A scratch repository, a scripted agent, and a host sandbox that records its start and close.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sandcastle_core::agent::meter::Meter;
use sandcastle_core::agent::{
    Agent, AgentCli, AgentDriver, AgentEvent, AgentRequest, ContextWindow, PrintCommand, Usage,
};
use sandcastle_core::cancel::Cancel;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::Console;
use sandcastle_core::process::{Env, Output};
use sandcastle_core::run::options::{
    BranchStrategy, DEFAULT_HOOK_TIMEOUT, Hook, Hooks, LoopOptions, PromptOptions, WorktreeOptions,
};
use sandcastle_core::run::{self, Caller, RunFailure, RunResult};
use sandcastle_core::sandbox::{
    Exec, LaunchRequest, Launcher, Provider, Sandbox, SandboxInfo, host,
};
use sandcastle_core::testing::Scratch;

pub struct Fixture {
    pub repo: Arc<Scratch>,
    pub caller: Caller,
}

impl Fixture {
    pub async fn new() -> Self {
        let repo = Arc::new(Scratch::new(""));
        let host = Arc::clone(&repo.open().await.host);
        Self { repo, caller: Caller { host, console: Arc::new(NoConsole), cancel: Cancel::new() } }
    }

    /// Runs an agent under merge-to-head. Each of its turns runs the next of `scripts`.
    pub async fn run(
        &self,
        scripts: &[&str],
        hooks: Hooks,
        options: LoopOptions,
    ) -> Result<RunResult, RunFailure> {
        let worktree = self.worktree_options(hooks);
        Box::pin(run::run(&self.caller, worktree, self.provider(), scripted(scripts), options))
            .await
    }

    pub fn worktree_options(&self, hooks: Hooks) -> WorktreeOptions {
        let mut options = WorktreeOptions::new(self.repo.path(""), BranchStrategy::MergeToHead);
        options.setup.hooks = hooks;
        options
    }

    /// `noSandbox()`, which adds `start` and `close` to the steps.
    pub fn provider(&self) -> Provider {
        let mut provider = host::default_provider();
        provider.launcher =
            Arc::new(Recorded { inner: provider.launcher, repo: Arc::clone(&self.repo) });
        provider
    }

    /// A command that adds `name` to the steps.
    pub fn step(&self, name: &str) -> String {
        format!("echo {name} >>'{}'", self.repo.path(STEPS_FILE).display())
    }

    pub fn steps(&self) -> Vec<String> {
        self.lines(&format!("cat {STEPS_FILE}"))
    }

    /// The subjects of `branch`'s commits, oldest first.
    pub fn log(&self, branch: &str) -> Vec<String> {
        self.lines(&format!("git log --reverse --format=%s {branch}"))
    }

    pub fn branches(&self) -> Vec<String> {
        self.lines("git branch --format='%(refname:short)'")
    }

    /// The worktrees other than the user's checkout.
    pub fn worktrees(&self) -> Vec<String> {
        self.lines("git worktree list --porcelain | sed -n 's/^worktree //p'").split_off(1)
    }

    fn lines(&self, script: &str) -> Vec<String> {
        self.repo.sh(script).lines().map(String::from).collect()
    }
}

const STEPS_FILE: &str = ".git/steps";

/// A command that commits a file called `name`, with that subject.
pub fn commit(name: &str) -> String {
    format!("touch {name} && git add {name} && git commit -qm {name}")
}

pub fn hook(command: String) -> Vec<Hook> {
    vec![Hook { command, timeout: DEFAULT_HOOK_TIMEOUT, sudo: false, cache: None }]
}

pub fn scripted(scripts: &[&str]) -> PromptOptions {
    let scripts = Mutex::new(scripts.iter().map(|script| script.to_string()).collect());
    let agent = Agent {
        name: "scripted".into(),
        env: Env::new(),
        capture_sessions: false,
        can_fork: false,
        supports_interactive: false,
        driver: Arc::new(ScriptedAgent(scripts)),
        sessions: None,
    };
    PromptOptions::inline(agent, Some("Do the task".into()))
}

struct ScriptedAgent(Mutex<VecDeque<String>>);

#[async_trait]
impl AgentDriver for ScriptedAgent {
    async fn print_command(&self, _: &AgentRequest) -> Result<PrintCommand> {
        let command = self.0.lock().pop_front().expect("more turns than scripts");
        Ok(PrintCommand { command, stdin: None })
    }

    async fn interactive_args(&self, _: &AgentRequest) -> Result<Vec<String>> {
        Err(Error::plain("not interactive"))
    }

    fn builtin_cli(&self) -> Option<&dyn AgentCli> {
        None
    }

    async fn read_lines(
        &self,
        lines: &[String],
        _: &mut dyn Meter,
    ) -> Result<Vec<Vec<AgentEvent>>> {
        Ok(lines.iter().map(|line| vec![AgentEvent::Text { text: line.clone() }]).collect())
    }

    fn has_session_stats(&self) -> bool {
        false
    }

    async fn session_stats(&self, _: &str) -> Result<(Option<Usage>, Option<ContextWindow>)> {
        Ok((None, None))
    }
}

/// Wraps a launcher, or the sandbox that it starts.
struct Recorded<T: ?Sized> {
    inner: Arc<T>,
    repo: Arc<Scratch>,
}

#[async_trait]
impl Launcher for Recorded<dyn Launcher> {
    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        self.repo.sh(&format!("echo start >>{STEPS_FILE}"));
        let inner = self.inner.launch(request, cancel).await?;
        Ok(Arc::new(Recorded { inner, repo: Arc::clone(&self.repo) }))
    }
}

#[async_trait]
impl Sandbox for Recorded<dyn Sandbox> {
    fn info(&self) -> &SandboxInfo {
        self.inner.info()
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        self.inner.exec(exec, cancel).await
    }

    async fn close(&self) -> Result<()> {
        self.repo.sh(&format!("echo close >>{STEPS_FILE}"));
        self.inner.close().await
    }
}

struct NoConsole;

#[async_trait]
impl Console for NoConsole {
    fn out(&self, _: String) {}

    fn err(&self, _: String) {}

    fn has_colour(&self) -> bool {
        false
    }

    async fn flush(&self) {}
}
