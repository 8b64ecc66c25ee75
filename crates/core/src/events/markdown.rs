//! Putting untrusted text in Markdown, where it must stay text.

use super::sanitize;

/// `text` on one line, with nothing that makes markup. A link or a mention needs punctuation.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in sanitize::line(text.trim()).chars() {
        escaped.extend(c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]));
    }
    escaped
}

pub fn fenced(language: &str, text: &str) -> String {
    let text = sanitize::lines(text);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn text_cannot_leave_its_cell_or_its_block(text in "[`\\\\|<\\[\n\r a#]{0,20}") {
            let unescaped = regex::Regex::new(r"\\.").unwrap().replace_all(&escape(&text), "").to_string();
            prop_assert!(unescaped.chars().all(|c| c == 'a' || c == ' '));
            let block = fenced("", &text);
            prop_assert_eq!(block.matches(block.lines().next().unwrap()).count(), 2);
        }
    }
}
