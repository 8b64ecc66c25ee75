//! The files of an unfinished merge, rebase, cherry-pick or bisect, which either side can continue.

use std::collections::BTreeMap;
use std::path::Path;

use bstr::ByteSlice;

use super::volume::Volume;
use crate::error::Result;
use crate::git::names::{check_branch, is_object_id};
use crate::state::digest;

/// The files that hold object ids.
const ID_FILES: &str = "MERGE_HEAD MERGE_AUTOSTASH CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD \
    onto orig-head autostash amend squash-onto original-commit head abort-safety";

/// The files whose content makes git run nothing and write nowhere. Not `strategy`, `apply-opt`,
/// `opts` or `update-refs`.
const TEXT_FILES: &str = "MERGE_MSG MERGE_MODE SQUASH_MSG BISECT_LOG BISECT_TERMS \
    message message-squash message-fixup current-fixups author-script final-commit patch done \
    stopped-sha msgnum end next last interactive rebasing applying quiet verbose signoff sign \
    threeway utf8 keep messageid scissors quoted-cr drop_redundant_commits keep_redundant_commits";

/// The steps of a to-do list that only make commits. Not `exec` or `update-ref`.
const STEPS: &str = "pick p revert reword r edit e squash s fixup f drop d break b noop \
    label l reset t merge m";

/// What a git folder holds of an operation.
const TOP: &str = "MERGE_HEAD MERGE_AUTOSTASH MERGE_MSG MERGE_MODE SQUASH_MSG CHERRY_PICK_HEAD \
    REVERT_HEAD REBASE_HEAD BISECT_START BISECT_LOG BISECT_TERMS rebase-merge rebase-apply sequencer";

const MAX_BYTES: u64 = 256 << 20;

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|other| other == word)
}

/// Each file's content, by its path in the git folder.
#[derive(Default)]
pub struct Operation(BTreeMap<String, Vec<u8>>);

impl Operation {
    pub fn read(volume: &Volume, git_dir: &Path) -> Result<Self> {
        let (mut files, mut left) = (BTreeMap::new(), MAX_BYTES);
        for top in TOP.split_whitespace() {
            let mut paths = vec![top.to_owned()];
            if volume.is_dir(&git_dir.join(top)) {
                let names =
                    volume.list(&git_dir.join(top))?.into_iter().filter(|(_, is_dir)| !is_dir);
                paths = names.map(|(name, _)| format!("{top}/{}", name.display())).collect();
            }
            // The key that it names is on the host, where `commit.gpgSign` still applies.
            for path in paths.into_iter().filter(|path| file_name(path) != "gpg_sign_opt") {
                let Some(content) = volume.read(&git_dir.join(&path), left)? else { continue };
                left -= content.len() as u64;
                files.insert(path, content);
            }
        }
        Ok(Self(files))
    }

    /// Replaces the operation in `git_dir`.
    pub fn write(&self, volume: &Volume, git_dir: &Path) -> Result<()> {
        TOP.split_whitespace().try_for_each(|top| volume.remove(&git_dir.join(top)))?;
        self.0.iter().try_for_each(|(path, content)| volume.write(&git_dir.join(path), content))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(&self) -> String {
        digest(String::from_iter(self.0.iter().map(|(path, content)| digest(content) + path)))
    }

    /// The branch that is being rebased.
    pub fn branch(&self) -> Option<&str> {
        let (_, name) = self.0.iter().find(|(path, _)| path.ends_with("/head-name"))?;
        name.trim_ascii().to_str().ok()?.strip_prefix("refs/heads/")
    }

    /// The commits that continuing or aborting needs, each with whether it is a stash.
    pub fn commits(&self) -> impl Iterator<Item = (&str, bool)> {
        let files = self.0.iter().filter(|(path, _)| has(ID_FILES, file_name(path)));
        files.flat_map(|(path, content)| {
            let ids = content.to_str().unwrap_or_default().lines().filter(|id| is_object_id(id));
            ids.map(|id| (id, path.to_lowercase().ends_with("autostash")))
        })
    }

    /// What the user can safely continue. Whatever `own`, the host's operation, has is trusted.
    /// A rebase must be of no branch, or of one that `may_rebase` allows.
    pub fn vetted(&self, own: &Self, may_rebase: impl Fn(&str) -> bool, is_reftable: bool) -> Self {
        let is_other_branch = self.0.iter().any(|(path, name)| {
            let name = name.trim_ascii().to_str_lossy();
            let is_allowed = name == "detached HEAD"
                || name.strip_prefix("refs/heads/").is_some_and(&may_rebase);
            path.ends_with("/head-name") && !is_allowed
        });
        let vet = |(path, content): (&String, &Vec<u8>)| {
            let (name, text, trusted) = (file_name(path), content.to_str_lossy(), own.0.get(path));
            let is_safe = match name {
                _ if trusted == Some(content) => true,
                _ if is_other_branch && path.starts_with("rebase-") => false,
                // Reftable keeps these as refs, and would never remove the files.
                "CHERRY_PICK_HEAD" | "REVERT_HEAD" | "REBASE_HEAD" | "MERGE_AUTOSTASH"
                    if is_reftable =>
                {
                    false
                }
                "git-rebase-todo" | "todo" => {
                    return Some((path.clone(), safe_steps(content, trusted)));
                }
                "head-name" => true,
                "BISECT_START" => check_branch(text.trim_end()).is_ok(),
                _ if has(ID_FILES, name) => text.lines().all(is_object_id),
                // `git am` numbers its patches.
                _ => has(TEXT_FILES, name) || name.parse::<u32>().is_ok(),
            };
            is_safe.then(|| (path.clone(), content.clone()))
        };
        Self(self.0.iter().filter_map(vet).collect())
    }
}

fn file_name(path: &str) -> &str {
    path.split_once('/').map_or(path, |(_, name)| name)
}

fn safe_steps(todo: &[u8], trusted: Option<&Vec<u8>>) -> Vec<u8> {
    let is_safe = |line: &&[u8]| {
        let step = line.fields_with(|c| c.is_ascii_whitespace()).next().unwrap_or_default();
        has(STEPS, &step.to_str_lossy())
            || trusted.is_some_and(|own| own.lines().any(|it| it == *line))
    };
    todo.lines().filter(is_safe).flat_map(|line| [line, b"\n"].concat()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn rebase(files: &[(&str, &str)]) -> Operation {
        Operation(
            files
                .iter()
                .map(|(name, text)| (format!("rebase-merge/{name}"), (*text).into()))
                .collect(),
        )
    }

    #[test]
    fn only_the_users_own_programs_and_branch_survive() {
        let own = rebase(&[("git-rebase-todo", "pick a\nexec make\npick b\n")]);
        let sent = |branch| {
            let todo = ("git-rebase-todo", "exec make\n x evil\nupdate-ref refs/heads/a\npick b\n");
            let files = [todo, ("head-name", branch), ("strategy", "evil"), ("onto", "--all")];
            rebase(&files).vetted(&own, |branch| branch == "work", false).0
        };
        let kept = [("git-rebase-todo", "exec make\npick b\n"), ("head-name", "refs/heads/work\n")];
        assert_eq!(sent("refs/heads/work\n"), rebase(&kept).0);
        assert_eq!(sent("refs/heads/main\n"), BTreeMap::new());
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn no_line_of_a_to_do_list_starts_a_program(todo in "(pick|exec|x|#| |\t|\r|\n|a){0,12}") {
            for line in safe_steps(todo.as_bytes(), None).split_str("\n") {
                let line = line.trim_ascii_start();
                prop_assert!(line.is_empty() || line.starts_with(b"pick"), "{:?}", line.as_bstr());
            }
        }
    }
}
