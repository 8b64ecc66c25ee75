//! Starts each task once its dependencies are done, and runs its condition and attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::attempt::Attempt;
use super::execution::{EventKind, Execution, ExecutionState};
use super::graph::{Gate, Job, Task, TaskGraph, Work, dependants};
use crate::cancel::{self, unless_cancelled};
use crate::secrets;
use crate::workflow::checkpoint::{InputRequest, JsonSlot, PauseRequest, Question, RawJson};
use crate::workflow::checkpoint::{TaskStatus, new_id, now};
use crate::workflow::{Result, WorkflowError};

/// Returns once nothing is running and nothing can start.
pub(super) async fn schedule(execution: &Arc<Execution>, graph: &TaskGraph, concurrency: usize) {
    let (mut running, mut queue) =
        (JoinSet::new(), TaskQueue::new(&execution.state(), &graph.tasks));
    loop {
        queue.advance(&mut execution.state(), execution.stop.is_cancelled());
        // A failed write stops the workflow, and is reported at its end.
        execution.commit().await.ok();
        while running.len() < concurrency
            && let Some((at, job)) = queue.ready.pop_first()
        {
            let Task { key, after, .. } = &graph.tasks[at];
            let (key, after, job) = (key.clone(), after.clone(), job.clone());
            let task_run = TaskRun { execution: Arc::clone(execution), key, after, job };
            running.spawn(async move {
                task_run.run().await;
                at
            });
        }
        match running.join_next().await {
            None => return,
            Some(Ok(at)) => queue.finished(&execution.state(), at),
            Some(Err(panic)) => {
                execution.state().errors.push(panic.into());
                execution.stop.cancel();
            }
        }
    }
}

/// The tasks that have not started, by position. A step visits only the tasks that it affects.
struct TaskQueue<'a> {
    tasks: &'a [Task],
    dependants: Vec<Vec<usize>>,
    /// How many of each task's dependencies are not done.
    unmet: Vec<usize>,
    /// The tasks that [`Self::advance`] must visit.
    affected: BTreeSet<usize>,
    ready: BTreeMap<usize, &'a Job>,
}

impl<'a> TaskQueue<'a> {
    fn new(state: &ExecutionState, tasks: &'a [Task]) -> Self {
        let is_unmet = |key: &&String| state.status(key) != TaskStatus::Done;
        Self {
            tasks,
            dependants: dependants(tasks),
            unmet: tasks.iter().map(|task| task.after.iter().filter(is_unmet).count()).collect(),
            affected: (0..tasks.len()).collect(),
            ready: BTreeMap::new(),
        }
    }

    fn finished(&mut self, state: &ExecutionState, at: usize) {
        let status = state.status(&self.tasks[at].key);
        for &next in &self.dependants[at] {
            self.unmet[next] -= usize::from(status == TaskStatus::Done);
            if self.unmet[next] == 0 || blocks_dependants(status) {
                self.affected.insert(next);
            }
        }
    }

    /// Skips, cancels or pauses the waiting tasks that it can, and queues the jobs that may start.
    fn advance(&mut self, state: &mut ExecutionState, is_stopping: bool) {
        if is_stopping {
            self.affected.extend(std::mem::take(&mut self.ready).into_keys());
        }
        while let Some(at) = self.affected.pop_first() {
            let Task { key, after, work } = &self.tasks[at];
            if state.status(key) != TaskStatus::Waiting {
                continue;
            }
            if let Some(blocker) = after.iter().find(|key| blocks_dependants(state.status(key))) {
                state.edit(key, |record| record.blocked_by = Some(blocker.clone()));
                state.set_status(key, TaskStatus::Skipped);
            } else if self.unmet[at] == 0 {
                match work {
                    _ if is_stopping => state.set_status(key, TaskStatus::Cancelled),
                    Work::Gate(gate) => pause(state, key, gate),
                    Work::Job(job) => self.ready.extend([(at, job)]),
                }
            }
            if blocks_dependants(state.status(key)) {
                self.finished(state, at);
            }
        }
    }
}

/// Whether a task in this status will never be done.
fn blocks_dependants(status: TaskStatus) -> bool {
    use TaskStatus::{Cancelled, Failed, Rejected, Skipped};
    matches!(status, Failed | Skipped | Cancelled | Rejected)
}

fn pause(state: &mut ExecutionState, key: &str, gate: &Gate) {
    let Gate { kind, prompt, actors } = gate.clone();
    let pause = PauseRequest { id: new_id(), kind, prompt, actors, requested_at: now() };
    state.edit(key, |record| record.pause = Some(pause));
    state.set_status(key, TaskStatus::Paused);
    state.emit(EventKind::Gate, Some(key));
}

enum JobOutcome {
    Done(Option<RawJson>),
    Asked(Question, RawJson),
    Skipped,
    OverBudget(WorkflowError),
}

struct TaskRun {
    execution: Arc<Execution>,
    key: String,
    after: Vec<String>,
    job: Job,
}

impl TaskRun {
    /// Leaves the task in a status other than `waiting` and `active`.
    async fn run(self) {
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
