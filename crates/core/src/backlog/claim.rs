//! The right to work on a task and to write its record, which one process has at a time.

use jiff::Timestamp;
use parking_lot::Mutex;

use super::record::{Step, TaskRecord, TaskStore, task_key};
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::events::sanitize::line;
use crate::git::Repo;
use crate::state::Lock;

pub struct Claim {
    store: TaskStore,
    record: Mutex<TaskRecord>,
    _lock: Lock,
}

impl Claim {
    /// `None` if another backlog has the task.
    pub async fn take(repo: &Repo, tracker: &str, id: &str) -> Result<Option<Self>> {
        let (store, locks, tracker, id) =
            (TaskStore::new(repo), repo.locks.clone(), tracker.to_owned(), id.to_owned());
        blocking(move || {
            let Some(_lock) = locks.try_exclusive(&format!("task-{}", task_key(&tracker, &id)))?
            else {
                return Ok(None);
            };
            let record = store.read(&tracker, &id)?.unwrap_or(TaskRecord {
                tracker,
                id,
                ..TaskRecord::default()
            });
            Ok(Some(Self { store, record: record.into(), _lock }))
        })
        .await
    }

    pub fn record(&self) -> TaskRecord {
        self.record.lock().clone()
    }

    /// Changes the record in memory. The next [`Self::save`] stores it.
    pub fn edit(&self, change: impl FnOnce(&mut TaskRecord)) {
        change(&mut self.record.lock());
    }

    /// Changes the record, and returns once that would survive a power cut.
    pub async fn save(&self, change: impl FnOnce(&mut TaskRecord)) -> Result<()> {
        self.edit(change);
        self.edit(|record| record.updated_at = Timestamp::now());
        let (store, record) = (self.store.clone(), self.record());
        blocking(move || store.write(&record)).await
    }
}

/// Gives the task `id` new attempts, or if it is done, has it done again. Returns its title.
pub async fn retry_task(repo: &Repo, id: &str) -> Result<String> {
    let store = TaskStore::new(repo);
    let mut records = blocking(move || Ok(store.records())).await?;
    records.retain(|record| record.id == id);
    // Two trackers may use the same id.
    let found = records.into_iter().max_by_key(|record| (record.needs_human, record.updated_at));
    let refuse = |why| Error::plain(format!("Task {} {why}", line(id)));
    let unknown = || refuse("has not been worked on here. `sandcastle report` lists the tasks.");
    let claim = Claim::take(repo, &found.ok_or_else(unknown)?.tracker, id).await?;
    let claim = claim.ok_or_else(|| refuse("is being worked on now."))?;
    let record = claim.record();
    if record.step == Step::Done {
        claim.save(TaskRecord::start_over).await?;
    } else if record.needs_human {
        let reset = |record: &mut TaskRecord| {
            (record.needs_human, record.owes_comment) = (false, false);
            (record.failed_attempts, record.kills, record.review.follow_ups) = (0, 0, 0);
        };
        claim.save(reset).await?;
    } else {
        return Err(refuse("has not been given up on, so the next backlog carries on with it."));
    }
    Ok(record.title)
}
