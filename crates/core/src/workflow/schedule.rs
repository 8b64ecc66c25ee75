//! Starting each task once those before it are done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::checkpoint::{Pause, Status, new_id, now};
use super::execution::{Execution, State};
use super::graph::dependants;
use super::job::Assignment;
use super::{Gate, Graph, Job, Task, Work};

/// Returns once nothing is running and nothing can start.
pub(super) async fn schedule(execution: &Arc<Execution>, graph: &Graph, concurrency: usize) {
    let (mut running, mut queue) = (JoinSet::new(), Queue::new(&execution.state(), &graph.tasks));
    loop {
        queue.advance(&mut execution.state(), execution.stop.is_cancelled());
        // A failure has stopped the workflow, and `conclude` reports it.
        execution.commit().await.ok();
        while running.len() < concurrency
            && let Some((at, job)) = queue.ready.pop_first()
        {
            let Task { key, after, .. } = &graph.tasks[at];
            let (key, after, job) = (key.clone(), after.clone(), job.clone());
            let assignment = Assignment { execution: Arc::clone(execution), key, after, job };
            running.spawn(async move {
                assignment.carry_out().await;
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

/// The tasks that have not started, by position. A step looks only at those that it affects.
struct Queue<'a> {
    tasks: &'a [Task],
    dependants: Vec<Vec<usize>>,
    /// How many of each task's dependencies are not done.
    unmet: Vec<usize>,
    /// Those for [`Self::advance`] to look at.
    affected: BTreeSet<usize>,
    ready: BTreeMap<usize, &'a Job>,
}

impl<'a> Queue<'a> {
    fn new(state: &State, tasks: &'a [Task]) -> Self {
        let is_unmet = |key: &&String| state.status(key) != Status::Done;
        Self {
            tasks,
            dependants: dependants(tasks),
            unmet: tasks.iter().map(|task| task.after.iter().filter(is_unmet).count()).collect(),
            affected: (0..tasks.len()).collect(),
            ready: BTreeMap::new(),
        }
    }

    fn finished(&mut self, state: &State, at: usize) {
        let status = state.status(&self.tasks[at].key);
        for &next in &self.dependants[at] {
            self.unmet[next] -= usize::from(status == Status::Done);
            if self.unmet[next] == 0 || is_lost(status) {
                self.affected.insert(next);
            }
        }
    }

    /// Settles each waiting task that needs no work, and notes the jobs that may start.
    fn advance(&mut self, state: &mut State, is_stopping: bool) {
        if is_stopping {
            self.affected.extend(std::mem::take(&mut self.ready).into_keys());
        }
        while let Some(at) = self.affected.pop_first() {
            let Task { key, after, work } = &self.tasks[at];
            if state.status(key) != Status::Waiting {
                continue;
            }
            if let Some(lost) = after.iter().find(|key| is_lost(state.status(key))) {
                state.edit(key, |record| record.blocked_by = Some(lost.clone()));
                state.enter(key, Status::Skipped);
            } else if self.unmet[at] == 0 {
                match work {
                    _ if is_stopping => state.enter(key, Status::Cancelled),
                    Work::Gate(gate) => pause(state, key, gate),
                    Work::Job(job) => self.ready.extend([(at, job)]),
                }
            }
            if is_lost(state.status(key)) {
                self.finished(state, at);
            }
        }
    }
}

/// Whether a task in this status will never be done.
fn is_lost(status: Status) -> bool {
    matches!(status, Status::Failed | Status::Skipped | Status::Cancelled | Status::Rejected)
}

fn pause(state: &mut State, key: &str, gate: &Gate) {
    let Gate { kind, prompt, actors } = gate.clone();
    let pause = Pause { id: new_id(), kind, prompt, actors, requested_at: now() };
    state.edit(key, |record| record.pause = Some(pause));
    state.enter(key, Status::Paused);
    state.announce("gate", Some(key));
}
