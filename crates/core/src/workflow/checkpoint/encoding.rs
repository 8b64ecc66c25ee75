//! How a checkpoint stores users' values, times and ids.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::error::{Error, Result};

/// The user's JSON. It is never parsed here, so that it comes back exactly.
pub type RawJson = Box<RawValue>;

pub fn to_raw(value: &impl Serialize) -> Result<RawJson> {
    serde_json::value::to_raw_value(value).map_err(|error| Error::plain(error.to_string()))
}

/// Always has milliseconds, so that times sort as text.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
