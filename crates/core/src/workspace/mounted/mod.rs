//! The workspace of a sandbox that has the files mounted, with a git folder of its own.

mod git_sync;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::git_sync::GitSync;
use super::interface::{AttachOptions, RefFilter, Workspace, WorkspaceContext};
use super::script;
use super::shared::SharedWorkspace;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::events::Reporter;
use crate::git::private::{FolderRequest, MARKER, PrivateGit, SyncScope};
use crate::git::{Checkout, CopiedFiles, Repo};
use crate::process::{CleanupGuard, os};
use crate::sandbox::mounts::{Mount, join};
use crate::sandbox::{Sandbox, WORKSPACE};

pub struct MountedWorkspace {
    checkout: Checkout,
    mounts: Vec<Mount>,
    git: GitSync,
    /// Takes over if the sandbox turns out to work in the host's git folder.
    shared: SharedWorkspace,
    shares_git_dir: OnceCell<bool>,
    sandbox: Arc<Mutex<SandboxState>>,
    /// The last sync, which runs even if this process exits or is killed first.
    closing: CleanupGuard,
}

enum SandboxState {
    Running(Arc<dyn Sandbox>),
    /// Or not yet launched.
    Stopped,
    RefusedToStop,
}

impl MountedWorkspace {
    /// `root` is the checkout's top folder, as the user spells it.
    pub async fn new(
        repo: &Arc<Repo>,
        request: FolderRequest<'_>,
        root: &Path,
        report: &Reporter,
    ) -> Result<Self> {
        let checkout = request.checkout.clone();
        let folder = Arc::new(Box::pin(PrivateGit::open(repo, request, report)).await?);
        // The git folder is mounted at its host path, which must not fall among the files.
        let keeps_path = checkout.common_dir.starts_with(WORKSPACE);
        let tree = if keeps_path { os::linux_path(&checkout.root) } else { WORKSPACE.into() };
        let mut mounts =
            vec![Mount { host_path: root.into(), sandbox_path: tree.clone(), readonly: false }];
        mounts.extend(folder.mounts.iter().map(|mount| Mount {
            host_path: mount.source.clone(),
            sandbox_path: join(&tree, &mount.target),
            readonly: mount.readonly,
        }));
        mounts[1..].sort_by_key(|mount| mount.sandbox_path.len());
        let sandbox = Arc::new(Mutex::new(SandboxState::Stopped));
        let close = close(Arc::clone(&folder), Arc::clone(&sandbox));
        let closing = repo.host.cleanup.register_with_sweeper(&folder.cleanup_record(), close);
        let (git, shared) =
            (GitSync::new(folder, checkout.clone()), SharedWorkspace::new(repo, &checkout));
        Ok(Self {
            checkout,
            mounts,
            git,
            shared,
            shares_git_dir: OnceCell::new(),
            sandbox,
            closing,
        })
    }

    /// Finds out, the first time, whether the sandbox works in the host's git folder after all.
    async fn shares_git_dir(&self, context: WorkspaceContext<'_>) -> Result<bool> {
        let find_out = async || {
            let info = context.sandbox.info();
            // Only a built-in provider sets git up itself.
            let shares =
                info.shares_git_dir || (!info.git_is_set_up && self.lacks_mounts(context).await);
            if shares {
                self.git.guard_hosts_git_dir(context).await?;
            }
            Ok(shares)
        };
        self.shares_git_dir.get_or_try_init(|| Box::pin(find_out())).await.copied()
    }

    /// A custom provider may ignore the mounts. In doubt, the answer is no.
    async fn lacks_mounts(
        &self,
        WorkspaceContext { sandbox, cancel, .. }: WorkspaceContext<'_>,
    ) -> bool {
        let marker = self.checkout.common_dir.join(MARKER);
        let in_tree = marker.strip_prefix(&self.checkout.root);
        let path =
            in_tree.map_or_else(|_| os::linux_path(&marker), |it| script::path_in(&**sandbox, it));
        let exec = script::exec(r#"[ -e "$1" ] || echo sandcastle-reply mounts=no"#, [path]);
        sandbox
            .exec(exec, cancel)
            .await
            .is_ok_and(|output| script::value(&output.stdout, "mounts").is_some())
    }

    fn is_known_to_share(&self) -> bool {
        self.shares_git_dir.get() == Some(&true)
    }
}

/// At exit, the sandbox is stopped first, so that the last sync has all its commits.
async fn close(folder: Arc<PrivateGit>, sandbox: Arc<Mutex<SandboxState>>) -> Option<String> {
    let state = std::mem::replace(&mut *sandbox.lock(), SandboxState::Stopped);
    let is_stopped = match state {
        SandboxState::Running(sandbox) => sandbox.close().await.is_ok(),
        SandboxState::Stopped => true,
        SandboxState::RefusedToStop => false,
    };
    let notices = Box::pin(folder.close(is_stopped)).await.unwrap_or_else(|error| {
        vec![format!("The last sync of the sandbox's git folder failed: {error}. The next run or `sandcastle clean` tries again.")]
    });
    (!notices.is_empty()).then(|| notices.join("\n"))
}

#[async_trait]
impl Workspace for MountedWorkspace {
    fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }

    async fn attach(&self, context: WorkspaceContext<'_>, _: AttachOptions<'_>) -> Result<()> {
        *self.sandbox.lock() = SandboxState::Running(Arc::clone(context.sandbox));
        Ok(())
    }

    async fn broken_links(
        &self,
        WorkspaceContext { sandbox, report, cancel, .. }: WorkspaceContext<'_>,
        copies: &[Arc<CopiedFiles>],
    ) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for copies in copies {
            let links = copies.outward_links();
            if links.is_empty() {
                continue;
            }
            let paths = links.iter().map(|link| script::path_in(&**sandbox, &link.to));
            let exec = script::exec(include_str!("broken_links.sh"), paths);
            let stdout = sandbox.exec(exec, cancel).await?.stdout;
            let broken = script::values(&stdout, "broken");
            for link in broken.filter_map(|index| links.get(index.parse::<usize>().ok()?)) {
                if copies.sources().iter().any(|source| source.to == link.to) {
                    names.push(link.name.clone());
                } else {
                    report.notice(&format!(
                        "The copied link {} leads out of the repository, where the sandbox can't \
                         follow. Mount its target, or add the link itself to copyToWorktree.",
                        link.to.display()
                    ));
                }
            }
        }
        Ok(names)
    }

    async fn before_command(&self, context: WorkspaceContext<'_>) -> Result<()> {
        if self.shares_git_dir(context).await? {
            return self.shared.before_command(context).await;
        }
        self.sync_refs(context, &|_| true).await
    }

    async fn during_command(&self, context: WorkspaceContext<'_>, done: &Cancel) {
        if !self.is_known_to_share() {
            self.git.poll(context, done).await;
        }
    }

    async fn after_command(&self, context: WorkspaceContext<'_>) -> Result<()> {
        match self.is_known_to_share() {
            true => self.shared.after_command(context).await,
            false => Ok(()),
        }
    }

    async fn sync_commits(&self, context: WorkspaceContext<'_>) -> Result<()> {
        match self.is_known_to_share() {
            true => Ok(()),
            false => self.git.sync_out(context, false).await,
        }
    }

    /// A failure is only a notice: the command can still do its work on the refs that it has.
    async fn sync_refs(&self, context: WorkspaceContext<'_>, _: RefFilter<'_>) -> Result<()> {
        if !self.shares_git_dir(context).await? {
            match self.git.sync_in(context, SyncScope::Refs).await {
                Err(error) if !error.is_aborted() => context.report.notice(&error.message),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn sync_in(&self, context: WorkspaceContext<'_>, _: &[&str]) -> Result<()> {
        match self.shares_git_dir(context).await? {
            true => Ok(()),
            false => self.git.sync_in(context, SyncScope::RefsAndSwitch).await,
        }
    }

    async fn sync_out(&self, context: WorkspaceContext<'_>) -> Result<()> {
        self.git.sync_out(context, true).await
    }

    async fn detach(&self, report: &Reporter, is_closed: bool) {
        *self.sandbox.lock() =
            if is_closed { SandboxState::Stopped } else { SandboxState::RefusedToStop };
        self.shared.detach(report, is_closed).await;
        self.closing.run().await.inspect(|notice| report.notice(notice));
    }
}
