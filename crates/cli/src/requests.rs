//! The questions and approvals in a project's workflow checkpoints.

use std::path::Path;

use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::Host;
use sandcastle_core::workflow::{Accepted, FileStore, RequestSummary};

/// How much of a request's id is shown.
pub const SHORT_ID_LENGTH: usize = 8;

pub struct StoredRequests {
    pub store: Option<FileStore>,
    /// Oldest first, settled ones included.
    pub requests: Vec<RequestSummary>,
    /// Why each unreadable checkpoint is so.
    pub unreadable: Vec<Error>,
}

impl StoredRequests {
    /// Reads `folder`, or else the nearest `.sandcastle/workflows`.
    pub async fn read(host: &Host, folder: Option<&Path>) -> Result<Self> {
        let given = folder.map(|dir| FileStore { path: host.resolve(dir) });
        let store = given.or_else(|| FileStore::nearest(&host.cwd));
        let mut stored = Self { store, requests: Vec::new(), unreadable: Vec::new() };
        let Some(store) = &stored.store else { return Ok(stored) };
        for checkpoint in store.checkpoints().await? {
            match checkpoint {
                Ok(checkpoint) => stored.requests.extend(checkpoint.requests()),
                Err(error) => stored.unreadable.push(error),
            }
        }
        stored.requests.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok(stored)
    }
}

pub fn describe(accepted: Accepted) -> &'static str {
    match accepted {
        Accepted::New => "Recorded. The workflow's next start() will pick it up.",
        Accepted::Duplicate => "That was already recorded.",
    }
}
