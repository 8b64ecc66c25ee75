//! The list of task records, indexed and with cached JSON, so that a step stays cheap in a large run.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::OnceLock;

use serde::ser::{Error, SerializeSeq};
use serde::{Deserialize, Serialize, Serializer};

use super::encoding::{RawJson, to_raw};
use super::record::TaskRecord;

#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Vec<TaskRecord>")]
pub struct TaskRecords {
    list: Vec<TaskRecord>,
    positions: HashMap<String, usize>,
    /// Each record's JSON, until it changes.
    encoded: Vec<OnceLock<RawJson>>,
}

impl From<Vec<TaskRecord>> for TaskRecords {
    fn from(list: Vec<TaskRecord>) -> Self {
        let positions = list.iter().enumerate().map(|(at, it)| (it.key.clone(), at)).collect();
        Self { positions, encoded: vec![OnceLock::new(); list.len()], list }
    }
}

impl TaskRecords {
    pub fn find(&self, key: &str) -> Option<&TaskRecord> {
        self.positions.get(key).map(|&at| &self.list[at])
    }

    pub fn find_mut(&mut self, key: &str) -> Option<&mut TaskRecord> {
        let at = *self.positions.get(key)?;
        self.encoded[at].take();
        Some(&mut self.list[at])
    }
}

impl Deref for TaskRecords {
    type Target = [TaskRecord];

    fn deref(&self) -> &[TaskRecord] {
        &self.list
    }
}

impl Serialize for TaskRecords {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.list.len()))?;
        for (record, encoded) in self.list.iter().zip(&self.encoded) {
            if encoded.get().is_none() {
                encoded.set(to_raw(record).map_err(S::Error::custom)?).ok();
            }
            list.serialize_element(&encoded.get())?;
        }
        list.end()
    }
}
