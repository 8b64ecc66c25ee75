//! `start()`: open the checkpoint, take in replies, and run all that can run.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::json;

use super::checkpoint::{Record, Status, corrupt, to_raw};
use super::execution::{Execution, State};
use super::hidden::Slot;
use super::interruptible::Interruptible;
use super::schedule::schedule;
use super::{Action, Budget, Checkpoint, Code, Folder, Graph, Lease, Observer, Raw, Reply, Store};
use crate::cancel::{self, Cancel, Limit};
use crate::error::{Error, Result};
use crate::prompt::dotenv;
use crate::events::inert;
use crate::run::Caller;
use crate::secrets;

pub struct Settings {
    pub saving: Option<Saving>,
    pub replies: Vec<Reply>,
    /// For this call, and so not counting any wait for a person.
    pub limit: Limit,
    pub concurrency: usize,
    pub stops_on_error: bool,
    pub budget: Budget,
    pub observer: Option<Arc<dyn Observer>>,
}

pub struct Saving {
    pub store: Option<Arc<dyn Store>>,
    pub run_id: String,
    pub version: String,
    pub retries_incomplete: bool,
}

pub struct Ending {
    /// The result, less its errors and methods, as JSON.
    pub report: String,
    pub errors: Vec<Error>,
}

pub async fn start(caller: &Caller, graph: Graph, settings: Settings) -> Result<Ending> {
    let interrupt = caller.cancel.child_token();
    let mut work = std::pin::pin!(open_and_run(caller, &graph, &settings, &interrupt));
    if let Ok(ending) = cancel::timeout(settings.limit.duration(), &mut work).await {
        return ending;
    }
    interrupt.cancel();
    work.await
}

async fn open_and_run(
    caller: &Caller,
    graph: &Graph,
    settings: &Settings,
    interrupt: &Cancel,
) -> Result<Ending> {
    let Some(saving) = &settings.saving else {
        let asker = graph.tasks.iter().find(|task| task.actors().is_some());
        let need = asker.map(|task| format!("Task {:?} waits for a person, which", task.key));
        let need = need.or(settings.replies.first().map(|_| "An answer or a decision".into()));
        if let Some(need) = need {
            return Err(Code::Configuration
                .error(format!("{need} requires a checkpoint. Pass checkpoint: {{ runId }}.")));
        }
        let state = State::new(Checkpoint::new(graph, "", String::new()), false);
        return run(caller, graph, settings, interrupt, state, None).await;
    };
    let dir = graph.repository().unwrap_or(&caller.host.cwd);
    let store = match &saving.store {
        Some(store) => Arc::clone(store),
        None => Arc::new(Folder::within(dir)?),
    };
    let acquired = Interruptible::acquire(store, &saving.run_id, interrupt).await;
    let lease: Arc<dyn Lease> = Arc::new(acquired.map_err(|error| Code::Checkpoint.on(error))?);
    let ending = async {
        let stored = lease.read().await.map_err(|error| Code::Checkpoint.on(error))?;
        let mut state = open(graph, saving, stored, &settings.replies)?;
        // A run reports a bad `.env` itself.
        let dotenv = dotenv::load(&dir.join(".sandcastle/.env"), &caller.host).await;
        let dotenv = dotenv.inspect(secrets::learn).unwrap_or_default();
        let env = caller.host.env.clone().into_iter().chain(dotenv).collect();
        for name in state.checkpoint.restore(&env).iter().map(|name| inert::line(name)) {
            caller.console.err(format!(
                "Sandcastle: {name} has changed or is unset, so tasks get [${name}] where the \
                 checkpoint had its value. Set it as it was if they need that.\n"
            ));
        }
        run(caller, graph, settings, interrupt, state, Some(Arc::clone(&lease))).await
    };
    let (ending, released) = (ending.await, lease.release().await);
    ending.and_then(|ending| released.map(|()| ending))
}

/// Checks everything that can refuse the call. Nothing is stored yet.
fn open(
    graph: &Graph,
    Saving { run_id, version, retries_incomplete, .. }: &Saving,
    stored: Option<Checkpoint>,
    replies: &[Reply],
) -> Result<State> {
    let (identity, is_new) = (graph.identity(version), stored.is_none());
    let mut checkpoint = stored.unwrap_or_else(|| Checkpoint::new(graph, run_id, identity.clone()));
    if checkpoint.identity != identity {
        return Err(Code::Checkpoint.error(format!(
            "The checkpoint of run {run_id:?} is incompatible: the workflow's name, version or \
             tasks have changed since. Change them back, or start again under a new runId."
        )));
    }
    let records: Option<Vec<_>> =
        graph.keys.iter().map(|key| checkpoint.record(key).cloned()).collect();
    checkpoint.records =
        records.ok_or_else(|| corrupt(&format!("of run {run_id:?}"), "a task is missing"))?.into();
    replies.iter().try_for_each(|reply| checkpoint.accept(reply).map(drop))?;

    let keys = |test: fn(&Record) -> bool| -> Vec<String> {
        checkpoint.records.iter().filter(|r| test(r)).map(|r| r.key.clone()).collect()
    };
    let (incomplete, blocked) = (keys(Record::is_incomplete), keys(|r| r.blocked_by.is_some()));
    let mut state = State::new(checkpoint, is_new);
    if !is_new {
        state.announce("resume", None);
    }
    if incomplete.is_empty() {
        return Ok(state);
    }
    if !retries_incomplete {
        return Err(Code::Checkpoint.error(format!(
            "The run {run_id:?} has incomplete tasks, whose effects may repeat: {incomplete:?}. \
             Pass resume: \"retry-incomplete\" in checkpoint to run them again."
        )));
    }
    incomplete.iter().chain(&blocked).for_each(|key| state.enter(key, Status::Waiting));
    Ok(state)
}

async fn run(
    caller: &Caller,
    graph: &Graph,
    settings: &Settings,
    interrupt: &Cancel,
    mut state: State,
    lease: Option<Arc<dyn Lease>>,
) -> Result<Ending> {
    let records = state.checkpoint.records.to_vec();
    for record in records {
        follow_reply(&mut state, record)?;
    }
    let execution = Arc::new(Execution {
        caller: caller.clone(),
        interrupt: interrupt.clone(),
        stop: interrupt.child_token(),
        budget: settings.budget,
        stops_on_error: settings.stops_on_error,
        observer: settings.observer.clone(),
        state: Mutex::new(state),
        writing: tokio::sync::Mutex::default(),
        lease,
    });
    // If the replies can't be stored, nothing else is.
    if execution.commit().await.is_ok() {
        schedule(&execution, graph, settings.concurrency).await;
        if interrupt.is_cancelled() && !caller.cancel.is_cancelled() {
            execution.state().errors.push(Code::Timeout.error(format!(
                "The workflow timed out after {}. Raise its timeoutMs if it needs longer.",
                settings.limit
            )));
        }
        // One more try, if the last write failed: a task that has finished would otherwise rerun.
        execution.commit().await.ok();
    }
    let ending = conclude(&mut execution.state(), caller.cancel.is_cancelled())?;
    execution.commit().await.map(|()| ending)
}

/// Moves on a task whose reply has come.
fn follow_reply(state: &mut State, record: Record) -> Result<()> {
    let key = &*record.key;
    if record.status == Status::WaitingInput && record.open_request().is_none() {
        state.announce("input-answer", Some(key));
        state.enter(key, Status::Waiting);
    }
    let Some(decided) = &record.decision else { return Ok(()) };
    let is_rejected = decided.decision.action == Action::Reject;
    if record.status == Status::Paused {
        state.announce("decision", Some(key));
        state.enter(key, if is_rejected { Status::Rejected } else { Status::Done });
        if !is_rejected {
            state.checkpoint.values.insert(key.into(), to_raw(decided)?);
        }
    }
    if is_rejected {
        let (actor, reason) = (&decided.decision.address.actor, &decided.decision.reason);
        state.errors.push(Code::Rejected.error(format!("{actor} rejected {key:?}: {reason}")));
    }
    Ok(())
}

fn conclude(state: &mut State, is_aborted: bool) -> Result<Ending> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        summary: serde_json::Value,
        tasks: &'a [Record],
        values: BTreeMap<&'a String, Option<&'a Raw>>,
    }
    if let Some(error) = state.write_error.take() {
        return Err(error);
    }
    let Checkpoint { workflow, execution_id, records, values, usage, .. } = &state.checkpoint;
    let any = |status| records.iter().any(|record| record.status == status);
    let strongest_first = [
        (Status::Cancelled, is_aborted),
        (Status::Failed, !state.errors.is_empty()),
        (Status::WaitingInput, any(Status::WaitingInput)),
        (Status::Paused, any(Status::Paused)),
    ];
    let status = strongest_first.into_iter().find(|(_, holds)| *holds);
    let status = status.map_or(Status::Done, |(status, _)| status);
    let requests: Vec<_> = records.iter().filter_map(Record::open_request).collect();
    let summary = json!({
        "executionId": execution_id,
        "name": workflow,
        "status": status,
        "inputRequests": requests,
        "usage": usage,
    });
    let values =
        values.keys().map(|key| (key, state.checkpoint.original(Slot::Value, key))).collect();
    let report = to_raw(&Report { summary, tasks: records, values })?.get().into();
    state.announce("finish", None).status = Some(status);
    Ok(Ending { report, errors: std::mem::take(&mut state.errors) })
}
