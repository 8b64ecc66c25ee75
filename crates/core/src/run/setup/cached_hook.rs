//! Runs a hook that has a `cache`, or restores what it made the last time.
//!
//! A cache that can't be saved or restored only costs time, so that is a notice and no error.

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
use crate::run::options::{BranchStrategy, Hook};
use crate::sandbox::FileSharing;
use crate::workspace::script;

/// Where a hook runs.
#[derive(Clone, Copy)]
pub struct HookContext<'a> {
    pub run: RunContext<'a>,
    pub tree: &'a WorkingTree,
    /// `None` for a hook on the host.
    pub sandbox: Option<&'a ActiveSandbox>,
    /// Whether the worktree had no file but its commit's and set-up's, with no agent at work there.
    pub is_untouched: bool,
}

/// Awaits `run`, the hook's command, unless the cache has its paths.
pub async fn run_or_restore(
    context: HookContext<'_>,
    hook: &Hook,
    run: BoxFuture<'_, Result<()>>,
) -> Result<()> {
    match &hook.cache {
        Some(cache) => Box::pin(CachedHook { context, hook, cache }.run(run)).await,
        None => run.await,
    }
}

struct CachedHook<'a> {
    context: HookContext<'a>,
    hook: &'a Hook,
    cache: &'a HookCache,
}

impl<'a> CachedHook<'a> {
    async fn run(self, run: BoxFuture<'_, Result<()>>) -> Result<()> {
        let HookContext { run: RunContext { report, cancel, .. }, tree, .. } = self.context;
        let (repo, title) = (&tree.branches.repo, self.cache.title());
        let store = &CacheStore::open(repo)?;
        let resolved = self.cache.resolve(&tree.reader()?, &repo.prefix).await?;
        for pattern in &resolved.unmatched {
            report.notice(&format!("cache.key's {pattern:?} matches no file, for {title}."));
        }
        let (paths, is_new) =
            (&*self.paths(&resolved), tree.worktree.as_ref().is_some_and(Worktree::is_new));
        // What is there already is the user's or an agent's: neither to overwrite, nor to save.
        let are_free = || async { is_new || paths.are_empty(cancel).await.unwrap_or(false) };
        if !store.is_enabled() || !resolved.has_key_files || !are_free().await {
            return run.await;
        }
        let key = &self.key(&resolved, paths).await?;
        let may_save = self.may_save(&resolved).await?;
        let reservation = if may_save { store.reserve(key)? } else { None };
        if reservation.is_none() && store.is_reserved(key) {
            report.status(Level::Info, &format!("Waiting for another run to make {title}"));
            self.hook
                .timeout
                .run(cancel, |cancel| async move { store.wait_for(key, &cancel).await })
                .await?;
            if !are_free().await {
                return run.await;
            }
        }
        if let Some(entry) = store.find(key) {
            let restore = |cancel| async move { paths.restore(&entry, is_new, &cancel).await };
            if self.attempt(&format!("restore {title} from the cache"), restore).await? {
                report.status(Level::Info, &format!("Restored {title} from the cache"));
                return Ok(());
            }
            store.remove(key).await.ok();
        }
        run.await?;
        let reservation =
            if may_save && reservation.is_none() { store.reserve(key)? } else { reservation };
        let Some(reservation) = reservation else { return Ok(()) };
        let save = |cancel| async move { store.save(key, reservation, paths, &cancel).await };
        if self.attempt(&format!("save {title} in the cache"), save).await? {
            report.status(Level::Info, &format!("Saved {title} in the cache"));
        }
        Ok(())
    }

    /// The sandbox, if it has files at these paths that the host does not see.
    fn private_sandbox(&self, resolved: &ResolvedCache) -> Option<&'a ActiveSandbox> {
        self.context.sandbox.filter(|ActiveSandbox { inner, capabilities, .. }| {
            let is_private = |path: String| {
                let overlaps = |folder: &String| {
                    let (path, folder) = (format!("{path}/"), format!("{folder}/"));
                    path.starts_with(&folder) || folder.starts_with(&path)
                };
                inner.info().private_folders.iter().any(overlaps)
            };
            let mut paths = resolved.paths.iter().map(|path| script::path_in(&**inner, path));
            capabilities.files == FileSharing::Synced || paths.any(is_private)
        })
    }

    fn paths(&self, resolved: &ResolvedCache) -> Box<dyn CachedPaths + 'a> {
        let (HookContext { tree, sandbox, .. }, paths) = (self.context, resolved.paths.clone());
        if let Some(sandbox) = self.private_sandbox(resolved) {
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
        let parts =
            (command, sudo, prefix, environment, paths.format(), &resolved.paths, &resolved.digest);
        Ok(crate::state::digest(format!("{parts:?}"))[..32].into())
    }

    /// An install runs code and reads settings that its key need not cover. So it is saved only if
    /// no agent has had a say in them, other than through the user's own branch.
    async fn may_save(&self, resolved: &ResolvedCache) -> Result<bool> {
        let HookContext { tree, is_untouched, .. } = self.context;
        let (branches, git) = (&tree.branches, tree.reader()?);
        let base = match &branches.options.strategy {
            // Another run's agent can write to the user's checkout at any time.
            BranchStrategy::Head => {
                let is_private = self.private_sandbox(resolved).is_some();
                return Ok(is_private && git::is_clean(&branches.repo, tree.checkout()).await);
            }
            BranchStrategy::Branch { base: Some(base), .. } => git.resolve(base).await?,
            _ => None,
        };
        let head = git.head().await?.commit;
        for trusted in [branches.origin_tip().await?].iter().chain(&base).filter(|_| is_untouched) {
            if git.contains(trusted, &head).await? {
                return Ok(true);
            }
        }
        Ok(false)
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
