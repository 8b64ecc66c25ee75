//! Hiding secrets in text that comes in chunks, which may split one.

use std::sync::Arc;

use super::detect::json_escaped;
use super::{SHORTEST_PIECE, Secrets, masked, merged};

/// The start of a secret is masked in a line that can't wait for the rest once it is this long.
const SHORTEST_START: usize = 8;

pub struct Stream {
    secrets: Arc<Secrets>,
    /// The end of the text so far, if a secret may begin there.
    open: String,
    /// How much of `open` has been passed on.
    passed: usize,
}

impl Stream {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        Self { secrets, open: String::new(), passed: 0 }
    }

    /// What can be shown now. An end that may begin a secret is held back for the next chunk.
    pub fn push(&mut self, chunk: String) -> String {
        let text =
            if self.open.is_empty() { chunk } else { std::mem::take(&mut self.open) + &chunk };
        let spans = self.secrets.find(&text);
        let open = self.secrets.unfinished(&text).map_or(text.len(), |(at, _)| at.start);
        // A secret that reaches into the open end stays whole, to be found again.
        let keep =
            spans.iter().find(|(at, _)| at.end > open).map_or(open, |(at, _)| at.start.min(open));
        let end =
            if text.len() - open < SHORTEST_PIECE { text.len() } else { keep.max(self.passed) };
        let part = self.passed..end;
        (self.open, self.passed) = (text[keep..].into(), end - keep);
        if spans.is_empty() && part.len() == text.len() {
            text
        } else {
            masked(&text, part, &spans)
        }
    }

    /// What is held back. Should the rest of a secret follow after all, that is still hidden.
    pub fn flush(&mut self) -> String {
        let part = std::mem::replace(&mut self.passed, self.open.len())..self.open.len();
        masked(&self.open, part, &self.secrets.find(&self.open))
    }

    /// Hides what `chunk` has of a split secret in `line`, the raw line that it was parsed from.
    pub fn hide_in_line(&mut self, chunk: &str, line: &mut String) {
        let start = self.open.len();
        let text = std::mem::take(&mut self.open) + chunk;
        let (mut spans, open) = (self.secrets.find(&text), self.secrets.unfinished(&text));
        self.open = open.as_ref().map_or("", |(at, _)| &text[at.start..]).into();
        spans.extend(open.filter(|(at, _)| at.len() >= SHORTEST_START));
        if spans.is_empty() {
            return;
        }
        let hidden = masked(&text, start..text.len(), &merged(spans));
        let [from, to] = [chunk, &hidden].map(|text| format!("\"{}\"", json_escaped(text)));
        if line.contains(&from) {
            *line = line.replace(&from, &to);
        } else if let Some(at) = line.rfind(chunk.trim_end()) {
            line.replace_range(at..at + chunk.trim_end().len(), hidden.trim_end());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::secrets::tests::secrets;
    use crate::testing::seeded;

    fn stream() -> Stream {
        Stream::new(Arc::new(secrets(&[("KEY", "abcé-1234567"), ("PASS", "xyz\n890\n123")])))
    }

    #[test]
    fn only_what_may_begin_a_secret_waits() {
        let mut stream = stream();
        let shown = ["a cab", " abcé", "d abcé-12", "34567 abcé"].map(|it| stream.push(it.into()));
        assert_eq!(shown, ["a cab", " ", "abcéd ", "[$KEY] "]);
        assert_eq!([stream.flush(), stream.push("-1234567.".into())], ["abcé", "[$KEY]."]);
    }

    #[test]
    fn raw_lines_lose_their_parts_of_a_secret() {
        let mut stream = stream();
        let lines = ["is abcé-123", "4", "567!", "4"].map(|chunk| {
            let mut line = format!(r#"{{"n":4,"delta":"{chunk}"}}"#);
            stream.hide_in_line(chunk, &mut line);
            line
        });
        let deltas = ["is [$KEY]", "[$KEY]", "[$KEY]!", "4"];
        assert_eq!(lines, deltas.map(|delta| format!(r#"{{"n":4,"delta":"{delta}"}}"#)));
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
}
