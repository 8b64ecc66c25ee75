//! Reads reflogs. A repository may keep none, and then the list is empty.

use bstr::ByteSlice;

use super::libgit2;
use crate::error::Result;
use crate::git::Git;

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

    /// Whether the ref moved to an existing commit, rather than to one that was just made.
    pub fn is_jump(&self) -> bool {
        let (command, detail) = self.message.split_once(": ").unwrap_or((&self.message, ""));
        ["", "reset", "checkout", "branch"].contains(&command)
            || ["(start)", "(finish)", "(abort)"].iter().any(|step| command.ends_with(step))
            || (!command.starts_with("commit") && detail.eq_ignore_ascii_case("fast-forward"))
    }
}

/// The reflog of `reference`, newest first.
pub async fn read(git: &Git, reference: &str) -> Result<Vec<ReflogEntry>> {
    let name = reference.to_owned();
    let quick = libgit2::query(git, move |repo| {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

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
