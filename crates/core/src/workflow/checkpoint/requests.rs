//! Questions and gates in one shape, for someone who has only the checkpoint.

use serde::Serialize;

use super::checkpoint::TaskRecord;
use super::{
    Checkpoint, Decision, ErrorCode, GateAction, GateKind, Question, ReplyAddress, WorkflowAnswer,
    WorkflowReply,
};
use crate::error::Result;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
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

const QUESTION: &str = "question";

impl RequestSummary {
    pub fn is_gate(&self) -> bool {
        self.kind != QUESTION
    }

    /// Only a gate has a use for `reason`.
    pub fn reply(&self, actor: String, value: String, reason: String) -> Result<WorkflowReply> {
        let address = ReplyAddress {
            execution_id: self.execution_id.clone(),
            key: self.key.clone(),
            request_id: self.id.clone(),
            actor,
        };
        if !self.is_gate() {
            return Ok(WorkflowAnswer { address, value }.into());
        }
        let action = GateAction::from_name(&value).ok_or_else(|| {
            let actions = self.question.choices.as_deref().unwrap_or_default();
            ErrorCode::Reply.error(format!("{:?} takes one of the actions {actions:?}", self.key))
        })?;
        Ok(Decision { address, action, reason }.into())
    }
}

impl Checkpoint {
    /// Each task's latest request, open or not.
    pub fn requests(&self) -> impl Iterator<Item = RequestSummary> {
        self.records.iter().filter_map(|record| self.latest_request(record))
    }

    fn latest_request(&self, record: &TaskRecord) -> Option<RequestSummary> {
        let request =
            |id: &str, kind, question, actors: &[String], at: &str, is_open| RequestSummary {
                id: id.into(),
                workflow: self.workflow.clone(),
                run_id: self.run_id.clone(),
                execution_id: self.execution_id.clone(),
                key: record.key.clone(),
                kind,
                question,
                actors: actors.into(),
                requested_at: at.into(),
                is_open,
            };
        if let Some(pause) = &record.pause {
            let kind = if pause.kind == GateKind::Approval { "approval" } else { "pause" };
            let question = Question {
                question: pause.prompt.clone(),
                choices: Some(
                    GateAction::for_gate(pause.kind).map(|action| action.name().into()).into(),
                ),
                allow_free_text: Some(false),
            };
            let is_open = record.decision.is_none();
            return Some(request(
                &pause.id,
                kind,
                question,
                &pause.actors,
                &pause.requested_at,
                is_open,
            ));
        }
        let interaction = record.interaction.as_ref()?;
        let asked = interaction.request.as_ref()?;
        let allow_free_text = Some(asked.question.takes_free_text());
        let question = Question { allow_free_text, ..asked.question.clone() };
        let is_open = interaction.answer.is_none();
        Some(request(
            &asked.id,
            QUESTION,
            question,
            &interaction.actors,
            &asked.requested_at,
            is_open,
        ))
    }
}
