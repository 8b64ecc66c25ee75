//! Starts each task once its dependencies are done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::execution::{EventKind, Execution, ExecutionState};
use super::graph::{Gate, Job, Task, TaskGraph, Work, dependants};
use super::task_run::TaskRun;
use crate::workflow::checkpoint::{PauseRequest, TaskStatus, new_id, now};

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
