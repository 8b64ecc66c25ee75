//! Runs one job: its condition, then its attempts.

use std::sync::Arc;

use super::attempt::Attempt;
use super::execution::{EventKind, Execution, ExecutionState};
use super::graph::Job;
use crate::cancel::{self, unless_cancelled};
use crate::secrets;
use crate::workflow::checkpoint::{InputRequest, JsonSlot, Question, RawJson, TaskStatus};
use crate::workflow::checkpoint::{new_id, now};
use crate::workflow::{Result, WorkflowError};

enum JobOutcome {
    Done(Option<RawJson>),
    Asked(Question, RawJson),
    Skipped,
    OverBudget(WorkflowError),
}

pub(super) struct TaskRun {
    pub execution: Arc<Execution>,
    pub key: String,
    pub after: Vec<String>,
    pub job: Job,
}

impl TaskRun {
    /// Leaves the task in a status other than `waiting` and `active`.
    pub async fn run(self) {
        let outcome = self.attempts().await;
        let (key, execution) = (&*self.key, &self.execution);
        let mut state = execution.state();
        match outcome {
            Ok(JobOutcome::Done(value)) => {
                let value = value.map(|json| state.checkpoint.redact(JsonSlot::Value, key, json));
                state.checkpoint.values.extend(value.map(|value| (key.into(), value)));
                state.set_status(key, TaskStatus::Done);
            }
            Ok(JobOutcome::Asked(question, saved)) => self.ask(&mut state, question, saved),
            Ok(JobOutcome::Skipped) => state.set_status(key, TaskStatus::Skipped),
            Ok(JobOutcome::OverBudget(error)) => {
                state.set_status(key, TaskStatus::Cancelled);
                if !std::mem::replace(&mut state.is_over_budget, true) {
                    state.errors.push(error);
                }
            }
            Err(error) => {
                let message = secrets::redact(&error.error.message).into();
                state.edit(key, |record| record.error = Some(message));
                if execution.stop.is_cancelled() {
                    return state.set_status(key, TaskStatus::Cancelled);
                }
                state.set_status(key, TaskStatus::Failed);
                state.errors.push(error);
                if execution.stops_on_error {
                    execution.stop.cancel();
                }
            }
        }
    }

    async fn attempts(&self) -> Result<JobOutcome> {
        let (Job { executor, retry, timeout, .. }, execution) = (&self.job, &self.execution);
        // The condition gets attempt 0. A task that has had an attempt has passed it already.
        let zeroth = self.attempt();
        if zeroth.context.attempt == 0
            && !zeroth.supervise(None, executor.should_run(&zeroth)).await?
        {
            return Ok(JobOutcome::Skipped);
        }
        let mut left = retry.attempts;
        loop {
            cancel::check(&execution.stop)?;
            if let Err(error) = self.begin_attempt() {
                return Ok(JobOutcome::OverBudget(error));
            }
            execution.commit().await?;
            cancel::check(&execution.stop)?;
            let attempt = self.attempt();
            let result = attempt.supervise(*timeout, executor.perform(&attempt)).await;
            let error = match (attempt.take_question(), result) {
                (Some((question, state)), _) => return Ok(JobOutcome::Asked(question, state)),
                (None, Ok(value)) => return Ok(JobOutcome::Done(value)),
                (None, Err(error)) => error,
            };
            left -= 1;
            let number = attempt.context.attempt;
            if left == 0
                || error.attempt.may_be_running
                || execution.stop.is_cancelled()
                || !unless_cancelled(&execution.stop, executor.may_retry(&error, number))
                    .await
                    .unwrap_or(Ok(false))?
            {
                return Err(error);
            }
            execution.state().emit(EventKind::Retry, Some(&self.key)).attempt = Some(number);
            execution.commit().await?;
            unless_cancelled(&execution.stop, tokio::time::sleep(retry.delay.duration())).await?;
        }
    }

    fn attempt(&self) -> Arc<Attempt> {
        Attempt::new(&self.execution, &self.key, &self.after, self.job.actors().unwrap_or_default())
    }

    /// Counts a new attempt, or fails if the budget is spent.
    fn begin_attempt(&self) -> Result<()> {
        let (mut state, key, mut number) = (self.execution.state(), &*self.key, 0);
        self.execution.budget.check(&state.checkpoint.usage)?;
        state.checkpoint.usage.attempts += 1;
        if state.status(key) != TaskStatus::Active {
            state.set_status(key, TaskStatus::Active);
        }
        state.edit(key, |record| {
            record.attempts += 1;
            number = record.attempts;
        });
        state.emit(EventKind::Attempt, Some(key)).attempt = Some(number);
        Ok(())
    }

    fn ask(&self, state: &mut ExecutionState, mut question: Question, saved: RawJson) {
        let saved = state.checkpoint.redact(JsonSlot::State, &self.key, saved);
        for text in question.choices.iter_mut().flatten().chain([&mut question.question]) {
            *text = secrets::redact(text).into();
        }
        let request = InputRequest {
            id: new_id(),
            execution_id: state.checkpoint.execution_id.clone(),
            key: self.key.clone(),
            requested_at: now(),
            question,
        };
        state.edit(&self.key, |record| {
            let interaction = record.interaction.get_or_insert_default();
            interaction.actors = self.job.actors().unwrap_or_default().into();
            if let Some(earlier) = interaction.answer.take() {
                let digest = earlier.answer.digest();
                interaction.settled.insert(earlier.answer.address.request_id, digest);
            }
            (interaction.request, interaction.state) = (Some(request), Some(saved));
        });
        state.set_status(&self.key, TaskStatus::WaitingInput);
        state.emit(EventKind::InputRequest, Some(&self.key));
    }
}
