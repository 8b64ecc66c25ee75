//! Running programs from the user's PATH, such as `docker`, `gh` or a package manager.

use std::ffi::OsString;
use std::sync::Arc;

use parking_lot::Mutex;
use sandcastle_core::cancel::{Cancel, Timeout};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::{
    Capture, DEFAULT_TAIL_CHARS, Detach, Output, ProcessScope, Spawn, Stdout, line_channel,
};
use sandcastle_core::run::Caller;

use crate::{progress, text};

pub struct ExternalCommand<'a> {
    caller: &'a Caller,
    name: &'a str,
    spawn: Spawn,
}

impl<'a> ExternalCommand<'a> {
    pub fn find(caller: &'a Caller, name: &'a str) -> Result<Self> {
        let host = &caller.host;
        let program =
            host.which(name).ok_or_else(|| Error::plain(format!("`{name}` is not on PATH")))?;
        Ok(Self { caller, name, spawn: Spawn::new(program, &host.cwd, host.env.clone()) })
    }

    #[must_use]
    pub fn args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { spawn: self.spawn.args(args), ..self }
    }

    /// Runs the program and captures its output.
    pub async fn output(self, timeout: Timeout) -> Result<Output> {
        let (caller, what) = (self.caller, format!("Waiting for {}", self.name));
        let run = |cancel| async move { self.run(Capture::default(), &cancel).await };
        let timed_out = || Error::plain(format!("no answer in {} s", timeout.duration().as_secs()));
        let output = progress::show(caller, &what, timeout.run(&caller.cancel, run)).await?;
        output.ok_or_else(timed_out)
    }

    /// Runs the program and streams its output to the console. The result has only the tails.
    pub async fn run_visibly(mut self) -> Result<Output> {
        // It keeps the terminal, to ask for the passphrase of a registry or a remote engine.
        self.spawn.detach = Detach::No;
        let Caller { console, cancel, .. } = self.caller;
        let (sender, mut batches) = line_channel();
        let partial_line = Arc::new(Mutex::new(Vec::new()));
        let show_stderr = {
            let console = Arc::clone(console);
            move |bytes: &[u8], is_last: bool| {
                let mut pending = partial_line.lock();
                pending.extend_from_slice(bytes);
                let whole_lines = memchr::memrchr(b'\n', &pending).map_or(0, |at| at + 1);
                let end = if is_last { pending.len() } else { whole_lines };
                console.err(sanitize_lines(String::from_utf8_lossy(&pending[..end]).lines()));
                pending.drain(..end);
            }
        };
        let tap = show_stderr.clone();
        let capture = Capture::new(Stdout::Lines(sender), DEFAULT_TAIL_CHARS)
            .tapping_stderr(move |bytes| tap(bytes, false));
        let (output, ()) = tokio::join!(self.run(capture, cancel), async {
            while let Some(lines) = batches.recv().await {
                console.out(sanitize_lines(lines.iter().map(String::as_str)));
                console.flush().await;
            }
        });
        show_stderr(&[], true);
        output
    }

    async fn run(mut self, capture: Capture, cancel: &Cancel) -> Result<Output> {
        let scope = ProcessScope::new(&self.caller.host);
        scope.add_to(&mut self.spawn.env);
        let output = self.spawn.run(capture, cancel).await?;
        // Its background processes, such as rootless Podman's pause process, must stay.
        scope.disown();
        Ok(output)
    }
}

/// Docker's classic builder colours its output even in a pipe.
fn sanitize_lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    // A progress bar redraws itself after a carriage return, so each state becomes a line.
    lines.map(|line| text::lines(&line.trim_end_matches('\r').replace('\r', "\n")) + "\n").collect()
}
