//! One go at a job, as its performer sees it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::json;

use super::execution::Execution;
use super::hidden::JsonSlot;
use super::replies::AnswerRecord;
use super::{ErrorCode, Job, Question, RawJson, TokenCounts};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::{Error, Result};
use crate::run::Caller;
use crate::state::digest;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptContext {
    pub key: String,
    /// From 1, over all calls. A condition gets 0.
    pub attempt: u64,
    pub execution_id: String,
    pub idempotency_key: String,
    /// The stored values of its dependencies.
    values: BTreeMap<String, RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<AnswerRecord>,
}

pub struct Attempt {
    pub context: AttemptContext,
    /// With a token for this attempt alone.
    pub caller: Caller,
    /// An abort or a timeout. Unlike another task's failure, these limit the wait for it to stop.
    pub interrupt: Cancel,
    execution: Arc<Execution>,
    actors: Vec<String>,
    ended: Cancel,
    progress: Mutex<AttemptProgress>,
}

#[derive(Default)]
struct AttemptProgress {
    timed_out: Option<Timeout>,
    question: Option<(Question, RawJson)>,
}

impl Attempt {
    pub(super) fn new(
        execution: &Arc<Execution>,
        key: &str,
        after: &[String],
        job: &Job,
    ) -> Arc<Self> {
        let checkpoint = &execution.state().checkpoint;
        let record = checkpoint.record(key).cloned().unwrap_or_default();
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
            actors: job.actors().unwrap_or_default().into(),
            ended: Cancel::new(),
            progress: Mutex::default(),
        })
    }

    pub(super) fn checkpoint_file(&self) -> Option<PathBuf> {
        self.execution.lease.as_ref()?.file()
    }

    /// Waits for `work`, even after cancelling it at the limit: two attempts must never overlap.
    pub(super) async fn supervise<T>(
        &self,
        limit: Option<Timeout>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut work, limit) =
            (std::pin::pin!(work), limit.unwrap_or(Timeout { ms: f64::INFINITY }));
        let result = match cancel::timeout(limit.duration(), &mut work).await {
            Ok(result) => result,
            Err(_) if self.caller.cancel.is_cancelled() => {
                self.interrupt.cancel();
                work.await
            }
            Err(_) => {
                self.progress().timed_out = Some(limit);
                self.caller.cancel.cancel();
                self.interrupt.cancel();
                work.await.map_err(|error| {
                    let achieved = error.is_aborted().then_some(error.fields);
                    self.cancel_reason().with_fields(achieved)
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

    fn cancel_reason(&self) -> Error {
        self.progress().timed_out.map_or_else(Error::aborted, |limit| {
            ErrorCode::Timeout.error(format!(
                "Task {:?} timed out after {limit}. Its timeoutMs is the limit for each attempt.",
                self.context.key
            ))
        })
    }

    pub fn report_usage(&self, tokens: TokenCounts, cost_usd: Option<f64>) -> Result<()> {
        self.check_open()?;
        let mut state = self.execution.state();
        state.checkpoint.usage.add(tokens, cost_usd);
        state.is_unsaved = true;
        state.emit("usage", Some(&self.context.key)).usage = Some(tokens);
        Ok(())
    }

    /// Stores `state` for a later attempt, should this one not get to its end.
    pub async fn save(&self, state: RawJson) -> Result<()> {
        self.check_open()?;
        let state =
            self.execution.state().checkpoint.redact(JsonSlot::State, &self.context.key, state);
        self.execution.state().edit(&self.context.key, |record| {
            let interaction = record.interaction.get_or_insert_default();
            (interaction.actors, interaction.state) = (self.actors.clone(), Some(state));
        });
        self.execution.commit().await
    }

    /// Has the task wait for an answer once this attempt ends, however it ends.
    pub fn suspend(&self, question: Question, state: RawJson) -> Result<()> {
        self.check_open()?;
        if let Some(flaw) = question.problem() {
            return Err(ErrorCode::Configuration.error(flaw));
        }
        self.progress().question.get_or_insert((question, state));
        Ok(())
    }

    pub(super) fn take_question(&self) -> Option<(Question, RawJson)> {
        self.progress().question.take()
    }

    fn check_open(&self) -> Result<()> {
        if !self.ended.is_cancelled() {
            return Ok(());
        }
        let key = &self.context.key;
        Err(ErrorCode::Configuration
            .error(format!("This attempt of task {key:?} has already ended")))
    }

    fn progress(&self) -> MutexGuard<'_, AttemptProgress> {
        self.progress.lock()
    }
}
