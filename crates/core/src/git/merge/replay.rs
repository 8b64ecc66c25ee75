//! Copies commits onto another, as a rebase does. No ref moves, and no checkout changes.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::merge_tree::{MergeConflict, cherry_pick, commit_tree, merge_tree};
use super::target::{FastForward, PendingCommits};
use crate::error::{Error, Result};
use crate::git::command::records;
use crate::git::staging::commit_snapshot;
use crate::git::{Git, Repo};

/// The `git log` format that [`SourceCommit::parse`] reads.
const FORMAT: &str = "--format=%H%n%P%n%T%n%an%n%ae%n%ad%n%B";

/// Pairs of a commit and its copy.
pub type ReplayedCommits = Vec<(String, String)>;

#[derive(Debug, PartialEq)]
struct SourceCommit {
    id: String,
    parents: Vec<String>,
    tree: String,
    /// The name, the email address and the date.
    author: [String; 3],
    message: String,
}

impl SourceCommit {
    fn parse(record: &str) -> Option<Self> {
        let mut fields = record.splitn(7, '\n').map(str::to_owned);
        Some(Self {
            id: fields.next()?,
            parents: fields.next()?.split_whitespace().map(Into::into).collect(),
            tree: fields.next()?,
            author: [fields.next()?, fields.next()?, fields.next()?],
            message: fields.next()?,
        })
    }

    /// In the order of `ids`.
    async fn read(git: &Git, ids: &[String]) -> Result<Vec<Self>> {
        let log = ["log", "-z", "--stdin", "--no-walk=unsorted", "--no-show-signature"];
        let log = [&log[..], &["--encoding=UTF-8", "--date=raw", FORMAT]].concat();
        let listing = git.run_with_stdin(&log, ids.join("\n").into()).await?;
        let commits = records(&listing).map(|record| Self::parse(&record.to_str_lossy()));
        commits.collect::<Option<_>>().ok_or_else(|| Error::plain("a commit could not be read"))
    }

    /// Git that attributes new commits to this one's author.
    fn as_author(&self, git: &Git) -> Git {
        let [name, email, date] = &self.author;
        git.with_env("GIT_AUTHOR_NAME", name)
            .with_env("GIT_AUTHOR_EMAIL", email)
            .with_env("GIT_AUTHOR_DATE", format!("@{date}"))
    }
}

pub struct Replay<'a> {
    pending: &'a PendingCommits,
    commits: Vec<SourceCommit>,
}

impl<'a> Replay<'a> {
    /// A replay is needed if a merge would bring back dropped commits, or break `merge.ff=only`.
    pub async fn if_needed(git: &Git, pending: &'a PendingCommits) -> Result<Option<Self>> {
        let PendingCommits { tip, onto, own, left_out, target } = pending;
        let is_linear = FastForward::of(git, target) == FastForward::Only;
        if own.is_empty() || (left_out.is_empty() && !is_linear) {
            return Ok(None);
        }
        let commits = SourceCommit::read(git, own).await?;
        // A merge of another branch is the agent's work, and stays. A merge of the target is not.
        let mut merged_parents = commits.iter().flat_map(|commit| commit.parents.iter().skip(1));
        let merges_only_own = merged_parents.all(|parent| own.contains(parent));
        if left_out.is_empty() && merges_only_own && git.contains(tip, onto).await? {
            return Ok(None);
        }
        Ok(Some(Self { pending, commits }))
    }

    pub fn has_merges(&self) -> bool {
        self.commits.iter().any(|commit| commit.parents.len() > 1)
    }

    /// The newest of the commits that are left out.
    pub fn boundary(&self) -> BTreeSet<&str> {
        let parents = self.commits.iter().flat_map(|commit| &commit.parents);
        parents.filter(|id| self.pending.left_out.contains(*id)).map(String::as_str).collect()
    }

    /// Returns the new tip. Skips merges, and commits whose changes the target has already.
    pub async fn run(&self, repo: &Repo, git: &Git) -> Result<(String, ReplayedCommits)> {
        let (mut tip, mut copies) = (self.pending.onto.clone(), ReplayedCommits::new());
        let mut tree = git.tree_of(&tip).await?;
        let (plain, merges): (Vec<_>, Vec<_>) =
            self.commits.iter().partition(|commit| commit.parents.len() == 1);
        let mut rest = &plain[..];
        while let [commit, later @ ..] = rest {
            let parent = &commit.parents[0];
            if *parent == tip {
                (tip, tree) = (commit.id.clone(), commit.tree.clone());
            } else {
                let picked = match cherry_pick(repo, git, &tree, [parent, &commit.id]).await {
                    Err(error) if MergeConflict::of(&error).is_some() => {
                        if !self.was_picked(git, commit).await? {
                            break;
                        }
                        tree.clone()
                    }
                    picked => picked?,
                };
                if picked != tree || git.tree_of(parent).await? == commit.tree {
                    let git = commit.as_author(git);
                    tip = commit_tree(&git, &picked, &[&tip], &commit.message).await?;
                    copies.push((commit.id.clone(), tip.clone()));
                    tree = picked;
                }
            }
            rest = later;
        }

        // A merge can hold changes of its own, such as the resolution of the conflict that stopped
        // the loop. One last commit takes whatever is still missing.
        let rest = if rest.is_empty() { &merges[..] } else { rest };
        let (Some(first), Some(last)) = (rest.first(), self.commits.last()) else {
            return Ok((tip, copies));
        };
        let whole = self.merged_tree(repo, git, &last.id).await?;
        if whole != tree {
            let messages: Vec<_> = rest.iter().map(|commit| commit.message.trim_end()).collect();
            let (git, message) = (first.as_author(git), messages.join("\n\n") + "\n");
            tip = commit_tree(&git, &whole, &[&tip], &message).await?;
            copies.extend(rest.iter().map(|commit| (commit.id.clone(), tip.clone())));
        }
        Ok((tip, copies))
    }

    /// Whether the user has landed `commit` with `git cherry-pick -x`, and so resolved its conflict.
    async fn was_picked(&self, git: &Git, commit: &SourceCommit) -> Result<bool> {
        let note = format!("--grep=cherry picked from commit {}", commit.id);
        let args = ["rev-list", "-1", &note, &self.pending.onto, "--not", &commit.id, "--"];
        Ok(!git.run(&args).await?.is_empty())
    }

    /// The merge of `tip` with the target, without the changes of the commits that are left out.
    async fn merged_tree(&self, repo: &Repo, git: &Git, tip: &str) -> Result<String> {
        let onto = self.pending.onto.as_str();
        if self.pending.left_out.is_empty() {
            return merge_tree(repo, git, onto, tip).await;
        }
        // A child of those commits that has the target's files looks to git as if it reverted them.
        let parents: Vec<_> = [onto].into_iter().chain(self.boundary()).collect();
        let stand_in = commit_snapshot(git, &format!("{onto}^{{tree}}"), &parents).await?;
        merge_tree(repo, git, &stand_in, tip).await
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_message_is_read_back(message in "[aé \n]{0,12}", name in "[aé ]{0,5}") {
            let commit = SourceCommit::parse(&format!("c\np q\nt\n{name}\n\n1 +0000\n{message}")).unwrap();
            prop_assert_eq!(commit.parents, ["p", "q"]);
            prop_assert_eq!((commit.author, commit.message), ([name, "".into(), "1 +0000".into()], message));
        }
    }
}
