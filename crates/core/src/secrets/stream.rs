//! Hiding secrets in text that comes in chunks, which may split one.

use std::sync::Arc;

use super::{MIN_PARTIAL_BYTES, Redactor, masked};

pub struct TextRedactor {
    secrets: Arc<Redactor>,
    /// The end of the text so far, if a secret may begin there.
    open: String,
    /// How much of `open` has been passed on.
    passed: usize,
}

impl TextRedactor {
    pub fn new(secrets: Arc<Redactor>) -> Self {
        Self { secrets, open: String::new(), passed: 0 }
    }

    /// Whether `chunk` ends in what may begin a secret.
    pub fn ends_in_partial_match(&self, chunk: &str) -> bool {
        self.secrets.partial_match(&[&self.open, chunk].concat()).is_some()
    }

    /// What can be shown now. An end that may begin a secret is held back for the next chunk,
    /// unless it is so short that it more likely ends a word.
    pub fn push(&mut self, chunk: String) -> String {
        let text =
            if self.open.is_empty() { chunk } else { std::mem::take(&mut self.open) + &chunk };
        let spans = self.secrets.find(&text);
        let open = self.secrets.partial_match(&text).map_or(text.len(), |start| start.span.0.start);
        // A secret that reaches into the open end stays whole, to be found again.
        let keep =
            spans.iter().find(|(at, _)| at.end > open).map_or(open, |(at, _)| at.start.min(open));
        let end =
            if text.len() - open < MIN_PARTIAL_BYTES { text.len() } else { keep.max(self.passed) };
        let part = self.passed..end;
        (self.open, self.passed) = (text[keep..].into(), end - keep);
        if spans.is_empty() && part.len() == text.len() {
            text
        } else {
            masked(&text, part, &spans)
        }
    }

    /// What is held back, which a stopped agent may have cut short inside a secret. Should the rest
    /// follow after all, that is still hidden.
    pub fn flush(&mut self) -> String {
        let part = std::mem::replace(&mut self.passed, self.open.len())..self.open.len();
        masked(&self.open, part, &self.secrets.find_with_partial(&self.open))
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
