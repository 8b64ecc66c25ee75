//! Starts each task once its dependencies are done, and runs its condition and attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;
use tokio::task::JoinSet;

use super::attempt::{Attempt, AttemptContext};
use super::execution::{Execution, ExecutionState, WorkflowEventKind};
use super::graph::{Job, Task, Work, dependants};
use crate::cancel::{self, unless_cancelled};
use crate::secrets;
use crate::state::digest;
use crate::workflow::Result;
use crate::workflow::checkpoint::{GateKind, TaskStatus, new_id, now};
use crate::workflow::checkpoint::{InputRequest, JsonSlot, PauseRequest, Question, RawJson};

/// Returns once nothing is running and nothing can start.
pub(super) async fn schedule(execution: &Arc<Execution>, tasks: &[Task]) {
    let (mut running, mut queue) = (JoinSet::new(), TaskQueue::new(&execution.state(), tasks));
    loop {
        queue.advance(&mut execution.state(), execution.stop.is_cancelled());
        // A failed write stops the workflow, and is reported at its end.
        execution.commit().await.ok();
        while running.len() < execution.options.concurrency
            && let Some((at, job)) = queue.ready.pop_first()
        {
            let (execution, task, job) = (Arc::clone(execution), tasks[at].clone(), job.clone());
            running.spawn(TaskRun { execution, task, job }.run().map(move |()| at));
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
            let task @ Task { key, after, work, .. } = &self.tasks[at];
            if state.status(key) != TaskStatus::Waiting {
                continue;
            }
            if let Some(blocker) = after.iter().find(|key| blocks_dependants(state.status(key))) {
                state.edit(key, |record| record.blocked_by = Some(blocker.clone()));
                state.set_status(key, TaskStatus::Skipped);
            } else if self.unmet[at] == 0 {
                match work {
                    _ if is_stopping => state.set_status(key, TaskStatus::Cancelled),
                    Work::Gate { kind, prompt } => pause(state, task, *kind, prompt.clone()),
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

fn pause(state: &mut ExecutionState, task: &Task, kind: GateKind, prompt: String) {
    let (key, actors) = (&task.key, task.actors.clone());
    let pause = PauseRequest { id: new_id(), kind, prompt, actors, requested_at: now() };
    state.edit(key, |record| record.pause = Some(pause));
    state.set_status(key, TaskStatus::Paused);
    state.emit(WorkflowEventKind::Gate, Some(key));
}

struct TaskRun {
    execution: Arc<Execution>,
    task: Task,
    job: Job,
}

impl TaskRun {
    /// Leaves the task in a status other than `waiting` and `active`.
    async fn run(self) {
        let Err(error) = self.attempts().await else { return };
        let (key, execution) = (&*self.task.key, &self.execution);
        let mut state = execution.state();
        state.edit(key, |it| it.error = Some(secrets::redact(&error.error.message).into()));
        if execution.stop.is_cancelled() {
            return state.set_status(key, TaskStatus::Cancelled);
        }
        state.set_status(key, TaskStatus::Failed);
        state.errors.push(error);
        if execution.options.stops_on_error {
            execution.stop.cancel();
        }
    }

    async fn attempts(&self) -> Result<()> {
        let Self { execution, task: Task { key, .. }, job } = self;
        let (Job { executor, retry, timeout, .. }, stop) = (job, &execution.stop);
        // The condition gets attempt 0. A task that has had an attempt has passed it already.
        let zeroth = self.attempt();
        let is_first = zeroth.context.attempt == 0;
        if is_first && !zeroth.supervise(None, executor.should_run(&zeroth)).await? {
            execution.state().set_status(key, TaskStatus::Skipped);
            return Ok(());
        }
        let mut left = retry.attempts;
        loop {
            cancel::check(stop)?;
            let Some(number) = self.begin_attempt() else { return Ok(()) };
            execution.commit().await?;
            cancel::check(stop)?;
            let attempt = self.attempt();
            let result = attempt.supervise(*timeout, executor.perform(&attempt)).await;
            if let Some((question, saved)) = attempt.question.lock().take() {
                self.ask(question, saved);
                return Ok(());
            }
            let Err(error) = result.map(|value| self.complete(value)) else { return Ok(()) };
            left -= 1;
            let is_last = left == 0 || error.attempt.may_be_running || stop.is_cancelled();
            let may_retry = || unless_cancelled(stop, executor.may_retry(&error, number));
            if is_last || !may_retry().await.unwrap_or(Ok(false))? {
                return Err(error);
            }
            execution.state().emit(WorkflowEventKind::Retry, Some(key)).attempt = Some(number);
            execution.commit().await?;
            unless_cancelled(stop, tokio::time::sleep(retry.delay.duration())).await?;
        }
    }

    fn attempt(&self) -> Arc<Attempt> {
        let (Task { key, after, actors, .. }, state) = (&self.task, self.execution.state());
        let original = |slot, key: &str| state.checkpoint.original(slot, key).cloned();
        let value = |key: &String| Some((key.clone(), original(JsonSlot::Value, key)?));
        let record = state.checkpoint.records.find(key).cloned().unwrap_or_default();
        let context = AttemptContext {
            key: key.clone(),
            attempt: record.attempts,
            execution_id: state.checkpoint.execution_id.clone(),
            idempotency_key: digest(json!([state.checkpoint.execution_id, key]).to_string()),
            values: after.iter().filter_map(value).collect(),
            state: original(JsonSlot::State, key),
            answer: record.interaction.and_then(|interaction| interaction.answer),
            actors: actors.clone(),
        };
        Attempt::new(&self.execution, context)
    }

    /// Counts a new attempt and returns its number, or cancels the task if the budget is spent.
    fn begin_attempt(&self) -> Option<u64> {
        let (mut state, key) = (self.execution.state(), &*self.task.key);
        if let Err(error) = self.execution.options.budget.check(&state.checkpoint.usage) {
            state.set_status(key, TaskStatus::Cancelled);
            let is_first = !std::mem::replace(&mut state.is_over_budget, true);
            state.errors.extend(is_first.then_some(error));
            return None;
        }
        state.checkpoint.usage.attempts += 1;
        if state.status(key) != TaskStatus::Active {
            state.set_status(key, TaskStatus::Active);
        }
        state.edit(key, |record| record.attempts += 1);
        let number = state.checkpoint.records.find(key).map(|record| record.attempts);
        state.emit(WorkflowEventKind::Attempt, Some(key)).attempt = number;
        number
    }

    fn complete(&self, value: Option<RawJson>) {
        let (mut state, key) = (self.execution.state(), &*self.task.key);
        let value = value.map(|json| state.checkpoint.redact(JsonSlot::Value, key, json));
        state.checkpoint.values.extend(value.map(|value| (key.into(), value)));
        state.set_status(key, TaskStatus::Done);
    }

    fn ask(&self, mut question: Question, saved: RawJson) {
        let (mut state, key) = (self.execution.state(), &*self.task.key);
        let saved = state.checkpoint.redact(JsonSlot::State, key, saved);
        for text in question.choices.iter_mut().flatten().chain([&mut question.question]) {
            *text = secrets::redact(text).into();
        }
        let (id, requested_at) = (new_id(), now());
        let execution_id = state.checkpoint.execution_id.clone();
        let request = InputRequest { id, execution_id, key: key.into(), requested_at, question };
        state.edit(key, |record| {
            let interaction = record.interaction.get_or_insert_default();
            interaction.actors.clone_from(&self.task.actors);
            if let Some(earlier) = interaction.answer.take() {
                interaction.settled.insert(earlier.address.request_id.clone(), earlier.digest());
            }
            (interaction.request, interaction.state) = (Some(request), Some(saved));
        });
        state.set_status(key, TaskStatus::WaitingInput);
        state.emit(WorkflowEventKind::InputRequest, Some(key));
    }
}
