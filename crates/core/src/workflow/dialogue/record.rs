//! Tells `clean` whether a dialogue still needs its worktree and branch.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cancel::blocking;
use crate::git::{Repo, Reservation};
use crate::state::{atomic, digest};
use crate::workflow::checkpoint::TaskStatus::{Active, Paused, WaitingInput};
use crate::workflow::checkpoint::{Checkpoint, to_raw};

/// Begins the branch of a dialogue, which may wait for its answer for days.
pub const DIALOGUE_PREFIX: &str = "sandcastle/interactive-";

const UNFINISHED: Reservation =
    Reservation::Active("it belongs to a dialogue, which may be waiting for an answer");
const STILL_NEEDED: Reservation =
    Reservation::Active("it belongs to a dialogue whose workflow has tasks left");

/// The record only lets `clean` remove more, so a failure to write it is ignored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DialogueRecord {
    #[serde(skip)]
    file: PathBuf,
    /// The workflow's checkpoint file. `None` if the user supplied the store.
    checkpoint: Option<PathBuf>,
    is_complete: bool,
}

impl DialogueRecord {
    /// Records that the dialogue on `branch` has begun a turn.
    pub async fn begin(repo: &Repo, branch: &str, checkpoint: Option<PathBuf>) -> Self {
        let record = Self { file: file_of(repo, branch), checkpoint, is_complete: false };
        record.clone().write().await;
        record
    }

    pub async fn complete(self) {
        Self { is_complete: true, ..self }.write().await;
    }

    /// Deletes the record of a branch that has been deleted.
    pub fn remove(repo: &Repo, branch: &str) {
        fs::remove_file(file_of(repo, branch)).ok();
    }

    /// `None` if `branch` is not a dialogue's.
    pub fn reservation(repo: &Repo, branch: &str) -> Option<Reservation> {
        let id = branch.strip_prefix(DIALOGUE_PREFIX)?;
        let stored = fs::read(file_of(repo, branch)).unwrap_or_default();
        let Ok(record) = serde_json::from_slice::<Self>(&stored) else { return Some(UNFINISHED) };
        let is_live = |status| matches!(status, Active | WaitingInput | Paused);
        // If the checkpoint is gone or doesn't name the branch, the dialogue's run was forgotten,
        // and perhaps begun again under the same run id.
        let has_tasks_left = match record.checkpoint.map(fs::read_to_string) {
            None => false,
            Some(Err(it)) if it.kind() == ErrorKind::NotFound => return Some(Reservation::Expired),
            Some(Err(_)) => true,
            Some(Ok(text)) => match Checkpoint::parse(text.as_bytes(), branch) {
                Ok(_) if !text.contains(id) => return Some(Reservation::Expired),
                Ok(checkpoint) => checkpoint.records.iter().any(|task| is_live(task.status)),
                Err(_) => true,
            },
        };
        Some(match (record.is_complete, has_tasks_left) {
            (false, _) => UNFINISHED,
            (true, true) => STILL_NEEDED,
            (true, false) => Reservation::Expired,
        })
    }

    async fn write(self) {
        let write = move || {
            self.file.parent().map(fs::create_dir_all);
            Ok(atomic::write(&self.file, to_raw(&self)?.get().as_bytes())?)
        };
        blocking(write).await.ok();
    }
}

fn file_of(repo: &Repo, branch: &str) -> PathBuf {
    repo.checkout.state_dir().join("dialogues").join(format!("{}.v1", digest(branch)))
}
