//! Which of the history's days are too old to keep.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::Date;

use super::{History, day_of, recorded_ids};
use crate::error::{AtPath, Result};
use crate::events::RunId;

pub const DEFAULT_DAYS: u32 = 30;

/// Beyond this, the oldest days go early.
const MAX_BYTES: u64 = 1 << 30;

pub struct ExpiredDay {
    pub date: Date,
    pub runs: usize,
    folder: PathBuf,
}

impl ExpiredDay {
    pub fn remove(&self) -> Result<()> {
        fs::remove_dir_all(&self.folder).at("remove", &self.folder)
    }
}

impl History {
    pub fn expired_days(&self) -> Vec<ExpiredDay> {
        self.expired_on(day_of(Timestamp::now()), MAX_BYTES)
    }

    /// Size alone never takes today or yesterday, and nothing takes a day that has a live run.
    pub(super) fn expired_on(&self, today: Date, max_bytes: u64) -> Vec<ExpiredDay> {
        let (mut bytes, mut expired) = (0, Vec::new());
        for (date, folder) in self.day_folders().into_iter().rev() {
            let age = date.until(today).map_or(0, |span| i64::from(span.get_days()));
            let files = fs::read_dir(&folder).into_iter().flatten().flatten();
            bytes += files.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>();
            if self.days == 0 || age > self.days.into() || (age > 1 && bytes > max_bytes) {
                let ids = Vec::from_iter(recorded_ids(&folder));
                if !ids.iter().any(|id: &RunId| self.registry.is_locked(&id.to_string())) {
                    expired.push(ExpiredDay { date, runs: ids.len(), folder });
                }
            }
        }
        expired
    }
}
