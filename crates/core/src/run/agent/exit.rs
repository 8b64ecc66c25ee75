//! Whether an agent that has exited failed, and why.

use jiff::Timestamp;

use super::transcript::Transcript;
use crate::agent::TurnEnd;
use crate::agent::failure::{self, FailureCause};
use crate::error::{Error, ErrorKind, Result};
use crate::process::Output;

const COMMAND_NOT_FOUND: i32 = 127;

/// Returns stdout, unless the agent failed. `end` is what its protocol says, if it has one.
pub fn check(
    name: &str,
    transcript: &Transcript<'_>,
    end: Option<&TurnEnd>,
    output: Output,
) -> Result<String> {
    let detail = transcript.failure_detail(&output);
    let mut message = match (end, output.exit_code, &transcript.error) {
        (Some(TurnEnd::Answered), _, None) | (None, 0, None) => return Ok(output.stdout),
        (Some(TurnEnd::Failed(problem)), ..) => {
            let kind =
                ErrorKind::Agent { reason: Default::default(), resets_at: None, is_missing: false };
            return Err(Error::new(kind, format!("{name} {problem}")));
        }
        (Some(TurnEnd::Unanswered(problem)), code, _) => {
            let code = if code == 0 { String::new() } else { format!(" (exit code {code})") };
            format!("{name} {problem}{code}:\n{detail}").trim_end_matches([':', '\n']).into()
        }
        (Some(_), _, Some(error)) | (_, 0, Some(error)) => {
            format!("{name} reported an error:\n{error}")
        }
        (None, code, _) => format!("{name} exited with code {code}:\n{detail}"),
    };
    if let Some(advice) = failure::advice(&message) {
        message = format!("{}\n{advice}", message.trim_end());
    }
    let FailureCause { reason, resets_at } =
        failure::classify(transcript.error_message(), &detail, Timestamp::now());
    let is_missing = output.exit_code == COMMAND_NOT_FOUND && output.stdout.is_empty();
    Err(Error::new(ErrorKind::Agent { reason, resets_at, is_missing }, message))
}
