//! `start()`: opens the checkpoint, applies the replies, and runs every task that can run.

mod attempt;
mod execution;
mod graph;
mod schedule;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

pub use self::attempt::Attempt;
pub use self::execution::{CheckpointOptions, StartOptions};
use self::execution::{Execution, ExecutionState};
pub use self::execution::{WorkflowEvent, WorkflowEventKind, WorkflowObserver};
pub use self::graph::{Job, Task, TaskExecutor, TaskGraph, TaskRetry, Work};
use super::checkpoint::{GateAction, InputRequest, JsonSlot, RawJson, Reply};
use super::checkpoint::{TaskRecord, TaskStatus, WorkflowUsage, corrupt, to_raw};
use super::store::{FileStore, InterruptibleLease};
use super::{Checkpoint, ErrorCode, Result, WithCode, WorkflowError};
use crate::events::sanitize;
use crate::prompt::dotenv;
use crate::run::Caller;
use crate::{cancel, secrets};

/// A `WorkflowReport`, and the errors of the tasks and of the workflow.
pub type StartResult = (RawJson, Vec<WorkflowError>);

/// The data of a `start()` result.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WorkflowReport<'a> {
    execution_id: &'a str,
    name: &'a str,
    status: TaskStatus,
    input_requests: Vec<&'a InputRequest>,
    usage: WorkflowUsage,
    tasks: &'a [TaskRecord],
    values: BTreeMap<&'a String, Option<&'a RawJson>>,
}

pub async fn start(caller: Caller, graph: TaskGraph, options: StartOptions) -> Result<StartResult> {
    let execution = Execution::new(caller, options);
    let mut work = std::pin::pin!(open_and_run(&execution, &graph));
    if let Ok(result) = cancel::timeout(execution.options.timeout.duration(), &mut work).await {
        return result;
    }
    execution.interrupt.cancel();
    work.await
}

async fn open_and_run(execution: &Arc<Execution>, graph: &TaskGraph) -> Result<StartResult> {
    let Execution { caller, options, interrupt, .. } = &**execution;
    let Some(storage @ CheckpointOptions { store, run_id, .. }) = &options.checkpoint else {
        *execution.state() = open_unstored(graph, &options.replies)?;
        return run(execution, graph).await;
    };
    let project = graph.repository().unwrap_or(&caller.host.cwd);
    let store = match store {
        Some(store) => Arc::clone(store),
        None => Arc::new(FileStore::default_for(project)?),
    };
    let acquired = InterruptibleLease::acquire(store, run_id.clone(), interrupt).await;
    let lease = acquired.with_code(ErrorCode::Checkpoint)?;
    let lease = execution.lease.get_or_init(|| lease);
    let result = async {
        let stored = lease.read().await.with_code(ErrorCode::Checkpoint)?;
        let mut state = open(graph, storage, stored, &options.replies)?;
        restore_secrets(caller, &mut state.checkpoint, project).await;
        *execution.state() = state;
        run(execution, graph).await
    };
    let (result, released) = (result.await, lease.release().await);
    result.and_then(|result| released.map(|()| result))
}

fn open_unstored(graph: &TaskGraph, replies: &[Reply]) -> Result<ExecutionState> {
    let asker = graph.tasks.iter().find(|task| !task.actors.is_empty());
    let need = asker.map(|task| format!("Task {:?} waits for a person, which", task.key));
    match need.or(replies.first().map(|_| "An answer or a decision".into())) {
        None => Ok(ExecutionState::new(Checkpoint::new(&graph.name, &graph.keys, "", ""), false)),
        Some(need) => Err(ErrorCode::Configuration
            .error(format!("{need} requires a checkpoint. Pass checkpoint: {{ runId }}."))),
    }
}

/// Makes every check that can refuse the call, before anything is stored.
fn open(
    graph @ TaskGraph { name, keys, .. }: &TaskGraph,
    CheckpointOptions { run_id, version, retries_incomplete, .. }: &CheckpointOptions,
    stored: Option<Checkpoint>,
    replies: &[Reply],
) -> Result<ExecutionState> {
    let (identity, is_new) = (graph.identity(version), stored.is_none());
    let mut checkpoint = stored.unwrap_or_else(|| Checkpoint::new(name, keys, run_id, &identity));
    if checkpoint.identity != identity {
        return Err(ErrorCode::Checkpoint.error(format!(
            "The checkpoint of run {run_id:?} is incompatible: the workflow's name, version or \
             tasks have changed since. Change them back, or start again under a new runId."
        )));
    }
    let listed = keys.iter().map(|key| checkpoint.records.find(key).cloned());
    let missing = || corrupt(&format!("of run {run_id:?}"), "a task is missing");
    checkpoint.records = listed.collect::<Option<Vec<_>>>().ok_or_else(missing)?.into();
    replies.iter().try_for_each(|reply| checkpoint.accept(reply).map(drop))?;

    let keys_where = |test: &dyn Fn(&TaskRecord) -> bool| -> Vec<String> {
        checkpoint.records.iter().filter(|it| test(it)).map(|it| it.key.clone()).collect()
    };
    let incomplete = keys_where(&TaskRecord::is_incomplete);
    let blocked = keys_where(&|record| record.blocked_by.is_some() && !incomplete.is_empty());
    if !incomplete.is_empty() && !retries_incomplete {
        return Err(ErrorCode::Checkpoint.error(format!(
            "The run {run_id:?} has incomplete tasks, whose effects may repeat: {incomplete:?}. \
             Pass resume: \"retry-incomplete\" in checkpoint to run them again."
        )));
    }
    let mut state = ExecutionState::new(checkpoint, is_new);
    if !is_new {
        state.emit(WorkflowEventKind::Resume, None);
    }
    incomplete.iter().chain(&blocked).for_each(|key| state.set_status(key, TaskStatus::Waiting));
    Ok(state)
}

async fn restore_secrets(caller: &Caller, checkpoint: &mut Checkpoint, project: &Path) {
    // A run reports a bad `.env` itself.
    let dotenv = dotenv::load(&project.join(".sandcastle/.env"), &caller.host).await;
    let dotenv = dotenv.inspect(secrets::register).unwrap_or_default();
    let env = caller.host.env.clone().into_iter().chain(dotenv).collect();
    for name in checkpoint.restore_secrets(&env).iter().map(|name| sanitize::line(name)) {
        caller.console.err(format!(
            "Sandcastle: {name} has changed or is unset, so tasks get [${name}] where the \
             checkpoint had its value. Set it as it was if they need that.\n"
        ));
    }
}

async fn run(execution: &Arc<Execution>, graph: &TaskGraph) -> Result<StartResult> {
    let (abort, timeout) = (&execution.caller.cancel, execution.options.timeout);
    let records = execution.state().checkpoint.records.to_vec();
    records.iter().try_for_each(|record| apply_reply(&mut execution.state(), record))?;
    // No task runs unless the replies are stored.
    if execution.commit().await.is_ok() {
        schedule::schedule(execution, &graph.tasks).await;
        if execution.interrupt.is_cancelled() && !abort.is_cancelled() {
            execution.state().errors.push(ErrorCode::Timeout.error(format!(
                "The workflow timed out after {timeout}. Raise its timeoutMs if it needs longer."
            )));
        }
        // Retries a failed last write, without which a finished task would run again.
        execution.commit().await.ok();
    }
    let result = finish(&mut execution.state(), abort.is_cancelled())?;
    execution.commit().await.map(|()| result)
}

/// Advances a task that has been answered or decided.
fn apply_reply(state: &mut ExecutionState, record: &TaskRecord) -> Result<()> {
    let key = &*record.key;
    if record.status == TaskStatus::WaitingInput && record.open_request().is_none() {
        state.emit(WorkflowEventKind::InputAnswer, Some(key));
        state.set_status(key, TaskStatus::Waiting);
    }
    let Some(decision) = &record.decision else { return Ok(()) };
    let is_rejected = decision.action == GateAction::Reject;
    if record.status == TaskStatus::Paused {
        state.emit(WorkflowEventKind::Decision, Some(key));
        state.set_status(key, if is_rejected { TaskStatus::Rejected } else { TaskStatus::Done });
        if !is_rejected {
            state.checkpoint.values.insert(key.into(), to_raw(decision)?);
        }
    }
    if is_rejected {
        let (actor, reason) = (&decision.address.actor, &decision.reason);
        state.errors.push(ErrorCode::Rejected.error(format!("{actor} rejected {key:?}: {reason}")));
    }
    Ok(())
}

fn finish(state: &mut ExecutionState, is_aborted: bool) -> Result<StartResult> {
    state.write_error.take().map_or(Ok(()), Err)?;
    let checkpoint @ Checkpoint { records, values, .. } = &state.checkpoint;
    let any = |status| records.iter().any(|record| record.status == status);
    let status = match () {
        () if is_aborted => TaskStatus::Cancelled,
        () if !state.errors.is_empty() => TaskStatus::Failed,
        () if any(TaskStatus::WaitingInput) => TaskStatus::WaitingInput,
        () if any(TaskStatus::Paused) => TaskStatus::Paused,
        () => TaskStatus::Done,
    };
    let report = to_raw(&WorkflowReport {
        execution_id: &checkpoint.execution_id,
        name: &checkpoint.workflow,
        status,
        input_requests: records.iter().filter_map(TaskRecord::open_request).collect(),
        usage: checkpoint.usage,
        tasks: records,
        values: values.keys().map(|key| (key, checkpoint.original(JsonSlot::Value, key))).collect(),
    })?;
    state.emit(WorkflowEventKind::Finish, None).status = Some(status);
    Ok((report, std::mem::take(&mut state.errors)))
}
