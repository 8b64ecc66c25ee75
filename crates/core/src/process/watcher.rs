//! A small process that cleans up after this one is killed.
//!
//! It reads a pipe on which each line is the whole current list of records. The pipe closes when
//! this process dies, however that happens; if the last list was not empty, the sweeper undoes it.

use std::io::Write;
use std::path::PathBuf;
use std::process::{ChildStdin, Stdio};

use serde_json::Value;

use super::{Env, shell, spawn, sys};

/// The program that undoes records. It gets the last lists on stdin, one per line.
pub struct Sweeper {
    pub argv: Vec<PathBuf>,
    pub env: Env,
}

pub(super) struct Watcher {
    sweeper: Sweeper,
    pipe: Option<ChildStdin>,
}

impl Watcher {
    pub fn new(mut sweeper: Sweeper) -> Self {
        // A preloaded module or a debugger could keep the sweeper from starting. What it does
        // need, under Yarn Plug'n'Play, is in `argv`.
        sweeper.env.remove("NODE_OPTIONS");
        Self { sweeper, pipe: None }
    }

    /// The `sandcastle` command, which lies beside the sweeper and is started like it.
    pub fn cli(&self) -> Option<String> {
        let (sweeper, node) = self.sweeper.argv.split_last()?;
        let main = sweeper.with_file_name("main.js");
        let words =
            node.iter().chain([&main]).map(|word| shell::quote_if_needed(&word.to_string_lossy()));
        Some(words.collect::<Vec<_>>().join(" "))
    }

    /// Replaces the watcher's list. The process exists only while that is not empty.
    pub fn send(&mut self, records: &[&Value]) {
        let line = format!("{}\n", serde_json::to_string(records).unwrap_or_default());
        let send = |mut pipe: ChildStdin| pipe.write_all(line.as_bytes()).ok().map(|()| pipe);
        let told = self.pipe.take().and_then(send);
        if !records.is_empty() {
            // If none can start, the next change to the list tries again.
            self.pipe = told.or_else(|| self.start().and_then(send));
        }
    }

    fn start(&self) -> Option<ChildStdin> {
        let streams = [Stdio::piped(), Stdio::null(), Stdio::null()];
        let (mut child, process) = sys::watcher(&self.sweeper)?.start(None, streams).ok()?;
        drop(spawn::reap(process));
        child.stdin.take()
    }
}
