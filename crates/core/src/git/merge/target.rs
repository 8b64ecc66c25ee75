//! The branch that work lands on, and the commits that it has been at since the call began.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::error::Result;
use crate::git::query::reflog::{self, ReflogEntry};
use crate::git::{Head, Repo, Worktree};

/// The reflog prefixes of the commands that move a branch together with its files.
const CHECKOUT_COMMANDS: [&str; 8] =
    ["commit", "merge", "pull", "rebase", "reset", "cherry-pick", "revert", "am"];

#[derive(Debug)]
pub struct TargetBranch {
    /// The HEAD of the user's checkout when the call began.
    pub start: Head,
    /// The newest entry of the branch's reflog at that time.
    first_entry: Option<ReflogEntry>,
    /// The tips that it has been seen at, for a repository that keeps no reflog.
    seen: Mutex<BTreeSet<String>>,
    /// Commits that must not land again: they have landed, as they are or as copies.
    handled: Mutex<BTreeSet<String>>,
}

impl TargetBranch {
    pub async fn new(repo: &Repo, start: Head) -> Result<Self> {
        let handled = Mutex::new([start.commit.clone()].into());
        let target = Self { start, first_entry: None, seen: Mutex::default(), handled };
        let (entries, _) = target.reflog(repo).await?;
        Ok(Self { first_entry: entries.into_iter().next(), ..target })
    }

    pub fn name(&self) -> &str {
        self.start.name()
    }

    pub(super) fn reference(&self) -> String {
        self.start.branch.as_ref().map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"))
    }

    /// `None` if the branch has been deleted, or the checkout has left its detached HEAD.
    pub async fn tip(&self, repo: &Repo) -> Result<Option<String>> {
        let git = repo.reader(&repo.checkout)?;
        if self.start.branch.is_none() && git.current_branch().await?.is_some() {
            return Ok(None);
        }
        let tip = git.resolve(&self.reference()).await?;
        self.seen.lock().extend(tip.clone());
        Ok(tip)
    }

    /// Every commit that the branch has been at since the call began.
    pub(super) async fn former_tips(&self, repo: &Repo) -> Result<BTreeSet<String>> {
        let mut tips = self.seen.lock().clone();
        let (entries, recent) = self.reflog(repo).await?;
        tips.extend(entries.into_iter().take(recent).map(|entry| entry.commit));
        Ok(tips)
    }

    pub(super) fn handled(&self) -> BTreeSet<String> {
        self.handled.lock().clone()
    }

    pub(super) fn mark_handled(&self, commit: &str) {
        self.handled.lock().insert(commit.into());
    }

    pub fn is_handled(&self, commit: &str) -> bool {
        self.handled.lock().contains(commit)
    }

    /// Moves the branch back if the agent pointed it at its own commits, as with `git update-ref`.
    /// Returns whether it did.
    pub async fn undo_agent_move(&self, worktree: &Worktree) -> Result<bool> {
        let (entries, recent) = self.reflog(&worktree.repo).await?;
        let moved_files = |entry: &ReflogEntry| {
            CHECKOUT_COMMANDS.iter().any(|command| entry.message.starts_with(command))
        };
        if entries[..recent].first().is_none_or(moved_files) {
            return Ok(false);
        }
        let made = worktree.commits_made().await?.unwrap_or_default();
        let is_agents = |entry: &&ReflogEntry| !moved_files(entry) && made.contains(&entry.commit);
        let count = entries[..recent].iter().take_while(is_agents).count();
        let Some(before) = entries.get(count).filter(|_| count > 0) else { return Ok(false) };
        let (reference, reason) = (self.reference(), "reset: undo the agent's move");
        let args = ["update-ref", "-m", reason, &reference, &before.commit, &entries[0].commit];
        worktree.repo.git().await?.run(&args).await.map(|_| true)
    }

    /// The branch's reflog, newest first, and how many entries are from after the call began.
    async fn reflog(&self, repo: &Repo) -> Result<(Vec<ReflogEntry>, usize)> {
        let git = repo.reader(&repo.checkout)?;
        // A detached HEAD's reflog also has every branch that the user has checked out.
        if self.start.branch.is_none() {
            return Ok((Vec::new(), 0));
        }
        let entries = reflog::read(&git, &self.reference()).await?;
        let first = entries.iter().rposition(|entry| Some(entry) == self.first_entry.as_ref());
        // Entries expire oldest first, so if the first entry has gone, all the rest are newer.
        let recent = first.unwrap_or(entries.len());
        Ok((entries, recent))
    }
}
