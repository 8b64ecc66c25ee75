//! Redacting an agent's streamed text and raw lines, where a secret may be split between chunks.

use std::sync::Arc;

use super::detect::json_escaped;
use super::{MIN_PARTIAL_BYTES, Redactor, masked};

pub struct TextRedactor {
    redactor: Arc<Redactor>,
    /// The end of the text so far, if a secret may begin there.
    tail: String,
    /// How many bytes of `tail` have already been returned.
    shown: usize,
}

impl TextRedactor {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { redactor, tail: String::new(), shown: 0 }
    }

    /// Whether the text would end in the start of a secret, once `chunk` is added.
    pub fn ends_in_partial_match(&self, chunk: &str) -> bool {
        self.redactor.partial_start(&[&self.tail, chunk].concat()).is_some()
    }

    /// Returns the text that can be shown now. An ending that may start a secret is buffered for
    /// the next chunk, unless it is so short that it is more likely the end of a word.
    pub fn push(&mut self, chunk: String) -> String {
        let text =
            if self.tail.is_empty() { chunk } else { std::mem::take(&mut self.tail) + &chunk };
        let spans = self.redactor.find(&text);
        let partial = self.redactor.partial_start(&text).unwrap_or(text.len());
        // A secret that overlaps the partial match is buffered whole, so that it is found again.
        let overlap = spans.iter().find(|(at, _)| at.end > partial);
        let keep = overlap.map_or(partial, |(at, _)| at.start.min(partial));
        let is_short = text.len() - partial < MIN_PARTIAL_BYTES;
        let end = if is_short { text.len() } else { keep.max(self.shown) };
        let part = self.shown..end;
        (self.tail, self.shown) = (text[keep..].into(), end - keep);
        let is_unchanged = spans.is_empty() && part.len() == text.len();
        if is_unchanged { text } else { masked(&text, part, &spans) }
    }

    /// Returns the buffered text, which may be a secret that a stopped agent cut short. If the rest
    /// of the secret arrives later, it is still masked.
    pub fn flush(&mut self) -> String {
        let part = std::mem::replace(&mut self.shown, self.tail.len())..self.tail.len();
        masked(&self.tail, part, &self.redactor.find_with_partial(&self.tail))
    }
}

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

    fn stream() -> TextRedactor {
        TextRedactor::new(Arc::new(secrets(&[("KEY", "abcé-1234567"), ("PASS", "xyz\n890\n123")])))
    }

    #[test]
    fn only_what_may_begin_a_secret_waits() {
        let mut stream = stream();
        let shown = ["a cab", " abcé", "d abcé-12", "34567 abcé"].map(|it| stream.push(it.into()));
        assert_eq!(shown, ["a cab", " ", "abcéd ", "[$KEY] "]);
        assert_eq!([stream.flush(), stream.push("-1234567.".into())], ["abcé", "[$KEY]."]);
    }

    #[test]
    fn most_of_a_secret_is_hidden_when_the_rest_never_comes() {
        let mut stream = stream();
        assert_eq!([stream.push("is abcé-12345".into()), stream.flush()], ["is ", "[$KEY]"]);
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn no_split_shows_a_secret_or_changes_other_text(
            text in "(abcé-1234567|xyz\n890\n123|abcé|ab|xyz\n| |🏰){0,8}",
            size in 1..9_usize,
        ) {
            let (mut stream, chars) = (stream(), Vec::from_iter(text.chars()));
            let shown: String = chars.chunks(size).map(|it| stream.push(it.iter().collect())).collect();
            let shown = shown + &stream.flush();
            prop_assert!(!shown.contains(char::is_numeric), "{shown}");
            if !text.contains(char::is_numeric) {
                prop_assert_eq!(shown, text);
            }
        }
    }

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
