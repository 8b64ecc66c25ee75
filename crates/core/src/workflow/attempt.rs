//! One go at a job, as its performer sees it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Serialize;
use serde_json::json;

use super::execution::Execution;
use super::hidden::Slot;
use super::replies::Answered;
use super::{Code, Job, Question, Raw, Tokens};
use crate::cancel::{self, Cancel, Limit};
use crate::error::{Error, Result};
use crate::process::Locked;
use crate::git::names;
use crate::run::Caller;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub key: String,
    /// From 1, over all calls. A condition gets 0.
    pub attempt: u64,
    pub execution_id: String,
    pub idempotency_key: String,
    /// The stored values of its dependencies.
    values: BTreeMap<String, Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answered>,
}

pub struct Attempt {
    pub facts: Facts,
    /// With a token for this attempt alone.
    pub caller: Caller,
    /// An abort or a timeout. Unlike another task's failure, these limit the wait for it to stop.
    pub interrupt: Cancel,
    execution: Arc<Execution>,
    actors: Vec<String>,
    ended: Cancel,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    exceeded: Option<Limit>,
    question: Option<(Question, Raw)>,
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
        let state = checkpoint.original(Slot::State, key).cloned();
        let answer = record.interaction.and_then(|exchange| exchange.answer);
        let value =
            |key: &String| Some((key.clone(), checkpoint.original(Slot::Value, key)?.clone()));
        Arc::new(Self {
            facts: Facts {
                key: key.into(),
                attempt: record.attempts,
                execution_id: checkpoint.execution_id.clone(),
                idempotency_key: names::digest(json!([checkpoint.execution_id, key]).to_string()),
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
    pub(super) async fn watch<T>(
        &self,
        limit: Option<Limit>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (mut work, limit) =
            (std::pin::pin!(work), limit.unwrap_or(Limit { ms: f64::INFINITY }));
        let result = match cancel::timeout(limit.duration(), &mut work).await {
            Ok(result) => result,
            Err(_) if self.caller.cancel.is_cancelled() => {
                self.interrupt.cancel();
                work.await
            }
            Err(_) => {
                self.progress().exceeded = Some(limit);
                self.caller.cancel.cancel();
                self.interrupt.cancel();
                work.await.map_err(|error| {
                    let achieved = error.is_aborted().then_some(error.fields);
                    self.why_cancelled().with_fields(achieved)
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
            () = self.caller.cancel.cancelled() => Err(self.why_cancelled()),
        }
    }

    fn why_cancelled(&self) -> Error {
        self.progress().exceeded.map_or_else(Error::aborted, |limit| {
            Code::Timeout.error(format!(
                "Task {:?} timed out after {limit}. Its timeoutMs is the limit for each attempt.",
                self.facts.key
            ))
        })
    }

    pub fn report_usage(&self, tokens: Tokens, cost_usd: Option<f64>) -> Result<()> {
        self.check_open()?;
        let mut state = self.execution.state();
        state.checkpoint.usage.add(tokens, cost_usd);
        state.is_unsaved = true;
        state.announce("usage", Some(&self.facts.key)).usage = Some(tokens);
        Ok(())
    }

    /// Stores `state` for a later attempt, should this one not get to its end.
    pub async fn save(&self, state: Raw) -> Result<()> {
        self.check_open()?;
        let state = self.execution.state().checkpoint.hide(Slot::State, &self.facts.key, state);
        self.execution.state().edit(&self.facts.key, |record| {
            let exchange = record.interaction.get_or_insert_default();
            (exchange.actors, exchange.state) = (self.actors.clone(), Some(state));
        });
        self.execution.commit().await
    }

    /// Has the task wait for an answer once this attempt ends, however it ends.
    pub fn suspend(&self, question: Question, state: Raw) -> Result<()> {
        self.check_open()?;
        if let Some(flaw) = question.flaw() {
            return Err(Code::Configuration.error(flaw));
        }
        self.progress().question.get_or_insert((question, state));
        Ok(())
    }

    pub(super) fn take_question(&self) -> Option<(Question, Raw)> {
        self.progress().question.take()
    }

    fn check_open(&self) -> Result<()> {
        if !self.ended.is_cancelled() {
            return Ok(());
        }
        let key = &self.facts.key;
        Err(Code::Configuration.error(format!("This attempt of task {key:?} has already ended")))
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.locked()
    }
}
