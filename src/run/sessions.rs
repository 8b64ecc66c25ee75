//! When the pipeline moves a session, and what it learns from one.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Caller;
use super::options::Looping;
use super::station::Station;
use crate::agent::session::Transfer;
use crate::agent::{Agent, ContextWindow, Usage};
use crate::error::{Error, Kind, Result};
use crate::process::Env;
use crate::report::{Reporter, Tone};
use crate::sandbox::Tag;

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Iteration {
    pub session_id: Option<String>,
    pub session_file_path: Option<PathBuf>,
    pub usage: Option<Usage>,
    pub context_window: Option<ContextWindow>,
}

/// Fails before any sandbox starts if the session to resume is not on the host.
pub async fn check_resumable(
    caller: &Caller,
    agent: &Agent,
    tag: Tag,
    dir: &Path,
    looping: &Looping,
) -> Result<()> {
    let Some(id) = &looping.resume else { return Ok(()) };
    let Some(store) = &agent.sessions else {
        return Err(Error::plain(format!("{} does not support resumeSession", agent.name)));
    };
    let host = &caller.host;
    // On the host, the agent filed the session under whichever worktree it was in.
    let detail = if tag == Tag::None {
        let lookup = store.find(host, id).await?;
        lookup.path.is_none().then(|| format!(" under {}", lookup.searched_root.display()))
    } else if store.exists(host, dir, id).await? {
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

/// Carries sessions for one round. On the host there is nothing to copy.
pub struct Courier<'a> {
    pub caller: &'a Caller,
    pub agent: &'a Agent,
    pub tag: Tag,
    pub dir: &'a Path,
    pub station: &'a Station,
    pub env: &'a Env,
    pub report: &'a Reporter,
}

impl Courier<'_> {
    pub async fn bring(&self, id: &str, fork: bool) -> Result<()> {
        let Some(store) = &self.agent.sessions else { return Ok(()) };
        let transfer = Transfer { fork, ..self.transfer(id) };
        let brought = if self.tag == Tag::None {
            store.relocate(&transfer).await
        } else {
            self.report.status(Tone::Info, "Resuming session");
            store.resume(&transfer).await
        };
        let kind = Kind::SessionCapture { session_id: id.into() };
        brought.map_err(|error| error.during(kind, "Session resume failed"))
    }

    /// Stores the iteration's session on the host, and prefers its figures to the stream's.
    /// Returns its text, if the agent keeps figures there.
    pub async fn capture(&self, iteration: &mut Iteration) -> Result<Option<String>> {
        let (Some(store), Some(id)) = (&self.agent.sessions, &iteration.session_id) else {
            return Ok(None);
        };
        let (host, driver) = (&self.caller.host, &self.agent.driver);
        let session = if self.tag == Tag::None {
            store.read_in_place(host, id)
        } else if self.agent.capture_sessions {
            self.report.status(Tone::Info, "Capturing session");
            let captured = async {
                store.capture(&self.transfer(id)).await?;
                store.path(host, self.dir, id).await
            };
            let kind = Kind::SessionCapture { session_id: id.clone() };
            match captured.await.map_err(|error| error.during(kind, "Session capture failed")) {
                Ok(path) => iteration.session_file_path = path,
                // Scripts for 0.13.0, which didn't try there, must not start to fail.
                Err(error) if self.tag == Tag::Isolated => {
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
        let session = if driver.reads_sessions() { session.await.ok().flatten() } else { None };
        if let Some(session) = &session
            && let Ok((usage, context_window)) = driver.session_figures(session).await
        {
            iteration.usage = usage.or(iteration.usage);
            iteration.context_window = context_window.or(iteration.context_window);
        }
        Ok(session)
    }

    fn transfer<'a>(&'a self, id: &'a str) -> Transfer<'a> {
        Transfer {
            host: &self.caller.host,
            console: &*self.caller.console,
            sandbox: &self.station.sandbox,
            host_cwd: self.dir,
            sandbox_cwd: &self.station.cwd,
            env: self.env,
            id,
            fork: false,
            cancel: &self.caller.cancel,
        }
    }
}
