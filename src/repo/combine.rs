//! Working out a merge of two commits. No ref moves, and no checkout changes.

use super::program::checked;
use super::{Checkout, Git, Repo};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// The cause of an error, when a merge conflicts: git's line for each conflict.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(pub String);

impl Conflict {
    pub fn behind(error: &Error) -> Option<&Self> {
        error.cause.as_ref()?.downcast_ref()
    }
}

/// Makes a merge commit, signed if `commit.gpgSign` says so.
pub(super) async fn commit(
    repo: &Repo,
    git: &Git,
    ours: &str,
    theirs: &str,
    message: &str,
) -> Result<String> {
    let tree = tree(repo, git, ours, theirs).await?;
    let args = ["commit-tree", &tree, "-p", ours, "-p", theirs, "-m", message];
    if git.config.flag("commit.gpgsign") == Some(true) {
        git.run_attended(&[&args[..], &["-S"]].concat(), None).await
    } else {
        git.run(&args).await
    }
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
        1 if !output.stdout.is_empty() => Err(conflicts(&output.stdout)),
        _ => checked(output).map(Some),
    }
}

/// The merged tree, by way of a scratch worktree.
async fn merge_on_disk(repo: &Repo, git: &Git, ours: &str, theirs: &str) -> Result<String> {
    let _list = repo.hold_list(&Cancel::new()).await?;
    let root =
        repo.own_folder("worktrees")?.join(format!(".merge-{}", uuid::Uuid::new_v4().simple()));
    let path = root.to_string_lossy();
    git.run(&["worktree", "add", "--quiet", "--no-checkout", "--detach", "--", &path, ours])
        .await?;
    let tree = async {
        let scratch = repo.git_in(&Checkout::linked(&root, &git.checkout.common_dir)?).await?;
        scratch.run(&["reset", "--quiet", "--hard"]).await?;
        let output = scratch.output(&["merge", "--no-ff", "--no-commit", theirs]).await?;
        if output.exit_code == 1 {
            return Err(conflicts(&output.stdout));
        }
        checked(output)?;
        scratch.run(&["write-tree"]).await
    };
    let tree = tree.await;
    git.run(&["worktree", "remove", "--force", &path]).await.and(tree)
}

fn conflicts(stdout: &str) -> Error {
    let lines: Vec<_> = stdout.lines().filter(|line| line.starts_with("CONFLICT")).collect();
    let lines = lines.join("\n");
    Error::plain(format!("the branches conflict\n{lines}")).caused_by(Conflict(lines))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::testing::Scratch;

    pub const DIVERGE: &str = "git switch -qc side && echo s > side && echo s > $1 && git add . && git commit -qm s \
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
