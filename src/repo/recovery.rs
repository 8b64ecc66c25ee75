//! The commands with which a user lands by hand what could not land.
//!
//! They must work as printed and lose nothing, so they depend on the state of the user's checkout.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::status::Change;
use super::target::Pending;
use super::{Git, Merge, Repo, Target};
use crate::cancel::{Cancel, Limit};
use crate::error::Result;
use crate::process::shell;

/// What stopped the merge may stop these questions too.
const LIMIT: Limit = Limit::seconds(3.0);

impl Pending {
    /// The arguments of the git command that lands the branch `source`, and whether it is a merge.
    async fn command(&self, git: &Git, source: &str) -> Result<(String, bool)> {
        // Git would prefer a tag of the same name.
        let has_tag = git.resolve(&format!("refs/tags/{source}")).await?.is_some();
        let source = shell::word(&format!("{}{source}", if has_tag { "refs/heads/" } else { "" }));
        let Some(replay) = self.replay(git).await? else {
            return Ok((format!("merge {source}"), true));
        };
        let known: Vec<_> = ["HEAD"].into_iter().chain(replay.boundary()).collect();
        let options = "--no-merges --keep-redundant-commits";
        Ok((format!("cherry-pick {options} {source} --not {}", known.join(" ")), false))
    }
}

impl Target {
    /// The command that lands the branch `source`, for a user who has the target checked out.
    pub async fn merge_command(&self, repo: &Repo, source: &str) -> String {
        let command = async {
            let git = repo.reader(&repo.checkout).ok()?;
            let (tip, onto) = (git.tip(source).await.ok()??, self.tip(repo).await.ok()??);
            let pending = self.pending(repo, None, &tip, &onto).await.ok()?;
            Some(pending.command(&git, source).await.ok()?.0)
        };
        format!("git {}", command.await.unwrap_or_else(|| format!("merge {}", shell::word(source))))
    }
}

impl Merge<'_> {
    /// The end of an error's message.
    pub(super) async fn recovery(&self, cancel: &Cancel) -> String {
        let (repo, source) = (&self.worktree.repo, &self.worktree.branch);
        let safe = format!("\n\nThe work is safe on branch '{source}'.");
        match self.steps(cancel).await {
            Ok(steps) => {
                format!("{safe} To finish, in {}:\n  {}", repo.dir.display(), steps.join("\n  "))
            }
            Err(_) => safe,
        }
    }

    async fn steps(&self, cancel: &Cancel) -> Result<Vec<String>> {
        let (repo, source) = (&self.worktree.repo, &self.worktree.branch);
        let git = repo.git().await?;
        let tip = self.target.tip(repo).await?;
        let branch = self.target.origin.branch.as_ref().filter(|_| tip.is_some());
        let onto = match tip {
            Some(tip) => tip,
            None => git.head().await?.commit,
        };
        let elsewhere = match branch {
            Some(branch) => git.checked_out_at(branch).await?.filter(|it| *it != git.checkout.root),
            None => None,
        };
        let (command, is_merge) = self.pending(&onto).await?.command(&git, source).await?;
        let program =
            elsewhere.as_ref().map_or("git".into(), |path| format!("git -C {}", word(path)));
        // On one line, so that the work goes nowhere if the switch is refused.
        let switch = branch.map(|branch| format!("{program} switch {} && ", shell::word(branch)));
        let mut steps = vec![format!("{}{program} {command}", switch.unwrap_or_default())];

        let look = |cancel| async move {
            let git = git.until(&cancel);
            let stashes = if elsewhere.is_some() {
                Vec::new()
            } else {
                self.stashes(&git, &onto, is_merge).await?
            };
            // Git refuses to delete a branch that a kept worktree is on.
            Ok((
                stashes,
                self.is_shared || !matches!(repo.obstacle(&self.worktree.checkout).await, Ok(None)),
            ))
        };
        let (stashes, is_kept) =
            LIMIT.run(cancel, look).await.ok().flatten().unwrap_or((Vec::new(), true));
        steps.extend((is_merge && !is_kept).then(|| format!("{program} branch -d {source}")));
        if !stashes.is_empty() {
            steps.splice(..0, stashes);
            if let Some(last) = steps.last_mut() {
                *last += "\nYour own changes that are in the way will then be in your stash.";
            }
        }
        Ok(steps)
    }

    /// The commands that put away the user's files that git would refuse to touch or, if they are
    /// ignored, would overwrite.
    async fn stashes(&self, git: &Git, onto: &str, is_merge: bool) -> Result<Vec<String>> {
        // Stashing would wipe out a merge or the like that is half done.
        if git.unfinished_operation().await?.is_some() {
            return Ok(Vec::new());
        }
        let touched = git.differences(&["--merge-base", onto, &self.tip]).await?;
        let touched_paths: HashSet<_> = touched.iter().map(|it| it.path.as_path()).collect();
        let changes = git.status().await?;
        let tracked: Vec<&Change> = changes.iter().filter(|it| it.is_tracked()).collect();
        let is_fast_forward = is_merge
            && git.config.flag("merge.ff") != Some(false)
            && git.contains(&self.tip, onto).await?;
        let has_left = git.current_branch().await? != self.target.origin.branch;
        let blocks = |change: &&Change| {
            has_left
                || touched_paths.contains(&*change.path)
                || (change.is_staged() && !is_fast_forward)
        };
        let mut commands =
            Vec::from_iter(tracked.iter().any(blocks).then(|| "git stash".to_owned()));

        let root = &git.checkout.root;
        let untracked: HashSet<_> =
            changes.iter().filter(|it| !it.is_tracked()).map(|it| it.path.as_path()).collect();
        let in_the_way = |path: &Path| -> Option<PathBuf> {
            // The path itself, or a file where it needs a folder.
            let found = path.ancestors().find(|it| root.join(it).symlink_metadata().is_ok())?;
            let is_untracked = found.ancestors().any(|it| untracked.contains(it))
                || (found == path && untracked.iter().any(|it| it.starts_with(path)));
            (is_untracked && (found == path || !root.join(found).is_dir())).then(|| found.into())
        };
        let mut paths: Vec<_> = touched.iter().filter_map(|it| in_the_way(&it.path)).collect();
        paths.dedup();
        if !paths.is_empty() {
            let paths: Vec<_> = paths.iter().map(|path| word(path)).collect();
            let git = format!("git -C {} --literal-pathspecs", word(root));
            commands.push(format!("{git} stash push --all -- {}", paths.join(" ")));
        }
        Ok(commands)
    }
}

fn word(path: &Path) -> String {
    shell::word(&path.to_string_lossy())
}
