//! A workflow's dialogue: one lasting worktree, and a new sandbox with one run in it for each turn.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::agent::{Budget, RetryPolicy, bootstrap};
use super::caller::Caller;
use super::handles::OpenSandbox;
use super::options::{
    BranchStrategy, Hooks, LoopOptions, PromptOptions, SetupOptions, WorktreeOptions,
};
use super::result::{PartialResult, RunFailure};
use super::setup::{BranchPlan, OpenMode, WorkingTree};
use super::sweep::{open_journal, recover_from_journal};
use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::agent::session::{SessionArchive, SessionSnapshot, SessionTransfer};
use crate::cancel::{Cancel, unless_cancelled, with_grace};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::git::{Checkout, Repo};
use crate::process::{Env, os, shell};
use crate::prompt::output::OutputSpec;
use crate::sandbox::Provider;
use crate::sandbox::egress::AgentEnv;
use crate::secrets;
use crate::state::{Journal, Lock};

/// Dropping it leaves the worktree exactly as it is.
pub struct DialogueWorktree {
    tree: WorkingTree,
    /// Dropped before the branch lock, so a leftover journal means a crash.
    _journal: Journal,
    _branch_lock: Option<Lock>,
}

pub enum DialogueOpenError {
    /// The worktree has been deleted or moved.
    Missing(Error),
    /// The branch is locked, or checked out by the user.
    InUse(Error),
    Invalid(Error),
}

impl From<Error> for DialogueOpenError {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

/// How long an aborted turn still waits for the user's session store, which may never answer.
const STORE_GRACE: Duration = Duration::from_secs(3);

pub struct DialogueTurn {
    pub name: String,
    pub agent: Agent,
    pub provider: Provider,
    pub hooks: Hooks,
    /// Whether to install the agent's CLI in a sandbox that lacks it.
    pub bootstrap: bool,
    pub prompt: String,
    pub output: OutputSpec,
    pub retry: Option<RetryPolicy>,
    /// For this turn alone.
    pub budget: Budget,
    pub archive: SessionArchive,
    /// The session as the last turn left it.
    pub earlier: Option<SessionSnapshot>,
    /// From 1.
    pub turn: u64,
    /// Whether this turn was begun before.
    pub is_replay: bool,
}

pub struct DialogueTurnResult {
    pub spent: Spend,
    /// `None` if no session was captured.
    pub snapshot: Option<SessionSnapshot>,
}

impl DialogueWorktree {
    /// With `existing`, the worktree must still be at that path, and is never made anew.
    pub async fn open(
        caller: &Caller,
        repository: &Path,
        branch: &str,
        existing: Option<&Path>,
        trust_drivers: bool,
    ) -> Result<Self, DialogueOpenError> {
        let strategy = BranchStrategy::Branch { branch: branch.into(), base: None };
        let mut options = WorktreeOptions::new(repository.into(), strategy);
        options.trust_drivers = trust_drivers;
        let dir = options.dir(&caller.host).await?;
        let branches = BranchPlan::resolve(caller, dir, &options, None).await?;
        let branch_lock = branches.lock_branch("a dialogue").map_err(DialogueOpenError::InUse)?;

        let was_killed = recover_from_journal(&branches.repo, branch).await;
        if let Some(path) = existing {
            let checkout = validate_existing(&branches, path).await?;
            if was_killed {
                // The lock of a git that was killed with the agent would block every later commit.
                tokio::fs::remove_file(checkout.git_dir.join("index.lock")).await.ok();
            }
        }
        let journal = open_journal(&branches.repo, branch)?;
        let mode = OpenMode { has_branch_lock: true, may_fetch: false };
        let report = caller.notice_reporter();
        let tree = WorkingTree::open(caller.context(&report), &branches, mode).await?;
        Ok(Self { tree, _journal: journal, _branch_lock: branch_lock })
    }

    pub fn repo(&self) -> &Repo {
        &self.tree.branches.repo
    }

    pub fn path(&self) -> &Path {
        self.tree.root()
    }

    /// Starts a sandbox, restores the session, runs the agent, and archives the session.
    pub async fn run_turn(
        self,
        caller: &Caller,
        turn: DialogueTurn,
    ) -> Result<DialogueTurnResult, RunFailure> {
        let setup = SetupOptions { hooks: turn.hooks.clone(), ..SetupOptions::default() };
        let (tree, provider) = (self.tree.share().await?, turn.provider.clone());
        let handle = OpenSandbox::start(caller, tree, None, provider, setup).await?;
        let outcome = Box::pin(self.run_agent(caller, &handle, turn)).await;
        let closed = handle.close(caller).await;
        let result = outcome?;
        closed.map_err(|error| failure_after_run(error, result.spent)).map(|_| result)
    }

    async fn run_agent(
        &self,
        caller: &Caller,
        handle: &OpenSandbox,
        turn: DialogueTurn,
    ) -> Result<DialogueTurnResult, RunFailure> {
        let DialogueTurn { mut agent, provider, archive, earlier, turn: number, .. } = turn;
        let (sandbox, cancel) = (handle.active_sandbox().await?, &caller.cancel);
        secrets::register(&agent.env);
        let installed = match turn.bootstrap {
            true => bootstrap::install(&agent, &*sandbox.inner, cancel).await,
            false => Ok(Env::new()),
        };
        let env = installed.as_ref().cloned().unwrap_or_default();
        let own_env = sandbox
            .admit(&agent.name, &AgentEnv::of(&agent.env), &caller.notice_reporter(), cancel)
            .await?;

        let sessions = agent.sessions.take().ok_or_else(|| Error::plain("no sessionStorage"))?;
        let home = agent.env.get(os::HOME_VARIABLE).or(provider.env.get(os::HOME_VARIABLE));
        let is_in_place = !sandbox.capabilities.has_own_home;
        let store = Arc::new(archive.wrap(sessions, is_in_place, home.cloned()));
        agent.sessions = Some(Arc::clone(&store) as _);
        let transfer = SessionTransfer {
            host: &caller.host,
            console: &*caller.console,
            sandbox: &sandbox.inner,
            host_cwd: &self.tree.branches.repo.dir,
            sandbox_cwd: &sandbox.cwd,
            env: &own_env.into_iter().chain(env.clone()).collect(),
            id: "",
            fork: false,
            cancel,
        };
        if let Some(snapshot) = &earlier {
            let restore = store.restore(transfer, snapshot, number - 1, turn.is_replay);
            store_step("Session resume failed", &snapshot.conversation, cancel, restore).await?;
        }

        let prompt = PromptOptions::inline(agent, Some(turn.prompt));
        let prompt = PromptOptions { name: Some(turn.name), env, ..prompt };
        let options = LoopOptions {
            resume_session: earlier.map(|snapshot| snapshot.conversation),
            output: Some(turn.output),
            retry: turn.retry,
            budget: turn.budget,
            ..LoopOptions::default()
        };
        let result = handle.run(caller, prompt, options).await.map_err(|mut failure| {
            // A failed install matters only if the agent then fails: it may not have needed it.
            if let (Err(cause), ErrorKind::Agent { .. }) = (installed, &*failure.error.kind) {
                let message = failure.error.message.trim_end();
                failure.error.message = format!("{message}\n{}", secrets::redact_error(cause));
            }
            failure
        })?;

        let spent = result.spent;
        let session = result.iterations.iter().rev().find_map(|it| it.session_id.as_deref());
        let Some(id) = session else { return Ok(DialogueTurnResult { spent, snapshot: None }) };
        let capture = store.snapshot(SessionTransfer { id, ..transfer }, number);
        let captured = store_step("Session capture failed", id, cancel, capture).await;
        let snapshot = captured.map_err(|error| failure_after_run(error, spent))?;
        Ok(DialogueTurnResult { spent, snapshot })
    }
}

/// Checks that the worktree at `path` is still there, and still on the dialogue's branch.
async fn validate_existing(
    BranchPlan { repo, branch, origin, .. }: &BranchPlan,
    path: &Path,
) -> Result<Checkout, DialogueOpenError> {
    let quoted = shell::quote_if_needed(&path.to_string_lossy());
    if !tokio::fs::try_exists(path).await.at("open", path)? {
        return Err(DialogueOpenError::Missing(Error::worktree(format!(
            "The worktree of '{branch}' is gone from {quoted}. Put it back, or carry on without its \
             uncommitted files: git -C {} worktree add --force {quoted} {branch}",
            shell::quote_if_needed(&repo.dir.to_string_lossy())
        ))));
    }
    let checkout = Checkout::linked(path, &repo.checkout.common_dir)?;
    let head = repo.reader(&checkout)?.head().await?;
    let is_rebasing = head.branch.is_none() && checkout.unfinished_operation().is_some();
    if head.branch.as_ref() == Some(branch) || is_rebasing {
        return Ok(checkout);
    }
    let switch = format!("git -C {quoted} switch {branch}");
    if origin.branch.as_ref() == Some(branch) {
        return Err(DialogueOpenError::InUse(Error::worktree(format!(
            "Branch '{branch}' is checked out in {}. Leave it there, then: {switch}",
            repo.dir.display()
        ))));
    }
    let problem = format!("The worktree at {quoted} is no longer on '{branch}'");
    Err(DialogueOpenError::Invalid(Error::worktree(format!("{problem}. To carry on: {switch}"))))
}

/// Runs a step of the session store, and drops it [`STORE_GRACE`] after an abort.
async fn store_step<T>(
    title: &str,
    session_id: &str,
    cancel: &Cancel,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let stoppable = |late| async move { unless_cancelled(&late, step).await? };
    with_grace(cancel, STORE_GRACE, stoppable).await.map_err(|error| {
        let kind = ErrorKind::SessionCapture { session_id: session_id.into() };
        secrets::redact_error(error.context(kind, title))
    })
}

fn failure_after_run(error: Error, spent: Spend) -> RunFailure {
    RunFailure::new(error, PartialResult { spent: Some(spent), ..PartialResult::default() })
}
