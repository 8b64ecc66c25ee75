//! `start()`: opens the checkpoint, applies the replies, and runs every task that can run.

mod attempt;
mod execution;
mod graph;
mod schedule;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

pub use self::attempt::Attempt;
pub use self::execution::{EventKind, WorkflowEvent, WorkflowObserver};
use self::execution::{Execution, ExecutionState};
pub use self::graph::{Gate, Interaction, Job, Task, TaskExecutor, TaskGraph, TaskRetry, Work};
use super::checkpoint::{
    DecisionRecord, GateAction, InputRequest, JsonSlot, RawJson, Reply, TaskRecord, TaskStatus,
    WorkflowBudget, WorkflowUsage, corrupt, to_raw,
};
use super::store::{CheckpointStore, FileStore, InterruptibleLease, RunLease};
use super::{Checkpoint, ErrorCode, Result, WithCode, WorkflowError};
use crate::cancel::{self, Cancel, Timeout};
use crate::events::sanitize;
use crate::prompt::dotenv;
use crate::run::Caller;
use crate::secrets;

pub struct WorkflowOptions {
    pub checkpoint: Option<CheckpointOptions>,
    pub replies: Vec<Reply>,
    /// For this call, so waiting for a person doesn't count.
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
    /// A `WorkflowReport`.
    pub report: RawJson,
    pub errors: Vec<WorkflowError>,
}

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

pub async fn start(
    caller: &Caller,
    graph: TaskGraph,
    options: WorkflowOptions,
) -> Result<WorkflowOutcome> {
    let engine = Engine { caller, graph, options, interrupt: caller.cancel.child_token() };
    let mut work = std::pin::pin!(engine.open_and_run());
    if let Ok(outcome) = cancel::timeout(engine.options.timeout.duration(), &mut work).await {
        return outcome;
    }
    engine.interrupt.cancel();
    work.await
}

struct Engine<'a> {
    caller: &'a Caller,
    graph: TaskGraph,
    options: WorkflowOptions,
    interrupt: Cancel,
}

impl Engine<'_> {
    async fn open_and_run(&self) -> Result<WorkflowOutcome> {
        let Self { caller, graph, options, interrupt } = self;
        let Some(checkpoint) = &options.checkpoint else {
            return self.run(self.open_unstored()?, None).await;
        };
        let project = graph.repository().unwrap_or(&caller.host.cwd);
        let store = match &checkpoint.store {
            Some(store) => Arc::clone(store),
            None => Arc::new(FileStore::default_for(project)?),
        };
        let acquired = InterruptibleLease::acquire(store, &checkpoint.run_id, interrupt).await;
        let lease: Arc<dyn RunLease> = Arc::new(acquired.with_code(ErrorCode::Checkpoint)?);
        let outcome = async {
            let stored = lease.read().await.with_code(ErrorCode::Checkpoint)?;
            let mut state = self.open(checkpoint, stored)?;
            self.restore_secrets(&mut state.checkpoint, project).await;
            self.run(state, Some(Arc::clone(&lease))).await
        };
        let (outcome, released) = (outcome.await, lease.release().await);
        outcome.and_then(|outcome| released.map(|()| outcome))
    }

    fn open_unstored(&self) -> Result<ExecutionState> {
        let TaskGraph { name, tasks, keys } = &self.graph;
        let asker = tasks.iter().find(|task| task.actors().is_some());
        let need = asker.map(|task| format!("Task {:?} waits for a person, which", task.key));
        match need.or(self.options.replies.first().map(|_| "An answer or a decision".into())) {
            None => Ok(ExecutionState::new(Checkpoint::new(name, keys, "", String::new()), false)),
            Some(need) => Err(ErrorCode::Configuration
                .error(format!("{need} requires a checkpoint. Pass checkpoint: {{ runId }}."))),
        }
    }

    /// Makes every check that can refuse the call, before anything is stored.
    fn open(
        &self,
        options: &CheckpointOptions,
        stored: Option<Checkpoint>,
    ) -> Result<ExecutionState> {
        let (TaskGraph { name, keys, .. }, run_id) = (&self.graph, &options.run_id);
        let (identity, is_new) = (self.graph.identity(&options.version), stored.is_none());
        let mut checkpoint =
            stored.unwrap_or_else(|| Checkpoint::new(name, keys, run_id, identity.clone()));
        if checkpoint.identity != identity {
            return Err(ErrorCode::Checkpoint.error(format!(
                "The checkpoint of run {run_id:?} is incompatible: the workflow's name, version or \
                 tasks have changed since. Change them back, or start again under a new runId."
            )));
        }
        let listed: Option<Vec<_>> =
            keys.iter().map(|it| checkpoint.records.find(it).cloned()).collect();
        let missing = || corrupt(&format!("of run {run_id:?}"), "a task is missing");
        checkpoint.records = listed.ok_or_else(missing)?.into();
        self.options.replies.iter().try_for_each(|reply| checkpoint.accept(reply).map(drop))?;

        let keys_where = |test: fn(&TaskRecord) -> bool| -> Vec<String> {
            checkpoint.records.iter().filter(|it| test(it)).map(|it| it.key.clone()).collect()
        };
        let incomplete = keys_where(TaskRecord::is_incomplete);
        let blocked = keys_where(|record| record.blocked_by.is_some());
        let mut state = ExecutionState::new(checkpoint, is_new);
        if !is_new {
            state.emit(EventKind::Resume, None);
        }
        if incomplete.is_empty() {
            return Ok(state);
        }
        if !options.retries_incomplete {
            return Err(ErrorCode::Checkpoint.error(format!(
                "The run {run_id:?} has incomplete tasks, whose effects may repeat: {incomplete:?}. \
                 Pass resume: \"retry-incomplete\" in checkpoint to run them again."
            )));
        }
        for key in incomplete.iter().chain(&blocked) {
            state.set_status(key, TaskStatus::Waiting);
        }
        Ok(state)
    }

    async fn restore_secrets(&self, checkpoint: &mut Checkpoint, project: &Path) {
        let Caller { host, console, .. } = self.caller;
        // A run reports a bad `.env` itself.
        let dotenv = dotenv::load(&project.join(".sandcastle/.env"), host).await;
        let dotenv = dotenv.inspect(secrets::register).unwrap_or_default();
        let env = host.env.clone().into_iter().chain(dotenv).collect();
        for name in checkpoint.restore_secrets(&env).iter().map(|name| sanitize::line(name)) {
            console.err(format!(
                "Sandcastle: {name} has changed or is unset, so tasks get [${name}] where the \
                 checkpoint had its value. Set it as it was if they need that.\n"
            ));
        }
    }

    async fn run(
        &self,
        mut state: ExecutionState,
        lease: Option<Arc<dyn RunLease>>,
    ) -> Result<WorkflowOutcome> {
        let Self { caller, graph, options, interrupt } = self;
        let records = state.checkpoint.records.to_vec();
        records.iter().try_for_each(|record| apply_reply(&mut state, record))?;
        let execution = Arc::new(Execution {
            caller: (*caller).clone(),
            interrupt: interrupt.clone(),
            stop: interrupt.child_token(),
            budget: options.budget,
            stops_on_error: options.stops_on_error,
            observer: options.observer.clone(),
            state: Mutex::new(state),
            writing: tokio::sync::Mutex::default(),
            lease,
        });
        // No task runs unless the replies are stored.
        if execution.commit().await.is_ok() {
            schedule::schedule(&execution, graph, options.concurrency).await;
            if interrupt.is_cancelled() && !caller.cancel.is_cancelled() {
                execution.state().errors.push(ErrorCode::Timeout.error(format!(
                    "The workflow timed out after {}. Raise its timeoutMs if it needs longer.",
                    options.timeout
                )));
            }
            // Retries a failed last write, without which a finished task would run again.
            execution.commit().await.ok();
        }
        let outcome = finish(&mut execution.state(), caller.cancel.is_cancelled())?;
        execution.commit().await.map(|()| outcome)
    }
}

/// Advances a task that has been answered or decided.
fn apply_reply(state: &mut ExecutionState, record: &TaskRecord) -> Result<()> {
    let key = &*record.key;
    if record.status == TaskStatus::WaitingInput && record.open_request().is_none() {
        state.emit(EventKind::InputAnswer, Some(key));
        state.set_status(key, TaskStatus::Waiting);
    }
    let Some(decided @ DecisionRecord { decision, .. }) = &record.decision else { return Ok(()) };
    let is_rejected = decision.action == GateAction::Reject;
    if record.status == TaskStatus::Paused {
        state.emit(EventKind::Decision, Some(key));
        state.set_status(key, if is_rejected { TaskStatus::Rejected } else { TaskStatus::Done });
        if !is_rejected {
            state.checkpoint.values.insert(key.into(), to_raw(decided)?);
        }
    }
    if is_rejected {
        let (actor, reason) = (&decision.address.actor, &decision.reason);
        state.errors.push(ErrorCode::Rejected.error(format!("{actor} rejected {key:?}: {reason}")));
    }
    Ok(())
}

fn finish(state: &mut ExecutionState, is_aborted: bool) -> Result<WorkflowOutcome> {
    if let Some(error) = state.write_error.take() {
        return Err(error);
    }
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
    state.emit(EventKind::Finish, None).status = Some(status);
    Ok(WorkflowOutcome { report, errors: std::mem::take(&mut state.errors) })
}
