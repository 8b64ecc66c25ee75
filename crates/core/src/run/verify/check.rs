//! Running the user's check, and keeping the end of what it prints.

use super::VerifyOptions;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::events::tail;
use crate::process::{Stdout, line_channel};
use crate::run::scope::Iteration;
use crate::run::setup::hooks::exec_failed;
use crate::sandbox::Exec;

pub struct CheckFailure {
    /// Such as "exited with code 1".
    pub how: String,
    pub output: String,
}

/// However this ends, the command is no longer running.
pub async fn run(
    verify: &VerifyOptions,
    round: &Iteration,
    cancel: &Cancel,
) -> Result<Option<CheckFailure>> {
    let (sender, batches) = line_channel();
    let exec = Exec {
        cwd: Some(round.sandbox.cwd.clone()),
        env: round.agent_env.clone(),
        stdout: Stdout::Lines(sender),
        ..Exec::new(&verify.command)
    };
    let ran = verify
        .timeout
        .run(cancel, |cancel| async move { round.sandbox.inner.exec(exec, &cancel).await });
    // Read as it comes, since a command that times out gives no result.
    let (ran, streamed) = tokio::join!(ran, tail::read_last_lines(batches));
    let (how, stdout, stderr) = match ran.map_err(|error| exec_failed(error, &verify.command))? {
        Some(output) if output.exit_code == 0 => return Ok(None),
        Some(output) => {
            let stdout = if streamed.is_empty() { output.stdout } else { streamed };
            (format!("exited with code {}", output.exit_code), stdout, output.stderr)
        }
        None => (format!("timed out after {}", verify.timeout), streamed, String::new()),
    };
    // An agent that takes its prompt in argv could not be given a NUL.
    let [stdout, stderr] = [stdout, stderr].map(|text| tail::last_lines(&text).replace('\0', ""));
    Ok(Some(CheckFailure { how, output: format!("{stdout}\n{stderr}").trim().into() }))
}
