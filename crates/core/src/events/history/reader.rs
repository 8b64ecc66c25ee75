//! Listing the runs in a history.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::{Record, read_lines};
use super::summary::{Outcome, RunSummary};
use super::{History, INDEX, record_path, recorded_ids};
use crate::events::RunRegistry;
use crate::events::event::{EventKind, RunId};

/// Remembers how far it has read each file, so that listing again costs only what is new.
pub struct HistoryReader {
    history: History,
    days: HashMap<PathBuf, Day>,
}

#[derive(Default)]
struct Day {
    index_offset: u64,
    ended: HashMap<RunId, Arc<RunSummary>>,
    /// The runs that the index lacks, with the offset in each one's record.
    unindexed: HashMap<RunId, (u64, Option<RunSummary>)>,
}

impl HistoryReader {
    pub fn new(history: History) -> Self {
        Self { history, days: HashMap::new() }
    }

    /// Newest first. Blocks.
    pub fn runs(&mut self) -> Vec<Arc<RunSummary>> {
        let (mut earlier, mut runs) = (std::mem::take(&mut self.days), Vec::new());
        for (_, folder) in self.history.day_folders() {
            let mut day = earlier.remove(&folder).unwrap_or_default();
            day.read_index(&folder);
            for id in recorded_ids(&folder) {
                if !day.ended.contains_key(&id) {
                    runs.extend(day.read_record(&folder, id, &self.history.registry));
                }
            }
            runs.extend(day.ended.values().cloned());
            self.days.insert(folder, day);
        }
        runs.sort_by_key(|run| Reverse(run.started_at));
        runs
    }
}

impl Day {
    fn read_index(&mut self, folder: &Path) {
        self.index_offset = read_lines(&folder.join(INDEX), self.index_offset..u64::MAX, |line| {
            // Checked once, which is quicker than for each string.
            let parsed = str::from_utf8(line).map(serde_json::from_str::<RunSummary>);
            if let Ok(Ok(run)) = parsed
                && run.outcome != Outcome::Running
            {
                self.unindexed.remove(&run.id);
                self.ended.insert(run.id, Arc::new(run));
            }
        });
    }

    /// `None` for a record that does not begin as ours do, or not yet.
    fn read_record(
        &mut self,
        folder: &Path,
        id: RunId,
        registry: &RunRegistry,
    ) -> Option<Arc<RunSummary>> {
        // Checked before reading, since a run writes its end before it unlocks.
        let is_alive = registry.is_locked(&id.to_string());
        let record = Record { path: record_path(folder, id) };
        let (offset, run) = self.unindexed.entry(id).or_default();
        *offset = record.scan(*offset, |event| {
            if matches!(event.kind, EventKind::RunQueued(_)) && event.run_id == id {
                run.get_or_insert_default();
            }
            run.iter_mut().for_each(|run| run.apply(&event));
        });
        let run = run.clone().filter(|run| run.id == id)?;
        if is_alive || run.outcome != Outcome::Running {
            return Some(Arc::new(run));
        }
        let last = record.page_before(None).events.pop().map_or(run.started_at, |it| it.time);
        // The caller adds those in `ended`.
        self.ended.insert(id, Arc::new(run.died(last)));
        None
    }
}
