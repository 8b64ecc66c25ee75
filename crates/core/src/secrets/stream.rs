//! Redacting streamed text, in which a secret may be split between chunks.

use std::sync::Arc;

use super::redactor::{MIN_PARTIAL_BYTES, Redactor, masked};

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
        let keep = spans
            .iter()
            .find(|(at, _)| at.end > partial)
            .map_or(partial, |(at, _)| at.start.min(partial));
        let end = if text.len() - partial < MIN_PARTIAL_BYTES {
            text.len()
        } else {
            keep.max(self.shown)
        };
        let part = self.shown..end;
        (self.tail, self.shown) = (text[keep..].into(), end - keep);
        if spans.is_empty() && part.len() == text.len() {
            text
        } else {
            masked(&text, part, &spans)
        }
    }

    /// Returns the buffered text, which may be a secret that a stopped agent cut short. If the rest
    /// of the secret arrives later, it is still masked.
    pub fn flush(&mut self) -> String {
        let part = std::mem::replace(&mut self.shown, self.tail.len())..self.tail.len();
        masked(&self.tail, part, &self.redactor.find_with_partial(&self.tail))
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
}
