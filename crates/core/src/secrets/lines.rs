//! Redacting an agent's raw lines, each of which may carry one chunk of a split secret.

use std::sync::Arc;

use super::detect::json_escaped;
use super::redactor::{Redactor, masked};

pub struct LineRedactor {
    redactor: Arc<Redactor>,
    /// The text of the buffered lines, after any start of a secret from the lines before them.
    text: String,
    /// Each line, and where in `text` each of its chunks ends.
    buffered: Vec<(String, Vec<usize>)>,
    /// Where the first of those chunks begins.
    start: usize,
}

impl LineRedactor {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { redactor, text: String::new(), buffered: Vec::new(), start: 0 }
    }

    /// Takes a line and the chunks of text that were parsed from it. Returns the lines that can be
    /// shown now, which is none while the text ends in the possible start of a secret.
    pub fn push<'a>(&mut self, line: String, chunks: impl Iterator<Item = &'a str>) -> Vec<String> {
        let ends = chunks.map(|chunk| {
            self.text.push_str(chunk);
            self.text.len()
        });
        let ends = ends.collect();
        self.buffered.push((line, ends));
        if self.redactor.partial_start(&self.text).is_some() { Vec::new() } else { self.flush() }
    }

    pub fn is_empty(&self) -> bool {
        self.buffered.is_empty()
    }

    /// Returns all buffered lines. If the rest of a secret arrives later, it is still masked.
    pub fn flush(&mut self) -> Vec<String> {
        let (text, mut start) = (&self.text, self.start);
        let spans = self.redactor.find_with_partial(text);
        let lines = self.buffered.drain(..).map(|(mut line, ends)| {
            for end in ends.into_iter().filter(|_| !spans.is_empty()) {
                replace_chunk(&mut line, &text[start..end], &masked(text, start..end, &spans));
                start = end;
            }
            self.redactor.redact_json(&line)
        });
        let lines = lines.collect();
        let partial = self.redactor.partial_start(text).unwrap_or(text.len());
        self.text.drain(..partial);
        self.start = self.text.len();
        lines
    }
}

/// Replaces `chunk` as a JSON string if `line` has it so, and otherwise as plain text.
fn replace_chunk(line: &mut String, chunk: &str, hidden: &str) {
    let [from, to] = [chunk, hidden].map(|text| format!("\"{}\"", json_escaped(text)));
    if line.contains(&from) {
        *line = line.replace(&from, &to);
    } else if let Some(at) = line.rfind(chunk.trim_end()) {
        line.replace_range(at..at + chunk.trim_end().len(), hidden.trim_end());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::secrets::tests::secrets;
    use crate::testing::seeded;

    fn lines() -> LineRedactor {
        LineRedactor::new(Arc::new(secrets(&[("KEY", "12é-34567890")])))
    }

    #[test]
    fn a_partial_message_loses_the_start_of_a_secret() {
        let line = r#"{"a":"is 12é-345","b":"12","c":"12é-345 6"}"#;
        let hidden = r#"{"a":"is [$KEY]","b":"12","c":"12é-345 6"}"#;
        assert_eq!(lines().push(line.into(), std::iter::empty()), [hidden]);
    }

    #[test]
    fn the_rest_of_a_secret_is_hidden_after_a_flush() {
        let mut lines = lines();
        let mut push = |chunk: &str| [lines.push(chunk.into(), [chunk].into_iter()), lines.flush()];
        assert_eq!([push("a 12"), push("é-34567890 b")].concat().concat(), ["a 12", "[$KEY] b"]);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn no_split_shows_any_of_a_secret(text in "(12é-34567890|a| |🏰){0,8}", size in 1..9_usize) {
            let (mut lines, chars, mut shown) = (lines(), Vec::from_iter(text.chars()), Vec::new());
            for chunk in chars.chunks(size).map(String::from_iter) {
                shown.extend(lines.push(format!(r#"{{"delta":"{chunk}"}}"#), [&*chunk].into_iter()));
            }
            prop_assert_eq!(shown.len(), chars.chunks(size).len());
            prop_assert!(!shown.concat().contains(char::is_numeric), "{shown:?}");
        }
    }
}
