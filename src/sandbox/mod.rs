//! Where commands run: on the host, in a container, or in a provider written in JavaScript.

pub mod container;
pub mod covers;
pub mod git_setup;
pub mod host;
pub mod kubernetes;
pub mod labels;
pub mod mounts;
pub mod native;
pub mod sync;

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use self::git_setup::GitSetup;
use self::mounts::Mount;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::{Env, Host, LineSender, Output, Terminal};

pub const HOME: &str = "/home/agent";
pub const WORKSPACE: &str = "/home/agent/workspace";

/// How a sandbox sees the repository.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tag {
    /// It is the host.
    None,
    /// It has its own file system, with the worktree mounted.
    BindMount,
    /// It shares nothing, so work is [synced](sync) in and out.
    Isolated,
}

#[derive(Clone)]
pub struct Provider {
    pub name: String,
    pub tag: Tag,
    pub env: Env,
    pub launcher: Arc<dyn Launcher>,
}

pub struct Request {
    pub host: Arc<Host>,
    pub worktree_path: PathBuf,
    pub host_repo_path: PathBuf,
    pub mounts: Vec<Mount>,
    pub env: Env,
    /// What git needs inside. A sandbox that puts it in place itself saves an `exec`.
    pub git: Option<GitSetup>,
    /// Whether it is for an interactive session.
    pub interactive: bool,
}

#[async_trait]
pub trait Launcher: Send + Sync {
    /// Refuses an interactive session before anything is started for it.
    fn check_interactive(&self) -> Result<()> {
        Ok(())
    }

    /// Leaves nothing behind if it fails or is cancelled.
    async fn launch(&self, request: Request, cancel: &Cancel) -> Result<Arc<dyn Sandbox>>;
}

#[derive(Debug, Clone, Default)]
pub struct Info {
    /// Where the worktree is, inside.
    pub workspace: String,
    pub id: Option<String>,
    pub home: Option<String>,
    pub tmp: Option<String>,
    /// Whether [`Request::git`] is already in place.
    pub git_is_set_up: bool,
}

/// A command for `sh -c`.
#[derive(Default)]
pub struct Exec {
    pub command: String,
    /// The workspace by default.
    pub cwd: Option<String>,
    pub stdin: Option<Bytes>,
    pub sudo: bool,
    /// Variables for this command alone. They never travel in argv.
    pub env: Env,
    /// With this, stdout arrives live, and the result holds only tails.
    pub lines: Option<LineSender>,
}

impl Exec {
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

/// A program on the user's own streams.
pub struct Session<'a> {
    pub argv: Vec<String>,
    pub cwd: Option<String>,
    pub env: Env,
    pub terminal: &'a Terminal,
}

/// A running sandbox. A cancelled method kills what it started before it returns, and dropping
/// the sandbox closes it.
#[async_trait]
pub trait Sandbox: Any + Send + Sync {
    fn info(&self) -> &Info;

    /// A non-zero exit is a result, not an error.
    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output>;

    /// Returns the exit code. The caller [restores](Terminal::restoring) the terminal.
    async fn interactive(&self, session: Session<'_>, cancel: &Cancel) -> Result<i32>;

    /// An isolated sandbox also takes a folder.
    async fn copy_file_in(&self, _from: &Path, _to: &str, _cancel: &Cancel) -> Result<()> {
        Err(Error::plain("this sandbox does not support copyFileIn"))
    }

    async fn copy_file_out(&self, _from: &str, _to: &Path, _cancel: &Cancel) -> Result<()> {
        Err(Error::plain("this sandbox does not support copyFileOut"))
    }

    /// Ends everything that still runs in it. Closing twice is harmless.
    async fn close(&self) -> Result<()>;
}

fn closed() -> Error {
    Error::plain("the sandbox is closed")
}
