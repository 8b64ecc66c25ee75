//! Runs a hook that has a `cache`, or restores what it made the last time.
//!
//! A cache that can't be saved or restored only costs time, so that is a notice and no error.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;

use super::sandbox::ActiveSandbox;
use super::worktree::WorkingTree;
use crate::cache::{
    CacheStore, CachedPaths, ENVIRONMENT_PROBE, HookCache, HostPaths, ResolvedCache, SandboxPaths,
};
use crate::cancel::{self, Cancel};
use crate::error::{Error, Result};
use crate::events::Level;
use crate::git::{self, Worktree};
use crate::process::{Capture, Spawn};
use crate::run::caller::RunContext;
use crate::run::options::Hook;
use crate::sandbox::{FileSharing, mount_table};
use crate::workspace::script;

/// Where a hook runs.
#[derive(Clone, Copy)]
pub struct HookContext<'a> {
    pub run: RunContext<'a>,
    pub tree: &'a WorkingTree,
    /// `None` for a hook on the host.
    pub sandbox: Option<&'a ActiveSandbox>,
    /// Whether the worktree had only committed files and set-up's when this step began.
    pub is_untouched: bool,
}

/// Awaits the hook's `command`, unless the cache has its paths.
pub async fn run_or_restore(
    context: HookContext<'_>,
    hook: &Hook,
    command: BoxFuture<'_, Result<()>>,
) -> Result<()> {
    match &hook.cache {
        Some(cache) => Box::pin(CachedHook { context, hook, cache }.run_or_restore(command)).await,
        None => command.await,
    }
}

struct CachedHook<'a> {
    context: HookContext<'a>,
    hook: &'a Hook,
    cache: &'a HookCache,
}

impl<'a> CachedHook<'a> {
    async fn run_or_restore(self, command: BoxFuture<'_, Result<()>>) -> Result<()> {
        let HookContext { run: RunContext { report, cancel, .. }, tree, .. } = self.context;
        let (store, title) = (&CacheStore::open(&tree.branches.repo)?, self.cache.title());
        let resolved = if store.is_enabled() { self.resolve_usable().await? } else { None };
        let Some(resolved) = &resolved else { return command.await };
        let (paths, is_new) =
            (&*self.paths(resolved), tree.worktree.as_ref().is_some_and(Worktree::is_new));
        let are_empty = || async { paths.are_empty(cancel).await.unwrap_or(false) };
        // Other than in a new worktree, what is there already is the user's or an agent's.
        if !is_new && !are_empty().await {
            return command.await;
        }

        let key = &self.key(resolved, paths).await?;
        let may_save =
            || async { Ok::<_, Error>(self.is_trusted(resolved).await? && are_empty().await) };
        let is_worth_waiting = !store.has(key) && !store.has_failed(key) && may_save().await?;
        let reservation = if is_worth_waiting { store.reserve(key)? } else { None };
        if reservation.is_none() && store.is_reserved(key) {
            report.status(Level::Info, &format!("Waiting for another run to make {title}"));
            let wait = |cancel| async move { store.wait_for(key, &cancel).await };
            self.hook.timeout.run(cancel, wait).await?;
        }
        if let Some(entry) = store.find(key) {
            let restore = |cancel| async move { paths.restore(&entry, is_new, &cancel).await };
            if self.attempt(&format!("restore {title} from the cache"), restore).await? {
                report.status(Level::Info, &format!("Restored {title} from the cache"));
                return Ok(());
            }
            store.remove(key).await.ok();
        }

        let will_save = reservation.is_some() || may_save().await?;
        command.await?;
        if !will_save || !self.is_still_trusted(resolved).await? {
            return Ok(());
        }
        let Some(reservation) =
            reservation.map_or_else(|| store.reserve(key), |it| Ok(Some(it)))?
        else {
            return Ok(());
        };
        let save = |cancel| async move { store.save(key, reservation, paths, &cancel).await };
        if self.attempt(&format!("save {title} in the cache"), save).await? {
            report.status(Level::Info, &format!("Saved {title} in the cache"));
        }
        Ok(())
    }

    async fn resolve(&self) -> Result<ResolvedCache> {
        let tree = self.context.tree;
        self.cache.resolve(&tree.reader()?, &tree.branches.repo.prefix).await
    }

    /// `None`, with a notice, if these paths can't be cached.
    async fn resolve_usable(&self) -> Result<Option<ResolvedCache>> {
        let (HookContext { run: RunContext { report, .. }, tree, .. }, title) =
            (self.context, self.cache.title());
        let resolved = self.resolve().await?;
        for name in &resolved.missing {
            report.notice(&format!("cache.key's {name:?} matches no file, for {title}."));
        }
        let tracked = tree.reader()?.tracked_below(&resolved.paths).await?;
        let problem = if let Some(file) = tracked.first() {
            format!("git tracks {}, which a restore would overwrite", file.display())
        } else if self.has_mount(&resolved).await? {
            "one of the sandbox's mounts is there".into()
        } else if !resolved.has_key_files {
            "its key matches no file".into()
        } else {
            return Ok(Some(resolved));
        };
        report.notice(&format!("Cannot cache {title}: {problem}."));
        Ok(None)
    }

    /// The cached paths, as the sandbox sees them. Empty for a hook on the host.
    fn paths_inside(&self, resolved: &ResolvedCache) -> Vec<PathBuf> {
        let inside = |sandbox: &ActiveSandbox| {
            resolved
                .paths
                .iter()
                .map(|path| script::path_in(&*sandbox.inner, path).into())
                .collect()
        };
        self.context.sandbox.map_or_else(Vec::new, inside)
    }

    fn private_folders(&self) -> &[String] {
        self.context.sandbox.map_or(&[], |it| &it.inner.info().private_folders)
    }

    /// A sandbox that does not answer in time may have one.
    async fn has_mount(&self, resolved: &ResolvedCache) -> Result<bool> {
        let HookContext { run: RunContext { cancel, .. }, sandbox, .. } = self.context;
        let Some(sandbox) = sandbox else { return Ok(false) };
        let list =
            |cancel| async move { mount_table::in_workspace(&*sandbox.inner, &cancel).await };
        let mounts = self.hook.timeout.run(cancel, list).await?;
        Ok(mounts.is_none_or(|mounts| overlap(&resolved.paths, &mounts)))
    }

    fn paths(&self, resolved: &ResolvedCache) -> Box<dyn CachedPaths + 'a> {
        let (HookContext { tree, sandbox, .. }, paths) = (self.context, resolved.paths.clone());
        if let Some(sandbox) = sandbox
            && (sandbox.capabilities.files == FileSharing::Synced
                || overlap(&self.paths_inside(resolved), self.private_folders()))
        {
            return Box::new(SandboxPaths { sandbox: &*sandbox.inner, paths });
        }
        let on_host = || tree.root().to_string_lossy().into();
        let seen_at = sandbox.map_or_else(on_host, |it| it.inner.info().workspace.clone());
        let (repo, root) = (tree.branches.repo.clone(), tree.checkout().root.clone());
        Box::new(HostPaths { repo, root, seen_at, paths })
    }

    async fn key(&self, resolved: &ResolvedCache, paths: &dyn CachedPaths) -> Result<String> {
        let HookContext { run: RunContext { host, cancel, .. }, tree, sandbox, .. } = self.context;
        let probe = |cancel: Cancel| async move {
            match sandbox {
                Some(sandbox) => {
                    sandbox.inner.exec(sandbox.command(ENVIRONMENT_PROBE), &cancel).await
                }
                None => {
                    let probe = Spawn::shell(ENVIRONMENT_PROBE, tree.dir(), host.env.clone());
                    probe.run(Capture::default(), &cancel).await
                }
            }
        };
        let environment = match sandbox.and_then(|it| it.inner.info().image.clone()) {
            Some(image) => Some(image),
            None => self.hook.timeout.run(cancel, probe).await?.map(|output| output.stdout),
        };
        let (Hook { command, sudo, .. }, prefix) = (self.hook, &tree.branches.repo.prefix);
        // An install in the user's checkout reads its ignored files, which an agent may have left.
        let is_private = overlap(&self.paths_inside(resolved), self.private_folders());
        let checkout = (tree.worktree.is_none() && is_private).then(|| tree.root());
        let files = (paths.format(), &resolved.paths, &resolved.digest, checkout);
        let parts = (command, sudo, prefix, environment, files);
        Ok(crate::state::digest(format!("{parts:?}"))[..32].into())
    }

    /// An install runs code and reads settings that its key need not cover. So it is saved only if
    /// no agent has had a say in them, other than through the user's own branch.
    async fn is_trusted(&self, resolved: &ResolvedCache) -> Result<bool> {
        let HookContext { tree, sandbox, is_untouched, .. } = self.context;
        if sandbox.is_some_and(|it| it.has_had_agent.load(Ordering::Relaxed)) {
            return Ok(false);
        }
        if tree.worktree.is_some() {
            let (git, target) = (tree.reader()?, tree.branches.origin_tip().await?);
            return Ok(is_untouched
                && tree.is_alone()
                && git.contains(&target, &git.head().await?.commit).await?);
        }
        // Another run's agent can write to the user's checkout at any time.
        let private = self.private_folders();
        let is_private = |path: &PathBuf| private.iter().any(|folder| path.starts_with(folder));
        Ok(sandbox.is_some()
            && self.paths_inside(resolved).iter().all(is_private)
            && git::is_clean(&tree.branches.repo, tree.checkout()).await)
    }

    /// After the hook. In their own checkout, the user may have switched branch meanwhile.
    async fn is_still_trusted(&self, resolved: &ResolvedCache) -> Result<bool> {
        let has_same_key =
            self.context.tree.worktree.is_some() || self.resolve().await?.digest == resolved.digest;
        Ok(has_same_key && self.is_trusted(resolved).await?)
    }

    /// Runs `step` under the hook's timeout. Returns whether it succeeded.
    async fn attempt<F: Future<Output = Result<()>>>(
        &self,
        action: &str,
        step: impl FnOnce(Cancel) -> F,
    ) -> Result<bool> {
        let (RunContext { report, cancel, .. }, timeout) = (self.context.run, self.hook.timeout);
        let timed_out = || Error::plain(format!("it took over the hook's timeoutMs, {timeout}"));
        let outcome = timeout.run(cancel, step).await.and_then(|done| done.ok_or_else(timed_out));
        cancel::check(cancel)?;
        Ok(outcome.inspect_err(|error| report.notice(&format!("Cannot {action}: {error}"))).is_ok())
    }
}

/// Whether any of `paths` is in one of `folders`, or holds one.
fn overlap(paths: &[PathBuf], folders: &[impl AsRef<Path>]) -> bool {
    let mut folders = folders.iter().map(AsRef::as_ref);
    folders.any(|folder| paths.iter().any(|it| it.starts_with(folder) || folder.starts_with(it)))
}
