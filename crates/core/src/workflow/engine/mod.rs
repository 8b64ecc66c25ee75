//! `start()`: open the checkpoint, take in replies, and run all that can run.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::checkpoint::{TaskRecord, TaskStatus, corrupt, to_raw};
use super::execution::{Execution, ExecutionState};
use super::hidden::JsonSlot;
use super::interruptible::InterruptibleLease;
use super::schedule::schedule;
use super::{
    Checkpoint, CheckpointStore, ErrorCode, FileStore, GateAction, RawJson, RunLease, TaskGraph,
    WorkflowBudget, WorkflowObserver, WorkflowReply,
};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::{Error, Result};
use crate::events::inert;
use crate::prompt::dotenv;
use crate::run::Caller;
use crate::secrets;

pub struct WorkflowOptions {
    pub checkpoint_options: Option<CheckpointOptions>,
    pub replies: Vec<WorkflowReply>,
    /// For this call, and so not counting any wait for a person.
    pub timeout: Timeout,
    pub concurrency: usize,
    pub stops_on_error: bool,
    pub budget: WorkflowBudget,
    pub observer: Option<Arc<dyn WorkflowObserver>>,
}

pub struct CheckpointOptions {
    pub store: Option<Arc<dyn CheckpointStore>>,
    pub run_id: String,
    pub version: String,
    pub retries_incomplete: bool,
}

pub struct WorkflowOutcome {
    /// The result, less its errors and methods, as JSON.
    pub report: String,
    pub errors: Vec<Error>,
}

pub async fn start(
    caller: &Caller,
    graph: TaskGraph,
    options: WorkflowOptions,
) -> Result<WorkflowOutcome> {
    let interrupt = caller.cancel.child_token();
    let mut work = std::pin::pin!(open_and_run(caller, &graph, &options, &interrupt));
    if let Ok(outcome) = cancel::timeout(options.timeout.duration(), &mut work).await {
        return outcome;
    }
    interrupt.cancel();
    work.await
}

async fn open_and_run(
    caller: &Caller,
    graph: &TaskGraph,
    options: &WorkflowOptions,
    interrupt: &Cancel,
) -> Result<WorkflowOutcome> {
    let Some(checkpoint_options) = &options.checkpoint_options else {
        let asker = graph.tasks.iter().find(|task| task.actors().is_some());
        let need = asker.map(|task| format!("Task {:?} waits for a person, which", task.key));
        let need = need.or(options.replies.first().map(|_| "An answer or a decision".into()));
        if let Some(need) = need {
            return Err(ErrorCode::Configuration
                .error(format!("{need} requires a checkpoint. Pass checkpoint: {{ runId }}.")));
        }
        let state = ExecutionState::new(Checkpoint::new(graph, "", String::new()), false);
        return run(caller, graph, options, interrupt, state, None).await;
    };
    let dir = graph.repository().unwrap_or(&caller.host.cwd);
    let store = match &checkpoint_options.store {
        Some(store) => Arc::clone(store),
        None => Arc::new(FileStore::default_for(dir)?),
    };
    let acquired = InterruptibleLease::acquire(store, &checkpoint_options.run_id, interrupt).await;
    let lease: Arc<dyn RunLease> =
        Arc::new(acquired.map_err(|error| ErrorCode::Checkpoint.attach(error))?);
    let outcome = async {
        let stored = lease.read().await.map_err(|error| ErrorCode::Checkpoint.attach(error))?;
        let mut state = open(graph, checkpoint_options, stored, &options.replies)?;
        // A run reports a bad `.env` itself.
        let dotenv = dotenv::load(&dir.join(".sandcastle/.env"), &caller.host).await;
        let dotenv = dotenv.inspect(secrets::register).unwrap_or_default();
        let env = caller.host.env.clone().into_iter().chain(dotenv).collect();
        for name in state.checkpoint.restore_secrets(&env).iter().map(|name| inert::line(name)) {
            caller.console.err(format!(
                "Sandcastle: {name} has changed or is unset, so tasks get [${name}] where the \
                 checkpoint had its value. Set it as it was if they need that.\n"
            ));
        }
        run(caller, graph, options, interrupt, state, Some(Arc::clone(&lease))).await
    };
    let (outcome, released) = (outcome.await, lease.release().await);
    outcome.and_then(|outcome| released.map(|()| outcome))
}

/// Checks everything that can refuse the call. Nothing is stored yet.
fn open(
    graph: &TaskGraph,
    CheckpointOptions { run_id, version, retries_incomplete, .. }: &CheckpointOptions,
    stored: Option<Checkpoint>,
    replies: &[WorkflowReply],
) -> Result<ExecutionState> {
    let (identity, is_new) = (graph.identity(version), stored.is_none());
    let mut checkpoint = stored.unwrap_or_else(|| Checkpoint::new(graph, run_id, identity.clone()));
    if checkpoint.identity != identity {
        return Err(ErrorCode::Checkpoint.error(format!(
            "The checkpoint of run {run_id:?} is incompatible: the workflow's name, version or \
             tasks have changed since. Change them back, or start again under a new runId."
        )));
    }
    let records: Option<Vec<_>> =
        graph.keys.iter().map(|key| checkpoint.record(key).cloned()).collect();
    checkpoint.records =
        records.ok_or_else(|| corrupt(&format!("of run {run_id:?}"), "a task is missing"))?.into();
    replies.iter().try_for_each(|reply| checkpoint.accept(reply).map(drop))?;

    let keys = |test: fn(&TaskRecord) -> bool| -> Vec<String> {
        checkpoint.records.iter().filter(|r| test(r)).map(|r| r.key.clone()).collect()
    };
    let (incomplete, blocked) = (keys(TaskRecord::is_incomplete), keys(|r| r.blocked_by.is_some()));
    let mut state = ExecutionState::new(checkpoint, is_new);
    if !is_new {
        state.emit("resume", None);
    }
    if incomplete.is_empty() {
        return Ok(state);
    }
    if !retries_incomplete {
        return Err(ErrorCode::Checkpoint.error(format!(
            "The run {run_id:?} has incomplete tasks, whose effects may repeat: {incomplete:?}. \
             Pass resume: \"retry-incomplete\" in checkpoint to run them again."
        )));
    }
    incomplete.iter().chain(&blocked).for_each(|key| state.set_status(key, TaskStatus::Waiting));
    Ok(state)
}

async fn run(
    caller: &Caller,
    graph: &TaskGraph,
    options: &WorkflowOptions,
    interrupt: &Cancel,
    mut state: ExecutionState,
    lease: Option<Arc<dyn RunLease>>,
) -> Result<WorkflowOutcome> {
    let records = state.checkpoint.records.to_vec();
    for record in records {
        apply_reply(&mut state, record)?;
    }
    let execution = Arc::new(Execution {
        caller: caller.clone(),
        interrupt: interrupt.clone(),
        stop: interrupt.child_token(),
        budget: options.budget,
        stops_on_error: options.stops_on_error,
        observer: options.observer.clone(),
        state: Mutex::new(state),
        writing: tokio::sync::Mutex::default(),
        lease,
    });
    // If the replies can't be stored, nothing else is.
    if execution.commit().await.is_ok() {
        schedule(&execution, graph, options.concurrency).await;
        if interrupt.is_cancelled() && !caller.cancel.is_cancelled() {
            execution.state().errors.push(ErrorCode::Timeout.error(format!(
                "The workflow timed out after {}. Raise its timeoutMs if it needs longer.",
                options.timeout
            )));
        }
        // One more try, if the last write failed: a task that has finished would otherwise rerun.
        execution.commit().await.ok();
    }
    let outcome = finish(&mut execution.state(), caller.cancel.is_cancelled())?;
    execution.commit().await.map(|()| outcome)
}

/// Moves on a task whose reply has come.
fn apply_reply(state: &mut ExecutionState, record: TaskRecord) -> Result<()> {
    let key = &*record.key;
    if record.status == TaskStatus::WaitingInput && record.open_request().is_none() {
        state.emit("input-answer", Some(key));
        state.set_status(key, TaskStatus::Waiting);
    }
    let Some(decided) = &record.decision else { return Ok(()) };
    let is_rejected = decided.decision.action == GateAction::Reject;
    if record.status == TaskStatus::Paused {
        state.emit("decision", Some(key));
        state.set_status(key, if is_rejected { TaskStatus::Rejected } else { TaskStatus::Done });
        if !is_rejected {
            state.checkpoint.values.insert(key.into(), to_raw(decided)?);
        }
    }
    if is_rejected {
        let (actor, reason) = (&decided.decision.address.actor, &decided.decision.reason);
        state.errors.push(ErrorCode::Rejected.error(format!("{actor} rejected {key:?}: {reason}")));
    }
    Ok(())
}

fn finish(state: &mut ExecutionState, is_aborted: bool) -> Result<WorkflowOutcome> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        summary: serde_json::Value,
        tasks: &'a [TaskRecord],
        values: BTreeMap<&'a String, Option<&'a RawJson>>,
    }
    if let Some(error) = state.write_error.take() {
        return Err(error);
    }
    let Checkpoint { workflow, execution_id, records, values, usage, .. } = &state.checkpoint;
    let any = |status| records.iter().any(|record| record.status == status);
    let strongest_first = [
        (TaskStatus::Cancelled, is_aborted),
        (TaskStatus::Failed, !state.errors.is_empty()),
        (TaskStatus::WaitingInput, any(TaskStatus::WaitingInput)),
        (TaskStatus::Paused, any(TaskStatus::Paused)),
    ];
    let status = strongest_first.into_iter().find(|(_, holds)| *holds);
    let status = status.map_or(TaskStatus::Done, |(status, _)| status);
    let requests: Vec<_> = records.iter().filter_map(TaskRecord::open_request).collect();
    let summary = json!({
        "executionId": execution_id,
        "name": workflow,
        "status": status,
        "inputRequests": requests,
        "usage": usage,
    });
    let values =
        values.keys().map(|key| (key, state.checkpoint.original(JsonSlot::Value, key))).collect();
    let report = to_raw(&Report { summary, tasks: records, values })?.get().into();
    state.emit("finish", None).status = Some(status);
    Ok(WorkflowOutcome { report, errors: std::mem::take(&mut state.errors) })
}
