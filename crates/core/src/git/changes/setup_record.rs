//! The record of the files that set-up made: `copyToWorktree` and the hooks.
//!
//! The next set-up makes them again, so they are not work until someone changes them. The record is
//! in the worktree's git folder, where a later `clean` finds it too.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::scan::{Change, ChangeState, Changes};
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::git::Checkout;
use crate::git::files::{fingerprint, is_older_than};
use crate::state::{atomic, digest, read_text};

type Partition = (Vec<Change>, Vec<Change>);

/// Both maps are keyed by a digest of the path, which need not be UTF-8.
#[derive(Default, Serialize, Deserialize)]
struct SetupRecord {
    fingerprints: BTreeMap<String, String>,
    /// When each ignored path was made. `node_modules` is too large to fingerprint.
    ignored: BTreeMap<String, SystemTime>,
}

impl SetupRecord {
    /// A missing or damaged record is empty, so that everything counts as work.
    fn read(checkout: &Checkout) -> Self {
        let text = read_text(&file(checkout));
        text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    fn matches(&self, root: &Path, Change { path, state }: &Change) -> bool {
        let (key, path) = (key(path), root.join(path));
        match (state, self.ignored.get(&key), self.fingerprints.get(&key)) {
            (ChangeState::Ignored, Some(made), _) => is_older_than(&path, *made),
            (ChangeState::Ignored | ChangeState::Staged, ..) | (.., None) => false,
            (.., Some(made)) => fingerprint(&path).is_ok_and(|now| now == *made),
        }
    }
}

pub fn file(checkout: &Checkout) -> PathBuf {
    checkout.git_dir.join("sandcastle-set-up.v1")
}

fn key(path: &Path) -> String {
    digest(path.as_os_str().as_encoded_bytes())[..32].to_owned()
}

/// Splits the changes in the `wanted` states into those that are as set-up left them, and the rest.
pub async fn partition(changes: &Changes, wanted: fn(ChangeState) -> bool) -> Result<Partition> {
    let checkout = changes.top.clone();
    let changes: Vec<_> = changes.all.iter().filter(|it| wanted(it.state)).cloned().collect();
    if changes.is_empty() {
        return Ok(Partition::default());
    }
    blocking(move || {
        let record = SetupRecord::read(&checkout);
        Ok(changes.into_iter().partition(|change| record.matches(&checkout.root, change)))
    })
    .await
}

/// Records `changes` as made by a set-up that ended at `time`.
pub async fn write(checkout: &Checkout, changes: Vec<Change>, time: SystemTime) -> Result<()> {
    let checkout = checkout.clone();
    blocking(move || {
        let mut record = SetupRecord::read(&checkout);
        record.fingerprints.clear();
        for Change { path, state } in changes {
            if state == ChangeState::Ignored {
                record.ignored.insert(key(&path), time);
            } else if let Ok(made) = fingerprint(&checkout.root.join(&path)) {
                record.fingerprints.insert(key(&path), made);
            }
        }
        let (file, json) = (file(&checkout), serde_json::to_vec(&record).map_err(io::Error::from)?);
        atomic::write(&file, &json).at("write", &file)
    })
    .await
}
