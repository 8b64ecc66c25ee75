//! Starting each task once those before it are done.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::checkpoint::{Pause, Status, new_id, now};
use super::execution::{Execution, State};
use super::job::Assignment;
use super::{Gate, Graph, Job, Task, Work};

/// Returns once nothing is running and nothing can start.
pub(super) async fn schedule(execution: &Arc<Execution>, graph: &Graph, concurrency: usize) {
    let (mut running, mut assigned) = (JoinSet::new(), BTreeSet::new());
    loop {
        let ready =
            advance(&mut execution.state(), graph, &assigned, execution.stop.is_cancelled());
        // A failure has stopped the workflow, and `conclude` reports it.
        execution.commit().await.ok();
        for (task, job) in ready.into_iter().take(concurrency - running.len()) {
            assigned.insert(task.key.clone());
            let (key, after, job) = (task.key.clone(), task.after.clone(), job.clone());
            running.spawn(
                Assignment { execution: Arc::clone(execution), key, after, job }.carry_out(),
            );
        }
        match running.join_next().await {
            None => return,
            Some(Ok(())) => {}
            Some(Err(panic)) => {
                execution.state().errors.push(panic.into());
                execution.stop.cancel();
            }
        }
    }
}

/// Settles each waiting task that needs no work, and returns the jobs that may start.
fn advance<'a>(
    state: &mut State,
    graph: &'a Graph,
    assigned: &BTreeSet<String>,
    is_stopping: bool,
) -> Vec<(&'a Task, &'a Job)> {
    use Status::{Cancelled, Done, Failed, Rejected, Skipped, Waiting};
    let mut ready = Vec::new();
    for task in graph.tasks.iter().filter(|task| !assigned.contains(&task.key)) {
        let key = &*task.key;
        if state.status(key) != Waiting {
            continue;
        }
        let is_lost =
            |key: &&String| matches!(state.status(key), Failed | Skipped | Cancelled | Rejected);
        if let Some(lost) = task.after.iter().find(is_lost) {
            state.edit(key, |record| record.blocked_by = Some(lost.clone()));
            state.enter(key, Skipped);
        } else if task.after.iter().all(|key| state.status(key) == Done) {
            match &task.work {
                _ if is_stopping => state.enter(key, Cancelled),
                Work::Gate(gate) => pause(state, key, gate),
                Work::Job(job) => ready.push((task, job)),
            }
        }
    }
    ready
}

fn pause(state: &mut State, key: &str, gate: &Gate) {
    let Gate { kind, prompt, actors } = gate.clone();
    let pause = Pause { id: new_id(), kind, prompt, actors, requested_at: now() };
    state.edit(key, |record| record.pause = Some(pause));
    state.enter(key, Status::Paused);
    state.announce("gate", Some(key));
}
