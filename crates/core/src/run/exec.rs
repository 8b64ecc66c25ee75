//! Running a command of the user's under a timeout.

use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::events::tail;
use crate::process::{Output, Stdout, line_channel};

/// Runs `command` through `start`, and kills it at the timeout.
///
/// Returns its output, or `None` if it timed out. The last lines that it streamed to stdout come
/// either way, since they are all that is known of a command that timed out.
pub async fn run_with_tail<F: Future<Output = Result<Output>>>(
    command: &str,
    timeout: Timeout,
    cancel: &Cancel,
    start: impl FnOnce(Stdout, Cancel) -> F,
) -> Result<(Option<Output>, String)> {
    let (lines, batches) = line_channel();
    let run = timeout.run(cancel, |cancel| start(Stdout::Lines(lines), cancel));
    let (output, streamed) = tokio::join!(run, tail::read_last_lines(batches));
    Ok((output.map_err(|error| exec_failed(error, command))?, streamed))
}

/// The error for a command that could not be run at all.
pub fn exec_failed(error: Error, command: &str) -> Error {
    error.context(ErrorKind::Exec { command: command.into(), exit_code: None }, "exec failed")
}
