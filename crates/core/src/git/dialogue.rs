//! Whether a dialogue still needs its worktree and branch.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Repo, SkipReason, names};
use crate::state::atomic;
use crate::state::digest;

const UNFINISHED: &str = "it belongs to a dialogue, which may be waiting for an answer";
const STILL_NEEDED: &str = "it belongs to a dialogue whose workflow has tasks left";

/// It only lets `clean` remove more, so failing to write it fails nothing.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DialogueRecord {
    #[serde(skip)]
    file: PathBuf,
    /// Unless the workflow has a store of the user's own.
    checkpoint: Option<PathBuf>,
    is_complete: bool,
}

/// As much of a checkpoint as tells whether its workflow is over.
#[derive(Deserialize)]
struct Checkpoint {
    records: Vec<Task>,
}

#[derive(Deserialize)]
struct Task {
    status: String,
}

impl DialogueRecord {
    pub fn complete(self) {
        Self { is_complete: true, ..self }.write();
    }

    fn write(&self) {
        self.file.parent().map(fs::create_dir_all);
        atomic::write_with(&self.file, |it| it.write_all(&serde_json::to_vec(self)?)).ok();
    }

    /// `id` is the end of its branch's name, which its checkpoint holds.
    fn reason_to_keep(&self, id: &str) -> Option<&'static str> {
        let is_live = |task: &Task| ["active", "waiting-input", "paused"].contains(&&*task.status);
        let has_tasks_left = match self.checkpoint.as_ref().map(fs::read_to_string) {
            None => false,
            // Its run was forgotten, and perhaps begun again under the same id.
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => return None,
            Some(Err(_)) => true,
            Some(Ok(text)) => match serde_json::from_str::<Checkpoint>(&text) {
                Ok(_) if !text.contains(id) => return None,
                Ok(checkpoint) => checkpoint.records.iter().any(is_live),
                Err(_) => true,
            },
        };
        if self.is_complete { has_tasks_left.then_some(STILL_NEEDED) } else { Some(UNFINISHED) }
    }
}

impl Repo {
    /// Records that the dialogue on `branch` has begun a turn.
    pub fn record_dialogue(&self, branch: &str, checkpoint: Option<PathBuf>) -> DialogueRecord {
        let file = self.dialogue_file(branch);
        let record = DialogueRecord { file, checkpoint, is_complete: false };
        record.write();
        record
    }

    pub(super) fn dialogue_needs(&self, branch: &str) -> Option<SkipReason> {
        let id = branch.strip_prefix(names::DIALOGUE_PREFIX)?;
        let stored = fs::read(self.dialogue_file(branch)).unwrap_or_default();
        let record = serde_json::from_slice::<DialogueRecord>(&stored);
        SkipReason::some(record.map_or(Some(UNFINISHED), |record| record.reason_to_keep(id))?)
    }

    pub(super) fn forget_dialogue(&self, branch: &str) {
        fs::remove_file(self.dialogue_file(branch)).ok();
    }

    fn dialogue_file(&self, branch: &str) -> PathBuf {
        self.checkout.state_dir().join("dialogues").join(format!("{}.v1", digest(branch)))
    }
}
