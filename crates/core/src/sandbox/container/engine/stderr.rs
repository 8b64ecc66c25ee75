//! Keeping the last line that `ssh` or `podman` printed, which says why it closed a connection.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinHandle;

use crate::process::PipeReader;

#[derive(Clone, Default)]
pub struct LastStderrLine(Arc<Mutex<String>>);

impl LastStderrLine {
    pub fn listen(&self, stderr: PipeReader) -> JoinHandle<()> {
        let (mut lines, last) = (BufReader::new(stderr).lines(), Arc::clone(&self.0));
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *last.lock() = line;
            }
        })
    }

    pub fn last(&self) -> Option<String> {
        let last = self.0.lock();
        (!last.is_empty()).then(|| last.trim_start_matches("Error: ").into())
    }
}
