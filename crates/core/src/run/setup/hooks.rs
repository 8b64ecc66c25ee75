//! Running the user's hooks.

use std::path::Path;

use crate::cancel::Cancel;
use crate::error::{Error, ErrorKind, Result};
use crate::events::tail;
use crate::process::{
    Capture, DEFAULT_TAIL_CHARS, Host, LineSender, Output, ProcessScope, Spawn, Stdout,
    line_channel,
};
use crate::run::options::Hook;
use crate::sandbox::{Exec, Sandbox};

impl Hook {
    /// With the host's own environment, not `.env`. What it leaves running ends with `scope`.
    pub(in crate::run) async fn run_on_host(
        &self,
        host: &Host,
        dir: &Path,
        scope: &ProcessScope,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut env = host.env.clone();
        scope.add_to(&mut env);
        let run = |lines, cancel| async move {
            let capture = Capture::new(Stdout::Lines(lines), DEFAULT_TAIL_CHARS);
            Spawn::shell(&self.command, dir, env).run(capture, &cancel).await
        };
        let headline = |code| format!("Host hook failed: {} (exit {code})", self.command);
        self.run("Host hook", headline, run, cancel).await
    }

    pub(in crate::run) async fn run_in(
        &self,
        sandbox: &dyn Sandbox,
        cwd: &str,
        cancel: &Cancel,
    ) -> Result<()> {
        let exec = Exec { cwd: Some(cwd.into()), sudo: self.sudo, ..Exec::new(&self.command) };
        let run = |lines, cancel| async move {
            sandbox.exec(Exec { stdout: Stdout::Lines(lines), ..exec }, &cancel).await
        };
        let headline = |code| format!("Command failed (exit {code}): {}", self.command);
        self.run("Hook", headline, run, cancel).await
    }

    async fn run<F: Future<Output = Result<Output>>>(
        &self,
        noun: &str,
        headline: impl FnOnce(i32) -> String,
        start: impl FnOnce(LineSender, Cancel) -> F,
        cancel: &Cancel,
    ) -> Result<()> {
        let (command, limit) = (self.command.clone(), self.timeout);
        let (lines, batches) = line_channel();
        // Read as it comes, since a command that times out gives no result.
        let ran = limit.run(cancel, |cancel| start(lines, cancel));
        let (ran, streamed) = tokio::join!(ran, tail::read_last_lines(batches));
        let (kind, headline, mut output) = match ran
            .map_err(|error| exec_failed(error, &command))?
        {
            Some(Output { exit_code: 0, .. }) => return Ok(()),
            Some(output @ Output { exit_code, .. }) => (
                ErrorKind::Exec { command, exit_code: Some(exit_code) },
                headline(exit_code),
                output,
            ),
            None => {
                let headline = format!(
                    "{noun} '{command}' timed out after {limit}. Raise its timeoutMs if it needs longer."
                );
                (
                    ErrorKind::HookTimeout { timeout_ms: limit.ms, command },
                    headline,
                    Output::default(),
                )
            }
        };
        if output.stdout.is_empty() {
            output.stdout = streamed;
        }
        Err(Error::new(kind, tail::with_output(&headline, &output)))
    }
}

/// For a command that could not be run at all.
pub fn exec_failed(error: Error, command: &str) -> Error {
    error.context(ErrorKind::Exec { command: command.into(), exit_code: None }, "exec failed")
}
