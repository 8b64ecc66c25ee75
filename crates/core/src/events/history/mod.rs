//! The history of a repository's runs, in `<git folder>/sandcastle/history.v1/`.
//!
//! Each day, in UTC, has a folder for the runs that began on it. There, `<id>.jsonl` is a run's
//! record: its events, one on each line. `index.jsonl` has a [`RunSummary`] for each run that has
//! ended, to save reading its record. Files are only appended to, and pruned a day at a time.

mod reader;
mod record;
mod retention;
mod summary;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

pub use self::reader::HistoryReader;
pub use self::record::{EventPage, Record};
pub use self::retention::{DEFAULT_DAYS, ExpiredDay};
pub use self::summary::{Outcome, RunSummary};
pub(super) use self::writer::RecordWriter;
use super::event::RunId;
use super::registry::RunRegistry;
use crate::process::os;
use crate::state::Lock;

const INDEX: &str = "index.jsonl";

/// Its methods block.
#[derive(Clone)]
pub struct History {
    folder: PathBuf,
    /// Tells a live run from one that has died.
    pub registry: RunRegistry,
    /// For how many days runs are kept. With 0, none is recorded.
    pub days: u32,
}

impl History {
    pub fn new(state_dir: &Path, days: u32) -> Self {
        Self { folder: state_dir.join("history.v1"), registry: RunRegistry::new(state_dir), days }
    }

    pub fn record(&self, id: RunId) -> Option<Record> {
        let mut paths = self.day_folders().into_iter().map(|(_, day)| record_path(&day, id));
        paths.find(|path| path.exists()).map(|path| Record { path })
    }

    /// Chooses an unused id, locks it, and only then creates its record. The history only informs,
    /// so a run goes on without a record if the disk refuses one.
    pub(super) fn begin_run(&self) -> (RunId, Option<Lock>, Option<RecordWriter>) {
        let mut id = RunId::random();
        while self.record(id).is_some() {
            id = RunId::random();
        }
        let lock = self.registry.try_lock(&id.to_string());
        let create = || -> io::Result<_> {
            let day = self.folder.join(day_of(Timestamp::now()).to_string());
            let is_new_day = !day.exists();
            if is_new_day {
                fs::create_dir_all(&day)?;
                // Prompts and an agent's output are for this user alone.
                os::set_mode(&self.folder, 0o700).ok();
            }
            let file = File::options().append(true).create_new(true).open(record_path(&day, id))?;
            let to_prune = is_new_day.then(|| self.clone());
            Ok(RecordWriter::new(id, file, day.join(INDEX), to_prune))
        };
        // Without its lock, the run would be taken for dead.
        let record = (self.days > 0 && lock.is_some()).then(create).and_then(Result::ok);
        (id, lock, record)
    }

    /// Oldest first.
    fn day_folders(&self) -> Vec<(Date, PathBuf)> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        let dated =
            folders.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path())));
        let mut days = Vec::from_iter(dated);
        days.sort();
        days
    }
}

fn day_of(time: Timestamp) -> Date {
    time.to_zoned(TimeZone::UTC).date()
}

fn record_path(day: &Path, id: RunId) -> PathBuf {
    day.join(format!("{id}.jsonl"))
}

/// The runs that have a record in `day`.
fn recorded_ids(day: &Path) -> impl Iterator<Item = RunId> + use<> {
    let entries = fs::read_dir(day).into_iter().flatten().flatten();
    entries.filter_map(|entry| RunId::parse(entry.file_name().to_str()?.strip_suffix(".jsonl")?))
}
