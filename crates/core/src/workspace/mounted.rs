//! The workspace of a sandbox that has the worktree and its git folder mounted.
//!
//! Read-only mounts protect whatever makes git run a program. A [`TamperGuard`] removes what the
//! sandbox plants where no mount can stop it.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use super::git_mounts::git_mounts;
use super::interface::{AttachOptions, Workspace, WorkspaceContext};
use super::script;
use crate::cancel::blocking;
use crate::error::Result;
use crate::events::Reporter;
use crate::git::{Checkout, CopiedFiles, Repo, TamperGuard};
use crate::process::{CleanupGuard, Host, os};
use crate::sandbox::mounts::Mount;

pub struct MountedWorkspace {
    host: Arc<Host>,
    mounts: Vec<Mount>,
    guard: Arc<TamperGuard>,
    /// The guard's last check, which runs even if this process exits or is killed first.
    last_check: OnceLock<CleanupGuard>,
}

impl MountedWorkspace {
    pub async fn new(repo: &Arc<Repo>, checkout: &Checkout, root: &Path) -> Result<Self> {
        let (host, guard) = (Arc::clone(&repo.host), TamperGuard::new(repo, checkout).await?);
        let (repo, checkout, root) = (Arc::clone(repo), checkout.clone(), root.to_owned());
        blocking(move || {
            let mounts = git_mounts(&repo, &checkout, guard.nested(), &root, os::linux_path);
            Ok(Self { host, mounts, guard: Arc::new(guard), last_check: OnceLock::new() })
        })
        .await
    }
}

#[async_trait]
impl Workspace for MountedWorkspace {
    fn mounts(&self) -> Vec<Mount> {
        self.mounts.clone()
    }

    async fn attach(&self, _: WorkspaceContext<'_>, _: AttachOptions<'_>) -> Result<()> {
        let (host, guard) = (Arc::clone(&self.host), Arc::clone(&self.guard));
        let check = async move { guard.check(&host).await };
        let register = || self.host.cleanup.register_with_sweeper(&*self.guard, check);
        self.last_check.get_or_init(register);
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

    async fn sync_out(&self, context: WorkspaceContext<'_>) -> Result<()> {
        self.guard.check(&self.host).await.inspect(|notice| context.report.notice(notice));
        Ok(())
    }

    async fn detach(&self, report: &Reporter, _: bool) {
        let Some(last_check) = self.last_check.get() else { return };
        last_check.run().await.inspect(|notice| report.notice(notice));
    }
}
