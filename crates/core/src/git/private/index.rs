//! An index as its differences from a commit, and the updates that turn one index into another.
//!
//! The sandbox's index file never becomes the host's: git checks a path only when it is added.
//! Paths stay as git quotes them, so any name is ASCII.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::git::Git;
use crate::git::quarantine::lines;
use crate::git::query::index::SUBMODULE_MODE;

/// One path's entries, each `<mode> <object> <stage>`: none if it is absent, several in a conflict.
pub type Entries = Vec<String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PathChange {
    pub before: Entries,
    pub after: Entries,
}

/// How an index differs from its commit, by path.
pub type Staged = BTreeMap<String, PathChange>;

/// The paths to change in an index.
pub type IndexUpdate = BTreeMap<String, PathChange>;

const PLAIN: [&str; 4] = ["-c", "core.quotePath=true", "-c", "core.fsmonitor=false"];
const RAW: [&str; 4] = ["--raw", "--no-renames", "--no-abbrev", "--ignore-submodules=none"];

pub async fn staged(git: &Git, commit: &str) -> Result<Staged> {
    let diff = ["diff-index", "--cached", "--ita-invisible-in-index"];
    let listing = git.run(&[&PLAIN[..], &diff, &RAW, &[commit, "--"]].concat()).await?;
    let mut staged = parse_raw(&listing);
    if listing.contains(" U\t") {
        let conflicts = git.run(&[&PLAIN[..], &["ls-files", "--unmerged"]].concat()).await?;
        for (entry, path) in conflicts.lines().filter_map(|line| line.split_once('\t')) {
            staged.entry(path.into()).or_default().after.push(entry.into());
        }
    }
    Ok(staged)
}

/// The paths that differ between two commits.
pub async fn committed(git: &Git, from: &str, to: &str) -> Result<IndexUpdate> {
    if from == to {
        return Ok(IndexUpdate::new());
    }
    let args = [&PLAIN[..], &["diff-tree", "-r"], &RAW, &[from, to, "--"]].concat();
    Ok(parse_raw(&git.run(&args).await?))
}

/// What changes in an index whose commit changes by `committed`, and which has `from` staged
/// before and `to` after.
pub fn update(committed: &IndexUpdate, from: &Staged, to: &Staged) -> IndexUpdate {
    // A staged path that the commits agree on is listed with the entry that both have.
    let unchanged = from.iter().chain(to).map(|(path, staged)| {
        (path.clone(), PathChange { before: staged.before.clone(), after: staged.before.clone() })
    });
    let mut update: IndexUpdate = unchanged.chain(committed.clone()).collect();
    for (path, change) in &mut update {
        from.get(path).inspect(|staged| change.before.clone_from(&staged.after));
        to.get(path).inspect(|staged| change.after.clone_from(&staged.after));
    }
    update.retain(|_, change| change.before != change.after);
    update
}

/// `update` as `git update-index --index-info` reads it.
pub fn index_info(update: &IndexUpdate, null_id: &str) -> Vec<u8> {
    let removals = update.keys().map(|path| format!("0 {null_id}\t{path}"));
    let entries = update.iter().flat_map(|(path, change)| {
        change.after.iter().map(move |entry| format!("{entry}\t{path}"))
    });
    lines(removals.chain(entries))
}

/// The blobs that `staged` names, as revisions.
pub fn blobs(staged: &Staged) -> BTreeSet<String> {
    let entries = staged.values().flat_map(|change| &change.after);
    let files = entries.filter(|entry| !entry.starts_with(SUBMODULE_MODE));
    files.filter_map(|entry| Some(format!("{}^{{blob}}", entry.split(' ').nth(1)?))).collect()
}

/// The paths in the index that have no file.
pub async fn deleted_files(git: &Git) -> Result<BTreeSet<String>> {
    let listing = git.run(&[&PLAIN[..], &["ls-files", "--deleted"]].concat()).await?;
    Ok(listing.lines().map(Into::into).collect())
}

/// Those of `paths`, which are staged, that only the user can have staged. A merge or rebase that is
/// under way has staged its results too, but those match their files.
pub async fn staged_by_user(
    git: &Git,
    paths: Vec<&String>,
    is_merging: bool,
) -> Result<BTreeSet<String>> {
    let mut paths = BTreeSet::from_iter(paths.into_iter().cloned());
    if is_merging && !paths.is_empty() {
        let diff = ["diff-files", "--name-only", "--ignore-submodules"];
        let listing = git.run(&[&PLAIN[..], &diff].concat()).await?;
        let unmerged = git.run(&[&PLAIN[..], &diff, &["--diff-filter=U"]].concat()).await?;
        let edited = &BTreeSet::from_iter(listing.lines()) - &BTreeSet::from_iter(unmerged.lines());
        paths.retain(|path| edited.contains(path.as_str()));
    }
    Ok(paths)
}

/// The paths in the index that a sparse checkout leaves out.
pub async fn skipped_files(git: &Git) -> Result<Vec<String>> {
    let listing = git.run(&[&PLAIN[..], &["ls-files", "-t"]].concat()).await?;
    Ok(listing.lines().filter_map(|line| Some(line.strip_prefix("S ")?.into())).collect())
}

/// Reads lines of `:<mode> <mode> <object> <object> <status>\t<path>`.
fn parse_raw(listing: &str) -> IndexUpdate {
    let entries =
        |mode: &str, id: &str| Vec::from_iter((mode != "000000").then(|| format!("{mode} {id} 0")));
    let change = |line: &str| {
        let (fields, path) = line.strip_prefix(':')?.split_once('\t')?;
        let [old_mode, new_mode, old, new, _] = Vec::from_iter(fields.split(' '))[..] else {
            return None;
        };
        Some((
            path.into(),
            PathChange { before: entries(old_mode, old), after: entries(new_mode, new) },
        ))
    };
    listing.lines().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    type Files = BTreeMap<String, u8>;

    fn diff(from: &Files, to: &Files) -> IndexUpdate {
        let side = |id: Option<&u8>| id.map_or(("000000", 0), |id| ("100644", *id));
        let paths = from.keys().chain(to.keys()).filter(|path| from.get(*path) != to.get(*path));
        let line = |path: &String| {
            let ((old_mode, old), (new_mode, new)) = (side(from.get(path)), side(to.get(path)));
            format!(":{old_mode} {new_mode} {old} {new} M\t{path}\n")
        };
        parse_raw(&paths.map(line).collect::<String>())
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn an_update_is_the_difference_between_the_two_indexes(
            [old_commit, old_index, new_commit, new_index] in prop::array::uniform4(
                prop::collection::btree_map("(a|b c|\"\\\\t\"|:d)", 1..3_u8, 0..4)
            ),
        ) {
            let (from, to) = (diff(&old_commit, &old_index), diff(&new_commit, &new_index));
            let update = update(&diff(&old_commit, &new_commit), &from, &to);
            prop_assert_eq!(update, diff(&old_index, &new_index));
        }
    }
}
