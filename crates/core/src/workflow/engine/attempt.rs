//! One attempt at a job, and what the job's executor can do with it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use super::execution::{EventKind, Execution};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::Error;
use crate::run::Caller;
use crate::state::digest;
use crate::workflow::checkpoint::{AnswerRecord, JsonSlot, Question, RawJson, TokenCounts};
use crate::workflow::{ErrorCode, Result, WorkflowError};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptContext {
    pub key: String,
    /// From 1, over all `start()` calls. A condition gets 0.
    pub attempt: u64,
    pub execution_id: String,
    pub idempotency_key: String,
    /// The stored values of the task's dependencies.
    values: BTreeMap<String, RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<AnswerRecord>,
}

pub struct Attempt {
    pub context: AttemptContext,
    /// Its `cancel` is for this attempt alone.
    pub caller: Caller,
    /// Cancelled by an abort or a timeout, after which the attempt has only a short time to stop.
    /// Another task's failure sets no such limit.
    pub interrupt: Cancel,
    execution: Arc<Execution>,
    actors: Vec<String>,
    ended: Cancel,
    timed_out: OnceLock<Timeout>,
    question: Mutex<Option<(Question, RawJson)>>,
}

impl Attempt {
    pub(super) fn new(
        execution: &Arc<Execution>,
        key: &str,
        after: &[String],
        actors: &[String],
    ) -> Arc<Self> {
        let checkpoint = &execution.state().checkpoint;
        let record = checkpoint.records.find(key).cloned().unwrap_or_default();
        let state = checkpoint.original(JsonSlot::State, key).cloned();
        let answer = record.interaction.and_then(|interaction| interaction.answer);
        let value =
            |key: &String| Some((key.clone(), checkpoint.original(JsonSlot::Value, key)?.clone()));
        Arc::new(Self {
            context: AttemptContext {
                key: key.into(),
                attempt: record.attempts,
                execution_id: checkpoint.execution_id.clone(),
                idempotency_key: digest(json!([checkpoint.execution_id, key]).to_string()),
                values: after.iter().filter_map(value).collect(),
                state,
                answer,
            },
            caller: Caller { cancel: execution.stop.child_token(), ..execution.caller.clone() },
            interrupt: execution.interrupt.child_token(),
            execution: Arc::clone(execution),
            actors: actors.into(),
            ended: Cancel::new(),
            timed_out: OnceLock::new(),
            question: Mutex::default(),
        })
    }

    pub fn checkpoint_file(&self) -> Option<PathBuf> {
        self.execution.lease.as_ref()?.file()
    }

    /// Waits for `work`, even after cancelling it at `timeout`, so that attempts never overlap.
    pub(super) async fn supervise<T>(
        &self,
        timeout: Option<Timeout>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut work = std::pin::pin!(work);
        let timeout = timeout.unwrap_or(Timeout { ms: f64::INFINITY });
        let result = match cancel::timeout(timeout.duration(), &mut work).await {
            Ok(result) => result,
            Err(_) if self.caller.cancel.is_cancelled() => {
                self.interrupt.cancel();
                work.await
            }
            Err(_) => {
                self.timed_out.get_or_init(|| timeout);
                self.caller.cancel.cancel();
                self.interrupt.cancel();
                work.await.map_err(|failure| match failure.error.is_aborted() {
                    true => WorkflowError { attempt: failure.attempt, ..self.cancel_reason() },
                    false => self.cancel_reason(),
                })
            }
        };
        self.ended.cancel();
        result
    }

    /// Fails with the reason if the attempt is cancelled, and returns if it ends first.
    pub async fn until_ended(&self) -> Result<()> {
        tokio::select! {
            biased;
            () = self.ended.cancelled() => Ok(()),
            () = self.caller.cancel.cancelled() => Err(self.cancel_reason()),
        }
    }

    fn cancel_reason(&self) -> WorkflowError {
        let Some(timeout) = self.timed_out.get() else { return Error::aborted().into() };
        ErrorCode::Timeout.error(format!(
            "Task {:?} timed out after {timeout}. Its timeoutMs is the limit for each attempt.",
            self.context.key
        ))
    }

    pub fn report_usage(&self, tokens: TokenCounts, cost_usd: Option<f64>) -> Result<()> {
        self.check_open()?;
        let mut state = self.execution.state();
        state.checkpoint.usage.add(tokens, cost_usd);
        state.is_unsaved = true;
        state.emit(EventKind::Usage, Some(&self.context.key)).usage = Some(tokens);
        Ok(())
    }

    /// Stores `state` for a later attempt, in case this one is cut short.
    pub async fn save(&self, state: RawJson) -> Result<()> {
        self.check_open()?;
        let key = &self.context.key;
        let state = self.execution.state().checkpoint.redact(JsonSlot::State, key, state);
        self.execution.state().edit(key, |record| {
            let interaction = record.interaction.get_or_insert_default();
            (interaction.actors, interaction.state) = (self.actors.clone(), Some(state));
        });
        self.execution.commit().await
    }

    /// Makes the task wait for an answer once this attempt ends, whether or not it fails.
    pub fn suspend(&self, question: Question, state: RawJson) -> Result<()> {
        self.check_open()?;
        if let Some(problem) = question.problem() {
            return Err(ErrorCode::Configuration.error(problem));
        }
        self.question.lock().get_or_insert((question, state));
        Ok(())
    }

    pub(super) fn take_question(&self) -> Option<(Question, RawJson)> {
        self.question.lock().take()
    }

    fn check_open(&self) -> Result<()> {
        if self.ended.is_cancelled() {
            let message = format!("This attempt of task {:?} has already ended", self.context.key);
            return Err(ErrorCode::Configuration.error(message));
        }
        Ok(())
    }
}
