//! The end of a failed command's output, for its error message.

use std::collections::VecDeque;

use tokio::sync::mpsc::Receiver;

use crate::process::Output;
use crate::secrets;

/// Enough for a build's or a test runner's summary.
const MAX_LINES: usize = 100;
const MAX_BYTES: usize = 8000;

/// `headline`, then stderr, then the end of stdout, where many tools print their errors.
pub fn with_output(headline: &str, output: &Output) -> String {
    let stderr = secrets::redactor().redact_tail(output.stderr.trim_end());
    let parts = [headline, &stderr, &last_lines(&output.stdout)];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

/// The end of `text`. Secrets are redacted first, so that the cut can't leave half of one.
pub fn last_lines(text: &str) -> String {
    let text = secrets::redactor().redact_tail(text.trim_end());
    let by_lines = text.rmatch_indices('\n').nth(MAX_LINES - 1).map_or(0, |(at, _)| at + 1);
    let start = by_lines.max(text.len().saturating_sub(MAX_BYTES));
    let start = (start..).find(|at| text.is_char_boundary(*at)).unwrap_or(start);
    text[start..].into()
}

/// The end of a command's stdout, read until it closes.
pub async fn read_last_lines(mut batches: Receiver<Vec<String>>) -> String {
    let mut lines = VecDeque::new();
    while let Some(batch) = batches.recv().await {
        lines.extend(batch);
        lines.drain(..lines.len().saturating_sub(MAX_LINES));
        // The oldest line can't be in the tail if the lines after it already fill it.
        while lines.iter().skip(1).map(String::len).sum::<usize>() > MAX_BYTES {
            lines.pop_front();
        }
    }
    last_lines(&Vec::from(lines).join("\n"))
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
            let tail = last_lines(&text);
            prop_assert!(text.ends_with(&tail) && tail.ends_with(&line));
            prop_assert!(tail.len() <= MAX_BYTES && tail.lines().count() <= MAX_LINES);
        }
    }
}
