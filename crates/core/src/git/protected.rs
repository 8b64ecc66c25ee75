//! `verify.protect`: putting the target's version of some paths in a worktree, for a check.

use super::command::records;
use super::query::index::glob_prefix;
use super::{Git, Worktree};
use crate::error::{Error, Result};

/// Refuses a pattern that could match nothing in the repository.
pub fn check_protected_pattern(pattern: &str) -> Result<()> {
    let path = pattern.strip_prefix('!').unwrap_or(pattern);
    if path.is_empty()
        || path.starts_with('/')
        || path.contains('\\')
        || path.split('/').any(|it| it == "..")
    {
        let rule = "must be relative to cwd, with forward slashes and no `..`, such as \"test/**\"";
        return Err(Error::plain(format!("verify.protect has {pattern:?}, but a pattern {rule}")));
    }
    Ok(())
}

pub struct ProtectedPaths<'a> {
    pub worktree: &'a Worktree,
    /// Globs. One that begins with `!` excludes.
    pub patterns: &'a [String],
}

impl ProtectedPaths<'_> {
    /// Changes the worktree's paths from their version in commit `from` to that in `to`, and removes
    /// those which `to` lacks. Returns the paths that differ.
    pub async fn switch(&self, from: &str, to: &str) -> Result<Vec<String>> {
        let git = self.worktree.git().await?;
        let differing = self.differing(&git, [from, to], self.patterns).await?;
        let paths = Vec::from_iter(records(&differing));
        if !paths.is_empty() {
            let source = format!("--source={to}");
            let restore = ["--literal-pathspecs", "restore", &source, "--staged", "--worktree"];
            let args = [&restore[..], &["--pathspec-from-file=-", "--pathspec-file-nul"]].concat();
            git.run_with_stdin(&args, differing.clone()).await?;
        }
        Ok(paths.into_iter().map(|path| String::from_utf8_lossy(path).into()).collect())
    }

    /// The patterns that match no file of `commit`, and so may be misspelt.
    pub async fn unmatched(&self, commit: &str) -> Result<Vec<String>> {
        let (git, mut unmatched) =
            (self.worktree.repo.reader(&self.worktree.checkout)?, Vec::new());
        let empty_tree = git.run(&["hash-object", "-t", "tree", "--stdin"]).await?;
        for pattern in self.patterns.iter().filter(|it| !it.starts_with('!')) {
            if self
                .differing(&git, [&empty_tree, commit], std::slice::from_ref(pattern))
                .await?
                .is_empty()
            {
                unmatched.push(pattern.clone());
            }
        }
        Ok(unmatched)
    }

    async fn differing(
        &self,
        git: &Git,
        [from, to]: [&str; 2],
        patterns: &[String],
    ) -> Result<Vec<u8>> {
        let prefix = glob_prefix(&self.worktree.repo.prefix);
        let pathspec = |pattern: &String| match pattern.strip_prefix('!') {
            Some(excluded) => format!(":(glob,exclude){prefix}{excluded}"),
            None => format!(":(glob){prefix}{pattern}"),
        };
        let diff = ["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to];
        git.run_on_paths(&diff, &Vec::from_iter(patterns.iter().map(pathspec))).await
    }
}
