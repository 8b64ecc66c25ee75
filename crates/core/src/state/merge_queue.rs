//! The merge queue: runs land in their order of arrival, each on a commit that it has checked.
//!
//! Each run holds a ticket, a lock named after its time of arrival, so one that dies has left the
//! queue. A run that allows concurrent checks also publishes what it is checking, in a file beside
//! its ticket. Those behind it check on top of that, speculating that it will land.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::lock::{Lock, Locks};
use super::{atomic, read_text};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};

const TICKET: &str = "ticket-";

/// What a run in the queue tells those behind it. A ticket without one allows no other check.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Entry {
    target: String,
    concurrency: u32,
    stage: QueueStage,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum QueueStage {
    #[default]
    Waiting,
    /// It is checking `commit`, its merge with `onto`, or has seen it pass.
    Checking { onto: String, commit: String },
    /// It can't land on `onto`.
    Failing { onto: String },
}

/// The commit that a run is to merge its work with.
#[derive(Debug, Clone, PartialEq)]
pub struct QueueBase {
    pub commit: String,
    /// Whether the runs ahead must first land, or fail, as they expect to.
    pub is_speculative: bool,
}

/// A place in the queue, until it is dropped.
pub struct Ticket {
    /// Dropped before the file, so that a ticket that is held never seems to have no entry.
    _lock: Lock,
    file: EntryFile,
    entry: Entry,
    locks: Locks,
    /// The earlier tickets that may still be held, oldest first.
    earlier: Arc<Mutex<Vec<String>>>,
}

/// The runs ahead of one ticket, at one moment.
#[derive(PartialEq)]
pub struct RunsAhead(
    /// The stages of those with the same target. `None` if the run must wait for its turn.
    Option<Vec<QueueStage>>,
);

struct EntryFile(PathBuf);

impl Drop for EntryFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

impl Ticket {
    /// Joins the queue. While this run is in it, at most `concurrency` checks run at once.
    pub async fn take(
        locks: &Locks,
        target: &str,
        concurrency: u32,
        cancel: &Cancel,
    ) -> Result<Self> {
        let joining = locks.exclusive("merge-queue", cancel).await?;
        let entry = Entry { target: target.into(), concurrency, stage: QueueStage::Waiting };
        let listing = locks.clone();
        let list = move || Ok(Vec::from_iter(listing.names().filter(|it| it.starts_with(TICKET))));
        let mut earlier = blocking(list).await?;
        earlier.sort();
        // The clock may have been set back.
        let last = earlier.last().and_then(|name| name.split('-').nth(1)?.parse::<i64>().ok());
        let arrival =
            jiff::Timestamp::now().as_microsecond().max(last.unwrap_or(0).saturating_add(1));
        let name = format!("{TICKET}{arrival:020}-{}", uuid::Uuid::new_v4().simple());
        let ticket = Self {
            _lock: locks.exclusive(&name, cancel).await?,
            file: EntryFile(entry_path(locks, &name)),
            entry,
            locks: locks.clone(),
            earlier: Arc::new(earlier.into()),
        };
        ticket.publish(QueueStage::Waiting).await?;
        drop(joining);
        Ok(ticket)
    }

    pub async fn publish(&self, stage: QueueStage) -> Result<()> {
        if self.entry.concurrency == 1 {
            return Ok(());
        }
        let (entry, path) = (Entry { stage, ..self.entry.clone() }, self.file.0.clone());
        let write = move || {
            atomic::write_with(&path, |file| Ok(serde_json::to_writer(file, &entry)?))
                .at("write", &path)
        };
        blocking(write).await
    }

    /// Read the target's tip after this, or a run that has just landed may be missing from both.
    pub async fn runs_ahead(&self) -> Result<RunsAhead> {
        let (locks, own) = (self.locks.clone(), self.entry.clone());
        let earlier = Arc::clone(&self.earlier);
        let read = move |name: &str| read_entry(&locks, name);
        blocking(move || Ok(RunsAhead::read(&own, &mut earlier.lock(), read))).await
    }
}

impl RunsAhead {
    /// Also takes the runs that have left out of `earlier`.
    fn read(
        own: &Entry,
        earlier: &mut Vec<String>,
        mut read_entry: impl FnMut(&str) -> Option<Entry>,
    ) -> Self {
        let mut ahead = Vec::new();
        // Only as many as it takes to tell, since a long queue is polled by each run in it.
        while is_admitted(own, &ahead)
            && let Some(name) = earlier.get(ahead.len())
        {
            match read_entry(name) {
                Some(entry) => ahead.push(entry),
                None => {
                    earlier.remove(ahead.len());
                    // The runs already read may have landed and left before this one did.
                    ahead.clear();
                }
            }
        }
        Self(is_admitted(own, &ahead).then(|| {
            ahead.into_iter().filter(|it| it.target == own.target).map(|it| it.stage).collect()
        }))
    }

    /// What the target, now at `tip`, will be at once these runs have left. `None` while the run
    /// must wait for its turn, or for a run ahead to say what it is checking now.
    pub fn base(&self, tip: &str) -> Option<QueueBase> {
        let stages = self.0.as_ref()?;
        // A run lands a moment before it leaves.
        let has_landed =
            |it: &_| matches!(it, QueueStage::Checking { commit, .. } if commit == tip);
        let mut base = tip;
        for stage in &stages[stages.iter().rposition(has_landed).map_or(0, |at| at + 1)..] {
            match stage {
                QueueStage::Checking { onto, commit } if onto == base => base = commit,
                QueueStage::Failing { onto } if onto == base => {}
                _ => return None,
            }
        }
        Some(QueueBase { commit: base.into(), is_speculative: !stages.is_empty() })
    }
}

/// The lowest limit holds, since the run that set it may use a port that another check uses too.
fn is_admitted(own: &Entry, ahead: &[Entry]) -> bool {
    ahead.iter().chain([own]).all(|entry| ahead.len() < entry.concurrency as usize)
}

fn entry_path(locks: &Locks, ticket: &str) -> PathBuf {
    locks.dir.join(format!("entry.v1-{ticket}"))
}

/// `None` if the run has left the queue. What a dead one left is removed.
fn read_entry(locks: &Locks, ticket: &str) -> Option<Entry> {
    let path = entry_path(locks, ticket);
    let entry = read_text(&path).and_then(|json| serde_json::from_str::<Entry>(&json).ok());
    if !locks.is_held(ticket) {
        [locks.dir.join(ticket), path].iter().for_each(|file| drop(fs::remove_file(file)));
        return None;
    }
    // The commit becomes an argument of git.
    let is_sound = |entry: &Entry| match &entry.stage {
        QueueStage::Checking { commit, .. } => commit.bytes().all(|it| it.is_ascii_hexdigit()),
        _ => true,
    };
    Some(entry.filter(is_sound).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stage is written as `a>b`, `a!` or `?`. A speculative base is returned as `b?`.
    fn base(tip: &str, stages: &str) -> Option<String> {
        let stage = |text: &str| match (text.split_once('>'), text.strip_suffix('!')) {
            (Some((onto, it)), _) => QueueStage::Checking { onto: onto.into(), commit: it.into() },
            (_, Some(onto)) => QueueStage::Failing { onto: onto.into() },
            _ => QueueStage::Waiting,
        };
        let base = RunsAhead(Some(stages.split_whitespace().map(stage).collect())).base(tip)?;
        Some(base.commit + if base.is_speculative { "?" } else { "" })
    }

    #[test]
    fn the_base_is_what_the_runs_ahead_expect_to_leave() {
        let cases = [
            ("a", "", Some("a")),
            ("a", "a>b b>c", Some("c?")),
            ("a", "a>b b! b>d", Some("d?")),
            ("a", "a!", Some("a?")),
            // Two have landed and have yet to leave.
            ("c", "a>b b>c c>d", Some("d?")),
            ("a", "a>b ?", None),
            // The first has failed, has died, or was overtaken by the user.
            ("a", "a! b>c", None),
            ("a", "b>c", None),
            ("f", "a>b b>c", None),
        ];
        for (tip, stages, expected) in cases {
            assert_eq!(base(tip, stages).as_deref(), expected, "at {tip}, behind {stages}");
        }
    }

    #[test]
    fn two_runs_that_land_between_two_reads_are_both_gone() {
        let stage = QueueStage::Checking { onto: "a".into(), commit: "b".into() };
        let own = Entry { target: "main".into(), concurrency: 3, stage };
        let mut first_read = Some(own.clone());
        let ahead = RunsAhead::read(&own, &mut vec!["1".into(), "2".into()], |_| first_read.take());
        assert_eq!(ahead.base("c"), Some(QueueBase { commit: "c".into(), is_speculative: false }));
    }

    #[tokio::test]
    async fn the_lowest_concurrency_in_the_queue_holds() {
        let dir = tempfile::tempdir().unwrap();
        let (locks, mut queue) = (Locks::new(dir.path().into()), Vec::new());
        for concurrency in [3, 3, 2, 3, 1, 3] {
            queue.push(Ticket::take(&locks, "main", concurrency, &Cancel::new()).await.unwrap());
        }
        for expected in [2, 2, 2, 1, 1, 1] {
            let mut admitted = 0;
            for ticket in &queue {
                admitted += usize::from(ticket.runs_ahead().await.unwrap().0.is_some());
            }
            assert_eq!(admitted, expected, "of {}", queue.len());
            queue.remove(0);
        }
        assert_eq!(locks.names().count(), 0);
    }

    #[tokio::test]
    async fn a_run_for_another_target_is_no_base() {
        let dir = tempfile::tempdir().unwrap();
        let (locks, cancel) = (Locks::new(dir.path().into()), Cancel::new());
        let other = Ticket::take(&locks, "dev", 2, &cancel).await.unwrap();
        other.publish(QueueStage::Checking { onto: "a".into(), commit: "b".into() }).await.unwrap();
        let ticket = Ticket::take(&locks, "main", 2, &cancel).await.unwrap();
        let base = QueueBase { commit: "a".into(), is_speculative: false };
        assert_eq!(ticket.runs_ahead().await.unwrap().base("a"), Some(base));
    }
}
