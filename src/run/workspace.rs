//! The files that an agent works on, and where its commits go.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Caller;
use super::options::{Placement, Setup, Strategy, Timeouts};
use crate::cancel::Cancel;
use crate::error::{AtPath, Error, Kind, Result};
use crate::process::{Entry, Scope, shell};
use crate::repo::{self, Checkout, Head, Lock, Merge, Released, Repo, Wanted, Worktree, names};
use crate::report::Reporter;

/// A repository, and a branch strategy applied to it.
#[derive(Clone)]
pub struct Site {
    pub repo: Arc<Repo>,
    /// The user's checkout when the call began.
    pub origin: Head,
    /// The branch that the agent works on.
    pub branch: String,
    pub strategy: Strategy,
    pub timeouts: Timeouts,
}

impl Site {
    pub async fn open(
        caller: &Caller,
        dir: PathBuf,
        place: &Placement,
        name: Option<&str>,
    ) -> Result<Self> {
        let repo = Repo::open(Arc::clone(&caller.host), dir, place.trust_drivers).await?;
        let origin = repo.reader(&repo.checkout)?.head().await?;
        let branch = match &place.strategy {
            Strategy::Head => origin.name().to_owned(),
            Strategy::MergeToHead => names::temporary_branch(name),
            Strategy::Branch { branch, .. } => {
                names::check_branch(branch).map(|()| branch.clone())?
            }
        };
        Ok(Self {
            repo,
            origin,
            branch,
            strategy: place.strategy.clone(),
            timeouts: place.setup.timeouts,
        })
    }

    /// The site as a later call on a handle sees it. Merges keep going where they went at first.
    pub async fn revisit(&self) -> Result<Self> {
        let mut site = self.clone();
        if !self.merges() {
            site.origin = self.repo.reader(&self.repo.checkout)?.head().await?;
        }
        Ok(site)
    }

    pub fn merges(&self) -> bool {
        self.strategy == Strategy::MergeToHead
    }

    /// Claims the branch. The user's own checkout is never claimed.
    pub fn hold(&self, holder: &str) -> Result<Option<Lock>> {
        (self.strategy != Strategy::Head)
            .then(|| self.repo.hold_branch(&self.branch, holder))
            .transpose()
    }

    /// Where the branch that the call began on is now, or was if it has gone.
    async fn origin_tip(&self) -> Result<String> {
        let git = self.repo.reader(&self.repo.checkout)?;
        let tip = match &self.origin.branch {
            Some(branch) => git.tip(branch).await?,
            None => {
                Some(git.head().await?).filter(|head| head.branch.is_none()).map(|head| head.commit)
            }
        };
        Ok(tip.unwrap_or_else(|| self.origin.commit.clone()))
    }

    /// Deletes a temporary branch whose commits have all landed, or says that it is kept.
    pub async fn drop_temporary_branch(&self, kept: Option<&Checkout>, report: &Reporter) {
        if !self.merges() {
            return;
        }
        let branch = &self.branch;
        let dropped = async {
            self.repo.drop_temporary_branch(branch, &self.origin_tip().await?, kept).await
        };
        match dropped.await {
            Ok(true) => {}
            Ok(false) => report.notice(&format!(
                "Temporary branch '{branch}' kept: it has commits that are on no other branch.\n  \
                 To merge: git merge {branch}\n  To discard: git branch -D {branch}"
            )),
            Err(error) => report.notice(&format!("Temporary branch '{branch}' kept: {error}")),
        }
    }
}

/// A worktree that outlives its call.
#[derive(Clone)]
pub struct Kept {
    pub path: PathBuf,
    pub checkout: Checkout,
    /// Given if it is anything but uncommitted changes.
    pub reason: Option<String>,
}

impl Kept {
    pub fn notice(&self, headline: &str) -> String {
        let path = self.path.to_string_lossy();
        let reason =
            self.reason.as_ref().map(|reason| format!("\n  Because: {reason}")).unwrap_or_default();
        let word = shell::word(&path);
        format!(
            "{headline} {path}{reason}\n  To review: cd {word}\n  To clean up: git worktree remove --force {word}"
        )
    }
}

pub const PRESERVED: &str = "Worktree preserved at";

/// A worktree, or under the head strategy, the user's own checkout.
pub struct Workspace {
    pub site: Site,
    worktree: Option<Worktree>,
    /// What `onWorktreeReady` hooks left running.
    scope: Option<Scope>,
    exit_notice: Option<Entry>,
}

impl Workspace {
    /// `is_held` says whether the caller [holds](Site::hold) the branch.
    pub async fn open(
        site: &Site,
        is_held: bool,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        let base = match &site.strategy {
            Strategy::Head => return Ok(Self::around(site, None)),
            Strategy::MergeToHead => site.origin_tip().await?,
            Strategy::Branch { base, .. } => base.clone().unwrap_or_else(|| "HEAD".into()),
        };
        let wanted =
            &Wanted { branch: &site.branch, base: &base, temporary: site.merges(), is_held };
        let limit = site.timeouts.worktree_create;
        let open =
            |cancel| async move { Worktree::open(&site.repo, wanted, report, &cancel).await };
        match limit.run(cancel, open).await {
            Ok(Some(worktree)) => Ok(Self::around(site, Some(worktree))),
            Ok(None) => Err(Error::new(
                Kind::WorktreeTimeout {
                    timeout_ms: limit.ms,
                    path: site.repo.dir.to_string_lossy().into(),
                    operation: "create",
                },
                format!(
                    "Worktree creation timed out after {limit}. Raise timeouts.worktreeCreateMs."
                ),
            )),
            Err(error) if *error.kind == Kind::Plain => Err(Error::worktree(error.message)),
            Err(error) => Err(error),
        }
    }

    fn around(site: &Site, worktree: Option<Worktree>) -> Self {
        Self { site: site.clone(), worktree, scope: None, exit_notice: None }
    }

    /// The same files, for another user. They stay until the last user has closed.
    pub fn share(&self) -> Result<Self> {
        Ok(Self::around(&self.site, self.worktree.as_ref().map(Worktree::share).transpose()?))
    }

    /// Has the user told where the worktree is, should the process exit while it is open.
    pub fn mention_at_exit(&mut self) {
        let notice = self.as_kept().map(|kept| kept.notice(PRESERVED));
        self.exit_notice = Some(self.site.repo.host.ledger.enter(async { notice }));
    }

    pub fn checkout(&self) -> &Checkout {
        self.worktree.as_ref().map_or(&self.site.repo.checkout, |worktree| &worktree.checkout)
    }

    /// The top of the working tree.
    pub fn root(&self) -> &Path {
        let repo = &self.site.repo;
        match &self.worktree {
            Some(worktree) => &worktree.path,
            None if repo.prefix.as_os_str().is_empty() => &repo.dir,
            None => &repo.checkout.root,
        }
    }

    /// The counterpart of the caller's `cwd`.
    pub fn dir(&self) -> PathBuf {
        self.root().components().chain(self.site.repo.prefix.components()).collect()
    }

    /// Copies files in, then runs the `onWorktreeReady` hooks.
    pub async fn furnish(
        &mut self,
        setup: &Setup,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let dir = self.dir();
        // A subfolder that holds no tracked file is not checked out.
        std::fs::create_dir_all(&dir).at("create", &dir)?;
        self.copy_in(setup, report, cancel).await?;
        let host = &self.site.repo.host;
        for hook in &setup.hooks.worktree_ready {
            hook.run_on_host(
                host,
                &dir,
                self.scope.get_or_insert_with(|| Scope::new(host)),
                cancel,
            )
            .await?;
        }
        Ok(())
    }

    pub async fn copy_in(&self, setup: &Setup, report: &Reporter, cancel: &Cancel) -> Result<()> {
        if setup.copy.is_empty() {
            return Ok(());
        }
        let (limit, paths) = (setup.timeouts.copy, setup.copy.clone());
        let copy =
            |cancel| repo::copy_into(self.site.repo.dir.clone(), self.dir(), paths.clone(), cancel);
        let copied = async {
            limit.run(cancel, copy).await?.ok_or_else(|| {
                let kind = Kind::CopyToWorktreeTimeout { timeout_ms: limit.ms, paths: paths.clone() };
                Error::new(kind, format!("Copying to the worktree timed out after {limit}. Raise timeouts.copyToWorktreeMs."))
            })
        };
        report.task("Copying to worktree...", copied).await
    }

    /// The commit that the working branch is at.
    pub async fn tip(&self) -> Result<String> {
        let git = self.site.repo.reader(self.checkout())?;
        let is_detached = self.worktree.is_none() && self.site.origin.branch.is_none();
        let tip = if is_detached { None } else { git.tip(&self.site.branch).await? };
        // An agent may have renamed its branch.
        match tip {
            Some(tip) => Ok(tip),
            None => Ok(git.head().await?.commit),
        }
    }

    /// Adds the agent's commits since `base` to `commits`, oldest first, whether or not they land.
    ///
    /// They are merged only if its work is `finished`.
    pub async fn land(
        &self,
        base: &str,
        finished: bool,
        commits: &mut Vec<String>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let site = &self.site;
        if let Some(worktree) = &self.worktree
            && let Some(other) =
                worktree.gather(report).await?.branch.filter(|branch| *branch != site.branch)
        {
            report.notice(&format!(
                "The agent left '{}' for branch '{other}'. What it committed there stays there.",
                site.branch
            ));
        }
        let tip = self.tip().await?;
        // What the agent merged in from the target is not its own.
        let target = if site.merges() { site.origin_tip().await? } else { base.to_owned() };
        let mut merged = Ok(());
        if finished && site.merges() && tip != base {
            let merge = Merge {
                source: site.branch.clone(),
                tip: tip.clone(),
                target: site.origin.branch.clone(),
            };
            let title = format!("Merging to {}", site.origin.name());
            merged = report.task(&title, merge.land(&site.repo, site.timeouts.merge, cancel)).await;
        }
        let list = async {
            let (git, limit) =
                (site.repo.reader(self.checkout())?, site.timeouts.commit_collection);
            let listed =
                tokio::time::timeout(limit.duration(), git.commits(&tip, &[base, &target])).await;
            commits.extend(listed.map_err(|_| {
                let message = format!(
                    "Commit collection timed out after {limit}. Raise timeouts.commitCollectionMs."
                );
                Error::new(Kind::CommitCollectionTimeout { timeout_ms: limit.ms }, message)
            })??);
            Ok(())
        };
        let listed = if finished && merged.is_ok() {
            report.task("Collecting commits", list).await
        } else {
            list.await
        };
        merged.and(listed)
    }

    /// Leaves the worktree exactly as it is.
    pub async fn abandon(mut self) -> Option<Kept> {
        self.wind_down().await;
        self.as_kept()
    }

    /// Removes the worktree, and its temporary branch, unless they hold work or have other users.
    pub async fn close(mut self, report: &Reporter) -> Option<Kept> {
        self.wind_down().await;
        let kept = self.as_kept()?;
        match self.worktree.take()?.release(report).await {
            Released::InUse => None,
            Released::Removed => {
                self.site.drop_temporary_branch(None, report).await;
                None
            }
            Released::Dirty => Some(kept),
            Released::Kept { reason } => Some(Kept { reason: Some(reason), ..kept }),
        }
    }

    async fn wind_down(&mut self) {
        self.exit_notice.iter().for_each(Entry::dismiss);
        if let Some(scope) = self.scope.take() {
            scope.close().await;
        }
    }

    fn as_kept(&self) -> Option<Kept> {
        let worktree = self.worktree.as_ref()?;
        Some(Kept {
            path: worktree.path.clone(),
            checkout: worktree.checkout.clone(),
            reason: None,
        })
    }
}
