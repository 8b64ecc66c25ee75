//! Running the user's check, and keeping the end of what it prints.

use std::collections::VecDeque;

use super::Verify;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::process::line_channel;
use crate::run::hooks::exec_failed;
use crate::run::secrets::Secrets;
use crate::run::venue::Round;
use crate::sandbox::Exec;

/// Of each stream: enough for a test runner's summary, and little enough for a prompt.
const TAIL_LINES: usize = 100;
const TAIL_BYTES: usize = 8000;

pub struct Failure {
    /// Such as "exited with code 1".
    pub how: String,
    pub output: String,
}

/// However this ends, the command is no longer running.
pub async fn run(
    verify: &Verify,
    round: &Round,
    secrets: &Secrets,
    cancel: &Cancel,
) -> Result<Option<Failure>> {
    let (sender, mut batches) = line_channel();
    let exec = Exec {
        cwd: Some(round.station.cwd.clone()),
        env: round.agent_env.clone(),
        lines: Some(sender),
        ..Exec::new(&verify.command)
    };
    let ran = verify
        .limit
        .run(cancel, |cancel| async move { round.station.sandbox.exec(exec, &cancel).await });
    // Read as it comes, since a command that times out gives no result.
    let streamed = async {
        let mut lines = VecDeque::new();
        while let Some(batch) = batches.recv().await {
            lines.extend(batch);
            lines.drain(..lines.len().saturating_sub(TAIL_LINES));
        }
        Vec::from(lines).join("\n")
    };
    let (ran, streamed) = tokio::join!(ran, streamed);
    let (how, stdout, stderr) = match ran.map_err(|error| exec_failed(error, &verify.command))? {
        Some(output) if output.exit_code == 0 => return Ok(None),
        Some(output) => {
            let stdout = if streamed.is_empty() { output.stdout } else { streamed };
            (format!("exited with code {}", output.exit_code), stdout, output.stderr)
        }
        None => (format!("timed out after {}", verify.limit), streamed, String::new()),
    };
    // Hidden first, so that a cut can't leave half of one.
    let [stdout, stderr] = [stdout, stderr].map(|text| tail(&secrets.hide(&text)));
    Ok(Some(Failure { how, output: format!("{stdout}\n{stderr}").trim().into() }))
}

/// Without NULs, which an agent that takes its prompt in argv could not be given.
fn tail(text: &str) -> String {
    let text = text.trim_end();
    let by_lines = text.rmatch_indices('\n').nth(TAIL_LINES - 1).map_or(0, |(at, _)| at + 1);
    let start = by_lines.max(text.len().saturating_sub(TAIL_BYTES));
    let start = (start..).find(|at| text.is_char_boundary(*at)).unwrap_or(start);
    text[start..].replace('\0', "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(32))]

        #[test]
        fn the_tail_is_a_bounded_end(line in "[a€]{1,200}", count in 1..300_usize) {
            let text = vec![line.as_str(); count].join("\n");
            let tail = tail(&text);
            prop_assert!(text.ends_with(&tail) && tail.ends_with(&line));
            prop_assert!(tail.len() <= TAIL_BYTES && tail.lines().count() <= TAIL_LINES);
        }
    }
}
