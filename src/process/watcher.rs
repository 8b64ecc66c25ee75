//! A small process that cleans up after this one is killed.
//!
//! It reads a pipe on which each line is the whole current list of records. The pipe closes when
//! this process dies, however that happens; if the last list was not empty, it starts the sweeper.

use std::io::Write;
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use serde_json::Value;

use super::{Env, os, spawn};

/// Two lines are kept because the kill may have cut the last one short.
const SCRIPT: &str =
    r#"lists=$(tail -n 2); case $lists in '' | *'[]') ;; *) printf %s "$lists" | "$@" ;; esac"#;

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
        // A preloaded module or a debugger could keep the sweeper from starting.
        sweeper.env.remove("NODE_OPTIONS");
        let path = sweeper.env.entry("PATH".into()).or_default();
        *path = format!("{}:{path}", os::DEFAULT_PATH);
        Self { sweeper, pipe: None }
    }

    /// Replaces the watcher's list. The process exists only while that is not empty.
    pub fn tell(&mut self, records: &[&Value]) {
        let line = format!("{}\n", serde_json::to_string(records).unwrap_or_default());
        let send = |mut pipe: ChildStdin| pipe.write_all(line.as_bytes()).ok().map(|()| pipe);
        let told = self.pipe.take().and_then(send);
        if !records.is_empty() {
            // If none can start, the next change to the list tries again.
            self.pipe = told.or_else(|| self.start().and_then(send));
        }
    }

    fn start(&self) -> Option<ChildStdin> {
        let mut command = Command::new(os::SHELL);
        command.args(["-c", SCRIPT, "sandcastle-watcher"]).args(&self.sweeper.argv);
        command.env_clear().envs(&self.sweeper.env).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        spawn::Apart::Session.apply(&mut command);
        let mut child = command.spawn().ok()?;
        drop(spawn::exit_of(child.id()));
        child.stdin.take()
    }
}
