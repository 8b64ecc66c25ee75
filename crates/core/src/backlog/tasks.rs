//! The tasks that one call knows of: what each needs next, and what each has come to.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::graph;
use super::record::{Step, TaskRecord};
use super::result::{TaskOutcome, TaskResult};
use crate::cancel::Cancel;
use crate::events::abbreviated_list;
use crate::forge::Task;

pub struct Entry {
    pub task: Task,
    /// As it was last read. Another process may have changed it since.
    pub record: TaskRecord,
    /// When the latest listing began, if that had the task.
    pub listed_at: Option<Timestamp>,
    pub status: Status,
    /// Whether the steps that need no agent have been taken, since it last ran or was polled.
    pub is_settled: bool,
    /// Whether this call has closed it.
    pub was_closed: bool,
    /// How often it could not run in this call, through no fault of its own.
    pub outages: u32,
    /// Whether it belongs in this call's result, once it has a record.
    pub is_reported: bool,
    blockers: Vec<usize>,
    cycle: Option<String>,
}

pub enum Status {
    Idle,
    /// Cancelling withdraws the task.
    Attempting(Cancel),
    Settling,
    /// It is left alone until the next listing, for this reason.
    Deferred(String),
    /// It is left alone for this pass, for this reason.
    Failed(String),
}

#[derive(Default)]
pub struct Tasks {
    pub entries: Vec<Entry>,
    by_id: HashMap<String, usize>,
    /// Indices, the most urgent first.
    order: Vec<usize>,
}

impl Entry {
    fn new(task: Task) -> Self {
        let record = TaskRecord { id: task.id.clone(), ..TaskRecord::default() };
        let (listed_at, is_settled, was_closed, outages, is_reported, blockers, cycle) =
            Default::default();
        Self {
            task,
            record,
            listed_at,
            status: Status::Idle,
            is_settled,
            was_closed,
            outages,
            is_reported,
            blockers,
            cycle,
        }
    }

    /// Whether its dependents may start. One that was done before may turn out to have been reopened.
    fn is_done(&self) -> bool {
        match self.record.step {
            _ if matches!(self.status, Status::Attempting(_)) => false,
            Step::Close => true,
            Step::Done if self.is_settled => true,
            _ => self.listed_at.is_none(),
        }
    }

    pub fn has_record(&self) -> bool {
        self.record.updated_at != Timestamp::default()
    }

    pub fn needs_settling(&self) -> bool {
        let record = &self.record;
        let has_steps = match self.listed_at {
            Some(_) => !record.needs_agent(),
            None => {
                self.has_record()
                    && !record.is_withdrawn
                    && record.step != Step::Done
                    && record.owner.is_none()
            }
        };
        has_steps && !self.is_settled && matches!(self.status, Status::Idle)
    }
}

impl Tasks {
    /// Takes in a listing that began at `time`, and the records read with it. Returns warnings.
    pub fn update(
        &mut self,
        listed: Vec<Task>,
        records: Vec<TaskRecord>,
        time: Timestamp,
        is_parallel: bool,
    ) -> Vec<String> {
        let (mut warnings, mut indices) = (Vec::new(), Vec::new());
        self.entries.iter_mut().for_each(|entry| entry.listed_at = None);
        for task in listed {
            let index = self.index_of(&task);
            let entry = &mut self.entries[index];
            if entry.listed_at.replace(time).is_some() {
                warnings
                    .push(format!("The tracker lists task {} twice. The first is used.", task.id));
                continue;
            }
            (entry.task, entry.is_reported) = (task, true);
            indices.push(index);
        }
        for record in records {
            let task =
                Task { id: record.id.clone(), title: record.title.clone(), ..Task::default() };
            let index = self.index_of(&task);
            if record.updated_at > self.entries[index].record.updated_at {
                self.entries[index].record = record;
            }
        }
        for entry in &mut self.entries {
            let blockers =
                entry.task.blocked_by.iter().filter_map(|id| self.by_id.get(id).copied());
            (entry.blockers, entry.cycle) = (blockers.collect(), None);
            if matches!(entry.status, Status::Deferred(_)) {
                entry.status = Status::Idle;
            }
        }
        warnings.extend(self.plan(&indices, is_parallel));
        warnings
    }

    fn index_of(&mut self, task: &Task) -> usize {
        *self.by_id.entry(task.id.clone()).or_insert_with(|| {
            self.entries.push(Entry::new(task.clone()));
            self.entries.len() - 1
        })
    }

    /// Orders the `listed` tasks. Returns a warning for each cycle.
    fn plan(&mut self, listed: &[usize], is_parallel: bool) -> Vec<String> {
        let is_open = |(_, index): &(usize, &usize)| !self.entries[**index].record.has_landed();
        let places: HashMap<_, _> =
            listed.iter().enumerate().filter(is_open).map(|(at, index)| (*index, at)).collect();
        let blockers_of = |&index: &usize| {
            Vec::from_iter(
                self.entries[index].blockers.iter().filter_map(|it| places.get(it).copied()),
            )
        };
        let plan = graph::plan(&Vec::from_iter(listed.iter().map(blockers_of)), is_parallel);
        self.order = plan.order.into_iter().map(|at| listed[at]).collect();
        let mut warnings = Vec::new();
        for cycle in plan.cycles {
            let ids =
                Vec::from_iter(cycle.iter().map(|&at| self.entries[listed[at]].task.id.clone()));
            let text = format!(
                "A cycle of blockers keeps these tasks from starting: {}.",
                abbreviated_list(&ids, 20)
            );
            cycle.iter().for_each(|&at| self.entries[listed[at]].cycle = Some(text.clone()));
            warnings.push(text);
        }
        warnings
    }

    fn open_blockers(&self, entry: &Entry) -> impl Iterator<Item = &Entry> {
        entry
            .blockers
            .iter()
            .map(|&index| &self.entries[index])
            .filter(|blocker| !blocker.is_done())
    }

    /// Up to `count` tasks that an agent can start on. Second attempts go last, to starve no other.
    pub fn ready(&self, count: usize, has_budget: bool) -> Vec<usize> {
        let is_ready = |&index: &usize| {
            let entry @ Entry { record, task, .. } = &self.entries[index];
            matches!(entry.status, Status::Idle)
                && record.needs_agent()
                && (has_budget || record.is_agent_done)
                && entry.listed_at.is_some()
                && task.on_hold.is_none()
                && self.open_blockers(entry).next().is_none()
        };
        let mut ready = Vec::from_iter(self.order.iter().copied().filter(is_ready));
        ready.sort_by_key(|&index| {
            self.entries[index].record.failed_attempts + self.entries[index].outages
        });
        ready.truncate(count);
        ready
    }

    /// `halted` is why no more tasks start.
    pub fn result_of(&self, entry: &Entry, halted: Option<&str>) -> TaskResult {
        let mut result = TaskResult { title: entry.task.title.clone(), ..entry.record.result() };
        let blockers = Vec::from_iter(self.open_blockers(entry).map(|it| it.task.id.clone()));
        let blocked_by = (!blockers.is_empty())
            .then(|| format!("Blocked by {}", abbreviated_list(&blockers, 10)));
        let block = entry.cycle.clone().or(blocked_by).or(entry.task.on_hold.clone());
        match (&entry.status, result.outcome) {
            (Status::Failed(why), _) | (Status::Deferred(why), TaskOutcome::Pending) => {
                result.reason = Some(why.clone())
            }
            (_, TaskOutcome::Pending) if entry.listed_at.is_none() => {
                result.reason = Some("It was closed in the tracker, so it was stopped.".into());
            }
            (_, TaskOutcome::Pending) if block.is_some() => {
                (result.outcome, result.reason) = (TaskOutcome::Blocked, block)
            }
            (_, TaskOutcome::Pending) => result.reason = halted.map(Into::into).or(result.reason),
            _ => {}
        }
        result
    }

    /// Those that are listed, and those that were and have been worked on.
    pub fn known(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|it| it.listed_at.is_some() || (it.is_reported && it.has_record()))
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Entry> {
        self.order.iter().map(|&index| &self.entries[index])
    }

    /// The ids of those whose agents are running.
    pub fn attempting(&self) -> HashSet<String> {
        let running = self.entries.iter().filter(|it| matches!(it.status, Status::Attempting(_)));
        running.map(|entry| entry.task.id.clone()).collect()
    }
}
