//! Quoting for POSIX shell commands.

use super::os::SHELL_SAFE_PUNCTUATION;

/// `text` as one single-quoted word. Not `shlex`, which picks other quotes: scripts compare the
/// agents' commands with 0.13.0's, and Windows tells a POSIX command by its single quotes.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Whether `text` means the same in every shell context, quoted or not.
pub fn is_plain(text: &str) -> bool {
    !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || SHELL_SAFE_PUNCTUATION.contains(c))
}

/// `text` as one word, quoted only if it has to be.
pub fn quote_if_needed(text: &str) -> String {
    if is_plain(text) { text.to_owned() } else { quote(text) }
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, sh};

    proptest! {
        #![proptest_config(seeded(48))]

        #[test]
        fn a_shell_reads_back_what_was_quoted(text in r#"[a-c '"$`\\\n;*é#(){}-]{0,12}"#) {
            let printed = sh(&format!("printf '[%s]' {} {}", quote(&text), quote_if_needed(&text)));
            prop_assert_eq!(printed, format!("[{text}][{text}]"));
        }
    }
}
