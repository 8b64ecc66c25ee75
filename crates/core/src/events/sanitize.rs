//! Removing control codes from untrusted text, such as a sandbox's output, before it is shown.

/// Control codes, and Unicode's bidirectional overrides, which reorder text.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// On one line, with `?` for each control code.
pub fn line(text: &str) -> String {
    text.replace(is_unsafe, "?")
}

/// Without escape sequences, or any control code but line feeds and tabs.
pub fn lines(text: &str) -> String {
    without_control_codes(&console::strip_ansi_codes(text))
}

/// The first `chars` characters, with an ellipsis if there were more.
pub fn truncated(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or(text.into(), |(at, _)| format!("{}…", &text[..at]))
}

/// The gist of an error or a question. A line that ends in a colon is joined to the next.
pub fn first_line(text: &str) -> String {
    let text = lines(text);
    let mut rest = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = rest.next().unwrap_or_default();
    let second = rest.next().filter(|_| first.ends_with(':'));
    truncated(&second.map_or(first.into(), |second| format!("{first} {second}")), 200)
}

/// Like [`lines`], but only the escape character of a sequence is removed.
pub(super) fn without_control_codes(text: &str) -> String {
    text.replace(|c| is_unsafe(c) && !matches!(c, '\n' | '\t'), "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn no_control_code_gets_through(text in "[\\x00-\\xa0\u{202e}🏰]{0,40}") {
            prop_assert!(!line(&text).contains(is_unsafe));
            prop_assert!(!lines(&text).replace(['\n', '\t'], "").contains(is_unsafe));
        }
    }
}
