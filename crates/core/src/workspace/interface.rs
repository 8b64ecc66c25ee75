//! The [`Workspace`] trait, and the arguments of its methods.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::events::Reporter;
use crate::git::{CopiedFiles, Worktree};
use crate::sandbox::Sandbox;
use crate::sandbox::mounts::Mount;

/// One sandbox's access to the repository. The methods are in the order of a sandbox's life, and
/// each does nothing by default.
#[async_trait]
pub trait Workspace: Send + Sync {
    /// What the sandbox must be launched with, outermost first.
    fn mounts(&self) -> Vec<Mount> {
        Vec::new()
    }

    /// Gives a sandbox that has just launched its files. Follow with [`Self::detach`], even if it fails.
    async fn attach(&self, _: WorkspaceContext<'_>, _: AttachOptions<'_>) -> Result<()> {
        Ok(())
    }

    /// The entries of `copyToWorktree` that are links to something that the sandbox can't see.
    async fn broken_links(
        &self,
        _: WorkspaceContext<'_>,
        _: &[Arc<CopiedFiles>],
    ) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Called before each hook, `exec` and turn.
    async fn before_command(&self, _: WorkspaceContext<'_>) -> Result<()> {
        Ok(())
    }

    /// Runs beside the command. Returns soon after `done` is cancelled, with nothing half done.
    async fn during_command(&self, _: WorkspaceContext<'_>, _done: &Cancel) {}

    /// Called after the command, however it ended.
    async fn after_command(&self, _: WorkspaceContext<'_>) -> Result<()> {
        Ok(())
    }

    /// Called after any command but a turn. A mounted sandbox's commits come home here.
    async fn sync_commits(&self, _: WorkspaceContext<'_>) -> Result<()> {
        Ok(())
    }

    /// Called last after a handle's `exec`, which unlike a hook or a turn has no sync out to follow.
    async fn after_exec(&self, _: WorkspaceContext<'_>) {}

    /// Brings the sandbox up to date with the branches and tags whose short names are wanted.
    async fn sync_refs(&self, _: WorkspaceContext<'_>, _is_wanted: RefFilter<'_>) -> Result<()> {
        Ok(())
    }

    /// Gives the sandbox what has changed in the worktree, and any extra commits. This overwrites
    /// work that has not been synced out.
    async fn sync_in(&self, _: WorkspaceContext<'_>, _extra_commits: &[&str]) -> Result<()> {
        Ok(())
    }

    /// Leaves the sandbox's work in the worktree, safe for the host's git to read. It runs even
    /// after an abort.
    async fn sync_out(&self, _: WorkspaceContext<'_>) -> Result<()> {
        Ok(())
    }

    /// Called once the sandbox has been closed, or has refused to close and may still be running.
    async fn detach(&self, _: &Reporter, _is_closed: bool) {}
}

pub type RefFilter<'a> = &'a (dyn Fn(&str) -> bool + Sync);

#[derive(Clone, Copy)]
pub struct WorkspaceContext<'a> {
    /// `None` if the agent works in the user's own checkout.
    pub worktree: Option<&'a Worktree>,
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub report: &'a Reporter,
    pub cancel: &'a Cancel,
}

/// A workspace, with the context of one call.
#[derive(Clone, Copy)]
pub struct WorkspaceSync<'a> {
    pub workspace: &'a dyn Workspace,
    pub context: WorkspaceContext<'a>,
}

impl WorkspaceSync<'_> {
    /// Runs a command in the sandbox, with the repository kept in step around it.
    pub async fn around<T>(self, command: BoxFuture<'_, Result<T>>) -> Result<T> {
        let (outcome, watched) = self.around_without_sync(command).await?;
        let synced = watched.and(self.workspace.sync_commits(self.context).await);
        self.first_error(outcome, synced)
    }

    /// Like [`Self::around`], for a command that a sync out will follow. Returns its value beside
    /// the outcome of [`Workspace::after_command`].
    pub async fn around_without_sync<T>(
        self,
        command: BoxFuture<'_, T>,
    ) -> Result<(T, Result<()>)> {
        let (Self { workspace, context }, done) = (self, Cancel::new());
        workspace.before_command(context).await?;
        let command = async {
            let _done = done.clone().drop_guard();
            command.await
        };
        let (value, ()) = tokio::join!(command, workspace.during_command(context, &done));
        Ok((value, workspace.after_command(context).await))
    }

    /// Fails with the error of `outcome`, or else of `synced`. A second error becomes a notice.
    pub fn first_error<T>(self, outcome: Result<T>, synced: Result<()>) -> Result<T> {
        match (&outcome, &synced) {
            (Err(first), Err(second)) if first.message != second.message => {
                self.context.report.notice(&second.message);
            }
            _ => {}
        }
        outcome.and_then(|value| synced.map(|()| value))
    }

    pub async fn sync_in(self, extra_commits: &[&str]) -> Result<()> {
        self.workspace.sync_in(self.context, extra_commits).await
    }

    pub async fn sync_out(self) -> Result<()> {
        self.workspace.sync_out(self.context).await
    }
}

pub struct AttachOptions<'a> {
    /// Where commands will run, inside.
    pub cwd: &'a str,
    pub target_branch: Option<&'a str>,
    /// The entries of `copyToWorktree` that bypass the worktree.
    pub copy: &'a [String],
    pub wants_submodules: bool,
    pub timeout: Timeout,
    pub copy_timeout: Timeout,
}

pub fn copy_timed_out(timeout: Timeout, paths: &[String]) -> Error {
    let problem = format!("Copying files to worktree timed out after {timeout}");
    let kind = ErrorKind::CopyToWorktreeTimeout { timeout_ms: timeout.ms, paths: paths.to_vec() };
    Error::new(kind, format!("{problem}. Raise timeouts.copyToWorktreeMs."))
}
