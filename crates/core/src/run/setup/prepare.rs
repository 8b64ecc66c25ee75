//! The steps of set-up that write files, and the record that tells those from an agent's work.

use crate::cancel::Cancel;
use crate::error::Result;
use crate::events::Reporter;
use crate::git::{CopySource, copy_failed};
use crate::process::{os, shell};
use crate::run::setup::sandbox::{ActiveSandbox, HostHookOrder, SandboxSpec};
use crate::run::setup::worktree::{WorkingTree, copy_timed_out};
use crate::sandbox::{Exec, FileSharing, mounts};

impl WorkingTree {
    /// Runs `step`, which copies `copies`, and records what it wrote as set-up's.
    ///
    /// Whatever goes unrecorded counts as work, so failing to record fails nothing.
    pub(in crate::run) async fn recording(
        &self,
        copies: &[String],
        report: &Reporter,
        cancel: &Cancel,
        step: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Some(worktree) = &self.worktree else { return step.await };
        // Someone else's agent may be writing at the same time.
        let is_alone = || self.holds_branch || !worktree.is_branch_locked();
        let (was_alone, limit) = (is_alone(), self.site.timeouts.worktree_create);
        let Ok(Some(mut baseline)) = limit.run(cancel, |_| worktree.baseline()).await else {
            return step.await;
        };
        worktree.save_overwritten(&mut baseline, copies, report).await?;
        let outcome = step.await;
        if was_alone && is_alone() {
            limit.run(cancel, |_| worktree.record_setup(baseline)).await.ok();
        }
        outcome
    }

    /// With `follows_links`, each of `paths` that is a link is replaced by its content.
    pub(in crate::run) async fn copy_in(
        &self,
        paths: &[String],
        follows_links: bool,
        cancel: &Cancel,
    ) -> Result<()> {
        let (worktree, limit) = (self.worktree()?, self.site.timeouts.copy);
        let copy = |cancel| async move {
            let plan = worktree.plan_copy(paths, follows_links, &cancel).await?;
            plan.copy_into(&worktree.path, &worktree.path.to_string_lossy(), &cancel).await
        };
        let copies = limit.run(cancel, copy).await?.ok_or_else(|| copy_timed_out(limit, paths))?;
        self.add_copies(copies);
        Ok(())
    }
}

impl ActiveSandbox {
    /// Makes the copies work in this sandbox, and runs the `onSandboxReady` hooks.
    pub async fn prepare(
        &self,
        workspace: &WorkingTree,
        plan: &SandboxSpec,
        order: HostHookOrder,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let (hooks, seen_at) = (&plan.setup.hooks, &self.inner.info().workspace);
        let is_isolated = plan.provider.files == FileSharing::Synced;
        let sent = if is_isolated { &plan.setup.copy[..] } else { &[] };
        let unreachable = match plan.provider.files {
            FileSharing::Mounted => self.unreachable_links(workspace, report, cancel).await?,
            FileSharing::Host | FileSharing::Synced => Vec::new(),
        };
        let unsuited = || {
            let copies = workspace.copies().into_iter();
            copies.filter(|copies| !is_isolated && !copies.are_valid_at(seen_at))
        };
        let writes_inside = !hooks.sandbox_ready.is_empty() || !sent.is_empty();
        let writes_copies = !unreachable.is_empty() || unsuited().next().is_some();
        if !writes_inside && !writes_copies && hooks.host_ready.is_empty() {
            return Ok(());
        }
        let step = async {
            if !unreachable.is_empty() {
                workspace.copy_in(&unreachable, true, cancel).await?;
            }
            for copies in Vec::from_iter(unsuited()) {
                copies.relocate_to(seen_at.clone()).await?;
            }
            self.run_hooks(hooks, order, cancel).await?;
            if is_isolated && writes_inside {
                // Later, these files would arrive along with the agent's.
                self.sync_out(workspace, report, cancel).await?;
            }
            Ok(())
        };
        Box::pin(workspace.recording(sent, report, cancel, step)).await
    }

    /// The entries of `copyToWorktree` that are links to something that the sandbox can't see.
    async fn unreachable_links(
        &self,
        workspace: &WorkingTree,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for copies in workspace.copies() {
            let links = copies.outward_links();
            if links.is_empty() {
                continue;
            }
            let test = |link| {
                let path = shell::quote(&self.path_of(link));
                format!("[ -L {path} ] && [ ! -e {path} ] && echo broken || echo fine\n")
            };
            let script = Exec::new(links.iter().map(test).collect::<String>());
            let verdicts = self.inner.exec(script, cancel).await?.stdout;
            for (link, _) in links.iter().zip(verdicts.lines()).filter(|(_, it)| *it == "broken") {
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

    /// Sends `paths` from the user's checkout to an isolated sandbox.
    pub(in crate::run) async fn send_copies(
        &self,
        workspace: &WorkingTree,
        paths: &[String],
        cancel: &Cancel,
    ) -> Result<()> {
        let plan = workspace.worktree()?.plan_copy(paths, true, cancel).await?;
        let mut sources = plan.outermost();
        let mut staging = None;
        if !plan.is_verbatim() {
            let folder = staging.insert(workspace.site.host.private_temp_dir()?).path();
            plan.copy_into(folder, &self.inner.info().workspace, cancel).await?;
            sources.iter_mut().for_each(|source| source.from = folder.join(&source.to));
        }
        for source in &sources {
            let sent = self.inner.copy_file_in(&source.from, &self.path_of(source), cancel).await;
            sent.map_err(|error| copy_failed(&source.name, error))?;
        }
        Ok(())
    }

    fn path_of(&self, copy: &CopySource) -> String {
        mounts::join(&self.inner.info().workspace, &os::linux_path(&copy.to))
    }
}
