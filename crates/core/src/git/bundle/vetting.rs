//! What a sandbox may not send: paths into `.git` or out of the worktree, and links that lead there.

use std::collections::BTreeMap;
use std::path::Path;

use super::WorktreeState;
use crate::error::{Error, ErrorKind, Result};
use crate::git::Git;

const LINK_MODE: &str = "120000";

/// As many links as Linux follows in one path.
const MAX_HOPS: usize = 40;

/// A path that is added or changed.
#[derive(Debug, PartialEq)]
struct IncomingChange<'a> {
    path: &'a str,
    mode: &'a str,
    object: &'a str,
}

/// Checks each new commit, and the files as they will be written.
pub(super) async fn check(git: &Git, base: &WorktreeState, new: &WorktreeState) -> Result<()> {
    let raw = ["--raw", "-r", "-z", "--no-renames", "--no-abbrev"];
    // What the host already has is the user's own, unless it is a refusal that was saved.
    let known =
        ["--not", &base.commit, "--exclude=sandcastle/rescued-*", "--branches", "--tags", "--"];
    let log = ["log", "--format=", "--root", "-c", "--no-show-signature", &new.commit];
    let log = [&log[..], &raw, &known].concat();
    let diff = [&["diff-tree"], &raw[..], &[&base.tree, &new.tree]].concat();
    let (in_commits, in_files) = tokio::try_join!(git.run(&log), git.run(&diff))?;
    let (in_commits, in_files) = (changes(&in_commits), changes(&in_files));

    let mut links = None;
    for change in in_commits.iter().chain(&in_files) {
        if let Some(reason) = path_problem(change.path) {
            return Err(refusal(change.path, reason));
        }
        if change.mode == LINK_MODE {
            let links = match &mut links {
                Some(links) => links,
                empty => empty.insert(links_in(git, &new.tree).await?),
            };
            let target = git.text_of(change.object).await?;
            if let Some(reason) = link_problem(change.path, &target, links) {
                return Err(refusal(
                    change.path,
                    &format!("it is a symlink to {target:?}, which {reason}"),
                ));
            }
        }
    }

    // Git would replace such a link rather than follow it, but it is the user's.
    let root = &git.checkout.root;
    for change in &in_files {
        for folder in Path::new(change.path)
            .ancestors()
            .skip(1)
            .filter(|folder| root.join(folder).is_symlink())
        {
            let spec = format!("{}:{}", base.tree, folder.display());
            if git.rev_parse(&spec).await?.is_none() {
                return Err(refusal(
                    change.path,
                    &format!("on the host, {} is a symlink", folder.display()),
                ));
            }
        }
    }
    Ok(())
}

fn refusal(path: &str, reason: &str) -> Error {
    let message = format!("Refusing to sync {path:?} out of the sandbox: {reason}");
    Error::new(ErrorKind::SyncOutPath { path: path.into() }, message)
}

/// Reads `--raw -z` output. A merge has a colon, a mode and an object more for each parent.
fn changes(raw: &str) -> Vec<IncomingChange<'_>> {
    let mut fields = raw.split('\0');
    let entries = std::iter::from_fn(|| {
        Some((fields.find(|field| field.trim_start().starts_with(':'))?, fields.next()?))
    });
    let changes = entries.filter_map(|(header, path)| {
        let parents = header.matches(':').count();
        let words: Vec<_> = header.split(' ').collect();
        Some(IncomingChange {
            path,
            mode: words.get(parents)?,
            object: words.get(2 * parents + 1)?,
        })
    });
    changes.filter(|change| change.mode != "000000").collect()
}

async fn links_in(git: &Git, tree: &str) -> Result<BTreeMap<String, String>> {
    let mut links = BTreeMap::new();
    for entry in git.run(&["ls-tree", "-r", "-z", tree]).await?.split('\0') {
        if let Some((object, path)) =
            entry.strip_prefix("120000 blob ").and_then(|rest| rest.split_once('\t'))
        {
            links.insert(path.to_owned(), git.text_of(object).await?);
        }
    }
    Ok(links)
}

/// Judged as on every system, since the commits may be checked out on any.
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

/// Follows `target` from the link at `path`, through the other `links`.
fn link_problem(
    path: &str,
    target: &str,
    links: &BTreeMap<String, String>,
) -> Option<&'static str> {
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
                    next_link =
                        links.get(&[&here[..], &[segment]].concat().join("/")).map(String::as_str);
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
            prop_assert_eq!(changes(&raw), [IncomingChange { path: &path, mode: LINK_MODE, object: "c" }]);
        }
    }
}
