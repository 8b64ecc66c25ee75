//! Commits and their diffs, for showing to the user. No diff driver of the repository's is run.

use serde::Serialize;

use crate::error::{Error, Result};
use crate::git::Git;
use crate::git::names::is_object_id;
use crate::process::lossy_text;

/// Against the first parent, with renames found.
const DIFF: [&str; 8] = [
    "diff-tree",
    "-r",
    "-M",
    "--root",
    "--no-commit-id",
    "--diff-merges=first-parent",
    "--no-ext-diff",
    "--no-textconv",
];

#[derive(Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct CommitInfo {
    pub sha: String,
    pub subject: String,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct FileChange {
    pub path: String,
    /// Set for a rename.
    pub old_path: Option<String>,
    /// Both are absent for a file that is binary, or larger than 1 MiB.
    pub added: Option<u64>,
    pub deleted: Option<u64>,
}

impl Git {
    /// Those of `commits` that the repository still has, in the same order.
    pub async fn describe_commits(&self, commits: &[&str]) -> Result<Vec<CommitInfo>> {
        let ids = String::from_iter(
            commits.iter().filter(|it| is_object_id(it)).flat_map(|it| [it, "\n"]),
        );
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let list = ["rev-list", "--ignore-missing", "--no-walk=unsorted", "--format=%s", "--stdin"];
        let listing = lossy_text(self.run_with_stdin(&list, ids.into()).await?);
        let mut described: Vec<CommitInfo> = Vec::new();
        // A commit with an empty subject has no second line.
        for line in listing.lines() {
            match (
                line.strip_prefix("commit ").filter(|it| commits.contains(it)),
                described.last_mut(),
            ) {
                (Some(sha), _) => {
                    described.push(CommitInfo { sha: sha.into(), subject: String::new() })
                }
                (None, Some(last)) => last.subject = line.into(),
                (None, None) => {}
            }
        }
        Ok(described)
    }

    pub async fn changed_files(&self, commit: &str) -> Result<Vec<FileChange>> {
        Ok(parse_numstat(&self.diff(commit, &["--numstat", "-z"], &[]).await?))
    }

    /// The unified diff of one file. `paths` has its old path too, if it was renamed.
    pub async fn file_diff(&self, commit: &str, paths: &[&str]) -> Result<String> {
        self.diff(commit, &["--patch"], paths).await
    }

    async fn diff(&self, commit: &str, format: &[&str], paths: &[&str]) -> Result<String> {
        if !is_object_id(commit) || !self.has_commit(commit).await? {
            return Err(Error::plain("The repository does not have that commit, or no longer."));
        }
        let git = self.with_config(&[("core.bigFileThreshold", "1m")]);
        let args = [&["--literal-pathspecs"], &DIFF[..], format, &[commit]].concat();
        git.run_on_paths(&args, paths).await.map(lossy_text)
    }
}

/// Reads `--numstat -z`, in which a rename has an empty path, and then its two paths.
fn parse_numstat(listing: &str) -> Vec<FileChange> {
    let mut fields = listing.split('\0');
    let next = || {
        let mut counts = fields.next()?.splitn(3, '\t');
        let (added, deleted) = (counts.next()?.parse().ok(), counts.next()?.parse().ok());
        let (old_path, path) = match counts.next()? {
            "" => (Some(fields.next()?.into()), fields.next()?),
            path => (None, path),
        };
        Some(FileChange { path: path.into(), old_path, added, deleted })
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn any_path_is_read_back(old in "[a1\t\n -]{1,6}", new in "[a1\t\n -]{1,6}") {
            let listing = format!("-\t-\t{old}\x003\t4\t\0{old}\0{new}\0");
            let binary = FileChange { path: old.clone(), old_path: None, added: None, deleted: None };
            let renamed = FileChange { path: new, old_path: Some(old), added: Some(3), deleted: Some(4) };
            prop_assert_eq!(parse_numstat(&listing), [binary, renamed]);
        }
    }
}
