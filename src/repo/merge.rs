//! Bringing a branch's commits onto the branch that the run started from.
//!
//! The merge is worked out away from the user's files, which then only see a fast-forward. So a
//! conflict or a crash can't leave their checkout mid-merge, and there is nothing to abort.

use std::sync::Arc;
use std::time::Duration;

use super::{Git, Head, Repo, combine};
use crate::cancel::{Cancel, Limit};
use crate::error::{Error, Kind, Result};
use crate::process::shell;

/// An editor's `git status` holds `index.lock` for a moment, and the user may commit meanwhile.
const ATTEMPTS: u32 = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub struct Merge {
    pub source: String,
    pub tip: String,
    /// The user's checkout when the run began.
    pub target: Head,
    /// With this, `tip` already holds that commit of the target, and lands as it is or not at all.
    pub only_onto: Option<String>,
}

impl Merge {
    pub fn new(source: &str, tip: String, target: &Head) -> Self {
        Self { source: source.into(), tip, target: target.clone(), only_onto: None }
    }

    /// The commit that landing on the target's commit `onto` would give. No ref moves.
    pub async fn preview(&self, repo: &Repo, onto: &str) -> Result<String> {
        let merged = async { self.merged_with(repo, &repo.git().await?, onto).await };
        merged.await.map_err(|error| self.failed(repo, error))
    }

    /// Waits its turn, which `cancel` can end; once begun, neither it nor `limit` interrupts git.
    ///
    /// Returns false if the target is no longer at [`Self::only_onto`].
    pub async fn land(&self, repo: &Arc<Repo>, limit: Limit, cancel: &Cancel) -> Result<bool> {
        let turn = repo.locks.exclusive("merge", cancel).await?;
        let (merge, repo_owned) = (self.clone(), Arc::clone(repo));
        let landing = tokio::spawn(async move {
            let _turn = turn;
            merge.land_now(&repo_owned).await
        });
        let Ok(landed) = tokio::time::timeout(limit.duration(), landing).await else {
            let (source_branch, target_branch) = (self.source.clone(), self.target.name().into());
            let kind =
                Kind::MergeToHostTimeout { timeout_ms: limit.ms, source_branch, target_branch };
            let message = format!("{} timed out after {limit}, and may still finish", self.title());
            return Err(self.with_way_out(repo, Error::new(kind, message)));
        };
        landed?.map_err(|error| self.failed(repo, error))
    }

    fn title(&self) -> String {
        format!("Merge of '{}' onto '{}'", self.source, self.target.name())
    }

    fn failed(&self, repo: &Repo, error: Error) -> Error {
        self.with_way_out(repo, error.during(Kind::Sync, format!("{} failed", self.title())))
    }

    fn with_way_out(&self, repo: &Repo, mut error: Error) -> Error {
        let source = &self.source;
        let switch = self
            .target
            .branch
            .iter()
            .map(|target| format!("  git switch {}\n", shell::word(target)));
        error.message += &format!(
            "\n\nThe work is safe on branch '{source}'. To finish, in {}:\n{}  git merge {source}\n  git branch -d {source}",
            repo.dir.display(),
            switch.collect::<String>(),
        );
        error
    }

    async fn land_now(&self, repo: &Repo) -> Result<bool> {
        let git = repo.git().await?;
        let mut attempt = 1;
        loop {
            let ours = self.target_tip(&git).await?;
            if git.contains(&ours, &self.tip).await? {
                return Ok(true);
            }
            let merged = match &self.only_onto {
                Some(checked) if *checked != ours => return Ok(false),
                Some(_) => self.tip.clone(),
                None => self.merged_with(repo, &git, &ours).await?,
            };
            let Err(error) = self.advance(repo, &git, &ours, &merged).await else {
                return Ok(true);
            };
            let may_pass =
                error.message.contains("index.lock") || self.target_tip(&git).await? != ours;
            if !may_pass || attempt == ATTEMPTS {
                return Err(error);
            }
            attempt += 1;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn target_tip(&self, git: &Git) -> Result<String> {
        match &self.target.branch {
            Some(branch) => {
                git.tip(branch).await?.ok_or_else(|| Error::plain("that branch no longer exists"))
            }
            None => Ok(git.head().await?.commit),
        }
    }

    /// A commit that has both `ours` and the source, honouring `merge.ff`.
    async fn merged_with(&self, repo: &Repo, git: &Git, ours: &str) -> Result<String> {
        if git.config.flag("merge.ff") != Some(false) && git.contains(&self.tip, ours).await? {
            return Ok(self.tip.clone());
        }
        if git.config.get("merge.ff") == Some("only") {
            return Err(Error::plain(
                "the branches have diverged, and merge.ff is set to \"only\"",
            ));
        }
        let into =
            self.target.branch.iter().filter(|name| !["main", "master"].contains(&name.as_str()));
        let into: String = into.map(|name| format!(" into {name}")).collect();
        let message = format!("Merge branch '{}'{into}", self.source);
        combine::commit(repo, git, ours, &self.tip, &message).await
    }

    /// Moves the target from `ours` to `merged`, unless that would disturb the user.
    async fn advance(&self, repo: &Repo, git: &Git, ours: &str, merged: &str) -> Result<()> {
        let head = git.head().await?;
        let is_there =
            head.branch.is_some() || git.contains(&head.commit, &self.target.commit).await?;
        if head.branch == self.target.branch && is_there {
            if let Some(operation) = git.checkout.unfinished_operation() {
                return Err(Error::plain(format!(
                    "a {operation} is in progress there; finish it first"
                )));
            }
            return git.fast_forward(merged).await;
        }
        let Some(target) = &self.target.branch else {
            return Err(Error::plain(
                "the checkout has left the detached HEAD that the run started from",
            ));
        };
        let _list = repo.hold_list(&Cancel::new()).await?;
        if let Some(other) =
            git.worktrees().await?.iter().find(|w| w.branch.as_ref() == Some(target))
        {
            return Err(Error::plain(format!(
                "that branch is now checked out at {}",
                other.path.display()
            )));
        }
        if git.is_set_aside(target) {
            return Err(Error::plain(
                "a rebase or bisect of that branch is in progress; finish it first",
            ));
        }
        let (reference, reason) =
            (format!("refs/heads/{target}"), format!("merge {}", self.source));
        git.run(&["update-ref", "-m", &reason, &reference, merged, ours]).await.map(drop)
    }
}

impl Git {
    /// Git keeps staged, modified and ignored files, and refuses if one is in the way.
    pub(super) async fn fast_forward(&self, to: &str) -> Result<()> {
        let before = self.head().await?.commit;
        let merge = ["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--", to];
        let Err(error) = self.run(&merge).await else { return Ok(()) };
        // Git moves the files before the ref, and leaves them moved if the ref is locked.
        if error.message.contains("update_ref failed for ref 'HEAD'")
            && self.head().await?.commit == before
        {
            self.run(&["read-tree", "-m", "-u", to, &before]).await?;
        }
        Err(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::combine::tests::DIVERGE;
    use crate::testing::Scratch;

    #[tokio::test]
    async fn merges_land_whether_libgit2_or_git_reads_the_repository() {
        for format in ["", "--object-format=sha256"] {
            let scratch = Scratch::new(format);
            scratch.sh(&format!("set -- other; {DIVERGE}; echo staged > staged; git add staged"));
            let repo = scratch.open().await;
            let git = repo.git().await.unwrap();
            let (before, tip) =
                (git.head().await.unwrap(), git.tip("side").await.unwrap().unwrap());
            assert_eq!(
                git.commits(&tip, &[&before.commit]).await.unwrap(),
                std::slice::from_ref(&tip)
            );
            let merge = Merge::new("side", tip, &before);
            merge.land(&repo, Limit::seconds(60.0), &Cancel::new()).await.unwrap();
            let after = scratch.sh("git log -1 --format=%s; cat side; git status --porcelain");
            assert_eq!(after, "Merge branch 'side'\ns\nA  staged\n");
        }
    }
}
