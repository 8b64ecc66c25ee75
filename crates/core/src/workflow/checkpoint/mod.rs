//! The checkpoint: a run's whole state, in the form in which it is stored.

mod encoding;
mod record;
mod records;
mod redaction;
mod replies;
mod requests;
mod usage;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

pub use self::encoding::RawJson;
pub(super) use self::encoding::{new_id, now, to_raw};
pub use self::record::{
    Accepted, InputRequest, InteractionRecord, PauseRequest, TaskRecord, TaskStatus,
};
use self::records::TaskRecords;
pub(super) use self::redaction::JsonSlot;
pub use self::replies::{
    Answer, AnswerRecord, Decision, DecisionRecord, GateAction, GateKind, Question, Reply,
    ReplyAddress,
};
pub use self::requests::RequestSummary;
pub use self::usage::{TokenCounts, WorkflowBudget, WorkflowUsage};
use super::{ErrorCode, Result, WorkflowError};

const FORMAT: u64 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    format: u64,
    pub(super) workflow: String,
    pub(super) run_id: String,
    pub(super) identity: String,
    pub(super) execution_id: String,
    pub(super) records: TaskRecords,
    /// Has no entry for a task that returned `undefined`.
    pub(super) values: BTreeMap<String, RawJson>,
    pub(super) usage: WorkflowUsage,
    /// The unredacted JSON of each value and state that holds a secret.
    #[serde(skip)]
    originals: HashMap<String, RawJson>,
}

impl Checkpoint {
    pub(super) fn new(workflow: &str, keys: &[String], run_id: &str, identity: String) -> Self {
        let record = |key: &String| TaskRecord { key: key.clone(), ..TaskRecord::default() };
        Self {
            format: FORMAT,
            workflow: workflow.into(),
            run_id: run_id.into(),
            identity,
            execution_id: new_id(),
            records: keys.iter().map(record).collect::<Vec<_>>().into(),
            values: BTreeMap::new(),
            usage: WorkflowUsage::default(),
            originals: HashMap::new(),
        }
    }

    /// `source` says where `json` came from, for error messages.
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

    pub fn encode(&self) -> Result<String> {
        Ok(Box::<str>::from(to_raw(self)?).into())
    }

    /// Stores a reply beside its request. The engine moves the task on later.
    pub(super) fn accept(&mut self, reply: &Reply) -> Result<Accepted> {
        let ReplyAddress { execution_id, key, .. } = reply.address();
        let accepted = match (self.records.find_mut(key), reply) {
            _ if *execution_id != self.execution_id => {
                Err("its executionId is not this run's".into())
            }
            (None, _) => Err("the workflow has no such task".into()),
            (Some(task), Reply::Answer(answer)) => task.accept_answer(answer),
            (Some(task), Reply::Decision(decision)) => task.accept_decision(decision),
        };
        let what = if matches!(reply, Reply::Answer(_)) { "answer" } else { "decision" };
        let refused = |why| format!("The {what} for {key:?} is refused: {why}");
        accepted.map_err(|why| ErrorCode::Reply.error(refused(why)))
    }
}

pub(super) fn corrupt(source: &str, why: impl std::fmt::Display) -> WorkflowError {
    ErrorCode::Checkpoint.error(format!(
        "The checkpoint {source} is corrupt: {why}. It was left as it is. \
         Restore it, or start again under a new runId."
    ))
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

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
        checkpoint.records.find_mut(&key).unwrap().interaction = Some(interaction);
        let read = Checkpoint::parse(checkpoint.encode().unwrap().as_bytes(), "here").unwrap();
        assert_eq!(read.values["odd"].get(), odd);
        assert_eq!(read.records[0].interaction.clone().unwrap().state.unwrap().get(), "null");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_checkpoint_that_is_cut_short_is_corrupt(length in 0..STORED.trim_end().len()) {
            let error = Checkpoint::parse(&STORED.as_bytes()[..length], "here").unwrap_err();
            prop_assert!(error.error.message.starts_with("The checkpoint here is corrupt"));
        }
    }
}
