//! A copy of the clean-up records on disk, for a successor that can't wait for the sweeper.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::atomic;
use crate::error::{AtPath, Result};
use crate::process::{CleanupRegistry, Subscription};

/// Dropping it removes the file, so a leftover journal means a crash.
pub struct Journal {
    file: PathBuf,
    subscription: Option<Subscription>,
}

impl Journal {
    /// Keeps `file` a JSON array of what `excerpt` returns for each record.
    pub fn open(
        registry: &Arc<CleanupRegistry>,
        file: PathBuf,
        excerpt: fn(&Value) -> Option<Value>,
    ) -> Result<Self> {
        let dir = file.parent().unwrap_or(&file);
        fs::create_dir_all(dir).at("create", dir)?;
        atomic::write(&file, b"[]").at("write", &file)?;
        let path = file.clone();
        let subscription = registry.subscribe(move |records| {
            let list = Value::from_iter(records.values().filter_map(excerpt));
            // If this fails, the sweeper still has the records.
            atomic::write(&path, list.to_string().as_bytes()).ok();
        });
        Ok(Self { file, subscription: Some(subscription) })
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // Unsubscribe first, or a late write would bring the file back.
        self.subscription = None;
        fs::remove_file(&self.file).ok();
    }
}
