//! The branch that work lands on, and what it has held since the call began.
//!
//! A run's branch holds the target's commits too. If the user drops or rewrites one of those
//! meanwhile, a plain merge would bring it back.

use std::collections::{BTreeSet, HashSet};

use parking_lot::Mutex;

use super::{Git, Head, Repo, Worktree, reflog};
use crate::error::Result;

/// How the reflog begins for the commands that move a branch together with its files.
const CHECKOUT_COMMANDS: [&str; 8] =
    ["commit", "merge", "pull", "rebase", "reset", "cherry-pick", "revert", "am"];

#[derive(Debug)]
pub struct TargetBranch {
    /// The user's checkout when the call began.
    pub start: Head,
    /// The newest entry of its reflog at that time.
    first_entry: Option<reflog::ReflogEntry>,
    /// The tips that it has been seen at, for a repository that keeps no reflog.
    seen: Mutex<BTreeSet<String>>,
    /// Commits that must not land again: they have landed, as they are or as copies.
    handled: Mutex<BTreeSet<String>>,
}

/// The commits of a branch that the target lacks, oldest first.
pub(super) struct PendingCommits {
    pub tip: String,
    /// The target's commit.
    pub onto: String,
    pub own: Vec<String>,
    /// Those that were dropped from the target, or have landed as copies.
    pub left_out: HashSet<String>,
    /// The target's name.
    pub target: String,
}

/// The user's choice among git's `--ff`, `--ff-only` and `--no-ff`.
#[derive(PartialEq)]
pub(super) enum FastForward {
    IfPossible,
    Only,
    Never,
}

impl FastForward {
    /// For a merge into `branch`, whose own options overrule `merge.ff`.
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

impl TargetBranch {
    pub async fn new(repo: &Repo, start: Head) -> Result<Self> {
        let handled = Mutex::new([start.commit.clone()].into());
        let target = Self { start, first_entry: None, seen: Mutex::default(), handled };
        let (entries, _) = target.reflog(&repo.reader(&repo.checkout)?).await?;
        Ok(Self { first_entry: entries.into_iter().next(), ..target })
    }

    pub fn name(&self) -> &str {
        self.start.name()
    }

    pub(super) fn reference(&self) -> String {
        self.start.branch.as_ref().map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"))
    }

    /// Where it is now. `None` if the branch has gone, or the checkout is no longer detached.
    pub async fn tip(&self, repo: &Repo) -> Result<Option<String>> {
        let git = repo.reader(&repo.checkout)?;
        if self.start.branch.is_none() && git.current_branch().await?.is_some() {
            return Ok(None);
        }
        let tip = git.resolve(&self.reference()).await?;
        self.seen.lock().extend(tip.clone());
        Ok(tip)
    }

    pub(super) fn mark_handled(&self, commit: &str) {
        self.handled.lock().insert(commit.into());
    }

    pub fn is_handled(&self, commit: &str) -> bool {
        self.handled.lock().contains(commit)
    }

    /// Sorts out what `tip`, which was made in `worktree`, has beyond the target's commit `onto`.
    pub(super) async fn pending(
        &self,
        repo: &Repo,
        worktree: Option<&Worktree>,
        tip: &str,
        onto: &str,
    ) -> Result<PendingCommits> {
        let git = repo.reader(&repo.checkout)?;
        let all = git.commits(tip, &[onto]).await?;
        let mut handled = self.handled.lock().clone();
        handled.insert(onto.into());
        let mut former = self.seen.lock().clone();
        let (entries, recent) = self.reflog(&git).await?;
        former.extend(entries.into_iter().take(recent).map(|entry| entry.commit));
        let mut own = beyond(&git, tip, &handled | &former).await?;
        if let Some(worktree) = worktree.filter(|_| own.len() < all.len()) {
            // The agent's commits stay its own if the user only tried a merge of them, and undid it.
            let unsettled = beyond(&git, tip, handled.clone()).await?;
            let mut made = worktree.commits_made().await?.unwrap_or_default();
            made.retain(|commit| unsettled.contains(commit) && !own.contains(commit));
            for old_tip in former.clone() {
                for commit in &made {
                    if git.contains(&old_tip, commit).await? {
                        former.remove(&old_tip);
                    }
                }
            }
            own = beyond(&git, tip, &handled | &former).await?;
        }
        let mut left_out: HashSet<_> = all.into_iter().collect();
        own.iter().for_each(|commit| _ = left_out.remove(commit));
        Ok(PendingCommits {
            tip: tip.into(),
            onto: onto.into(),
            own,
            left_out,
            target: self.name().into(),
        })
    }

    /// Takes the target back off commits of `worktree` that the agent itself pointed it at, as with
    /// `git update-ref`. Returns whether it did.
    pub async fn undo_agent_move(&self, worktree: &Worktree) -> Result<bool> {
        let repo = &worktree.repo;
        let (entries, recent) = self.reflog(&repo.reader(&repo.checkout)?).await?;
        let moved_files = |entry: &reflog::ReflogEntry| {
            CHECKOUT_COMMANDS.iter().any(|command| entry.message.starts_with(command))
        };
        if entries[..recent].first().is_none_or(moved_files) {
            return Ok(false);
        }
        let made = worktree.commits_made().await?.unwrap_or_default();
        let is_agents =
            |entry: &&reflog::ReflogEntry| !moved_files(entry) && made.contains(&entry.commit);
        let count = entries[..recent].iter().take_while(is_agents).count();
        let Some(before) = entries.get(count).filter(|_| count > 0) else { return Ok(false) };
        let (reference, reason) = (self.reference(), "reset: undo the agent's move");
        let args = ["update-ref", "-m", reason, &reference, &before.commit, &entries[0].commit];
        repo.git().await?.run(&args).await.map(|_| true)
    }

    /// Its reflog, and how many of the entries are from after the call began.
    async fn reflog(&self, git: &Git) -> Result<(Vec<reflog::ReflogEntry>, usize)> {
        // A detached HEAD's reflog also has every branch that the user has looked at.
        if self.start.branch.is_none() {
            return Ok((Vec::new(), 0));
        }
        let entries = git.reflog(&self.reference()).await?;
        let first = entries.iter().rposition(|entry| Some(entry) == self.first_entry.as_ref());
        // Entries expire oldest first, so if that one has gone, the rest are newer.
        let recent = first.unwrap_or(entries.len());
        Ok((entries, recent))
    }
}

async fn beyond(git: &Git, tip: &str, known: BTreeSet<String>) -> Result<Vec<String>> {
    let known: Vec<_> = known.iter().map(String::as_str).collect();
    git.commits(tip, &known).await
}
