//! The files that set-up made: `copyToWorktree` and the hooks.
//!
//! The next set-up makes them again, so they are not work until someone changes them. They are
//! recorded in the worktree's git folder, where a later `clean` finds them too.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::changes::{Change, ChangeState};
use super::checkout::read_text;
use super::copy::normalized;
use super::{Checkout, Worktree, fingerprint};
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::events::Reporter;
use crate::state::atomic;
use crate::state::digest;

const FILE: &str = "sandcastle-set-up.v1";

/// Both maps are keyed by a digest of the path, which need not be UTF-8.
#[derive(Default, Serialize, Deserialize)]
struct SetupRecord {
    fingerprints: BTreeMap<String, String>,
    /// When each was made. `node_modules` is too large to read.
    ignored: BTreeMap<String, SystemTime>,
}

impl SetupRecord {
    /// One that is missing or damaged is empty, so that everything counts as work.
    fn read(checkout: &Checkout) -> Self {
        let text = read_text(&checkout.git_dir.join(FILE));
        text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    fn has(&self, root: &Path, Change { path, state }: &Change) -> bool {
        let (key, path) = (key(path), root.join(path));
        match state {
            ChangeState::Staged => false,
            ChangeState::Ignored => {
                self.ignored.get(&key).is_some_and(|made| fingerprint::is_older_than(&path, *made))
            }
            ChangeState::Edited | ChangeState::Hidden | ChangeState::Untracked => self
                .fingerprints
                .get(&key)
                .is_some_and(|made| fingerprint::of(&path).is_ok_and(|now| now == *made)),
        }
    }
}

fn key(path: &Path) -> String {
    digest(path.as_os_str().as_encoded_bytes())[..32].to_owned()
}

/// Splits `changes` into those that set-up made and nobody has changed since, and the rest.
pub(super) async fn split(
    checkout: &Checkout,
    changes: impl IntoIterator<Item = Change>,
) -> Result<(Vec<Change>, Vec<Change>)> {
    let (checkout, changes) = (checkout.clone(), Vec::from_iter(changes));
    if changes.is_empty() {
        return Ok(Default::default());
    }
    blocking(move || {
        let record = SetupRecord::read(&checkout);
        Ok(changes.into_iter().partition(|change| record.has(&checkout.root, change)))
    })
    .await
}

/// What a worktree held before a step of set-up, none of which that step can claim.
#[derive(Default)]
pub struct SetupBaseline {
    work: Vec<Change>,
    ignored: Vec<Change>,
}

impl Worktree {
    /// The untracked files that set-up made and nobody has changed since.
    pub async fn unchanged_setup_files(&self) -> Result<HashSet<PathBuf>> {
        if !self.checkout.git_dir.join(FILE).exists() {
            return Ok(HashSet::new());
        }
        let changes = self.repo.changes(&self.checkout).await?.all;
        let untracked = changes.into_iter().filter(|change| change.state == ChangeState::Untracked);
        let (made, _) = split(&self.checkout, untracked).await?;
        Ok(made.into_iter().map(|change| change.path).collect())
    }

    pub async fn baseline(&self) -> Result<SetupBaseline> {
        if self.is_new {
            return Ok(SetupBaseline::default());
        }
        let changes = self.repo.changes(&self.checkout).await?.all;
        let (_, others) = split(&self.checkout, changes).await?;
        let (ignored, work) =
            others.into_iter().partition(|change| change.state == ChangeState::Ignored);
        Ok(SetupBaseline { work, ignored })
    }

    /// Records as set-up's whatever has changed since `baseline`.
    pub async fn record_setup(&self, baseline: SetupBaseline) -> Result<()> {
        let (checkout, now) = (self.checkout.clone(), SystemTime::now());
        let changes = self.repo.changes(&checkout).await?.all;
        blocking(move || {
            let listed: HashSet<_> = changes.iter().map(|change| &change.path).collect();
            // A hook may have moved that work, so that any new file could be it.
            if baseline.work.iter().any(|change| !listed.contains(&change.path)) {
                return Ok(());
            }
            let earlier = baseline.work.iter().chain(&baseline.ignored);
            let earlier: HashSet<_> = earlier.map(|change| change.path.as_path()).collect();
            let mut record =
                SetupRecord { fingerprints: BTreeMap::new(), ..SetupRecord::read(&checkout) };
            for Change { path, state } in changes {
                if state == ChangeState::Staged || path.ancestors().any(|top| earlier.contains(top))
                {
                    continue;
                }
                if state == ChangeState::Ignored {
                    record.ignored.insert(key(&path), now);
                } else if let Ok(made) = fingerprint::of(&checkout.root.join(&path)) {
                    record.fingerprints.insert(key(&path), made);
                }
            }
            let file = checkout.git_dir.join(FILE);
            atomic::write_with(&file, |it| it.write_all(&serde_json::to_vec(&record)?))
                .at("write", &file)
        })
        .await
    }

    /// Saves on a branch the work in `baseline` that copying `paths` would overwrite.
    pub async fn save_overwritten(
        &self,
        baseline: &mut SetupBaseline,
        paths: &[String],
        report: &Reporter,
    ) -> Result<()> {
        let (repo, root) = (&self.repo, &self.checkout.root);
        let copied: Vec<_> = paths.iter().map(|path| repo.prefix.join(normalized(path))).collect();
        let mut overwritten = Vec::new();
        for Change { path, .. } in &baseline.work {
            let (source, target) = (repo.checkout.root.join(path), root.join(path));
            if copied.iter().any(|top| path.starts_with(top))
                && source.is_file()
                && target.is_file()
                && !fingerprint::is_same(&source, &target)
            {
                overwritten.push(path.clone());
            }
        }
        if overwritten.is_empty() {
            return Ok(());
        }
        let what = "Edits that copyToWorktree is about to overwrite";
        self.save_files(&overwritten, what, report).await?;
        baseline.work.retain(|change| !overwritten.contains(&change.path));
        Ok(())
    }

    /// Whether an agent or an open sandbox has the branch, in any process.
    pub fn is_branch_locked(&self) -> bool {
        self.repo.is_branch_locked(&self.branch)
    }
}
