//! Questions and gates in one form, for the `questions` and `answer` commands.

use serde::Serialize;

use super::Checkpoint;
use super::record::{InputRequest, PauseRequest, TaskRecord};
use super::replies::{GateAction, GateKind, Question, Reply, ReplyAddress};
use crate::error::{Error, Result};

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

impl RequestSummary {
    pub fn is_gate(&self) -> bool {
        self.kind != "question"
    }

    /// Builds the reply to this request. Only a gate uses `reason`.
    pub fn reply(&self, actor: String, value: String, reason: String) -> Result<Reply> {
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

impl Checkpoint {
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
