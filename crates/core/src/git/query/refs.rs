//! Reading refs and commits.
//!
//! libgit2 answers without starting a process. Whenever it can't, as with reftable or SHA-256,
//! git itself is asked.

use std::sync::Arc;

use git2::{ErrorCode, Oid, Repository, RepositoryOpenFlags, Sort};
use parking_lot::Mutex;

use super::Git;
use crate::error::{Error, Result};

/// libgit2's handle, opened for the first question. It remembers the commits that it has read.
pub(super) type Git2Cache = Mutex<Option<Repository>>;

#[derive(Debug, Clone, PartialEq)]
pub struct Head {
    /// `None` when detached.
    pub branch: Option<String>,
    pub commit: String,
}

impl Head {
    /// The branch's name, or `HEAD`.
    pub fn name(&self) -> &str {
        self.branch.as_deref().unwrap_or("HEAD")
    }
}

impl Git {
    /// The branch that HEAD names, even if that has no commit yet.
    pub(super) async fn current_branch(&self) -> Result<Option<String>> {
        let quick = self.with_libgit2(|repo| {
            let reference = repo.find_reference("HEAD")?;
            Ok(reference
                .symbolic_target_bytes()
                .map(|name| String::from_utf8_lossy(name).into_owned()))
        });
        let reference = match quick.await {
            Some(reference) => reference,
            None => self.run_optional(&["symbolic-ref", "--quiet", "HEAD"]).await?,
        };
        Ok(reference.and_then(|name| name.strip_prefix("refs/heads/").map(str::to_owned)))
    }

    pub async fn head(&self) -> Result<Head> {
        let branch = self.current_branch().await?;
        let commit = match &branch {
            Some(branch) => self.tip(branch).await?,
            None => self.resolve("HEAD").await?,
        };
        let commit = commit.ok_or_else(|| {
            Error::worktree(format!(
                "{} has no commits yet, so HEAD is an unknown revision. \
                 Make one first: git commit --allow-empty -m \"Initial commit\"",
                self.checkout.root.display()
            ))
        })?;
        Ok(Head { branch, commit })
    }

    /// The tip of a local branch, never of a tag with the same name.
    pub async fn tip(&self, branch: &str) -> Result<Option<String>> {
        self.resolve(&format!("refs/heads/{branch}")).await
    }

    pub(super) async fn resolve(&self, full_name: &str) -> Result<Option<String>> {
        let name = full_name.to_owned();
        let quick = self.with_libgit2(move |repo| match repo.refname_to_id(&name) {
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            found => Ok(Some(found?.to_string())),
        });
        match quick.await {
            Some(commit) => Ok(commit),
            None => self.rev_parse(full_name).await,
        }
    }

    /// The object that any `revision` names. This always asks git.
    pub(super) async fn rev_parse(&self, revision: &str) -> Result<Option<String>> {
        self.run_optional(&["rev-parse", "--quiet", "--verify", "--end-of-options", revision]).await
    }

    pub(super) async fn tree_of(&self, commit: &str) -> Result<String> {
        self.run(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).await
    }

    pub async fn subject(&self, commit: &str) -> Result<String> {
        let format = ["log", "-1", "--no-show-signature", "--format=%s", "--end-of-options"];
        self.run(&[&format[..], &[commit, "--"]].concat()).await
    }

    /// Commits that `tip` reaches and none of `known` does, oldest first.
    pub async fn commits(&self, tip: &str, known: &[&str]) -> Result<Vec<String>> {
        let ids: Vec<_> = [tip].iter().chain(known).map(|id| Oid::from_str(id)).collect();
        let quick = self.with_libgit2(move |repo| {
            let mut walk = repo.revwalk()?;
            walk.set_sorting(Sort::TOPOLOGICAL | Sort::TIME | Sort::REVERSE)?;
            for (at, id) in ids.into_iter().enumerate() {
                if at == 0 { walk.push(id?)? } else { walk.hide(id?)? }
            }
            walk.map(|id| Ok(id?.to_string())).collect()
        });
        if let Some(commits) = quick.await {
            return Ok(commits);
        }
        // A known commit may have been dropped and pruned.
        let list = ["rev-list", "--date-order", "--reverse", tip, "--ignore-missing", "--not"];
        let args = [&list[..], known, &["--"]].concat();
        Ok(self.run(&args).await?.lines().map(str::to_owned).collect())
    }

    /// Whether `commit` is `tip` or one of its ancestors.
    pub async fn contains(&self, tip: &str, commit: &str) -> Result<bool> {
        if tip == commit {
            return Ok(true);
        }
        let ids = (Oid::from_str(tip), Oid::from_str(commit));
        match self.with_libgit2(move |repo| repo.graph_descendant_of(ids.0?, ids.1?)).await {
            Some(answer) => Ok(answer),
            None => Ok(self
                .run_optional(&["merge-base", "--is-ancestor", commit, tip])
                .await?
                .is_some()),
        }
    }

    /// The full names of the refs under `patterns` that reach `commit`.
    pub(super) async fn refs_containing(
        &self,
        commit: &str,
        patterns: &[&str],
    ) -> Result<Vec<String>> {
        let args =
            [&["for-each-ref", "--format=%(refname)", "--contains", commit], patterns].concat();
        Ok(self.run(&args).await?.lines().map(str::to_owned).collect())
    }

    pub(super) async fn text_of(&self, blob: &str) -> Result<String> {
        let id = Oid::from_str(blob);
        let quick = self.with_libgit2(move |repo| {
            Ok(String::from_utf8_lossy(repo.find_blob(id?)?.content()).into_owned())
        });
        match quick.await {
            Some(text) => Ok(text),
            None => self.run(&["cat-file", "blob", blob]).await,
        }
    }

    pub(super) async fn with_libgit2<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Repository) -> Result<T, git2::Error> + Send + 'static,
    ) -> Option<T> {
        if ["extensions.refstorage", "extensions.objectformat"]
            .iter()
            .any(|key| self.config.get(key).is_some())
        {
            return None;
        }
        let (git_dir, with_libgit2) = (self.checkout.git_dir.clone(), Arc::clone(&self.libgit2));
        let flags = RepositoryOpenFlags::NO_SEARCH
            | RepositoryOpenFlags::NO_DOTGIT
            | RepositoryOpenFlags::BARE;
        let ask = move || match &mut *with_libgit2.lock() {
            Some(repo) => query(repo),
            unopened => query(unopened.insert(Repository::open_ext(git_dir, flags, None::<&str>)?)),
        };
        tokio::task::spawn_blocking(ask).await.ok()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Scratch;

    #[tokio::test]
    async fn one_handle_follows_refs_and_objects_as_they_are_repacked() {
        let scratch = Scratch::new("");
        let git = scratch.open().await.git().await.unwrap();
        let mut before = git.head().await.unwrap().commit;
        for tidy in ["git gc -q --prune=now", "git pack-refs --all", ":", "git gc -q --prune=now"] {
            let id = scratch
                .sh(&format!("git commit -qm next --allow-empty && {tidy} && git rev-parse HEAD"));
            let tip = git.head().await.unwrap().commit;
            assert_eq!(tip, id.trim());
            assert_eq!(git.commits(&tip, &[&before]).await.unwrap(), [id.trim()]);
            before = tip;
        }
        scratch.sh("git switch -q --detach && git branch -qD main");
        assert_eq!(git.tip("main").await.unwrap(), None);
    }
}
