//! Taking one job as far as it can go: its condition, then its attempts.

use std::sync::Arc;

use super::checkpoint::{InputRequest, Status, new_id, now};
use super::execution::{Execution, State};
use super::hidden::Slot;
use super::{Attempt, Job, Question, Raw};
use crate::cancel::{self, unless_cancelled};
use crate::error::{Error, Result};
use crate::secrets;

enum Outcome {
    Done(Option<Raw>),
    Asked(Question, Raw),
    Unwanted,
    OverBudget(Error),
}

pub(super) struct Assignment {
    pub execution: Arc<Execution>,
    pub key: String,
    pub after: Vec<String>,
    pub job: Job,
}

impl Assignment {
    /// Leaves the task in a status other than `waiting` and `active`.
    pub async fn carry_out(self) {
        let outcome = self.attempts().await;
        let (key, execution) = (&*self.key, &self.execution);
        let mut state = execution.state();
        match outcome {
            Ok(Outcome::Done(value)) => {
                let value = value.map(|json| state.checkpoint.hide(Slot::Value, key, json));
                state.checkpoint.values.extend(value.map(|value| (key.into(), value)));
                state.enter(key, Status::Done);
            }
            Ok(Outcome::Asked(question, saved)) => self.ask(&mut state, question, saved),
            Ok(Outcome::Unwanted) => state.enter(key, Status::Skipped),
            Ok(Outcome::OverBudget(error)) => {
                state.enter(key, Status::Cancelled);
                if !std::mem::replace(&mut state.is_over_budget, true) {
                    state.errors.push(error);
                }
            }
            Err(error) => {
                state.edit(key, |record| record.error = Some(secrets::hide(&error.message).into()));
                if execution.stop.is_cancelled() {
                    return state.enter(key, Status::Cancelled);
                }
                state.enter(key, Status::Failed);
                state.errors.push(error);
                if execution.stops_on_error {
                    execution.stop.cancel();
                }
            }
        }
    }

    async fn attempts(&self) -> Result<Outcome> {
        let (Job { performer, retry, limit, .. }, execution) = (&self.job, &self.execution);
        // A task that has begun is past its condition.
        let trial = self.attempt();
        if trial.facts.attempt == 0 && !trial.watch(None, performer.is_wanted(&trial)).await? {
            return Ok(Outcome::Unwanted);
        }
        let mut left = retry.attempts;
        loop {
            cancel::check(&execution.stop)?;
            if let Err(error) = self.admit() {
                return Ok(Outcome::OverBudget(error));
            }
            execution.commit().await?;
            cancel::check(&execution.stop)?;
            let attempt = self.attempt();
            let result = attempt.watch(*limit, performer.perform(&attempt)).await;
            let error = match (attempt.take_question(), result) {
                (Some((question, state)), _) => return Ok(Outcome::Asked(question, state)),
                (None, Ok(value)) => return Ok(Outcome::Done(value)),
                (None, Err(error)) => error,
            };
            left -= 1;
            let number = attempt.facts.attempt;
            if left == 0
                || execution.stop.is_cancelled()
                || !unless_cancelled(&execution.stop, performer.may_retry(&error, number))
                    .await
                    .unwrap_or(Ok(false))?
            {
                return Err(error);
            }
            execution.state().announce("retry", Some(&self.key)).attempt = Some(number);
            execution.commit().await?;
            unless_cancelled(&execution.stop, tokio::time::sleep(retry.delay.duration())).await?;
        }
    }

    fn attempt(&self) -> Arc<Attempt> {
        Attempt::new(&self.execution, &self.key, &self.after, &self.job)
    }

    fn admit(&self) -> Result<()> {
        let (mut state, key, mut number) = (self.execution.state(), &*self.key, 0);
        self.execution.budget.admit(&state.checkpoint.usage)?;
        state.checkpoint.usage.attempts += 1;
        if state.status(key) != Status::Active {
            state.enter(key, Status::Active);
        }
        state.edit(key, |record| {
            record.attempts += 1;
            number = record.attempts;
        });
        state.announce("attempt", Some(key)).attempt = Some(number);
        Ok(())
    }

    fn ask(&self, state: &mut State, mut question: Question, saved: Raw) {
        let saved = state.checkpoint.hide(Slot::State, &self.key, saved);
        for text in question.choices.iter_mut().flatten().chain([&mut question.question]) {
            *text = secrets::hide(text).into();
        }
        let request = InputRequest {
            id: new_id(),
            execution_id: state.checkpoint.execution_id.clone(),
            key: self.key.clone(),
            requested_at: now(),
            question,
        };
        state.edit(&self.key, |record| {
            let exchange = record.interaction.get_or_insert_default();
            exchange.actors = self.job.actors().unwrap_or_default().into();
            if let Some(earlier) = exchange.answer.take() {
                let digest = earlier.answer.digest();
                exchange.settled.insert(earlier.answer.address.request_id, digest);
            }
            (exchange.request, exchange.state) = (Some(request), Some(saved));
        });
        state.enter(&self.key, Status::WaitingInput);
        state.announce("input-request", Some(&self.key));
    }
}
