//! A workflow's definition: its tasks and their dependencies.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::attempt::Attempt;
use crate::cancel::Timeout;
use crate::error::Error;
use crate::state::digest;
use crate::workflow::checkpoint::{GateKind, RawJson};
use crate::workflow::{Result, WorkflowError};

#[derive(Clone)]
pub struct Task {
    pub key: String,
    pub after: Vec<String>,
    /// Who may reply to the task. Empty if it never waits for a person.
    pub actors: Vec<String>,
    pub work: Work,
}

#[derive(Clone)]
pub enum Work {
    Job(Job),
    Gate { kind: GateKind, prompt: String },
}

/// A task that runs code, as opposed to a gate.
#[derive(Clone)]
pub struct Job {
    pub executor: Arc<dyn TaskExecutor>,
    pub retry: TaskRetry,
    /// For each attempt.
    pub timeout: Option<Timeout>,
    /// For a job that asks questions. Changes whenever saved state would no longer make sense.
    pub identity: Option<String>,
    pub repository: Option<PathBuf>,
}

/// A job's code: the user's functions, or a dialogue.
#[async_trait]
pub trait TaskExecutor: Send + Sync {
    /// Returns the value, if there is one to store.
    async fn perform(&self, attempt: &Arc<Attempt>) -> Result<Option<RawJson>>;

    /// The task's condition.
    async fn should_run(&self, _attempt: &Arc<Attempt>) -> Result<bool> {
        Ok(true)
    }

    async fn may_retry(&self, _error: &WorkflowError, _attempt: u64) -> Result<bool> {
        Ok(true)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct TaskRetry {
    /// Includes the first attempt.
    pub attempts: u64,
    pub delay: Timeout,
}

impl TaskRetry {
    pub const NEVER: Self = Self { attempts: 1, delay: Timeout { ms: 0.0 } };
}

impl Task {
    /// Part of the stored format: a change here makes every checkpoint incompatible.
    fn identity(&self) -> Value {
        let actors = (!self.actors.is_empty()).then(|| BTreeSet::from_iter(&self.actors));
        let work = match &self.work {
            Work::Gate { kind, prompt } => json!([kind, prompt]),
            Work::Job(Job { retry, timeout, identity, .. }) => {
                let timeout = timeout.map(|timeout| timeout.ms.to_string());
                json!([timeout, retry.attempts, retry.delay.ms.to_string(), identity])
            }
        };
        json!([BTreeSet::from_iter(&self.after), actors, work])
    }
}

pub struct TaskGraph {
    pub(super) name: String,
    /// In dependency order, and otherwise as listed.
    pub(super) tasks: Vec<Task>,
    /// In the user's order.
    pub(super) keys: Vec<String>,
}

impl TaskGraph {
    pub fn new(name: String, tasks: Vec<Task>) -> Result<Self, Error> {
        let keys: Vec<_> = tasks.iter().map(|task| task.key.clone()).collect();
        let mut known = BTreeSet::new();
        if let Some(key) = keys.iter().find(|key| !known.insert(*key)) {
            return Err(Error::plain(format!("Duplicate task key \"{key}\": each needs its own")));
        }
        let dependants = dependants(&tasks);
        let mut unmet: Vec<_> = tasks.iter().map(|task| task.after.len()).collect();
        let mut ready: BTreeSet<_> = (0..tasks.len()).filter(|&at| unmet[at] == 0).collect();
        let (mut left, mut tasks) = (Vec::from_iter(tasks.into_iter().map(Some)), Vec::new());
        while let Some(at) = ready.pop_first() {
            tasks.extend(left[at].take());
            for &next in &dependants[at] {
                unmet[next] -= 1;
                ready.extend((unmet[next] == 0).then_some(next));
            }
        }
        let stuck: Vec<_> = left.iter().flatten().map(|task| &task.key).collect();
        if !stuck.is_empty() {
            return Err(Error::plain(format!("A dependency cycle holds up the tasks {stuck:?}")));
        }
        Ok(Self { name, tasks, keys })
    }

    /// The digest that a stored checkpoint must match. The tasks' order doesn't affect it.
    pub(super) fn identity(&self, version: &str) -> String {
        let tasks: BTreeMap<_, _> = self.tasks.iter().map(|t| (&t.key, t.identity())).collect();
        digest(json!([self.name, version, tasks]).to_string())
    }

    /// The dialogues' first repository by name, so that reordering tasks moves no checkpoint.
    pub(super) fn repository(&self) -> Option<&Path> {
        let repositories = self.tasks.iter().filter_map(|task| match &task.work {
            Work::Job(job) => job.repository.as_deref(),
            Work::Gate { .. } => None,
        });
        repositories.min()
    }
}

/// For each task, the positions of the tasks that depend directly on it.
pub(super) fn dependants(tasks: &[Task]) -> Vec<Vec<usize>> {
    let positions: HashMap<_, _> = tasks.iter().enumerate().map(|(at, t)| (&t.key, at)).collect();
    let mut dependants = vec![Vec::new(); tasks.len()];
    for (at, task) in tasks.iter().enumerate() {
        for &earlier in task.after.iter().filter_map(|key| positions.get(key)) {
            dependants[earlier].push(at);
        }
    }
    dependants
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(tasks: &[(&str, &[&str])]) -> Result<TaskGraph, Error> {
        let tasks = tasks.iter().map(|(key, after)| Task {
            key: (*key).into(),
            after: after.iter().map(|key| (*key).into()).collect(),
            actors: vec!["me".into()],
            work: Work::Gate { kind: GateKind::Pause, prompt: "Go?".into() },
        });
        TaskGraph::new("flow".into(), tasks.collect())
    }

    #[test]
    fn tasks_follow_their_dependencies_and_then_the_list() {
        let graph = graph(&[("c", &["b"]), ("b", &[]), ("a", &[])]).unwrap();
        assert_eq!(graph.tasks.iter().map(|task| &task.key).collect::<Vec<_>>(), ["b", "c", "a"]);
    }

    #[test]
    fn a_cycle_is_refused() {
        let error = graph(&[("a", &["b"]), ("b", &["a"]), ("c", &[])]).err().unwrap();
        assert_eq!(error.message, r#"A dependency cycle holds up the tasks ["a", "b"]"#);
    }

    #[test]
    fn identity_follows_edges_and_version_but_not_order() {
        let identity = |tasks, version| graph(tasks).unwrap().identity(version);
        let first = identity(&[("a", &[]), ("b", &["a"])], "1");
        assert_eq!(identity(&[("b", &["a"]), ("a", &[])], "1"), first);
        assert_ne!(identity(&[("a", &[]), ("b", &[])], "1"), first);
        assert_ne!(identity(&[("a", &[]), ("b", &["a"])], "2"), first);
    }
}
