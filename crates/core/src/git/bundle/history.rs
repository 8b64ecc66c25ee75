//! Chooses the part of the history that a sandbox is sent.
//!
//! A boundary is the list of commits at which a shallow history stops, one per line.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::error::{AtPath, Result};
use crate::git::Git;

/// How many commits a recent history has from before its branches diverged.
const DEPTH: usize = 100;

/// Bounded, because the tags go on git's command line.
const MAX_TAGS: usize = 200;

/// Commit ids, by the full names of their refs.
pub type RefMap = BTreeMap<String, String>;

/// The newest tags that HEAD reaches, one per line, so that `git describe` works.
pub async fn recent_tags(git: &Git) -> Result<String> {
    let count = format!("--count={MAX_TAGS}");
    let list = ["for-each-ref", "--format=%(refname)", "--merged=HEAD", "--sort=-creatordate"];
    git.run(&[&list[..], &[&count, "refs/tags"]].concat()).await
}

/// The boundary of the recent history of HEAD and `other`.
pub async fn recent_boundary(git: &Git, other: &str) -> Result<String> {
    let base = git.run_optional(&["merge-base", "HEAD", other]).await?;
    let floor = format!("{}~{DEPTH}", base.as_deref().unwrap_or("HEAD"));
    let Some(floor) = git.rev_parse(&floor).await? else { return Ok(String::new()) };
    let listing =
        git.run(&["rev-list", "--boundary", "HEAD", other, "--not", &floor, "--"]).await?;
    Ok(listing.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix('-')?))).collect())
}

/// The boundary of the user's own clone. Empty unless it is shallow.
pub fn own_boundary(git: &Git) -> String {
    fs::read_to_string(git.checkout.common_dir.join("shallow")).unwrap_or_default()
}

/// The parents of `boundary`, if it hides history that any of `tips` shares with HEAD.
pub async fn needed_parents(
    git: &Git,
    tips: &[&str],
    boundary: &str,
    bundle: &Path,
) -> Result<String> {
    let count = [&["rev-list", "--count"], tips, &["^HEAD", "--"]].concat();
    if boundary.is_empty()
        || git.run(&count).await? == cut_at(git, boundary, bundle)?.run(&count).await?
    {
        return Ok(String::new());
    }
    let mut args = vec!["rev-parse".to_owned()];
    args.extend(boundary.lines().map(|commit| format!("{commit}^@")));
    git.output(&args, None).await?.text()
}

/// Git that sees the history end at `boundary`, as the sandbox does, and so assumes nothing older.
/// The boundary is written to a file beside `bundle`.
pub fn cut_at(git: &Git, boundary: &str, bundle: &Path) -> Result<Git> {
    if boundary.is_empty() {
        return Ok(git.clone());
    }
    let file = bundle.with_extension("shallow");
    fs::write(&file, boundary).at("write", &file)?;
    Ok(git.with_env("GIT_SHALLOW_FILE", &file))
}
