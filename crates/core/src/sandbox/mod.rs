//! Where commands run: the [`Sandbox`] trait, and the built-in providers.

mod capabilities;
pub mod cloud;
pub mod container;
mod copy;
pub mod egress;
pub mod env_file;
pub mod git_setup;
pub mod host;
pub mod kubernetes;
pub mod labels;
pub mod mount_table;
pub mod mounts;
pub mod native;
pub mod services;
mod sink;
mod terminal;
mod tls;
pub mod wrapped;

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc;

pub use self::capabilities::{Capabilities, FileSharing};
use self::egress::SandboxEgress;
use self::git_setup::GitSetup;
use self::mounts::Mount;
pub use self::mounts::{HOME, WORKSPACE};
use crate::cancel::{Cancel, Timeout};
use crate::egress::EgressOptions;
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::http::root_cause;
use crate::process::{CleanupGuard, Env, Host, Output, Stdin, Stdout, Terminal};

/// Run in a sandbox, these take a [`ProcessTree`](crate::process::ProcessTree)'s marker and rlimit.
const KILL_SCRIPT: &str = include_str!("kill.sh");
const RESUME_SCRIPT: &str =
    r#"cd /proc; for file in $(grep -l "$1" [0-9]*/environ); do kill -CONT "${file%/*}"; done"#;

const START_TIMEOUT: Timeout = Timeout::seconds(120.0);

/// Carries messages that tell the user what a launch is waiting for.
pub type NoticeSender = mpsc::UnboundedSender<String>;

/// Awaits `launch`, and passes each of its notices to `show` as it arrives.
pub async fn forward_notices<T>(
    mut notices: mpsc::UnboundedReceiver<String>,
    show: impl Fn(&str),
    launch: impl Future<Output = T>,
) -> T {
    let mut launch = std::pin::pin!(launch);
    loop {
        tokio::select! {
            Some(notice) = notices.recv() => show(&notice),
            launched = &mut launch => {
                std::iter::from_fn(|| notices.try_recv().ok()).for_each(|notice| show(&notice));
                return launched;
            }
        }
    }
}

/// How much of the repository a synced sandbox gets, besides its own branch.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum History {
    /// Everything, as a clone has it: other branches are only `origin/*`.
    #[default]
    Cloned,
    /// Everything, with the branches that the run needs under their own names too.
    Whole,
    /// Only the branches that the run needs, and only their latest commits.
    Recent,
}

#[derive(Clone)]
pub struct Provider {
    pub name: String,
    capabilities: Capabilities,
    pub env: Env,
    pub launcher: Arc<dyn Launcher>,
    egress: Option<Arc<EgressOptions>>,
}

impl Provider {
    pub fn new(name: &str, capabilities: Capabilities, launcher: Arc<dyn Launcher>) -> Self {
        Self { name: name.into(), capabilities, env: Env::new(), launcher, egress: None }
    }

    /// Fails if its sandboxes are known not to enforce `egress`.
    pub fn with_egress(self, egress: Option<EgressOptions>) -> Result<Self> {
        if egress.is_some()
            && (!self.capabilities.is_confined || !self.launcher.may_enforce_egress())
        {
            return Err(egress::unenforced(&self.name));
        }
        Ok(Self { egress: egress.map(Arc::new), ..self })
    }

    pub fn egress(&self) -> Option<&Arc<EgressOptions>> {
        self.egress.as_ref()
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }
}

pub struct LaunchRequest {
    pub host: Arc<Host>,
    pub repo: Option<Arc<Repo>>,
    pub notices: NoticeSender,
    pub worktree_path: PathBuf,
    pub host_repo_path: PathBuf,
    pub mounts: Vec<Mount>,
    pub env: Env,
    /// What git needs in the sandbox. A launcher that installs it itself saves an `exec`.
    pub git: Option<GitSetup>,
    /// Whether the sandbox is for an interactive session.
    pub interactive: bool,
    /// If set, the sandbox is to have no network but this.
    pub egress: Option<Arc<SandboxEgress>>,
}

impl LaunchRequest {
    /// A script that calls `create` itself names no repository, so the one at `dir` is opened.
    async fn repo_or_open(&self, dir: &Path) -> Result<Arc<Repo>> {
        match &self.repo {
            Some(repo) => Ok(Arc::clone(repo)),
            None => Repo::open(Arc::clone(&self.host), dir.into(), false).await,
        }
    }

    /// Points `GIT_CONFIG_SYSTEM` at a file made from [`Self::git`], and returns the file's path.
    /// Does nothing if the user or the image already redirects or disables that config.
    fn set_up_git(&mut self, image_env: &[String], workspace: &str) -> Result<Option<String>> {
        let names = image_env.iter().filter_map(|entry| Some(entry.split_once('=')?.0));
        let mut names = names.chain(self.env.keys().map(String::as_str));
        let is_set = names.any(|name| matches!(name, "GIT_CONFIG_SYSTEM" | "GIT_CONFIG_NOSYSTEM"));
        let Some(git) = self.git.as_ref().filter(|_| !is_set) else { return Ok(None) };
        let file = git.write_file(workspace)?;
        self.env.insert("GIT_CONFIG_SYSTEM".into(), file.clone());
        Ok(Some(file))
    }
}

/// Starts a provider's sandboxes.
#[async_trait]
pub trait Launcher: Send + Sync {
    fn start_timeout(&self) -> Timeout {
        START_TIMEOUT
    }

    fn may_enforce_egress(&self) -> bool {
        false
    }

    /// Leaves nothing behind if it fails or is cancelled.
    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>>;
}

#[derive(Debug, Clone, Default)]
pub struct SandboxInfo {
    /// The worktree's path in the sandbox.
    pub workspace: String,
    pub id: Option<String>,
    pub home: Option<String>,
    pub tmp: Option<String>,
    /// Whether [`LaunchRequest::git`] is already installed.
    pub git_is_set_up: bool,
    /// It can't mount one folder in place of another, so it works in the host's own git folder.
    pub shares_git_dir: bool,
    pub history: History,
    /// Its programs are not the host's, so a missing agent CLI may be installed.
    pub has_own_programs: bool,
    /// A port that a command opens there is not taken in any other sandbox.
    pub has_own_network: bool,
    /// Names the exact image, and the user that it runs as.
    pub image: Option<String>,
    /// The folders of the workspace that the host does not see, by their paths inside.
    pub private_folders: Vec<String>,
    /// Where the user's own `mounts` are, inside. `None` if the provider may have others.
    pub mount_points: Option<Vec<String>>,
    /// An [`Exec`] may have a [`Stdin::Stream`]. A sandbox that says no refuses one.
    pub streams_stdin: bool,
}

impl SandboxInfo {
    pub fn tmp_dir(&self) -> &str {
        self.tmp.as_deref().unwrap_or("/tmp")
    }
}

/// A command for `sh -c`.
#[derive(Default)]
pub struct Exec {
    pub command: String,
    /// The workspace by default.
    pub cwd: Option<String>,
    pub stdin: Stdin,
    pub sudo: bool,
    /// Variables for this command alone. They never travel in argv.
    pub env: Env,
    pub stdout: Stdout,
}

impl Exec {
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

/// A program that runs on the user's terminal, or on whatever the user's stdio is.
pub struct InteractiveExec<'a> {
    pub argv: Vec<String>,
    pub cwd: Option<String>,
    pub env: Env,
    pub terminal: &'a Terminal,
}

/// A running sandbox. A cancelled method kills what it started before it returns, and dropping
/// the sandbox closes it.
#[async_trait]
pub trait Sandbox: Any + Send + Sync {
    fn info(&self) -> &SandboxInfo;

    /// A non-zero exit is a result, not an error.
    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output>;

    /// Whether cancelling kills a command. A custom provider's `exec` may ignore its `signal`.
    fn can_kill(&self) -> bool {
        true
    }

    /// Called under `egress` once the relay runs, for a sandbox that can't start without a network.
    async fn cut_network(&self, _cancel: &Cancel) -> Result<()> {
        Ok(())
    }

    /// Returns the exit code. The caller [restores](Terminal::restoring) the terminal.
    async fn interactive(&self, _exec: InteractiveExec<'_>, _cancel: &Cancel) -> Result<i32> {
        Err(Error::plain("this sandbox does not support interactiveExec"))
    }

    /// A synced sandbox must also accept a folder.
    async fn copy_file_in(&self, _from: &Path, _to: &str, _cancel: &Cancel) -> Result<()> {
        Err(Error::plain("this sandbox does not support copyFileIn"))
    }

    async fn copy_file_out(&self, _from: &str, _to: &Path, _cancel: &Cancel) -> Result<()> {
        Err(Error::plain("this sandbox does not support copyFileOut"))
    }

    /// Kills everything that still runs in the sandbox. Closing twice is harmless.
    async fn close(&self) -> Result<()>;
}

fn closed_error() -> Error {
    Error::plain("the sandbox is closed")
}

/// Claude Code refuses to skip its permission prompts as root, unless this variable is set.
fn allow_root(env: &mut Env) {
    env.entry("IS_SANDBOX".into()).or_insert("1".into());
}

/// Closes a sandbox by running its clean-up.
async fn remove(removal: &CleanupGuard) -> Result<()> {
    removal.run().await.map_or(Ok(()), |message| Err(Error::plain(message)))
}

/// Removes a sandbox that failed to start. If the removal fails too, the user gets a notice.
async fn remove_unstarted(removal: &CleanupGuard, notices: &NoticeSender) {
    if let Some(message) = removal.run().await {
        notices.send(message).ok();
    }
}

/// Removes a dead owner's sandbox. `remove` returns whether the sandbox existed. If it didn't, this
/// tries again, since the owner may have died while the sandbox was being created.
async fn remove_orphan<F: Future<Output = Result<bool>>>(remove: impl Fn() -> F) -> Result<()> {
    for _ in 0..5 {
        if remove().await? {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
