//! Choosing the part of the history that a sandbox is sent.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::error::{AtPath, Result};
use crate::git::Git;

/// How many commits a recent history has from before its branches parted.
const DEPTH: usize = 100;

/// They go on git's command line.
const MAX_TAGS: usize = 200;

/// Commits, by the full names of their refs.
pub type RefMap = BTreeMap<String, String>;

impl Git {
    /// The branches, and the tags of commits, each with its commit.
    pub(super) async fn commit_refs(&self) -> Result<RefMap> {
        // The starred fields are those of what an annotated tag points to.
        let format =
            "--format=%(refname) %(*objecttype) %(*objectname) %(objecttype) %(objectname)";
        let listed = self.run(&["for-each-ref", format, "refs/heads", "refs/tags"]).await?;
        let commit = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "commit", id, ..] => Some((name.into(), id.into())),
            _ => None,
        };
        Ok(listed.lines().filter_map(commit).collect())
    }

    /// The newest tags that HEAD reaches, one per line, for `git describe` to find.
    pub(super) async fn recent_tags(&self) -> Result<String> {
        let count = format!("--count={MAX_TAGS}");
        let list = ["for-each-ref", "--format=%(refname)", "--merged=HEAD", "--sort=-creatordate"];
        self.run(&[&list[..], &[&count, "refs/tags"]].concat()).await
    }

    /// The commits at which the recent history of HEAD and `other` stops, one per line.
    pub(super) async fn recent_boundary(&self, other: &str) -> Result<String> {
        let base = self.run_optional(&["merge-base", "HEAD", other]).await?;
        let floor = format!("{}~{DEPTH}", base.as_deref().unwrap_or("HEAD"));
        let Some(floor) = self.rev_parse(&floor).await? else {
            return Ok(String::new());
        };
        let walk = ["rev-list", "--boundary", "HEAD", other, "--not", &floor, "--"];
        let walked = self.run(&walk).await?;
        Ok(walked
            .lines()
            .filter_map(|line| Some(format!("{}\n", line.strip_prefix('-')?)))
            .collect())
    }

    /// The commits just past `boundary`, if it hides history that any of `tips` shares with HEAD.
    pub(super) async fn hidden_from(
        &self,
        tips: &[&str],
        boundary: &str,
        bundle: &Path,
    ) -> Result<String> {
        if boundary.is_empty() {
            return Ok(String::new());
        }
        let count = [&["rev-list", "--count"], tips, &["^HEAD", "--"]].concat();
        if self.run(&count).await? == self.cut_at(boundary, bundle)?.run(&count).await? {
            return Ok(String::new());
        }
        let parents: Vec<_> = boundary.lines().map(|commit| format!("{commit}^@")).collect();
        let parents: Vec<_> = parents.iter().map(String::as_str).collect();
        self.run(&[&["rev-parse"], &parents[..]].concat()).await
    }

    /// The commits at which this clone's own history stops, one per line.
    pub(super) fn own_boundary(&self) -> String {
        fs::read_to_string(self.checkout.common_dir.join("shallow")).unwrap_or_default()
    }

    /// Git that sees the history end at `boundary`, as a sandbox does, and so assumes nothing older.
    /// It needs a file, which goes beside `bundle`.
    pub(super) fn cut_at(&self, boundary: &str, bundle: &Path) -> Result<Self> {
        if boundary.is_empty() {
            return Ok(self.clone());
        }
        let file = bundle.with_extension("shallow");
        fs::write(&file, boundary).at("write", &file)?;
        Ok(self.with_file("GIT_SHALLOW_FILE", &file))
    }
}
