//! What people are asked, what they reply, and which replies count.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::checkpoint::{InteractionRecord, TaskRecord, now};
use super::{Checkpoint, ErrorCode, GateKind};
use crate::error::Result;
use crate::state::digest;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub question: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_free_text: Option<bool>,
}

impl Question {
    /// What is wrong with it, if anything.
    pub fn problem(&self) -> Option<&'static str> {
        let is_blank = |text: &String| text.trim().is_empty();
        match &self.choices {
            _ if is_blank(&self.question) => Some("question must not be blank"),
            None if !self.takes_free_text() => Some("allowFreeText: false needs choices"),
            Some(choices) if choices.is_empty() || choices.iter().any(is_blank) => {
                Some("choices must be one or more strings, none of them blank")
            }
            Some(choices) if BTreeSet::from_iter(choices).len() < choices.len() => {
                Some("choices must be distinct")
            }
            _ => None,
        }
    }

    pub fn takes_free_text(&self) -> bool {
        self.allow_free_text.unwrap_or(true)
    }
}

/// Which request a reply is for, and who sends it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplyAddress {
    pub execution_id: String,
    pub key: String,
    pub request_id: String,
    pub actor: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkflowAnswer {
    #[serde(flatten)]
    pub address: ReplyAddress,
    pub value: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    #[serde(flatten)]
    pub address: ReplyAddress,
    pub action: GateAction,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GateAction {
    Approve,
    Resume,
    Reject,
}

impl GateAction {
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Approve, Self::Resume, Self::Reject].into_iter().find(|one| one.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Resume => "resume",
            Self::Reject => "reject",
        }
    }

    /// Those that a gate takes.
    pub(super) fn for_gate(gate: GateKind) -> [Self; 2] {
        [if gate == GateKind::Approval { Self::Approve } else { Self::Resume }, Self::Reject]
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AnswerRecord {
    #[serde(flatten)]
    pub answer: WorkflowAnswer,
    pub answered_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DecisionRecord {
    #[serde(flatten)]
    pub decision: Decision,
    pub decided_at: String,
}

/// A reply, and when it was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkflowReply {
    Answer(AnswerRecord),
    Decision(DecisionRecord),
}

impl From<WorkflowAnswer> for WorkflowReply {
    fn from(answer: WorkflowAnswer) -> Self {
        Self::Answer(AnswerRecord { answer, answered_at: now() })
    }
}

impl From<Decision> for WorkflowReply {
    fn from(decision: Decision) -> Self {
        Self::Decision(DecisionRecord { decision, decided_at: now() })
    }
}

impl WorkflowReply {
    pub(super) fn address(&self) -> &ReplyAddress {
        match self {
            Self::Answer(answered) => &answered.answer.address,
            Self::Decision(decided) => &decided.decision.address,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Accepted {
    New,
    /// The very same reply came earlier.
    Duplicate,
}

const STALE: &str = "its requestId is stale: the task is not waiting on that request";
const SETTLED: &str = "that request is already settled, by a different reply";

impl Checkpoint {
    /// Notes a reply beside its request. Moving the task on is left to the engine.
    pub(super) fn accept(&mut self, reply: &WorkflowReply) -> Result<Accepted> {
        let ReplyAddress { execution_id, key, .. } = reply.address();
        let is_ours = *execution_id == self.execution_id;
        let accepted = match (self.record_mut(key), reply) {
            _ if !is_ours => Err("its executionId is not this run's".into()),
            (None, _) => Err("the workflow has no such task".into()),
            (
                Some(TaskRecord { interaction: Some(interaction), .. }),
                WorkflowReply::Answer(answered),
            ) => interaction.accept(answered),
            (Some(_), WorkflowReply::Answer(_)) => Err(STALE.into()),
            (Some(record), WorkflowReply::Decision(decided)) => record.decide(decided),
        };
        let what = if matches!(reply, WorkflowReply::Answer(_)) { "answer" } else { "decision" };
        accepted.map_err(|why| {
            ErrorCode::Reply.error(format!("The {what} for {key:?} is refused: {why}"))
        })
    }
}

impl WorkflowAnswer {
    pub(super) fn digest(&self) -> String {
        digest(json!([self.address.request_id, self.address.actor, self.value]).to_string())
    }
}

impl InteractionRecord {
    fn accept(&mut self, answered: &AnswerRecord) -> Result<Accepted, String> {
        let answer @ WorkflowAnswer { address, value } = &answered.answer;
        check_actor(address, &self.actors)?;
        if let Some(digest) = self.settled.get(&address.request_id) {
            return repeat(*digest == answer.digest());
        }
        let request = self.request.as_ref().filter(|request| request.id == address.request_id);
        let question = &request.ok_or(STALE)?.question;
        if let Some(earlier) = &self.answer {
            return repeat(earlier.answer == *answer);
        }
        let choices = question.choices.as_deref().unwrap_or_default();
        if value.trim().is_empty() {
            return Err("its value is blank".into());
        }
        if !question.takes_free_text() && !choices.contains(value) {
            return Err(format!("its value must be one of the choices {choices:?}"));
        }
        self.answer = Some(answered.clone());
        Ok(Accepted::New)
    }
}

impl TaskRecord {
    fn decide(&mut self, decided: &DecisionRecord) -> Result<Accepted, String> {
        let decision @ Decision { address, action, reason } = &decided.decision;
        let pause = self.pause.as_ref().filter(|pause| pause.id == address.request_id);
        let pause = pause.ok_or(STALE)?;
        check_actor(address, &pause.actors)?;
        if let Some(earlier) = &self.decision {
            return repeat(earlier.decision == *decision);
        }
        let actions @ [go, stop] = GateAction::for_gate(pause.kind);
        if !actions.contains(action) {
            return Err(format!("its action must be {:?} or {:?}", go.name(), stop.name()));
        }
        if reason.trim().is_empty() {
            return Err("its reason is blank".into());
        }
        self.decision = Some(decided.clone());
        Ok(Accepted::New)
    }
}

fn check_actor(ReplyAddress { actor, .. }: &ReplyAddress, actors: &[String]) -> Result<(), String> {
    if actors.contains(actor) {
        return Ok(());
    }
    Err(format!("{actor:?} is not among its actors {actors:?}"))
}

fn repeat(is_same: bool) -> Result<Accepted, String> {
    if is_same { Ok(Accepted::Duplicate) } else { Err(SETTLED.into()) }
}
