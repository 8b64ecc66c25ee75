//! Telling from an agent's own words why it failed.

use chrono::{DateTime, Utc};

use super::meter::Trouble;

/// `error` is what the agent reported as its error, and may be empty.
pub fn diagnose(_error: &str, _stderr: &str, _now: DateTime<Utc>) -> Trouble {
    Trouble::default()
}
