//! Running the user's hooks.

use std::path::Path;

use super::options::Hook;
use crate::cancel::Cancel;
use crate::error::{Error, Kind, Result};
use crate::process::{Capture, DEFAULT_TAIL_CHARS, Host, Output, Scope, Spawn, line_channel};
use crate::sandbox::{Exec, Sandbox};

impl Hook {
    /// With the host's own environment, not `.env`. What it leaves running ends with `scope`.
    pub(super) async fn run_on_host(
        &self,
        host: &Host,
        dir: &Path,
        scope: &Scope,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut env = host.env.clone();
        scope.add_to(&mut env);
        // Nobody reads the lines: streaming only bounds what is kept.
        let capture = Capture::new(Some(line_channel().0), DEFAULT_TAIL_CHARS);
        let run = |cancel| async move {
            Spawn::shell(&self.command, dir, env).run(capture, &cancel).await
        };
        self.judge(self.limit.run(cancel, run).await, |code| {
            format!("Host hook failed: {} (exit {code})", self.command)
        })
    }

    pub(super) async fn run_in(
        &self,
        sandbox: &dyn Sandbox,
        cwd: &str,
        cancel: &Cancel,
    ) -> Result<()> {
        let exec = Exec { cwd: Some(cwd.into()), sudo: self.sudo, ..Exec::new(&self.command) };
        let run = |cancel| async move { sandbox.exec(exec, &cancel).await };
        self.judge(self.limit.run(cancel, run).await, |code| {
            format!("Command failed (exit {code}): {}", self.command)
        })
    }

    fn judge(
        &self,
        ran: Result<Option<Output>>,
        headline: impl FnOnce(i32) -> String,
    ) -> Result<()> {
        let command = self.command.clone();
        match ran.map_err(|error| exec_failed(error, &command))? {
            Some(Output { exit_code: 0, .. }) => Ok(()),
            Some(Output { exit_code, stderr, .. }) => {
                let message = format!("{}\n{stderr}", headline(exit_code));
                Err(Error::new(
                    Kind::Exec { command, exit_code: Some(exit_code) },
                    message.trim_end(),
                ))
            }
            None => {
                let message = format!(
                    "Hook '{command}' timed out after {}. Raise its timeoutMs if it needs longer.",
                    self.limit
                );
                Err(Error::new(Kind::HookTimeout { timeout_ms: self.limit.ms, command }, message))
            }
        }
    }
}

/// For a command that could not be run at all.
pub fn exec_failed(error: Error, command: &str) -> Error {
    error.during(Kind::Exec { command: command.into(), exit_code: None }, "exec failed")
}
