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

impl ReplyAddress {
    pub(super) fn check_actor(&self, actors: &[String]) -> Result<(), String> {
        let refusal = || format!("{:?} is not among its actors {actors:?}", self.actor);
        actors.contains(&self.actor).then_some(()).ok_or_else(refusal)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum GateKind {
    Approval,
    Pause,
}

impl GateKind {
    pub(super) fn actions(self) -> [GateAction; 2] {
        let proceed = if self == Self::Approval { GateAction::Approve } else { GateAction::Resume };
        [proceed, GateAction::Reject]
    }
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowAnswerRecord"))]
#[serde(rename_all = "camelCase")]
pub struct AnswerRecord {
    #[serde(flatten)]
    pub address: ReplyAddress,
    pub value: String,
    pub answered_at: String,
}

impl AnswerRecord {
    pub fn digest(&self) -> String {
        digest(json!([self.address.request_id, self.address.actor, self.value]).to_string())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowDecisionRecord"))]
#[serde(rename_all = "camelCase")]
pub struct DecisionRecord {
    #[serde(flatten)]
    pub address: ReplyAddress,
    pub action: GateAction,
    pub reason: String,
    pub decided_at: String,
}

/// A reply, and when it was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Answer(AnswerRecord),
    Decision(DecisionRecord),
}

impl Reply {
    pub fn answer(address: ReplyAddress, value: String) -> Self {
        Self::Answer(AnswerRecord { address, value, answered_at: now() })
    }

    pub fn decision(address: ReplyAddress, action: GateAction, reason: String) -> Self {
        Self::Decision(DecisionRecord { address, action, reason, decided_at: now() })
    }

    pub fn address(&self) -> &ReplyAddress {
        match self {
            Self::Answer(record) => &record.address,
            Self::Decision(record) => &record.address,
        }
    }
}
