//! Refuses paths from a sandbox that lead into `.git` or out of the worktree, and symlinks that do.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bstr::ByteSlice;

use super::export::WorktreeState;
use crate::error::{Error, ErrorKind, Result};
use crate::git::Git;
use crate::git::query::index::SYMLINK_MODE;

/// As many symlinks as Linux follows in one path.
const MAX_HOPS: usize = 40;

type LinkTargets = BTreeMap<String, String>;

/// A path that is added or changed.
#[derive(Debug, PartialEq)]
struct IncomingChange<'a> {
    path: &'a str,
    mode: &'a str,
    object: &'a str,
}

/// Checks each new commit, and the files that differ from `base`. One symlink can redirect another,
/// so those that are already in `written`, the worktree's tree, are checked again.
pub async fn check(
    git: &Git,
    base: &WorktreeState,
    written: &str,
    new: &WorktreeState,
) -> Result<()> {
    let raw = ["--raw", "-r", "-z", "--no-renames", "--no-abbrev"];
    // Commits that the host has are the user's own, except on rescue branches, which hold refusals.
    let known =
        ["--not", &base.commit, "--exclude=sandcastle[/-]rescued-*", "--branches", "--tags", "--"];
    let log = ["log", "--format=", "--root", "-c", "--no-show-signature", &new.commit];
    let log = [&log[..], &raw, &known].concat();
    let diff = [&["diff-tree"], &raw[..], &[&base.tree, &new.tree]].concat();
    let (in_commits, in_files) = tokio::try_join!(git.run(&log), git.run(&diff))?;
    let (in_commits, in_files) = (changes(&in_commits), changes(&in_files));
    check_paths(git, &new.tree, &Vec::from_iter(in_commits.iter().chain(&in_files))).await?;

    // Git would replace a symlink that only the host has, but it is the user's.
    for IncomingChange { path, .. } in in_files {
        let folders = Path::new(path).ancestors().skip(1);
        for folder in folders.filter(|folder| git.checkout.root.join(folder).is_symlink()) {
            let folder = folder.to_string_lossy();
            if git.rev_parse(&format!("{written}:{folder}")).await?.is_none() {
                return Err(refusal(path, &format!("on the host, {folder} is a symlink")));
            }
        }
    }
    Ok(())
}

/// Checks each path, and follows each symlink through those in `tree`.
async fn check_paths(git: &Git, tree: &str, changes: &[&IncomingChange<'_>]) -> Result<()> {
    let new_links = changes.iter().filter(|change| change.mode == SYMLINK_MODE);
    let mut objects: BTreeSet<_> = new_links.map(|change| change.object).collect();
    let list = ["ls-tree", "-r", "-z", tree];
    let listing = if objects.is_empty() { String::new() } else { git.run(&list).await? };
    let in_tree = listing.split('\0').filter_map(|entry| entry.strip_prefix("120000 blob "));
    let in_tree: Vec<_> = in_tree.filter_map(|entry| entry.split_once('\t')).collect();
    objects.extend(in_tree.iter().map(|(object, _)| object));
    let targets = read_blobs(git, objects).await?;
    let links = in_tree.iter().map(|&(id, path)| (path.into(), targets[id].clone())).collect();
    for IncomingChange { path, mode, object } in changes {
        if let Some(reason) = path_problem(path) {
            return Err(refusal(path, reason));
        }
        if let Some(target) = targets.get(object).filter(|_| *mode == SYMLINK_MODE)
            && let Some(reason) = link_problem(path, target, &links)
        {
            return Err(refusal(path, &format!("it is a symlink to {target:?}, which {reason}")));
        }
    }
    Ok(())
}

/// The text of every one of `ids`, read by a single git process.
async fn read_blobs<'a>(git: &Git, ids: BTreeSet<&'a str>) -> Result<BTreeMap<&'a str, String>> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let input = bstr::join("\n", &ids);
    let output = git.run_with_stdin(&["cat-file", "--batch=%(objectsize)"], input).await?;
    let mut rest = &output[..];
    let blobs: Option<_> = ids.into_iter().map(|id| Some((id, next_blob(&mut rest)?))).collect();
    blobs.ok_or_else(|| Error::plain("a symlink could not be read"))
}

/// Takes `<size>\n<content>\n` off the front of `rest`.
fn next_blob(rest: &mut &[u8]) -> Option<String> {
    let (size, after) = rest.split_once_str("\n")?;
    let (content, after) = after.split_at_checked(size.to_str().ok()?.parse().ok()?)?;
    *rest = after.strip_prefix(b"\n")?;
    Some(content.to_str_lossy().into())
}

fn refusal(path: &str, reason: &str) -> Error {
    let message = format!("Refusing to sync {path:?} out of the sandbox: {reason}");
    Error::new(ErrorKind::SyncOutPath { path: path.into() }, message)
}

/// Reads `--raw -z` output. A merge's header has a colon, a mode and an object for each parent.
fn changes(raw: &str) -> Vec<IncomingChange<'_>> {
    let mut fields = raw.split('\0');
    let entries = std::iter::from_fn(|| {
        Some((fields.find(|field| field.trim_start().starts_with(':'))?, fields.next()?))
    });
    let changes = entries.filter_map(|(header, path)| {
        let parents = header.matches(':').count();
        let words: Vec<_> = header.split(' ').collect();
        let (mode, object) = (words.get(parents)?, words.get(2 * parents + 1)?);
        Some(IncomingChange { path, mode, object })
    });
    changes.filter(|change| change.mode != "000000").collect()
}

/// Splits at both kinds of slash, since the commits may be checked out on any system.
fn segments(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split(['/', '\\'])
}

fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/' | b'\\', ..] | [b'a'..=b'z' | b'A'..=b'Z', b':', b'/' | b'\\', ..])
}

fn is_git(segment: &str) -> bool {
    segment.trim_end_matches(['.', ' ']).eq_ignore_ascii_case(".git")
}

fn path_problem(path: &str) -> Option<&'static str> {
    if path.is_empty() || is_absolute(path) {
        Some("it is not a relative path")
    } else if segments(path).any(|segment| segment == "..") {
        Some("it leads out of the worktree")
    } else {
        segments(path).any(is_git).then_some("it leads into .git")
    }
}

/// Follows `target` from the symlink at `path`, through the other `links`.
fn link_problem(path: &str, target: &str, links: &LinkTargets) -> Option<&'static str> {
    let mut here: Vec<_> = path.split('/').collect();
    here.pop();
    let mut ahead = Vec::new();
    let mut next_link = Some(target);
    for _ in 0..MAX_HOPS {
        let target = next_link.take()?;
        if target.is_empty() || target.contains('\0') || is_absolute(target) {
            return Some("is not a relative path");
        }
        ahead.extend(segments(target).rev());
        while next_link.is_none() {
            match ahead.pop()? {
                "" | "." => {}
                ".." if here.pop().is_some() => {}
                ".." => return Some("leads out of the worktree"),
                segment if is_git(segment) => return Some("leads into .git"),
                segment => {
                    let path = [&here[..], &[segment]].concat().join("/");
                    next_link = links.get(&path).map(String::as_str);
                    here.extend(next_link.is_none().then_some(segment));
                }
            }
        }
    }
    // A loop leads nowhere.
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn paths_are_judged_as_on_any_system() {
        for path in ["/a", r"C:\a", "a/../../b", r"a\..\b", ".git/config", "a/.GIT. /b", r"a\.git"]
        {
            assert!(path_problem(path).is_some(), "{path}");
        }
        for path in ["a..b", ".github/x", "a:b", "é/.gitignore"] {
            assert_eq!(path_problem(path), None, "{path}");
        }
    }

    #[test]
    fn links_are_followed_through_other_links() {
        let links = [("top", "."), ("d/out", "/etc"), ("loop", "loop")]
            .map(|(a, b)| (a.into(), b.into()))
            .into();
        let escapes = |target| link_problem("d/link", target, &links).is_some();
        for target in ["../../x", "/etc", "", "../.git/hooks", "../top/..", "out/passwd"] {
            assert!(escapes(target), "{target}");
        }
        for target in ["../README.md", "a/../b", "../top/d", "../loop"] {
            assert!(!escapes(target), "{target}");
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_name_is_read_back(path in "[a:é \n]{1,8}") {
            let raw = format!("\n:100644 000000 a 0 D\0{path}\0::100644 100644 120000 a b c MM\0{path}\0");
            prop_assert_eq!(changes(&raw), [IncomingChange { path: &path, mode: SYMLINK_MODE, object: "c" }]);
        }

        #[test]
        fn any_blobs_are_read_back(blobs in proptest::collection::vec("[a1é \n\0]{0,8}", 0..4)) {
            let output: String = blobs.iter().map(|blob| format!("{}\n{blob}\n", blob.len())).collect();
            let output = output + "abc missing\n";
            let mut rest = output.as_bytes();
            prop_assert_eq!(Vec::from_iter(std::iter::from_fn(|| next_blob(&mut rest))), blobs);
        }
    }
}
