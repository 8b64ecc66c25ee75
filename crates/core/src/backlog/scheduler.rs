//! Starts each task's next job as soon as it can, and lists the tracker's tasks now and then.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::agent_run::JobEnd;
use super::attempt::attempt;
use super::claim::Claim;
use super::context::Backlog;
use super::record::{Step, TaskRecord, TaskStore};
use super::result::{BacklogResult, TaskOutcome};
use super::settle::Settlement;
use super::spending::BUDGET_SPENT;
use super::tasks::{Entry, Status, Tasks};
use crate::cancel::{self, Cancel, blocking};
use crate::error::Result;
use crate::events::sanitize::{first_line, line};
use crate::events::{Style, plural};
use crate::forge::outage::OutageRetry;
use crate::forge::{Listing, Task};
use crate::{run, secrets};

const MAX_SETTLING: usize = 8;
const MAX_OUTAGES_IN_A_ROW: u32 = 3;
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);

enum Event {
    Listed(Result<Poll>),
    /// The record and the end are absent if another backlog has the task.
    JobEnded {
        index: usize,
        started: Instant,
        record: Option<Box<TaskRecord>>,
        end: Result<Option<JobEnd>>,
    },
}

struct Poll {
    started: Timestamp,
    listing: Listing,
    records: Vec<TaskRecord>,
    /// The running tasks that have been closed.
    withdrawn: HashSet<String>,
}

struct Scheduler<'a> {
    backlog: &'a Arc<Backlog>,
    tasks: Tasks,
    jobs: JoinSet<Event>,
    attempting: usize,
    settling: usize,
    /// `None` while a listing is under way.
    next_poll: Option<Instant>,
    /// Whether a job has changed anything since the last listing began.
    is_list_stale: bool,
    halted: Option<String>,
    /// How many outages there have been in a row, and when the last was.
    outages: (u32, Instant),
    warned: HashSet<String>,
}

pub async fn run(backlog: &Arc<Backlog>) -> Result<BacklogResult> {
    let Backlog { caller, repo, report, .. } = &**backlog;
    let (tasks, jobs, attempting, settling, next_poll, is_list_stale, halted, warned) =
        Default::default();
    let outages = (0, Instant::now());
    let mut scheduler = Scheduler {
        backlog,
        tasks,
        jobs,
        attempting,
        settling,
        next_poll,
        is_list_stale,
        halted,
        outages,
        warned,
    };
    let retry = OutageRetry { report, cancel: &caller.cancel, has_connected: false };
    scheduler.apply_poll(poll(backlog, HashSet::new(), retry).await?);
    if backlog.is_dry_run {
        return Ok(scheduler.dry_run());
    }
    // The journal is dropped first, so one without its lock means a crash.
    let _alive = repo.locks.exclusive(&backlog.id, &caller.cancel).await?;
    let _journal = run::open_journal(repo, &backlog.id)?;
    run::recover_killed_runs(caller, repo).await;
    scheduler.save_waiting().await;
    scheduler.run().await?;
    scheduler.save_waiting().await;
    cancel::check(&caller.cancel).map(|()| scheduler.finish())
}

async fn poll(
    backlog: &Backlog,
    mut running: HashSet<String>,
    retry: OutageRetry<'_>,
) -> Result<Poll> {
    let started = Timestamp::now();
    let mut listing = retry.run(|| backlog.tracker.list()).await?;
    for task in &mut listing.tasks {
        task.title = secrets::redact(&task.title).into_owned();
        running.remove(&task.id);
    }
    let mut withdrawn = HashSet::new();
    // A list that changes while its pages are read can miss a task.
    for id in running {
        withdrawn.extend((!retry.run(|| backlog.tracker.is_open(&id)).await?).then_some(id));
    }
    let (store, tracker) = (TaskStore::new(&backlog.repo), backlog.tracker_info.name.clone());
    let listed: HashSet<_> = listing.tasks.iter().map(|task| task.id.clone()).collect();
    let label = backlog.tracker_info.label.clone();
    let read = move || {
        let mut records = store.records();
        records
            .retain(|it| it.tracker == tracker && (it.label == label || listed.contains(&it.id)));
        records.iter().filter(|it| !listed.contains(&it.id)).for_each(|record| store.prune(record));
        Ok(records)
    };
    Ok(Poll { started, listing, records: blocking(read).await?, withdrawn })
}

impl Scheduler<'_> {
    async fn run(&mut self) -> Result<()> {
        let Backlog { caller, display, spending, watches, .. } = &**self.backlog;
        loop {
            let is_aborted = caller.cancel.is_cancelled();
            if !is_aborted {
                self.start_jobs();
            }
            let is_ending = is_aborted || self.halted.is_some() || spending.left().is_none();
            let is_due = self.next_poll.is_some_and(|due| due <= Instant::now());
            if self.jobs.is_empty() && (is_ending || !(*watches || self.is_list_stale)) {
                return Ok(());
            } else if !is_aborted && (is_due || (self.jobs.is_empty() && self.is_list_stale)) {
                self.start_poll();
            }
            display.refresh(|| self.totals());
            let redraw = Instant::now() + REDRAW_INTERVAL;
            let wake = self.next_poll.filter(|_| !is_aborted).map_or(redraw, |due| due.min(redraw));
            tokio::select! {
                Some(event) = self.jobs.join_next() => self.apply(event?).await,
                () = tokio::time::sleep_until(wake) => {}
                () = caller.cancel.cancelled(), if !is_aborted => {}
            }
        }
    }

    fn start_jobs(&mut self) {
        let unsettled =
            (0..self.tasks.entries.len()).filter(|&it| self.tasks.entries[it].needs_settling());
        for index in Vec::from_iter(unsettled.take(MAX_SETTLING - self.settling)) {
            self.settling += 1;
            self.start_job(index, Status::Settling, self.backlog.caller.cancel.clone());
        }
        let free = if self.halted.is_some() { 0 } else { self.backlog.places - self.attempting };
        for index in self.tasks.ready(free, self.backlog.spending.left().is_some()) {
            let cancel = self.backlog.caller.cancel.child_token();
            self.attempting += 1;
            self.start_job(index, Status::Attempting(cancel.clone()), cancel);
        }
    }

    fn start_job(&mut self, index: usize, status: Status, cancel: Cancel) {
        let (entry, backlog) = (&mut self.tasks.entries[index], Arc::clone(self.backlog));
        let (task, listed_at, is_attempt) =
            (entry.task.clone(), entry.listed_at, matches!(status, Status::Attempting(_)));
        entry.status = status;
        let was_closed = entry.was_closed;
        let scope = cancel.clone();
        let job = Box::pin(async move {
            let (started, mut record) = (Instant::now(), None);
            let end = async {
                let Some(claim) =
                    Claim::take(&backlog.repo, &backlog.tracker_info.name, &task.id).await?
                else {
                    return Ok(None);
                };
                let (claim, retry) = (&Arc::new(claim), backlog.retry(&cancel));
                claim.edit(|it| {
                    (it.title, it.label) = (task.title.clone(), backlog.tracker_info.label.clone())
                });
                let end = match is_attempt {
                    true => Box::pin(attempt(&backlog, claim, &task, &cancel)).await,
                    false => Settlement {
                        backlog: &backlog,
                        claim,
                        task: &task,
                        listed_at,
                        was_closed,
                        retry,
                    }
                    .run()
                    .await
                    .map(|()| JobEnd::Normal),
                };
                record = Some(Box::new(claim.record()));
                end.map(Some)
            };
            let end = end.await;
            Event::JobEnded { index, started, record, end }
        });
        self.jobs.spawn(cancel::scope(&scope, job));
    }

    fn start_poll(&mut self) {
        let (backlog, running) = (Arc::clone(self.backlog), self.tasks.attempting());
        (self.next_poll, self.is_list_stale) = (None, false);
        self.jobs.spawn(async move {
            Event::Listed(poll(&backlog, running, backlog.retry(&backlog.caller.cancel)).await)
        });
    }

    async fn apply(&mut self, event: Event) {
        match event {
            Event::Listed(Ok(poll)) => {
                self.apply_poll(poll);
                self.save_waiting().await;
            }
            Event::Listed(Err(error)) => {
                self.next_poll = Some(Instant::now() + self.backlog.tracker_info.poll_interval);
                self.warn(
                    (!error.is_aborted())
                        .then(|| format!("The tasks could not be listed again: {error}")),
                );
            }
            Event::JobEnded { index, started, record, end } => {
                self.end_job(index, started, record, end)
            }
        }
    }

    fn apply_poll(&mut self, Poll { started, listing, records, withdrawn }: Poll) {
        self.next_poll = Some(Instant::now() + self.backlog.tracker_info.poll_interval);
        let warnings = self.tasks.update(listing.tasks, records, started, self.backlog.places > 1);
        self.warn(listing.warnings.into_iter().chain(warnings));
        for entry in &mut self.tasks.entries {
            match &entry.status {
                Status::Attempting(cancel) if withdrawn.contains(&entry.task.id) => cancel.cancel(),
                // Each poll of a watch is a new pass.
                Status::Idle | Status::Failed(_) if self.backlog.watches => {
                    (entry.status, entry.is_settled) = (Status::Idle, false);
                }
                _ => {}
            }
        }
    }

    fn end_job(
        &mut self,
        index: usize,
        started: Instant,
        record: Option<Box<TaskRecord>>,
        end: Result<Option<JobEnd>>,
    ) {
        let entry = &mut self.tasks.entries[index];
        let was_attempt =
            matches!(std::mem::replace(&mut entry.status, Status::Idle), Status::Attempting(_));
        *(if was_attempt { &mut self.attempting } else { &mut self.settling }) -= 1;
        let before = entry.record.clone();
        entry.record = record.map_or(before.clone(), |record| *record);
        (entry.is_settled, entry.was_closed) = (!was_attempt, entry.record.step == Step::Done);
        let has_changed = entry.record.updated_at != before.updated_at;
        self.is_list_stale |= has_changed;
        entry.is_reported |= entry.record.has_landed();
        if self.backlog.caller.cancel.is_cancelled() {
            return;
        }
        let mut problem = None;
        match end {
            Ok(None) => entry.status = Status::Deferred("Another backlog is working on it.".into()),
            Ok(Some(JobEnd::Normal)) if was_attempt => self.outages.0 = 0,
            Ok(Some(JobEnd::Normal)) => {}
            Ok(Some(JobEnd::Withdrawn)) => {
                (entry.listed_at, problem) = (None, Some("It was closed in the tracker.".into()))
            }
            Err(error) if error.is_aborted() => entry.listed_at = None,
            Ok(Some(JobEnd::Halt(why))) => problem = Some(self.halted.get_or_insert(why).clone()),
            Ok(Some(JobEnd::Outage(why))) => {
                entry.outages += 1;
                // Tasks that ran together have met the same outage.
                if started >= self.outages.1 {
                    self.outages = (self.outages.0 + 1, Instant::now());
                }
                self.halted = self
                    .halted
                    .take()
                    .or((self.outages.0 >= MAX_OUTAGES_IN_A_ROW).then(|| why.clone()));
                problem = Some(why);
            }
            Err(error) => {
                let why = secrets::redact_error(error).message;
                (entry.status, problem) = (Status::Failed(why.clone()), Some(why));
            }
        }
        self.announce(&self.tasks.entries[index], &before, problem);
        // Closing a task may release one that only the tracker knows to be waiting for it.
        let is_on_hold = |entry: &Entry| entry.task.on_hold.is_some();
        if has_changed
            && self.tasks.entries[index].record.step == Step::Done
            && self.tasks.in_order().any(is_on_hold)
        {
            self.next_poll = self.next_poll.map(|_| Instant::now());
        }
    }

    fn announce(
        &self,
        Entry { task, record, .. }: &Entry,
        before: &TaskRecord,
        problem: Option<String>,
    ) {
        let (result, display) = (record.result(), &self.backlog.display);
        let say = |verb, style, task: &Task, detail: &Option<String>| {
            display.announce((verb, style), task, detail.as_deref())
        };
        match result.outcome {
            _ if problem.is_some() => say("stopped", Style::Yellow, task, &problem),
            TaskOutcome::Pending if record.failed_attempts > before.failed_attempts => {
                say("failed", Style::Yellow, task, &result.reason)
            }
            outcome if outcome == before.result().outcome => {}
            TaskOutcome::Landed => say("landed", Style::Green, task, &result.reason),
            TaskOutcome::InReview => say("in review", Style::Green, task, &result.url),
            TaskOutcome::NeedsHuman => say("needs you", Style::Red, task, &result.reason),
            TaskOutcome::Pending | TaskOutcome::Blocked => {}
        }
    }

    fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings.into_iter().filter(|it| self.warned.insert(it.clone())) {
            self.backlog.report.notice(&warning);
        }
    }

    /// Such as `12 tasks: 3 landed, 9 pending, $1.20`.
    fn totals(&self) -> String {
        let outcomes =
            Vec::from_iter(self.tasks.known().map(|it| self.tasks.result_of(it, None).outcome));
        if outcomes.is_empty() {
            return "No open tasks".into();
        }
        let figures = String::from_iter(
            self.backlog.spending.total().figures().iter().flat_map(|it| [", ", it]),
        );
        format!(
            "{}: {}{figures}",
            plural(outcomes.len(), "task"),
            TaskOutcome::counts(outcomes.into_iter())
        )
    }

    /// Only `sandcastle report` reads the list, so a failure to write it is ignored.
    async fn save_waiting(&self) {
        let unrecorded =
            self.tasks.in_order().filter(|it| !it.has_record() && it.listed_at.is_some());
        let tasks = unrecorded.map(|it| self.tasks.result_of(it, self.halted.as_deref())).collect();
        let (store, tracker) =
            (TaskStore::new(&self.backlog.repo), self.backlog.tracker_info.name.clone());
        blocking(move || store.write_waiting(&tracker, tasks)).await.ok();
    }

    fn dry_run(mut self) -> BacklogResult {
        self.tasks.entries.iter_mut().for_each(|entry| entry.is_settled = true);
        let tasks = Vec::from_iter(self.tasks.in_order().map(|it| self.tasks.result_of(it, None)));
        let rows = tasks.iter().map(|task| {
            let reason =
                String::from_iter(task.reason.iter().map(|it| format!("  ({})", first_line(it))));
            format!(
                "{:<12}{}  {}{reason}\n",
                task.outcome.name(),
                line(&task.id),
                first_line(&task.title)
            )
        });
        self.backlog.display.say(&(String::from_iter(rows) + &self.totals()));
        BacklogResult { tasks, halted: None, spent: self.backlog.spending.total() }
    }

    fn finish(mut self) -> BacklogResult {
        let Backlog { display, spending, report, .. } = &**self.backlog;
        if spending.left().is_none()
            && (self.backlog.watches || !self.tasks.ready(1, true).is_empty())
        {
            self.halted.get_or_insert(BUDGET_SPENT.into());
        }
        let failure = |entry: &Entry| match &entry.status {
            Status::Failed(why) => Some(format!("Task {}: {why}", entry.task.id)),
            _ => None,
        };
        self.halted = self.halted.or_else(|| self.tasks.known().find_map(failure));
        display.close();
        display.say(&Style::Bold.paint(&self.totals(), self.backlog.caller.console.has_colour()));
        self.halted
            .iter()
            .for_each(|why| report.notice(&format!("The backlog has stopped early. {why}")));
        let tasks =
            self.tasks.known().map(|it| self.tasks.result_of(it, self.halted.as_deref())).collect();
        BacklogResult { tasks, halted: self.halted, spent: spending.total() }
    }
}
