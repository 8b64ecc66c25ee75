//! Computes the merge of two commits. No ref moves, and no checkout changes.

use bstr::ByteSlice;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::git::repo::sandcastle_dir;
use crate::git::staging::commit_snapshot;
use crate::git::{Checkout, Git, Repo};

/// The cause of an [`Error`], when a merge conflicts.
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

/// Commits `tree` under the user's identity, with the message `text`.
pub async fn commit_tree(git: &Git, tree: &str, parents: &[&str], text: &str) -> Result<String> {
    let mut args = vec!["commit-tree", tree];
    args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
    let git = git.with_config(&[("i18n.commitencoding", "UTF-8")]);
    if git.signs_commits {
        git.run_interactive(&[&args[..], &["-S"]].concat(), text.into()).await
    } else {
        git.output(&args, Some(text.into())).await?.text()
    }
}

/// Returns a merge commit of `parents`, ours first.
pub async fn merge(repo: &Repo, git: &Git, parents: [&str; 2], message: &str) -> Result<String> {
    let tree = merge_tree(repo, git, parents[0], parents[1]).await?;
    commit_tree(git, &tree, &parents, &format!("{message}\n")).await
}

/// The tree `onto`, plus the changes from the first commit of `range` to its descendant.
pub async fn cherry_pick(repo: &Repo, git: &Git, onto: &str, range: [&str; 2]) -> Result<String> {
    let [base, commit] = range;
    // Git before 2.40 can't be given a merge base, so `onto` is committed as a child of `base`.
    merge_tree(repo, git, &commit_snapshot(git, onto, &[base]).await?, commit).await
}

pub async fn merge_tree(repo: &Repo, git: &Git, ours: &str, theirs: &str) -> Result<String> {
    match merge_in_memory(git, ours, theirs).await? {
        Some(tree) => Ok(tree),
        None => merge_on_disk(repo, git, ours, theirs).await,
    }
}

/// `None` if git is older than 2.38, and answers `--write-tree` with a usage error.
async fn merge_in_memory(git: &Git, ours: &str, theirs: &str) -> Result<Option<String>> {
    let args = ["merge-tree", "--write-tree", "--name-only", ours, theirs];
    let output = git.output(&args, None).await?;
    match output.code {
        129 => Ok(None),
        1 if !output.stdout.is_empty() => Err(conflict(&output.stdout, ours)),
        _ => output.text().map(Some),
    }
}

/// Merges in a scratch worktree.
async fn merge_on_disk(repo: &Repo, git: &Git, ours: &str, theirs: &str) -> Result<String> {
    let _list = repo.lock_worktree_list(&git.cancel).await?;
    let name = format!(".merge-{}", uuid::Uuid::new_v4().simple());
    let root = sandcastle_dir(&repo.dir, "worktrees")?.join(name);
    let path = root.to_string_lossy();
    let add = ["worktree", "add", "--quiet", "--no-checkout", "--detach", "--", &path, ours];
    git.run(&add).await?;
    let tree = async {
        let scratch = repo.git_in(&Checkout::linked(&root, &git.checkout.common_dir)?).await?;
        let scratch = scratch.with_cancel(&git.cancel);
        scratch.run(&["reset", "--quiet", "--hard"]).await?;
        let output = scratch.output(&["merge", "--no-ff", "--no-commit", theirs], None).await?;
        if output.code == 1 {
            return Err(conflict(&output.stdout, ours));
        }
        output.bytes()?;
        scratch.run(&["write-tree"]).await
    };
    let tree = tree.await;
    git.with_cancel(&Cancel::new()).run(&["worktree", "remove", "--force", &path]).await.and(tree)
}

fn conflict(stdout: &[u8], ours: &str) -> Error {
    let lines = stdout.lines().filter(|line| line.starts_with(b"CONFLICT"));
    let lines = bstr::join("\n", lines).to_str_lossy().into_owned();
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
