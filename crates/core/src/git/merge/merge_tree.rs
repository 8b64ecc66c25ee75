//! Working out a merge of two commits. No ref moves, and no checkout changes.

use super::program::checked;
use super::{Checkout, Git, Repo};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// The cause of an error, when a merge conflicts.
#[derive(Debug, thiserror::Error)]
#[error("{lines}")]
pub struct MergeConflict {
    /// Git's line for each conflict.
    pub lines: String,
    /// The commit that the work was merged with.
    pub merged_with: String,
}

impl MergeConflict {
    pub fn of(error: &Error) -> Option<&Self> {
        error.cause.as_ref()?.downcast_ref()
    }
}

impl Git {
    pub(super) fn signs_commits(&self) -> bool {
        self.config.flag("commit.gpgsign") == Some(true)
    }

    /// Makes a commit as the user.
    pub(super) async fn commit_tree(
        &self,
        tree: &str,
        parents: &[&str],
        message: &str,
        is_signed: bool,
    ) -> Result<String> {
        let mut args = vec!["commit-tree", tree];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        let git = self.with_settings(&[("i18n.commitencoding", "UTF-8")]);
        if is_signed {
            git.run_interactive(&[&args[..], &["-S"]].concat(), Some(message.into())).await
        } else {
            checked(git.raw(&args, Some(message.into())).await?.text())
        }
    }
}

/// Makes a merge commit.
pub(super) async fn commit(
    repo: &Repo,
    git: &Git,
    ours: &str,
    theirs: &str,
    message: &str,
) -> Result<String> {
    let tree = tree(repo, git, ours, theirs).await?;
    git.commit_tree(&tree, &[ours, theirs], &format!("{message}\n"), git.signs_commits()).await
}

/// The tree `onto`, with the changes from `base` to its descendant `commit`, as in a cherry-pick.
pub(super) async fn cherry_pick_tree(
    repo: &Repo,
    git: &Git,
    onto: &str,
    base: &str,
    commit: &str,
) -> Result<String> {
    // Before 2.40, git can't be told a merge's base, so `onto` is made a child of it.
    tree(repo, git, &git.snapshot(onto, &[base]).await?, commit).await
}

pub(super) async fn tree(repo: &Repo, git: &Git, ours: &str, theirs: &str) -> Result<String> {
    match merge_in_memory(git, ours, theirs).await? {
        Some(tree) => Ok(tree),
        None => merge_on_disk(repo, git, ours, theirs).await,
    }
}

/// The merged tree, or `None` if git is older than 2.38 and can't do this.
async fn merge_in_memory(git: &Git, ours: &str, theirs: &str) -> Result<Option<String>> {
    let output = git.output(&["merge-tree", "--write-tree", "--name-only", ours, theirs]).await?;
    match output.exit_code {
        129 => Ok(None),
        1 if !output.stdout.is_empty() => Err(conflicts(&output.stdout, ours)),
        _ => checked(output).map(Some),
    }
}

/// The merged tree, by way of a scratch worktree.
async fn merge_on_disk(repo: &Repo, git: &Git, ours: &str, theirs: &str) -> Result<String> {
    let _list = repo.lock_worktree_list(git.cancel()).await?;
    let root =
        repo.sandcastle_dir("worktrees")?.join(format!(".merge-{}", uuid::Uuid::new_v4().simple()));
    let path = root.to_string_lossy();
    git.run(&["worktree", "add", "--quiet", "--no-checkout", "--detach", "--", &path, ours])
        .await?;
    let tree = async {
        let scratch = repo.git_in(&Checkout::linked(&root, &git.checkout.common_dir)?).await?;
        let scratch = scratch.with_cancel(git.cancel());
        scratch.run(&["reset", "--quiet", "--hard"]).await?;
        let output = scratch.output(&["merge", "--no-ff", "--no-commit", theirs]).await?;
        if output.exit_code == 1 {
            return Err(conflicts(&output.stdout, ours));
        }
        checked(output)?;
        scratch.run(&["write-tree"]).await
    };
    let tree = tree.await;
    git.with_cancel(&Cancel::new()).run(&["worktree", "remove", "--force", &path]).await.and(tree)
}

fn conflicts(stdout: &str, ours: &str) -> Error {
    let lines: Vec<_> = stdout.lines().filter(|line| line.starts_with("CONFLICT")).collect();
    let lines = lines.join("\n");
    Error::plain(format!("the branches conflict\n{lines}"))
        .caused_by(MergeConflict { lines, merged_with: ours.into() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    const DIVERGE: &str = "git switch -qc side && echo s > side && echo s > $1 && git add . && git commit -qm s \
        && git switch -q main && echo m > main && git add . && git commit -qm m";

    async fn both_ways(second_file: &str) -> [Result<String>; 2] {
        let scratch = Scratch::new("");
        scratch.sh(&format!("set -- {second_file}; {DIVERGE}"));
        let repo = scratch.open().await;
        let git = repo.git().await.unwrap();
        let in_memory = merge_in_memory(&git, "main", "side").await.map(Option::unwrap);
        let on_disk = merge_on_disk(&repo, &git, "main", "side").await;
        assert_eq!(scratch.sh("git status --porcelain; git worktree list | wc -l").trim(), "1");
        [in_memory, on_disk]
    }

    #[tokio::test]
    async fn the_merge_for_old_git_gives_the_same_tree_and_the_same_conflicts() {
        let [in_memory, on_disk] = both_ways("other").await;
        assert_eq!(in_memory.unwrap(), on_disk.unwrap());
        for conflict in both_ways("main").await {
            assert!(conflict.unwrap_err().message.ends_with("Merge conflict in main"));
        }
    }
}
