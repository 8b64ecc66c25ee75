//! A checkpoint's task records, kept so that one step costs little however many there are.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::OnceLock;

use serde::ser::{Error, SerializeSeq};
use serde::{Deserialize, Serialize, Serializer};

use super::checkpoint::{Raw, Record, to_raw};

#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Vec<Record>")]
pub struct Records {
    list: Vec<Record>,
    positions: HashMap<String, usize>,
    /// Each record's JSON, until it changes.
    encoded: Vec<OnceLock<Raw>>,
}

impl From<Vec<Record>> for Records {
    fn from(list: Vec<Record>) -> Self {
        let positions = list.iter().enumerate().map(|(at, it)| (it.key.clone(), at)).collect();
        Self { positions, encoded: vec![OnceLock::new(); list.len()], list }
    }
}

impl Records {
    pub fn find(&self, key: &str) -> Option<&Record> {
        self.positions.get(key).map(|&at| &self.list[at])
    }

    pub fn find_mut(&mut self, key: &str) -> Option<&mut Record> {
        let at = *self.positions.get(key)?;
        self.encoded[at].take();
        Some(&mut self.list[at])
    }
}

impl Deref for Records {
    type Target = [Record];

    fn deref(&self) -> &[Record] {
        &self.list
    }
}

impl Serialize for Records {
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
