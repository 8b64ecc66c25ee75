//! The branch that work lands on, and which of a run's commits are still to land there.
//!
//! A run's branch holds the target's commits too. If the user drops or rewrites one of those
//! meanwhile, a plain merge would bring it back.

use std::collections::{BTreeSet, HashSet};

use parking_lot::Mutex;

use crate::error::Result;
use crate::git::query::refs::{ReflogEntry, reflog};
use crate::git::{Git, Head, Repo, Worktree};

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

    /// False for a commit that it is only expected to reach.
    pub(super) fn has_been_at(&self, commit: &str) -> bool {
        self.seen.lock().contains(commit)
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
        let moved_files =
            |it: &ReflogEntry| CHECKOUT_COMMANDS.iter().any(|name| it.message.starts_with(name));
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
        let entries = reflog(&git, &self.reference()).await?;
        let first = entries.iter().rposition(|entry| Some(entry) == self.first_entry.as_ref());
        // Entries expire oldest first, so if the first entry has gone, all the rest are newer.
        let recent = first.unwrap_or(entries.len());
        Ok((entries, recent))
    }
}

/// The commits of a branch that the target lacks.
pub struct PendingCommits {
    pub tip: String,
    /// The target's commit.
    pub onto: String,
    /// The target's name.
    pub target: String,
    /// The commits that are to land, oldest first.
    pub own: Vec<String>,
    /// The commits that were dropped from the target, or have landed as copies.
    pub left_out: HashSet<String>,
}

impl PendingCommits {
    /// Sorts the commits of `tip`, which was made in `worktree`, that `onto` lacks.
    pub async fn find(
        repo: &Repo,
        target: &TargetBranch,
        worktree: Option<&Worktree>,
        tip: &str,
        onto: &str,
    ) -> Result<Self> {
        let git = repo.reader(&repo.checkout)?;
        let all = git.commits(tip, &[onto]).await?;
        let (mut handled, mut former) = (target.handled.lock().clone(), target.seen.lock().clone());
        let (entries, recent) = target.reflog(repo).await?;
        former.extend(entries.into_iter().take(recent).map(|entry| entry.commit));
        handled.insert(onto.into());
        let mut own = commits_beyond(&git, tip, &(&handled | &former)).await?;
        if let Some(worktree) = worktree.filter(|_| own.len() < all.len()) {
            // The agent's commits are still to land if the user only tried merging them, and undid it.
            let unhandled = commits_beyond(&git, tip, &handled).await?;
            let mut made = worktree.commits_made().await?.unwrap_or_default();
            made.retain(|commit| unhandled.contains(commit) && !own.contains(commit));
            for old_tip in former.clone() {
                for commit in &made {
                    if git.contains(&old_tip, commit).await? {
                        former.remove(&old_tip);
                    }
                }
            }
            own = commits_beyond(&git, tip, &(&handled | &former)).await?;
        }
        let mut left_out: HashSet<_> = all.into_iter().collect();
        own.iter().for_each(|commit| _ = left_out.remove(commit));
        Ok(Self { tip: tip.into(), onto: onto.into(), target: target.name().into(), own, left_out })
    }

    pub async fn can_fast_forward(&self, git: &Git) -> Result<bool> {
        let is_allowed = FastForward::of(git, &self.target) != FastForward::Never;
        Ok(is_allowed && git.contains(&self.tip, &self.onto).await?)
    }
}

async fn commits_beyond(git: &Git, tip: &str, known: &BTreeSet<String>) -> Result<Vec<String>> {
    git.commits(tip, &Vec::from_iter(known.iter().map(String::as_str))).await
}

/// The user's choice among git's `--ff`, `--ff-only` and `--no-ff`.
#[derive(PartialEq)]
pub enum FastForward {
    IfPossible,
    Only,
    Never,
}

impl FastForward {
    /// For a merge into `branch`, whose own options override `merge.ff`.
    pub fn of(git: &Git, branch: &str) -> Self {
        let options = git.config.get(&format!("branch.{branch}.mergeoptions")).unwrap_or("");
        let chosen = options.split_whitespace().rev().find_map(|option| match option {
            "--ff" => Some(Self::IfPossible),
            "--ff-only" => Some(Self::Only),
            "--no-ff" => Some(Self::Never),
            _ => None,
        });
        chosen.unwrap_or(match git.config.flag("merge.ff") {
            Some(false) => Self::Never,
            _ if git.config.get("merge.ff") == Some("only") => Self::Only,
            _ => Self::IfPossible,
        })
    }
}
