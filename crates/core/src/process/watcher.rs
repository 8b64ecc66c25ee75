//! The watcher: a small process that starts the sweeper if this one is killed.
//!
//! It reads a pipe on which each line is one change: `[id, record]` adds a record, `[id, null]`
//! removes it, and `[]` says that none is left. The pipe closes however this process dies, and the
//! sweeper then cleans up the records that remain.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{ChildStdin, Stdio};

use serde_json::{Value, json};

use super::{Env, shell, spawn, sys};

/// The program that cleans up records. It gets the watcher's lines on stdin.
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
        // A preloaded module or a debugger could keep the sweeper from starting. The flags that it
        // needs under Yarn Plug'n'Play are in `argv`.
        sweeper.env.remove("NODE_OPTIONS");
        Self { sweeper, pipe: None }
    }

    /// The `sandcastle` command, which is installed beside the sweeper and is started like it.
    pub fn cli_command(&self) -> Option<String> {
        let (sweeper, node) = self.sweeper.argv.split_last()?;
        let main = sweeper.with_file_name("main.js");
        let words = node.iter().chain([&main]).map(|word| word.to_string_lossy());
        Some(Vec::from_iter(words.map(|word| shell::quote_if_needed(&word))).join(" "))
    }

    /// Sends the change to one record. That is a short line, so the write does not wait for the
    /// reader. The watcher runs only while there are records.
    pub fn update(&mut self, records: &BTreeMap<u64, Value>, changed: u64) {
        let line = |id: &u64| format!("{}\n", json!([id, records.get(id)]));
        if records.is_empty() {
            self.pipe.take().and_then(|pipe| send(pipe, "[]\n"));
            return;
        }
        // A new watcher gets every record. If none can start, the next change tries again.
        let running = self.pipe.take().and_then(|pipe| send(pipe, &line(&changed)));
        self.pipe =
            running.or_else(|| send(self.start()?, &String::from_iter(records.keys().map(line))));
    }

    fn start(&self) -> Option<ChildStdin> {
        let streams = [Stdio::piped(), Stdio::null(), Stdio::null()];
        let (mut child, process) = sys::watcher(&self.sweeper)?.start(None, streams).ok()?;
        drop(spawn::reap(process));
        child.stdin.take()
    }
}

/// Returns the pipe if it is still open.
fn send(mut pipe: ChildStdin, lines: &str) -> Option<ChildStdin> {
    pipe.write_all(lines.as_bytes()).ok().map(|()| pipe)
}
