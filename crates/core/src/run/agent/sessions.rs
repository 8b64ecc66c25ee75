//! The session steps around a turn: loading a session to resume, and capturing one afterwards.
//!
//! If the sandbox shares the user's home folder, sessions are already on the host and are not copied.

use std::path::Path;
use std::time::Duration;

use super::sandbox::AgentSandbox;
use super::transcript::IterationResult;
use super::turn::TurnContext;
use crate::agent::Agent;
use crate::agent::session::{SessionStore, SessionTransfer};
use crate::cancel::{Cancel, Timeout, timeout, unless_cancelled, with_grace};
use crate::error::{Error, ErrorKind, Result};
use crate::events::Level;
use crate::process::Host;
use crate::run::caller::Caller;
use crate::run::options::LoopOptions;
use crate::sandbox::Capabilities;

/// How long an aborted run still waits for its session to be captured.
const LOCAL_GRACE: Duration = Duration::from_secs(3);
const REMOTE_GRACE: Duration = Duration::from_secs(10);

/// A session step may take as long as the agent may be idle, and at least ten seconds.
fn step_timeout(options: &LoopOptions) -> Timeout {
    Timeout { ms: options.idle_timeout.ms.max(10_000.0) }
}

/// Fails, before any sandbox starts, if the session to resume is not on the host.
pub async fn check_resumable(
    host: &Host,
    agent: &Agent,
    capabilities: Capabilities,
    dir: &Path,
    options: &LoopOptions,
) -> Result<()> {
    let Some(id) = &options.resume_session else { return Ok(()) };
    let Some(store) = &agent.sessions else {
        return Err(Error::plain(format!("{} does not support resumeSession", agent.name)));
    };
    // Only a session that was copied out of a sandbox is anywhere that Sandcastle knows of.
    if agent.as_acp().is_some() && !(capabilities.has_own_home && agent.capture_sessions) {
        return Ok(());
    }
    let find = async {
        let detail = if !capabilities.has_own_home {
            // The agent filed the session under whichever worktree it ran in, so search them all.
            let lookup = store.find(host, id).await?;
            let None = lookup.path else { return Ok(()) };
            format!(" under {}", lookup.searched_root.display())
        } else if store.exists(host, dir, id).await? || is_mounted(host, agent, id).await {
            return Ok(());
        } else {
            let path = store.path(host, dir, id).await?;
            String::from_iter(path.map(|it| format!(": expected session file at {}", it.display())))
        };
        Err(Error::plain(format!("resumeSession \"{id}\" not found{detail}")))
    };
    let after = step_timeout(options);
    timeout(after.duration(), find).await.map_err(|_| {
        let what = format!("Looking for the session \"{id}\"");
        Error::plain(format!("{what} timed out after {after}. Check the agent's sessionStorage."))
    })?
}

/// Whether a new sandbox can be given the session, or will already have it.
pub async fn is_on_host(host: &Host, agent: &Agent, dir: &Path, id: &str) -> bool {
    let Some(store) = &agent.sessions else { return false };
    store.exists(host, dir, id).await.unwrap_or(false) || is_mounted(host, agent, id).await
}

/// With capture off, a session can be on the host because the sandbox mounts the agent's folder.
async fn is_mounted(host: &Host, agent: &Agent, id: &str) -> bool {
    let Some(store) = &agent.sessions else { return false };
    !agent.capture_sessions && store.find(host, id).await.is_ok_and(|found| found.path.is_some())
}

/// Whether an agent that was cut short got as far as writing its session. Only the host can be
/// searched. In a sandbox, it must be `known` from a capture, or from how far the agent got.
pub(super) async fn was_written(context: TurnContext<'_>, id: &str, is_known: bool) -> bool {
    let TurnContext { caller, agent, sandbox, .. } = context;
    let is_searchable = !sandbox.capabilities.has_own_home && agent.as_acp().is_none();
    let store = agent.sessions.as_ref().filter(|_| is_searchable);
    let Some(store) = store else { return is_known };
    let found = unless_cancelled(&caller.cancel, store.find(&caller.host, id)).await.flatten();
    !found.is_ok_and(|found| found.path.is_none())
}

/// Puts the session where the agent will look for it.
pub async fn load(context: TurnContext<'_>, id: &str, fork: bool) -> Result<()> {
    let TurnContext { caller, report, agent, options, sandbox } = context;
    let Some(store) = &agent.sessions else { return Ok(()) };
    let load = |cancel| async move {
        let transfer = SessionTransfer { fork, ..transfer(context, id, &cancel) };
        if !sandbox.capabilities.has_own_home {
            return store.relocate(&transfer).await;
        }
        report.status(Level::Info, "Resuming session");
        let is_only_mounted = async {
            is_mounted(&caller.host, agent, id).await
                && !store.exists(&caller.host, sandbox.host_cwd, id).await.unwrap_or(true)
        };
        if unless_cancelled(&cancel, is_only_mounted).await? {
            return Ok(());
        }
        store.resume(&transfer).await
    };
    let after = step_timeout(options);
    let timed_out = || Error::plain(format!("timed out after {after}. Raise idleTimeoutSeconds."));
    let loaded = after.run(&caller.cancel, load).await.and_then(|it| it.ok_or_else(timed_out));
    let kind = ErrorKind::SessionCapture { session_id: id.into() };
    loaded.map_err(|error| error.context(kind, "Session resume failed"))
}

/// Copies the turn's session to the host, and updates `iteration` from it.
/// Returns the session's text, if the agent keeps token counts there.
pub(super) async fn capture(
    context: TurnContext<'_>,
    iteration: &mut IterationResult,
) -> Result<Option<String>> {
    let TurnContext { caller, report, agent, options, sandbox } = context;
    let (Some(store), Some(id)) = (&agent.sessions, iteration.session_id.clone()) else {
        return Ok(None);
    };
    let (id, after, updated) = (&id, step_timeout(options), &mut *iteration);
    let grace = if sandbox.capabilities.is_remote { REMOTE_GRACE } else { LOCAL_GRACE };
    let fetch = |cancel| async move { fetch(context, &**store, id, updated, &cancel).await };
    let timed = |cancel| async move { after.run(&cancel, fetch).await };
    let fetched = with_grace(&caller.cancel, grace, timed).await;
    if caller.cancel.is_cancelled() {
        // An abort rejects with the signal's own reason, so only the log can name the session.
        let is_kept = !sandbox.capabilities.has_own_home || iteration.session_file_path.is_some();
        let state =
            if is_kept { "can be continued with resumeSession" } else { "was not captured" };
        report.status(Level::Info, &format!("Session {id} {state}"));
        return Err(Error::aborted());
    }
    Ok(fetched?.unwrap_or_else(|| {
        report.notice(&format!("Session capture timed out after {after}. It can't be resumed."));
        None
    }))
}

/// [`capture`], without its timeout and its handling of an abort.
async fn fetch(
    context: TurnContext<'_>,
    store: &dyn SessionStore,
    id: &str,
    iteration: &mut IterationResult,
    cancel: &Cancel,
) -> Result<Option<String>> {
    let TurnContext { caller, report, agent, sandbox, .. } = context;
    let read = if !sandbox.capabilities.has_own_home {
        store.read_in_place(&caller.host, id)
    } else if agent.capture_sessions {
        report.status(Level::Info, "Capturing session");
        let captured = async {
            store.capture(&transfer(context, id, cancel)).await?;
            unless_cancelled(cancel, store.path(&caller.host, sandbox.host_cwd, id)).await?
        };
        let kind = ErrorKind::SessionCapture { session_id: id.into() };
        match captured.await.map_err(|error| error.context(kind, "Session capture failed")) {
            Ok(path) => iteration.session_file_path = path,
            // 0.13.0 captures nothing from a remote sandbox, so its scripts expect no such failure.
            Err(error) if sandbox.capabilities.is_remote && !error.is_aborted() => {
                report.notice(&format!("{error}. It can't be resumed."));
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        store.read(&caller.host, sandbox.host_cwd, id)
    } else {
        return Ok(None);
    };
    if !agent.driver.has_session_stats() {
        return Ok(None);
    }
    // Errors are ignored from here on: token counts are not worth failing a finished turn for.
    let Ok(Ok(Some(text))) = unless_cancelled(cancel, read).await else { return Ok(None) };
    let stats = unless_cancelled(cancel, agent.driver.session_stats(&text)).await.flatten();
    let (usage, context_window) = stats.unwrap_or_default();
    iteration.usage = usage.or(iteration.usage);
    iteration.context_window = context_window.or(iteration.context_window);
    Ok(Some(text))
}

fn transfer<'a>(context: TurnContext<'a>, id: &'a str, cancel: &'a Cancel) -> SessionTransfer<'a> {
    let TurnContext { caller: Caller { host, console, .. }, sandbox, .. } = context;
    let AgentSandbox { inner: sandbox, host_cwd, cwd: sandbox_cwd, env, .. } = sandbox;
    let (console, fork) = (&**console, false);
    SessionTransfer { host, console, sandbox, host_cwd, sandbox_cwd, env, id, fork, cancel }
}
