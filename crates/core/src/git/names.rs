//! The names of branches, folders, locks and log files.

use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};
use crate::process::{Host, time_zone};
use crate::state::digest;

/// Leaves room for a suffix within the 255 bytes that file systems allow.
const MAX_STEM_BYTES: usize = 200;

/// Like [`dashed`], in lower case.
pub fn slug(text: &str, kept: &str) -> String {
    dashed(&text.to_lowercase(), kept)
}

/// Turns each UTF-16 unit that is not a letter, a digit or in `kept` into a dash.
pub fn dashed(text: &str, kept: &str) -> String {
    let keep = |c: &char| c.is_ascii_alphanumeric() || kept.contains(*c);
    let units = text.encode_utf16().map(|unit| char::from_u32(unit.into()));
    units.map(|unit| unit.filter(keep).unwrap_or('-')).collect()
}

/// `sandcastle/[<name>/]YYYYMMDD-HHMMSS-<6 hex>`
pub fn temporary_branch(host: &Host, name: Option<&str>) -> String {
    let name = name.filter(|name| !name.is_empty());
    let name = name.map(|name| format!("{}/", shortened(slug(name, "")))).unwrap_or_default();
    format!("sandcastle/{name}{}", stamp(host))
}

/// Whether this could be the name of a temporary branch or a rescue branch.
pub fn is_temporary(branch: &str) -> bool {
    let Some(rest) = branch.strip_prefix("sandcastle/") else { return false };
    let stamp = rest.split_once('/').map(|(_, stamp)| stamp).or(rest.strip_prefix("rescued-"));
    let is = |part: &str, len, radix| part.len() == len && part.chars().all(|c| c.is_digit(radix));
    let parts: Vec<_> = stamp.unwrap_or(rest).split('-').collect();
    matches!(parts[..], [day, time, random] if is(day, 8, 10) && is(time, 6, 10) && is(random, 6, 16))
}

pub fn is_rescue(branch: &str) -> bool {
    ["sandcastle/rescued-", "sandcastle-rescued-"].iter().any(|start| branch.starts_with(start))
}

/// `YYYYMMDD-HHMMSS-<6 hex>`, in local time.
pub(super) fn stamp(host: &Host) -> String {
    let time = jiff::Timestamp::now().to_zoned(time_zone(host)).strftime("%Y%m%d-%H%M%S");
    format!("{time}-{}", &uuid::Uuid::new_v4().simple().to_string()[..6])
}

/// What is left of a name on a file system that ignores case and Unicode normalisation, as APFS does.
pub fn folded(name: &str) -> String {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // Through upper case, which makes `ſ` an `s` and `ß` two.
    String::from_iter(name.nfd()).to_lowercase().to_uppercase().to_lowercase().nfd().collect()
}

pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn check_branch(branch: &str) -> Result<()> {
    if branch != "@" && git2::Branch::name_is_valid(branch).unwrap_or(false) {
        return Ok(());
    }
    Err(Error::worktree(format!(
        "'{branch}' is not a valid branch name; `git help check-ref-format` has the rules"
    )))
}

/// Folder names for a branch's worktree, best first. `a/b` and `a-b` share only the first.
pub(super) fn worktree_folders(branch: &str) -> impl Iterator<Item = String> {
    let usual = shortened(branch.replace('/', "-"));
    let distinct = format!("{usual}-{}", &digest(branch)[..6]);
    let numbered = distinct.clone();
    [usual, distinct].into_iter().chain((2..).map(move |n| format!("{numbered}-{n}")))
}

/// The lock that the users of the worktree or scratch folder at `root` hold.
pub(super) fn lease_name(root: &Path) -> String {
    // On Windows, git and the system write the same path with different slashes.
    let root: PathBuf = root.components().collect();
    format!("worktree-{}", digest(root.as_os_str().as_encoded_bytes()))
}

/// `[<target>-]<branch>[-<name>].log`
pub fn log_file(target: Option<&str>, branch: &str, name: Option<&str>) -> String {
    let safe = |branch: &str| branch.replace(['/', '\\', ':', '*', '?', '"', '<', '>', '|'], "-");
    let name = name.filter(|name| !name.is_empty()).map(|name| slug(name, "_.-"));
    let parts = [target.map(safe), Some(safe(branch)), name].into_iter().flatten();
    format!("{}.log", shortened(Vec::from_iter(parts).join("-")))
}

fn shortened(stem: String) -> String {
    if stem.len() <= MAX_STEM_BYTES {
        return stem;
    }
    let start = stem.char_indices().take_while(|(at, _)| *at < MAX_STEM_BYTES - 16).map(|(_, c)| c);
    format!("{}-{}", start.collect::<String>(), &digest(&stem)[..8])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{host, seeded};

    #[test]
    fn log_files_are_named_after_branches_and_the_run() {
        assert_eq!(log_file(None, "feat/x", Some("My Task_1🏰")), "feat-x-my-task_1--.log");
        assert_eq!(log_file(Some("main"), "sandcastle/1", None), "main-sandcastle-1.log");
    }

    #[test]
    fn branches_that_share_a_folder_name_have_distinct_second_choices() {
        let [slash, dash] = ["a/b", "a-b"].map(|b| worktree_folders(b).take(2).collect::<Vec<_>>());
        assert_eq!([&slash[0], &dash[0]], ["a-b", "a-b"]);
        assert_ne!(slash[1], dash[1]);
    }

    #[test]
    fn names_that_share_a_file_on_a_mac_fold_alike() {
        for (a, b) in [("Main", "main"), ("maſter", "master"), ("É", "e\u{301}"), ("ẞﬁ", "ssfi")]
        {
            assert_eq!(folded(a), folded(b));
        }
        assert_ne!(folded("é"), folded("e"));
    }

    #[test]
    fn names_that_git_would_misread_are_refused() {
        for branch in ["", "-f", "a b", "a..b", "HEAD", "@", "@{-1}", "a.lock", "a\0"] {
            assert!(check_branch(branch).is_err(), "{branch:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_run_name_gives_a_valid_branch_and_file_names(name in ".{0,300}") {
            let branch = temporary_branch(&host("/".as_ref(), &[]), Some(&name));
            prop_assert!(check_branch(&branch).is_ok() && is_temporary(&branch));
            prop_assert!(worktree_folders(&branch).take(3).all(|folder| folder.len() <= 255));
            prop_assert!(log_file(Some("main"), &branch, Some(&name)).len() <= 255);
        }
    }
}
