//! Questions, answers and decisions.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::now;
use crate::state::digest;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub question: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Vec<String>>,
    /// If false, the answer must be one of `choices`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_free_text: Option<bool>,
}

impl Question {
    /// Why the question is invalid, if it is.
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
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct ReplyAddress {
    pub execution_id: String,
    pub key: String,
    pub request_id: String,
    pub actor: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Answer {
    #[serde(flatten)]
    pub address: ReplyAddress,
    pub value: String,
}

impl Answer {
    pub fn digest(&self) -> String {
        digest(json!([self.address.request_id, self.address.actor, self.value]).to_string())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Decision {
    #[serde(flatten)]
    pub address: ReplyAddress,
    pub action: GateAction,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum GateKind {
    Approval,
    Pause,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum GateAction {
    Approve,
    Resume,
    Reject,
}

impl GateAction {
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Approve, Self::Resume, Self::Reject].into_iter().find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Resume => "resume",
            Self::Reject => "reject",
        }
    }

    /// The two actions that a gate accepts.
    pub(super) fn for_gate(gate: GateKind) -> [Self; 2] {
        [if gate == GateKind::Approval { Self::Approve } else { Self::Resume }, Self::Reject]
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowAnswerRecord"))]
#[serde(rename_all = "camelCase")]
pub struct AnswerRecord {
    #[serde(flatten)]
    pub answer: Answer,
    pub answered_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowDecisionRecord"))]
#[serde(rename_all = "camelCase")]
pub struct DecisionRecord {
    #[serde(flatten)]
    pub decision: Decision,
    pub decided_at: String,
}

/// A reply, and when it was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Answer(AnswerRecord),
    Decision(DecisionRecord),
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self::Answer(AnswerRecord { answer, answered_at: now() })
    }
}

impl From<Decision> for Reply {
    fn from(decision: Decision) -> Self {
        Self::Decision(DecisionRecord { decision, decided_at: now() })
    }
}

impl Reply {
    pub fn address(&self) -> &ReplyAddress {
        match self {
            Self::Answer(record) => &record.answer.address,
            Self::Decision(record) => &record.decision.address,
        }
    }
}
