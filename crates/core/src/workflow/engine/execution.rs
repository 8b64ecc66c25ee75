//! The state that the tasks of one `start()` share, and how its changes are stored and reported.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use crate::cancel::{Cancel, Timeout};
use crate::run::Caller;
use crate::workflow::checkpoint::{
    Reply, TaskRecord, TaskStatus, TokenCounts, WorkflowBudget, now,
};
use crate::workflow::store::{CheckpointStore, InterruptibleLease};
use crate::workflow::{Checkpoint, ErrorCode, Result, WorkflowError};

pub struct StartOptions {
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

#[derive(Debug, Clone, Copy, Default, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "WorkflowEventType"))]
#[serde(rename_all = "kebab-case")]
pub enum WorkflowEventKind {
    #[default]
    Start,
    Resume,
    Task,
    Attempt,
    Retry,
    Usage,
    InputRequest,
    InputAnswer,
    Gate,
    Decision,
    Checkpoint,
    Finish,
}

#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct WorkflowEvent {
    #[serde(rename = "type")]
    pub kind: WorkflowEventKind,
    pub execution_id: String,
    pub workflow: String,
    pub timestamp: String,
    /// The task that the event is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// For `task` and `finish`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<TaskStatus>,
    /// For `attempt`, and for `retry` the attempt that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<TokenCounts>,
}

#[async_trait]
pub trait WorkflowObserver: Send + Sync {
    async fn observe(&self, events: Vec<WorkflowEvent>);
}

pub(super) struct Execution {
    pub caller: Caller,
    pub options: StartOptions,
    /// Cancelled by the caller's abort, or the workflow's timeout.
    pub interrupt: Cancel,
    /// Stops all tasks. Cancelled by `interrupt`, `stopOnError` or a failed write.
    pub stop: Cancel,
    pub lease: OnceLock<InterruptibleLease>,
    state: Mutex<ExecutionState>,
    /// Locked for a whole [commit](Self::commit), so that writes and events keep their order.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct ExecutionState {
    pub checkpoint: Checkpoint,
    pub is_unsaved: bool,
    pub errors: Vec<WorkflowError>,
    pub is_over_budget: bool,
    /// The error of the first write that failed.
    pub write_error: Option<WorkflowError>,
    events: Vec<WorkflowEvent>,
}

impl Execution {
    pub fn new(caller: Caller, options: StartOptions) -> Arc<Self> {
        let interrupt = caller.cancel.child_token();
        let (stop, (lease, state, writing)) = (interrupt.child_token(), Default::default());
        Arc::new(Self { caller, options, interrupt, stop, lease, state, writing })
    }

    pub fn state(&self) -> MutexGuard<'_, ExecutionState> {
        self.state.lock()
    }

    /// Stores what has changed, and only then tells the observer. A failure stops the workflow.
    pub async fn commit(&self) -> Result<()> {
        let _writing = self.writing.lock().await;
        let (unsaved, events) = {
            let mut state = self.state();
            let lease = self.lease.get().filter(|_| std::mem::take(&mut state.is_unsaved));
            if lease.is_some() {
                state.emit(WorkflowEventKind::Checkpoint, None);
            }
            let unsaved = lease.map(|lease| (lease, state.checkpoint.encode()));
            (unsaved, std::mem::take(&mut state.events))
        };
        if let Some((lease, checkpoint)) = unsaved
            && let Err(error) = async { lease.write(checkpoint?).await }.await
        {
            self.stop.cancel();
            let message = format!("The checkpoint was not saved: {}", error.error);
            let mut state = self.state();
            state.is_unsaved = true;
            state.write_error.get_or_insert(ErrorCode::Checkpoint.attach(error));
            return Err(ErrorCode::Checkpoint.error(message));
        }
        if let Some(observer) = self.options.observer.as_ref().filter(|_| !events.is_empty()) {
            observer.observe(events).await;
        }
        Ok(())
    }
}

impl ExecutionState {
    pub fn new(checkpoint: Checkpoint, is_unsaved: bool) -> Self {
        let mut state = Self { checkpoint, is_unsaved, ..Self::default() };
        state.emit(WorkflowEventKind::Start, None);
        state
    }

    /// Queues an event for the next commit, and returns it for the caller to fill in.
    pub fn emit(&mut self, kind: WorkflowEventKind, key: Option<&str>) -> &mut WorkflowEvent {
        let at = self.events.len();
        self.events.push(WorkflowEvent {
            kind,
            execution_id: self.checkpoint.execution_id.clone(),
            workflow: self.checkpoint.workflow.clone(),
            timestamp: now(),
            key: key.map(Into::into),
            ..WorkflowEvent::default()
        });
        &mut self.events[at]
    }

    pub fn status(&self, key: &str) -> TaskStatus {
        self.checkpoint.records.find(key).map(|record| record.status).unwrap_or_default()
    }

    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut TaskRecord)) {
        self.is_unsaved = true;
        if let Some(record) = self.checkpoint.records.find_mut(key) {
            change(record);
        }
    }

    pub fn set_status(&mut self, key: &str, status: TaskStatus) {
        use TaskStatus::{Active, Paused, Waiting, WaitingInput};
        self.edit(key, |it| {
            it.status = status;
            match status {
                Waiting => (it.finished_at, it.error, it.blocked_by) = (None, None, None),
                Active | Paused | WaitingInput => _ = it.started_at.get_or_insert_with(now),
                _ => it.finished_at = Some(now()),
            }
        });
        self.emit(WorkflowEventKind::Task, Some(key)).status = Some(status);
    }
}
