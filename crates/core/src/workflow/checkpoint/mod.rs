//! The checkpoint: a run's whole state, in the form in which it is stored.

mod record;
mod redaction;
mod replies;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use self::record::TaskRecords;
pub use self::record::{Accepted, InputRequest, InteractionRecord};
pub use self::record::{PauseRequest, TaskRecord, TaskStatus};
pub(super) use self::redaction::JsonSlot;
pub use self::replies::{AnswerRecord, DecisionRecord, GateAction, GateKind};
pub use self::replies::{Question, Reply, ReplyAddress};
use super::{ErrorCode, Result, WorkflowError};
use crate::error::Error;

const FORMAT: u64 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
    pub(super) fn new(workflow: &str, keys: &[String], run_id: &str, identity: &str) -> Self {
        let record = |key: &String| TaskRecord { key: key.clone(), ..TaskRecord::default() };
        Self {
            format: FORMAT,
            workflow: workflow.into(),
            run_id: run_id.into(),
            identity: identity.into(),
            execution_id: new_id(),
            records: keys.iter().map(record).collect::<Vec<_>>().into(),
            ..Self::default()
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
        let FormatHeader { format } = serde_json::from_slice(json).map_err(unreadable)?;
        if format == 0 {
            return Err(corrupt(source, "there is no format 0"));
        } else if format > FORMAT {
            return Err(ErrorCode::Checkpoint.error(format!(
                "The checkpoint {source} has format {format}, which is newer than this version of \
                 Sandcastle reads. It was left as it is. Upgrade Sandcastle."
            )));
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
        let is_this_run = *execution_id == self.execution_id;
        let accepted = match (self.records.find_mut(key), reply) {
            _ if !is_this_run => Err("its executionId is not this run's".into()),
            (None, _) => Err("the workflow has no such task".into()),
            (Some(task), Reply::Answer(answer)) => task.accept_answer(answer),
            (Some(task), Reply::Decision(decision)) => task.accept_decision(decision),
        };
        let what = if matches!(reply, Reply::Answer(_)) { "answer" } else { "decision" };
        let refused = |why| format!("The {what} for {key:?} is refused: {why}");
        accepted.map_err(|why| ErrorCode::Reply.error(refused(why)))
    }

    /// Each task's latest request, open or not.
    pub fn requests(&self) -> impl Iterator<Item = RequestSummary> {
        self.records.iter().filter_map(|record| self.latest_request(record))
    }

    fn latest_request(&self, record: &TaskRecord) -> Option<RequestSummary> {
        let (id, kind, question, actors, requested_at, is_open) = match &record.pause {
            Some(PauseRequest { id, kind, prompt, actors, requested_at }) => {
                let choices = Some(kind.actions().map(|it| it.name().into()).into());
                let question =
                    Question { question: prompt.clone(), choices, allow_free_text: Some(false) };
                let kind = if *kind == GateKind::Approval { "approval" } else { "pause" };
                (id, kind, question, actors, requested_at, record.decision.is_none())
            }
            None => {
                let asked = record.interaction.as_ref()?;
                let InputRequest { id, question, requested_at, .. } = asked.request.as_ref()?;
                let allow_free_text = Some(question.takes_free_text());
                let question = Question { allow_free_text, ..question.clone() };
                (id, "question", question, &asked.actors, requested_at, asked.answer.is_none())
            }
        };
        Some(RequestSummary {
            id: id.clone(),
            workflow: self.workflow.clone(),
            run_id: self.run_id.clone(),
            execution_id: self.execution_id.clone(),
            key: record.key.clone(),
            kind,
            question,
            actors: actors.clone(),
            requested_at: requested_at.clone(),
            is_open,
        })
    }
}

pub(super) fn corrupt(source: &str, why: impl std::fmt::Display) -> WorkflowError {
    ErrorCode::Checkpoint.error(format!(
        "The checkpoint {source} is corrupt: {why}. It was left as it is. \
         Restore it, or start again under a new runId."
    ))
}

/// A question or a gate in one form, for the `questions` and `answer` commands.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct RequestSummary {
    pub id: String,
    pub workflow: String,
    pub run_id: String,
    pub execution_id: String,
    pub key: String,
    /// `question`, `approval` or `pause`.
    pub kind: &'static str,
    /// A gate's choices are its actions.
    #[serde(flatten)]
    pub question: Question,
    pub actors: Vec<String>,
    pub requested_at: String,
    #[serde(skip)]
    pub is_open: bool,
}

impl RequestSummary {
    pub fn is_gate(&self) -> bool {
        self.kind != "question"
    }

    /// Builds the reply to this request. Only a gate uses `reason`.
    pub fn reply(&self, actor: String, value: String, reason: String) -> Result<Reply, Error> {
        let Self { execution_id, key, id: request_id, question, .. } = self.clone();
        let address = ReplyAddress { execution_id, key, request_id, actor };
        if !self.is_gate() {
            return Ok(Reply::answer(address, value));
        }
        let actions = question.choices.unwrap_or_default();
        let unknown = Error::plain(format!("{:?} takes one of the actions {actions:?}", self.key));
        let action = GateAction::from_name(&value).ok_or(unknown)?;
        Ok(Reply::decision(address, action, reason))
    }
}

/// Token counts. `input` leaves out tokens read from a cache or written to one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "Usage", concrete(N = u64)))]
#[serde(rename_all = "camelCase")]
pub struct TokenCounts<N = u64> {
    pub input: N,
    pub cached: N,
    pub cache_created: N,
    pub output: N,
}

impl<N> TokenCounts<N> {
    /// Calls `count` with the JavaScript name of each field.
    pub fn read<E>(count: impl Fn(&str) -> Result<N, E>) -> Result<Self, E> {
        let (input, cached) = (count("input")?, count("cached")?);
        Ok(Self { input, cached, cache_created: count("cacheCreated")?, output: count("output")? })
    }
}

/// Totals over all the run's `start()` calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct WorkflowUsage {
    pub attempts: u64,
    pub tokens: TokenCounts,
    /// From the dialogues whose agents report a cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

impl WorkflowUsage {
    pub fn add(&mut self, more: TokenCounts, cost_usd: Option<f64>) {
        let total = &mut self.tokens;
        total.input = total.input.saturating_add(more.input);
        total.cached = total.cached.saturating_add(more.cached);
        total.cache_created = total.cache_created.saturating_add(more.cache_created);
        total.output = total.output.saturating_add(more.output);
        self.cost_usd = self.cost_usd.into_iter().chain(cost_usd).reduce(|a, b| a + b);
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct WorkflowBudget {
    pub attempts: Option<u64>,
    pub tokens: TokenCounts<Option<u64>>,
}

impl WorkflowBudget {
    /// Refuses another attempt once any limit is reached.
    pub fn check(&self, used: &WorkflowUsage) -> Result<()> {
        let limits = [
            ("attempts", self.attempts, used.attempts),
            ("usage.input", self.tokens.input, used.tokens.input),
            ("usage.cached", self.tokens.cached, used.tokens.cached),
            ("usage.cacheCreated", self.tokens.cache_created, used.tokens.cache_created),
            ("usage.output", self.tokens.output, used.tokens.output),
        ];
        limits.into_iter().try_for_each(|(name, limit, used)| match limit {
            Some(limit) if used >= limit => Err(ErrorCode::Budget.error(format!(
                "The workflow's budget is spent: {used} used, and budget.{name} is {limit}. \
                 Raise it to carry on."
            ))),
            _ => Ok(()),
        })
    }
}

/// The user's JSON. It is never parsed here, so that it comes back exactly.
pub type RawJson = Box<RawValue>;

pub(super) fn to_raw(value: &impl Serialize) -> Result<RawJson, Error> {
    serde_json::value::to_raw_value(value).map_err(|error| Error::plain(error.to_string()))
}

/// Always has milliseconds, so that times sort as text.
pub(super) fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

pub(super) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    pub const STORED: &str =
        include_str!("../../../../../__test__/fixtures/checkpoint-format-1.json");

    #[test]
    fn format_1_is_written_as_it_was_stored() {
        let checkpoint = Checkpoint::parse(STORED.as_bytes(), "here").unwrap();
        let compact = |it: &str| serde_json::from_str::<serde_json::Value>(it).unwrap().to_string();
        let written = checkpoint.encode().unwrap();
        assert_eq!(compact(&written), compact(STORED));
    }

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
