//! When the pipeline moves a session, and what it learns from one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use crate::agent::session::{SessionStore, SessionTransfer};
use crate::agent::{Agent, ContextWindow, Usage};
use crate::cancel::{Cancel, Elapsed, Timeout, timeout, unless_cancelled, with_grace};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Level, Reporter};
use crate::process::{Env, Host};
use crate::run::Caller;
use crate::run::options::LoopOptions;
use crate::run::setup::sandbox::ActiveSandbox;
use crate::sandbox::FileSharing;

/// How long a call that was stopped still waits for its session: from this machine, and from afar.
const LOCAL_GRACE: Duration = Duration::from_secs(3);
const REMOTE_GRACE: Duration = Duration::from_secs(10);

/// Moving a session may take as long as the agent may be idle, and at least this long.
const MIN_TIMEOUT: Timeout = Timeout::seconds(10.0);

/// An iteration's session and token counts.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct IterationResult {
    /// For `resumeSession`.
    pub session_id: Option<String>,
    /// The session's file on the host, if it was captured from a sandbox.
    pub session_file_path: Option<PathBuf>,
    pub usage: Option<Usage>,
    pub context_window: Option<ContextWindow>,
}

/// Fails before any sandbox starts if the session to resume is not on the host.
pub async fn check_resumable(
    caller: &Caller,
    agent: &Agent,
    tag: FileSharing,
    dir: &Path,
    looping: &LoopOptions,
) -> Result<()> {
    let Some(id) = &looping.resume_session else { return Ok(()) };
    let limit = limit(looping.idle_timeout);
    let found = timeout(limit.duration(), find(caller, agent, tag, dir, id)).await;
    found.unwrap_or_else(|Elapsed| {
        Err(Error::plain(format!(
            "Looking for the session \"{id}\" timed out after {limit}. Check the agent's sessionStorage."
        )))
    })
}

fn limit(idle: Timeout) -> Timeout {
    Timeout { ms: idle.ms.max(MIN_TIMEOUT.ms) }
}

async fn find(
    caller: &Caller,
    agent: &Agent,
    tag: FileSharing,
    dir: &Path,
    id: &str,
) -> Result<()> {
    let Some(store) = &agent.sessions else {
        return Err(Error::plain(format!("{} does not support resumeSession", agent.name)));
    };
    let host = &caller.host;
    // On the host, the agent filed the session under whichever worktree it was in.
    let detail = if tag == FileSharing::Host {
        let lookup = store.find(host, id).await?;
        lookup.path.is_none().then(|| format!(" under {}", lookup.searched_root.display()))
    } else if store.exists(host, dir, id).await? || is_mounted(host, agent, id).await {
        None
    } else {
        let path = store.path(host, dir, id).await?;
        Some(
            path.map(|path| format!(": expected session file at {}", path.display()))
                .unwrap_or_default(),
        )
    };
    detail.map_or(Ok(()), |detail| {
        Err(Error::plain(format!("resumeSession \"{id}\" not found{detail}")))
    })
}

/// Whether a new sandbox can be given the session, or has it already.
pub async fn is_on_host(host: &Host, agent: &Agent, dir: &Path, id: &str) -> bool {
    let Some(store) = &agent.sessions else { return false };
    store.exists(host, dir, id).await.unwrap_or(false) || is_mounted(host, agent, id).await
}

/// A session that nobody captured is on the host because the sandbox mounts the agent's home.
async fn is_mounted(host: &Host, agent: &Agent, id: &str) -> bool {
    let Some(store) = agent.sessions.as_ref().filter(|_| !agent.capture_sessions) else {
        return false;
    };
    store.find(host, id).await.is_ok_and(|found| found.path.is_some())
}

/// Carries sessions for one round. On the host there is nothing to copy.
pub struct SessionSync<'a> {
    pub caller: &'a Caller,
    pub agent: &'a Agent,
    pub tag: FileSharing,
    pub dir: &'a Path,
    pub station: &'a ActiveSandbox,
    pub env: &'a Env,
    pub report: &'a Reporter,
    pub idle: Timeout,
}

impl SessionSync<'_> {
    pub async fn resume(&self, id: &str, fork: bool) -> Result<()> {
        let Some(store) = &self.agent.sessions else { return Ok(()) };
        let (host, limit) = (&self.caller.host, limit(self.idle));
        let bring = |cancel| async move {
            let transfer = SessionTransfer { fork, ..self.transfer(id, &cancel) };
            if self.tag == FileSharing::Host {
                return store.relocate(&transfer).await;
            }
            self.report.status(Level::Info, "Resuming session");
            let has_it = async {
                is_mounted(host, self.agent, id).await
                    && !store.exists(host, self.dir, id).await.unwrap_or(true)
            };
            if unless_cancelled(&cancel, has_it).await? {
                Ok(())
            } else {
                store.resume(&transfer).await
            }
        };
        let brought = limit.run(&self.caller.cancel, bring).await.and_then(|brought| {
            brought.ok_or_else(|| {
                Error::plain(format!("timed out after {limit}. Raise idleTimeoutSeconds."))
            })
        });
        let kind = ErrorKind::SessionCapture { session_id: id.into() };
        brought.map_err(|error| error.context(kind, "Session resume failed"))
    }

    /// Stores the iteration's session on the host, and prefers its figures to the stream's.
    /// Returns its text, if the agent keeps figures there. An abort leaves it a moment to finish.
    pub async fn capture(&self, iteration: &mut IterationResult) -> Result<Option<String>> {
        let (Some(store), Some(id)) = (&self.agent.sessions, iteration.session_id.clone()) else {
            return Ok(None);
        };
        let (id, limit, filled) = (&id, limit(self.idle), &mut *iteration);
        let grace = if self.tag == FileSharing::Synced { REMOTE_GRACE } else { LOCAL_GRACE };
        let fetch = |cancel| async move { self.fetch(&**store, id, filled, &cancel).await };
        let fetched = with_grace(&self.caller.cancel, grace, |cancel| async move {
            limit.run(&cancel, fetch).await
        })
        .await;
        if self.caller.cancel.is_cancelled() {
            // An abort rejects with the signal's own reason, so only the log can name the session.
            let news = if self.tag == FileSharing::Host || iteration.session_file_path.is_some() {
                "can be continued with resumeSession"
            } else {
                "was not captured"
            };
            self.report.status(Level::Info, &format!("Session {id} {news}"));
            return Err(Error::aborted());
        }
        Ok(fetched?.unwrap_or_else(|| {
            self.report
                .notice(&format!("Session capture timed out after {limit}. It can't be resumed."));
            None
        }))
    }

    async fn fetch(
        &self,
        store: &dyn SessionStore,
        id: &str,
        iteration: &mut IterationResult,
        cancel: &Cancel,
    ) -> Result<Option<String>> {
        let (host, driver) = (&self.caller.host, &self.agent.driver);
        let session = if self.tag == FileSharing::Host {
            store.read_in_place(host, id)
        } else if self.agent.capture_sessions {
            self.report.status(Level::Info, "Capturing session");
            let captured = async {
                store.capture(&self.transfer(id, cancel)).await?;
                unless_cancelled(cancel, store.path(host, self.dir, id)).await?
            };
            let kind = ErrorKind::SessionCapture { session_id: id.into() };
            match captured.await.map_err(|error| error.context(kind, "Session capture failed")) {
                Ok(path) => iteration.session_file_path = path,
                // Scripts for 0.13.0, which didn't try there, must not start to fail.
                Err(error) if self.tag == FileSharing::Synced && !error.is_aborted() => {
                    self.report.notice(&format!("{error}. It can't be resumed."));
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
            store.read(host, self.dir, id)
        } else {
            return Ok(None);
        };
        // The figures are a nicety, and not worth failing a finished iteration for.
        let session = if driver.has_session_stats() {
            unless_cancelled(cancel, session).await.flatten().ok().flatten()
        } else {
            None
        };
        if let Some(session) = &session
            && let Ok((usage, context_window)) =
                unless_cancelled(cancel, driver.session_stats(session)).await.flatten()
        {
            iteration.usage = usage.or(iteration.usage);
            iteration.context_window = context_window.or(iteration.context_window);
        }
        Ok(session)
    }

    fn transfer<'a>(&'a self, id: &'a str, cancel: &'a Cancel) -> SessionTransfer<'a> {
        SessionTransfer {
            host: &self.caller.host,
            console: &*self.caller.console,
            sandbox: &self.station.inner,
            host_cwd: self.dir,
            sandbox_cwd: &self.station.cwd,
            env: self.env,
            id,
            fork: false,
            cancel,
        }
    }
}
