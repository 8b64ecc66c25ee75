//! One attempt at a job, and what the job's executor can do with it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::Serialize;

use super::execution::{Execution, WorkflowEventKind};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::Error;
use crate::run::Caller;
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
    pub(super) values: BTreeMap<String, RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<AnswerRecord>,
    #[serde(skip)]
    pub(super) actors: Vec<String>,
}

pub struct Attempt {
    pub context: AttemptContext,
    /// Its `cancel` is for this attempt alone.
    pub caller: Caller,
    /// Cancelled by an abort or a timeout, after which the attempt has only a short time to stop.
    /// Another task's failure sets no such limit.
    pub interrupt: Cancel,
    execution: Arc<Execution>,
    ended: Cancel,
    timed_out: OnceLock<Timeout>,
    pub(super) question: Mutex<Option<(Question, RawJson)>>,
}

impl Attempt {
    pub(super) fn new(execution: &Arc<Execution>, context: AttemptContext) -> Arc<Self> {
        Arc::new(Self {
            context,
            caller: Caller { cancel: execution.stop.child_token(), ..execution.caller.clone() },
            interrupt: execution.interrupt.child_token(),
            execution: Arc::clone(execution),
            ended: Cancel::new(),
            timed_out: OnceLock::new(),
            question: Mutex::default(),
        })
    }

    pub fn checkpoint_file(&self) -> Option<PathBuf> {
        self.execution.lease.get()?.file()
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
        state.emit(WorkflowEventKind::Usage, Some(&self.context.key)).usage = Some(tokens);
        Ok(())
    }

    /// Stores `state` for a later attempt, in case this one is cut short.
    pub async fn save(&self, state: RawJson) -> Result<()> {
        self.check_open()?;
        let AttemptContext { key, actors, .. } = &self.context;
        let state = self.execution.state().checkpoint.redact(JsonSlot::State, key, state);
        self.execution.state().edit(key, |record| {
            let interaction = record.interaction.get_or_insert_default();
            (interaction.actors, interaction.state) = (actors.clone(), Some(state));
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

    fn check_open(&self) -> Result<()> {
        let ended = || format!("This attempt of task {:?} has already ended", self.context.key);
        cancel::check(&self.ended).map_err(|_| ErrorCode::Configuration.error(ended()))
    }
}
