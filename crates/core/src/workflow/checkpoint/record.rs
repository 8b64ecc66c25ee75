//! A task's stored state, and the rules by which it accepts a reply.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::OnceLock;

use serde::ser::{Error, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::replies::{AnswerRecord, DecisionRecord, GateKind, Question};
use super::{RawJson, to_raw};

const STALE: &str = "its requestId is stale: the task is not waiting on that request";

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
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
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord {
    pub key: String,
    pub status: TaskStatus,
    pub attempts: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<String>,
    /// The message of the error that ended the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The dependency that made the task skip. Absent if its own condition did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<PauseRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<DecisionRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interaction: Option<InteractionRecord>,
}

/// A gate's request for a decision.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowPauseRequest"))]
#[serde(rename_all = "camelCase")]
pub struct PauseRequest {
    pub id: String,
    pub kind: GateKind,
    pub prompt: String,
    pub actors: Vec<String>,
    pub requested_at: String,
}

/// A task's saved state, its latest question and the answer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct InteractionRecord {
    pub actors: Vec<String>,
    #[serde(default, deserialize_with = "keep_null", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "testing", ts(type = "Json", optional))]
    pub state: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<InputRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<AnswerRecord>,
    /// The digest of each earlier request's answer, to recognise a repeated answer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "testing", ts(skip))]
    pub settled: BTreeMap<String, String>,
}

/// A question for a person. An agent's text is untrusted: escape it wherever you show it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowInputRequest"))]
#[serde(rename_all = "camelCase")]
pub struct InputRequest {
    pub id: String,
    pub execution_id: String,
    pub key: String,
    pub requested_at: String,
    #[serde(flatten)]
    pub question: Question,
}

/// A saved state of `null` differs from no state.
fn keep_null<'de, D: Deserializer<'de>>(json: D) -> Result<Option<RawJson>, D::Error> {
    RawJson::deserialize(json).map(Some)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Accepted {
    New,
    /// The same reply was accepted earlier.
    Duplicate,
}

impl TaskRecord {
    /// The question that waits for an answer.
    pub fn open_request(&self) -> Option<&InputRequest> {
        let interaction = self.interaction.as_ref().filter(|it| it.answer.is_none())?;
        interaction.request.as_ref().filter(|_| self.status == TaskStatus::WaitingInput)
    }

    /// Whether the task was cut short, so that running it again may repeat its effects.
    pub fn is_incomplete(&self) -> bool {
        matches!(self.status, TaskStatus::Active | TaskStatus::Failed | TaskStatus::Cancelled)
    }

    pub(super) fn is_consistent(&self) -> bool {
        let question = self.interaction.as_ref().and_then(|it| it.request.as_ref());
        match self.status {
            TaskStatus::WaitingInput => question.is_some(),
            TaskStatus::Paused => self.pause.is_some(),
            TaskStatus::Rejected => self.decision.is_some(),
            _ => true,
        }
    }

    /// Stores an answer, or returns why it is refused.
    pub(super) fn accept_answer(&mut self, answer: &AnswerRecord) -> Result<Accepted, String> {
        let interaction = self.interaction.as_mut().ok_or(STALE)?;
        let AnswerRecord { address, value, .. } = answer;
        address.check_actor(&interaction.actors)?;
        if let Some(digest) = interaction.settled.get(&address.request_id) {
            return accept_repeat(*digest == answer.digest());
        }
        let request = interaction.request.as_ref().filter(|it| it.id == address.request_id);
        let question = &request.ok_or(STALE)?.question;
        if let Some(earlier) = &interaction.answer {
            return accept_repeat(earlier.address == *address && earlier.value == *value);
        }
        let choices = question.choices.as_deref().unwrap_or_default();
        if value.trim().is_empty() {
            return Err("its value is blank".into());
        }
        if !question.takes_free_text() && !choices.contains(value) {
            return Err(format!("its value must be one of the choices {choices:?}"));
        }
        interaction.answer = Some(answer.clone());
        Ok(Accepted::New)
    }

    /// Stores a decision, or returns why it is refused.
    pub(super) fn accept_decision(&mut self, record: &DecisionRecord) -> Result<Accepted, String> {
        let DecisionRecord { address, action, reason, .. } = record;
        let pause = self.pause.as_ref().filter(|it| it.id == address.request_id).ok_or(STALE)?;
        address.check_actor(&pause.actors)?;
        if let Some(earlier) = &self.decision {
            let is_same = earlier.action == *action && earlier.reason == *reason;
            return accept_repeat(is_same && earlier.address == *address);
        }
        let actions @ [proceed, reject] = pause.kind.actions();
        if !actions.contains(action) {
            return Err(format!("its action must be {:?} or {:?}", proceed.name(), reject.name()));
        }
        if reason.trim().is_empty() {
            return Err("its reason is blank".into());
        }
        self.decision = Some(record.clone());
        Ok(Accepted::New)
    }
}

fn accept_repeat(is_same: bool) -> Result<Accepted, String> {
    let settled = || "that request is already settled, by a different reply".into();
    is_same.then_some(Accepted::Duplicate).ok_or_else(settled)
}

/// The records, indexed and with cached JSON, so that a step stays cheap in a large run.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "Vec<TaskRecord>")]
pub struct TaskRecords {
    list: Vec<TaskRecord>,
    positions: HashMap<String, usize>,
    /// Each record's JSON, until it changes.
    encoded: Vec<OnceLock<RawJson>>,
}

impl From<Vec<TaskRecord>> for TaskRecords {
    fn from(list: Vec<TaskRecord>) -> Self {
        let positions = list.iter().enumerate().map(|(at, it)| (it.key.clone(), at)).collect();
        Self { positions, encoded: vec![OnceLock::new(); list.len()], list }
    }
}

impl TaskRecords {
    pub fn find(&self, key: &str) -> Option<&TaskRecord> {
        self.positions.get(key).map(|&at| &self.list[at])
    }

    pub fn find_mut(&mut self, key: &str) -> Option<&mut TaskRecord> {
        let at = *self.positions.get(key)?;
        self.encoded[at].take();
        Some(&mut self.list[at])
    }
}

impl Deref for TaskRecords {
    type Target = [TaskRecord];

    fn deref(&self) -> &[TaskRecord] {
        &self.list
    }
}

impl Serialize for TaskRecords {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.list.len()))?;
        for (record, encoded) in self.list.iter().zip(&self.encoded) {
            if encoded.get().is_none() {
                encoded.set(to_raw(record).map_err(S::Error::custom)?).ok();
            }
            list.serialize_element(&encoded.get())?;
        }
        list.end()
    }
}
