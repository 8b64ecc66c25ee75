//! All that a run knows, in the shape in which it is stored.

use std::collections::BTreeMap;

use chrono::{SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::hidden::Originals;
use super::records::TaskRecords;
use super::replies::{AnswerRecord, DecisionRecord};
use super::usage::WorkflowUsage;
use super::{ErrorCode, GateKind, Question, TaskGraph};
use crate::error::{Error, Result};

const FORMAT: u64 = 1;

/// The user's JSON, never parsed here, so that it comes back exactly.
pub type RawJson = Box<RawValue>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    format: u64,
    pub(super) workflow: String,
    pub(super) run_id: String,
    pub(super) identity: String,
    pub(super) execution_id: String,
    pub(super) records: TaskRecords,
    /// A task that is done and not here returned `undefined`.
    pub(super) values: BTreeMap<String, RawJson>,
    pub(super) usage: WorkflowUsage,
    #[serde(skip)]
    pub(super) originals: Originals,
}

/// A checkpoint on its way to a store.
pub struct EncodedCheckpoint {
    pub run_id: String,
    pub json: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskStatus {
    #[default]
    Waiting,
    Active,
    WaitingInput,
    Paused,
    Done,
    Failed,
    Skipped,
    Cancelled,
    Rejected,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord {
    pub key: String,
    pub status: TaskStatus,
    pub attempts: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The dependency that it was skipped for. Without one, its own condition skipped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<PauseRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<DecisionRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interaction: Option<InteractionRecord>,
}

/// A gate's request.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PauseRequest {
    pub id: String,
    pub kind: GateKind,
    pub prompt: String,
    pub actors: Vec<String>,
    pub requested_at: String,
}

/// Where a task stands with the people that it asks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InteractionRecord {
    pub actors: Vec<String>,
    #[serde(default, deserialize_with = "keep_null", skip_serializing_if = "Option::is_none")]
    pub state: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<InputRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<AnswerRecord>,
    /// A digest of the answer to each earlier request, by which a repeat is known.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settled: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InputRequest {
    pub id: String,
    pub execution_id: String,
    pub key: String,
    pub requested_at: String,
    #[serde(flatten)]
    pub question: Question,
}

fn keep_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<RawJson>, D::Error> {
    RawJson::deserialize(json).map(Some)
}

pub(super) fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true)
}

pub(super) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub(super) fn to_raw(value: &impl Serialize) -> Result<RawJson> {
    serde_json::value::to_raw_value(value).map_err(|error| Error::plain(error.to_string()))
}

impl Checkpoint {
    pub(super) fn new(graph: &TaskGraph, run_id: &str, identity: String) -> Self {
        let record = |key: &String| TaskRecord { key: key.clone(), ..TaskRecord::default() };
        Self {
            format: FORMAT,
            workflow: graph.name.clone(),
            run_id: run_id.into(),
            identity,
            execution_id: new_id(),
            records: graph.keys.iter().map(record).collect::<Vec<_>>().into(),
            values: BTreeMap::new(),
            usage: WorkflowUsage::default(),
            originals: Originals::new(),
        }
    }

    /// `place` says where `json` came from, for an error to name.
    pub fn parse(json: &[u8], source: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct FormatHeader {
            format: u64,
        }
        // The parser's own error would quote all of a string, answers included.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(corrupt(source, "it is not a JSON object"));
        }
        let unreadable = |error: serde_json::Error| corrupt(source, error);
        match serde_json::from_slice::<FormatHeader>(json).map_err(unreadable)?.format {
            FORMAT => {}
            0 => return Err(corrupt(source, "there is no format 0")),
            newer => {
                return Err(ErrorCode::Checkpoint.error(format!(
                    "The checkpoint {source} has format {newer}, which is newer than this version \
                     of Sandcastle reads. It was left as it is. Upgrade Sandcastle."
                )));
            }
        }
        let checkpoint: Self = serde_json::from_slice(json).map_err(unreadable)?;
        match checkpoint.records.iter().find(|record| !record.is_consistent()) {
            Some(record) => Err(corrupt(source, format!("{:?} lacks its request", record.key))),
            None => Ok(checkpoint),
        }
    }

    pub fn encode(&self) -> Result<EncodedCheckpoint> {
        let json = serde_json::to_string(self).map_err(|error| Error::plain(error.to_string()))?;
        Ok(EncodedCheckpoint { run_id: self.run_id.clone(), json })
    }

    pub(super) fn record(&self, key: &str) -> Option<&TaskRecord> {
        self.records.find(key)
    }

    pub(super) fn record_mut(&mut self, key: &str) -> Option<&mut TaskRecord> {
        self.records.find_mut(key)
    }
}

pub(super) fn corrupt(source: &str, why: impl std::fmt::Display) -> Error {
    ErrorCode::Checkpoint.error(format!(
        "The checkpoint {source} is corrupt: {why}. It was left as it is. \
         Restore it, or start again under a new runId."
    ))
}

impl TaskRecord {
    /// The question that waits for an answer.
    pub fn open_request(&self) -> Option<&InputRequest> {
        let interaction =
            self.interaction.as_ref().filter(|interaction| interaction.answer.is_none())?;
        interaction.request.as_ref().filter(|_| self.status == TaskStatus::WaitingInput)
    }

    /// Whether it was cut short, so that running it may repeat its effects.
    pub fn is_incomplete(&self) -> bool {
        matches!(self.status, TaskStatus::Active | TaskStatus::Failed | TaskStatus::Cancelled)
    }

    fn is_consistent(&self) -> bool {
        match self.status {
            TaskStatus::WaitingInput => {
                self.interaction.as_ref().is_some_and(|i| i.request.is_some())
            }
            TaskStatus::Paused => self.pause.is_some(),
            TaskStatus::Rejected => self.decision.is_some(),
            _ => true,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    pub const STORED: &str =
        include_str!("../../../../../__test__/fixtures/checkpoint-format-1.json");

    #[test]
    fn values_and_state_come_back_exactly() {
        let odd = r#"[0.30000000000000004,1e+21,"\ud83c",null]"#;
        let mut checkpoint = Checkpoint::parse(STORED.as_bytes(), "here").unwrap();
        checkpoint.values.insert("odd".into(), RawValue::from_string(odd.into()).unwrap());
        let interaction =
            InteractionRecord { state: Some(to_raw(&()).unwrap()), ..InteractionRecord::default() };
        let key = checkpoint.records[0].key.clone();
        checkpoint.encode().unwrap();
        checkpoint.record_mut(&key).unwrap().interaction = Some(interaction);
        let read = Checkpoint::parse(checkpoint.encode().unwrap().json.as_bytes(), "here").unwrap();
        assert_eq!(read.values["odd"].get(), odd);
        assert_eq!(read.records[0].interaction.clone().unwrap().state.unwrap().get(), "null");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_checkpoint_that_is_cut_short_is_corrupt(length in 0..STORED.trim_end().len()) {
            let error = Checkpoint::parse(&STORED.as_bytes()[..length], "here").unwrap_err();
            prop_assert!(error.message.starts_with("The checkpoint here is corrupt"));
        }
    }
}
