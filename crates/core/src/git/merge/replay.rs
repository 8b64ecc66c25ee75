//! Copying commits onto another, as a rebase does. No ref moves, and no checkout changes.

use std::collections::{BTreeSet, HashSet};

use super::combine::{self, MergeConflict};
use super::git::records;
use super::target::{FastForward, PendingCommits};
use super::{Git, Repo};
use crate::error::{Error, Result};

/// What a copy keeps of a commit.
#[derive(Debug, PartialEq)]
struct SourceCommit {
    id: String,
    parents: Vec<String>,
    tree: String,
    /// The name, the address and the date.
    author: [String; 3],
    message: String,
}

/// `git log` prints this for each commit, and [`SourceCommit::parse`] reads it.
const FORMAT: &str = "--format=%H%n%P%n%T%n%an%n%ae%n%ad%n%B";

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
        let options =
            ["--no-walk=unsorted", "--no-show-signature", "--encoding=UTF-8", "--date=raw"];
        let log = [&["log", "-z", "--stdin", FORMAT], &options[..]].concat();
        let listing = git.run_with_stdin(&log, ids.join("\n").into()).await?;
        let commits = records(&listing).map(|it| Self::parse(&String::from_utf8_lossy(it)));
        commits.collect::<Option<_>>().ok_or_else(|| Error::plain("a commit could not be read"))
    }
}

pub(super) struct Replay<'a> {
    commits: Vec<SourceCommit>,
    /// Ancestors of the commits whose changes are not to come along.
    left_out: &'a HashSet<String>,
    onto: &'a str,
    is_signed: bool,
}

/// A commit, and the copy that stands for it.
pub type ReplayedCommits = Vec<(String, String)>;

impl PendingCommits {
    /// How to land these, if a merge would bring back dropped commits or break `merge.ff=only`.
    pub async fn replay(&self, git: &Git) -> Result<Option<Replay<'_>>> {
        let Self { tip, onto, own, left_out, target } = self;
        let is_linear = FastForward::of(git, target) == FastForward::Only;
        if own.is_empty() || (left_out.is_empty() && !is_linear) {
            return Ok(None);
        }
        let commits = SourceCommit::read(git, own).await?;
        // A merge of another branch is the agent's work, and stays. One of the target only caught up.
        let can_fast_forward = left_out.is_empty()
            && git.contains(tip, onto).await?
            && commits
                .iter()
                .all(|it| it.parents.iter().skip(1).all(|parent| own.contains(parent)));
        let is_signed = git.signs_commits();
        Ok((!can_fast_forward).then_some(Replay { commits, left_out, onto, is_signed }))
    }
}

impl Replay<'_> {
    pub fn unsigned(self) -> Self {
        Self { is_signed: false, ..self }
    }

    pub fn has_merges(&self) -> bool {
        self.commits.iter().any(|commit| commit.parents.len() > 1)
    }

    /// The newest of the commits that are left out.
    pub fn boundary(&self) -> BTreeSet<&str> {
        let parents = self.commits.iter().flat_map(|commit| &commit.parents);
        parents.filter(|parent| self.left_out.contains(*parent)).map(String::as_str).collect()
    }

    /// Returns the new tip. Merges are not copied, nor is a commit whose change `onto` has already.
    pub async fn run(&self, repo: &Repo, git: &Git) -> Result<(String, ReplayedCommits)> {
        let (mut tip, mut copies) = (self.onto.to_owned(), ReplayedCommits::new());
        let mut tree = git.tree_of(&tip).await?;
        let (plain, merges): (Vec<_>, Vec<_>) =
            self.commits.iter().partition(|commit| commit.parents.len() == 1);
        let mut rest = &plain[..];
        while let [commit, later @ ..] = rest {
            let parent = &commit.parents[0];
            if *parent == tip {
                (tip, tree) = (commit.id.clone(), commit.tree.clone());
            } else {
                let picked =
                    match combine::cherry_pick_tree(repo, git, &tree, parent, &commit.id).await {
                        Err(error) if MergeConflict::of(&error).is_some() => {
                            if !self.was_picked(git, commit).await? {
                                break;
                            }
                            tree.clone()
                        }
                        picked => picked?,
                    };
                if picked != tree || git.tree_of(parent).await? == commit.tree {
                    tip = self.copy(git, commit, &picked, &tip, &commit.message).await?;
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
            tip = self.copy(git, first, &whole, &tip, &(messages.join("\n\n") + "\n")).await?;
            copies.extend(rest.iter().map(|commit| (commit.id.clone(), tip.clone())));
        }
        Ok((tip, copies))
    }

    /// A commit by the author of `commit`, with other contents.
    async fn copy(
        &self,
        git: &Git,
        commit: &SourceCommit,
        tree: &str,
        parent: &str,
        message: &str,
    ) -> Result<String> {
        let variables = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"];
        let [name, address, date] = &commit.author;
        let git = variables
            .into_iter()
            .zip([name, address, &format!("@{date}")])
            .fold(git.clone(), |git, (variable, value)| git.with_variable(variable, value));
        git.commit_tree(tree, &[parent], message, self.is_signed).await
    }

    /// Whether the user has landed it with `git cherry-pick -x`, and so resolved its conflict.
    async fn was_picked(&self, git: &Git, SourceCommit { id, .. }: &SourceCommit) -> Result<bool> {
        let note = format!("--grep=cherry picked from commit {id}");
        Ok(!git.run(&["rev-list", "-1", &note, self.onto, "--not", id, "--"]).await?.is_empty())
    }

    /// The merge of `tip` with the target, less the changes of what is left out.
    async fn merged_tree(&self, repo: &Repo, git: &Git, tip: &str) -> Result<String> {
        // To git, a commit with the target's files on top of those commits has reverted them.
        let mut ours = self.onto.to_owned();
        if !self.left_out.is_empty() {
            let parents: Vec<_> = [self.onto].into_iter().chain(self.boundary()).collect();
            ours = git.snapshot(&format!("{ours}^{{tree}}"), &parents).await?;
        }
        combine::tree(repo, git, &ours, tip).await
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
