//! The read-only queries of [`Git`]: refs, reflogs, commits and ignore rules.
//!
//! Those that every run makes many times try libgit2, which saves spawning git. Each also has a
//! `git` form, since libgit2 can't open reftable, SHA-256 and some partial clones, for example.

use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;
use git2::{ErrorCode, Oid, Repository, RepositoryOpenFlags as Flags, Sort};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::Git;
use crate::git::names::is_object_id;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// `None` when detached.
    pub branch: Option<String>,
    pub commit: String,
}

impl Head {
    pub fn name(&self) -> &str {
        self.branch.as_deref().unwrap_or("HEAD")
    }
}

impl Git {
    /// The branch that HEAD names, even if it has no commit yet.
    pub(crate) async fn current_branch(&self) -> Result<Option<String>> {
        let quick = libgit2(self, |repo| {
            let head = repo.find_reference("HEAD")?;
            Ok(head.symbolic_target_bytes().map(|name| name.to_str_lossy().into_owned()))
        });
        let reference = match quick.await {
            Some(reference) => reference,
            None => self.run_optional(&["symbolic-ref", "--quiet", "HEAD"]).await?,
        };
        Ok(reference.and_then(|name| name.strip_prefix("refs/heads/").map(str::to_owned)))
    }

    pub(crate) async fn is_on_branch(&self, branch: &str) -> Result<bool> {
        Ok(self.current_branch().await?.as_deref() == Some(branch))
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

    pub async fn is_unborn(&self) -> Result<bool> {
        Ok(self.rev_parse("HEAD").await?.is_none())
    }

    /// The tip of a local branch, never of a tag with the same name.
    pub async fn tip(&self, branch: &str) -> Result<Option<String>> {
        self.resolve(&format!("refs/heads/{branch}")).await
    }

    pub(crate) async fn resolve(&self, full_name: &str) -> Result<Option<String>> {
        let name = full_name.to_owned();
        let quick = libgit2(self, move |repo| match repo.refname_to_id(&name) {
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            found => Ok(Some(found?.to_string())),
        });
        match quick.await {
            Some(commit) => Ok(commit),
            None => self.rev_parse(full_name).await,
        }
    }

    /// The object that any revision expression names.
    pub(crate) async fn rev_parse(&self, revision: &str) -> Result<Option<String>> {
        self.run_optional(&["rev-parse", "--quiet", "--verify", "--end-of-options", revision]).await
    }

    pub(crate) async fn has_commit(&self, commit: &str) -> Result<bool> {
        Ok(self.rev_parse(&format!("{commit}^{{commit}}")).await?.is_some())
    }

    pub(crate) async fn tree_of(&self, commit: &str) -> Result<String> {
        self.run(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).await
    }

    pub async fn subject(&self, commit: &str) -> Result<String> {
        let format = ["log", "-1", "--no-show-signature", "--format=%s", "--end-of-options"];
        self.run(&[&format[..], &[commit, "--"]].concat()).await
    }

    /// The commits that `tip` reaches and none of `known` does, oldest first.
    pub async fn commits(&self, tip: &str, known: &[&str]) -> Result<Vec<String>> {
        let start = Oid::from_str(tip);
        let hidden: Vec<_> = known.iter().map(|id| Oid::from_str(id)).collect();
        let quick = libgit2(self, move |repo| {
            let mut walk = repo.revwalk()?;
            walk.set_sorting(Sort::TOPOLOGICAL | Sort::TIME | Sort::REVERSE)?;
            walk.push(start?)?;
            hidden.into_iter().try_for_each(|id| walk.hide(id?))?;
            walk.map(|id| Ok(id?.to_string())).collect()
        });
        if let Some(commits) = quick.await {
            return Ok(commits);
        }
        // A known commit may have been dropped and pruned.
        let list = ["rev-list", "--date-order", "--reverse", tip, "--ignore-missing", "--not"];
        Ok(self.run(&[&list[..], known, &["--"]].concat()).await?.lines().map(Into::into).collect())
    }

    /// Whether `commit` is `tip` or one of its ancestors.
    pub async fn contains(&self, tip: &str, commit: &str) -> Result<bool> {
        if tip == commit {
            return Ok(true);
        }
        let ids = (Oid::from_str(tip), Oid::from_str(commit));
        let quick = libgit2(self, move |repo| repo.graph_descendant_of(ids.0?, ids.1?));
        if let Some(answer) = quick.await {
            return Ok(answer);
        }
        Ok(self.run_optional(&["merge-base", "--is-ancestor", commit, tip]).await?.is_some())
    }

    pub async fn merge_base(&self, one: &str, other: &str) -> Result<Option<String>> {
        self.run_optional(&["merge-base", "--end-of-options", one, other]).await
    }

    /// Whether any branch, remote-tracking branch or tag reaches `commit`.
    pub(crate) async fn is_on_a_ref(&self, commit: &str) -> Result<bool> {
        let list =
            ["for-each-ref", "--contains", commit, "refs/heads", "refs/remotes", "refs/tags"];
        Ok(!self.run(&list).await?.is_empty())
    }

    /// Whether a local branch other than `except` reaches `commit`. Sandcastle's own branches don't
    /// count, since they may be about to be deleted too.
    pub async fn is_on_user_branch(&self, commit: &str, except: Option<&str>) -> Result<bool> {
        let list = ["for-each-ref", "--format=%(refname:lstrip=2)", "--contains", commit];
        let branches = self.run(&[&list[..], &["refs/heads"]].concat()).await?;
        Ok(branches.lines().any(|name| !name.starts_with("sandcastle/") && Some(name) != except))
    }

    /// Like `Checkout::unfinished_operation`, plus the two markers that reftable stores as refs.
    pub async fn unfinished_operation(&self) -> Result<Option<&'static str>> {
        for (marker, name) in [("CHERRY_PICK_HEAD", "cherry-pick"), ("REVERT_HEAD", "revert")] {
            if self.resolve(marker).await?.is_some() {
                return Ok(self.checkout.unfinished_operation().or(Some(name)));
            }
        }
        Ok(self.checkout.unfinished_operation())
    }

    pub async fn ignores(&self, path: &Path) -> Result<bool> {
        let args = ["check-ignore", "--quiet", "--", &path.to_string_lossy()];
        Ok(self.run_optional(&args).await?.is_some())
    }

    /// Whether a folder at `path` would be ignored. It need not exist.
    pub async fn ignores_folder(&self, path: &str) -> Result<bool> {
        let args = ["check-ignore", "--quiet", "--no-index", "--", &format!("./{path}/")];
        Ok(self.run_optional(&args).await?.is_some())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReflogEntry {
    /// The ref's new value.
    pub commit: String,
    /// In seconds since 1970.
    pub time: i64,
    pub message: String,
}

impl ReflogEntry {
    /// Reads `<commit> <ref>@{<time>} <message>`.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(3, ' ');
        let (commit, selector) = (fields.next()?, fields.next()?);
        let time = selector.rsplit_once("@{")?.1.strip_suffix('}')?.parse().ok()?;
        Some(Self { commit: commit.into(), time, message: fields.next().unwrap_or("").into() })
    }

    /// The commit of the detached HEAD that this entry left, if it left one.
    pub fn left_commit(&self) -> Option<&str> {
        let (from, _) = self.message.strip_prefix("checkout: moving from ")?.split_once(' ')?;
        Some(from).filter(|from| is_object_id(from))
    }

    /// Whether the ref moved to an existing commit, rather than to one that was just made.
    pub fn is_jump(&self) -> bool {
        let (command, detail) = self.message.split_once(": ").unwrap_or((&self.message, ""));
        ["", "reset", "checkout", "branch"].contains(&command)
            || ["(start)", "(finish)", "(abort)"].iter().any(|step| command.ends_with(step))
            || (!command.starts_with("commit") && detail.eq_ignore_ascii_case("fast-forward"))
    }
}

/// The reflog of `reference`, newest first. Empty if the repository keeps none.
pub async fn reflog(git: &Git, reference: &str) -> Result<Vec<ReflogEntry>> {
    let name = reference.to_owned();
    let quick = libgit2(git, move |repo| {
        let entry = |it: git2::ReflogEntry<'_>| ReflogEntry {
            commit: it.id_new().to_string(),
            time: it.committer().when().seconds(),
            message: it.message_bytes().unwrap_or_default().to_str_lossy().into(),
        };
        // libgit2 would create a missing reflog.
        if !repo.reference_has_log(&name)? {
            return Ok(Vec::new());
        }
        Ok(repo.reflog(&name)?.iter().map(entry).collect())
    });
    if let Some(entries) = quick.await {
        return Ok(entries);
    }
    let format = ["--no-show-signature", "--date=unix", "--format=%H %gd %gs"];
    let log = [&["log", "--walk-reflogs"], &format[..], &[reference, "--"]].concat();
    Ok(git.run(&log).await?.lines().filter_map(ReflogEntry::parse).collect())
}

/// `None` if libgit2 can't answer, and git must be asked.
pub(in crate::git) async fn libgit2<T: Send + 'static>(
    git: &Git,
    query: impl FnOnce(&Repository) -> Result<T, git2::Error> + Send + 'static,
) -> Option<T> {
    let unsupported = ["extensions.refstorage", "extensions.objectformat"];
    if unsupported.iter().any(|key| git.config.get(key).is_some()) {
        return None;
    }
    let (git_dir, cache) = (git.checkout.git_dir.clone(), Arc::clone(&git.libgit2));
    let flags = Flags::NO_SEARCH | Flags::NO_DOTGIT | Flags::BARE;
    let run = move || match &mut *cache.lock() {
        Some(repo) => query(repo),
        unopened => query(unopened.insert(Repository::open_ext(git_dir, flags, None::<&str>)?)),
    };
    tokio::task::spawn_blocking(run).await.ok()?.ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::Scratch;
    use crate::testing::seeded;

    #[tokio::test]
    async fn the_libgit2_cache_follows_refs_and_objects_as_they_are_repacked() {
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

    #[test]
    fn making_a_commit_is_told_from_going_to_one() {
        let is_jump = |message: &str| {
            ReflogEntry::parse(&format!("a HEAD@{{1}} {message}")).unwrap().is_jump()
        };
        for message in [
            "",
            "reset: moving to main",
            "merge main: Fast-forward",
            "pull --rebase (start): checkout main",
        ] {
            assert!(is_jump(message), "{message}");
        }
        for message in [
            "commit: Fast-forward",
            "commit (amend): a",
            "rebase (pick): a",
            "merge main: Merge made by the 'ort' strategy.",
        ] {
            assert!(!is_jump(message), "{message}");
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_message_is_read_back(message in "[a @{}1:]{0,12}", time in 0..i64::MAX) {
            let parsed = ReflogEntry::parse(&format!("abc a@b@{{{time}}} {message}"));
            prop_assert_eq!(parsed, Some(ReflogEntry { commit: "abc".into(), time, message }));
        }
    }
}
