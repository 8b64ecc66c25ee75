//! The text that goes into and comes out of an agent: prompt files, `.env` and structured output.

pub mod dotenv;
mod markdown;
pub mod output;
mod script;
mod template;

use std::io;
use std::path::Path;

pub use self::template::{Prompt, PromptArg, PromptArgs, PromptTemplate, fill_literal};

/// Reads UTF-8, or UTF-16 with a BOM, and turns every line ending into a line feed.
async fn read_text(path: &Path) -> io::Result<String> {
    decode(&tokio::fs::read(path).await?)
}

pub(crate) fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without a BOM is often valid UTF-8, but full of NULs.
    if is_malformed || text.contains('\0') {
        let problem = if is_malformed { "is not valid UTF-8" } else { "holds a NUL character" };
        let message = format!("the file {problem}. Save it as UTF-8 text");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_code_page_or_utf_16_without_a_bom_is_refused() {
        for bytes in [&b"caf\xe9 \x93ok\x94 \x80"[..], b"A\0=\0b\0", b"\0A\0=\0b", b"\xff\xfeA"] {
            assert!(decode(bytes).unwrap_err().to_string().contains("Save it as UTF-8"));
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn every_encoding_gives_the_same_text(clean in "KEY=([a-z]{2}[é🏰\n]){0,9}", ending in "\n|\r\n|\r") {
            let saved = clean.replace('\n', &ending);
            let marked = format!("\u{feff}{saved}");
            let wide = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
            for bytes in [saved.as_bytes(), marked.as_bytes(), &wide(u16::to_le_bytes), &wide(u16::to_be_bytes)] {
                prop_assert_eq!(&decode(bytes)?, &clean);
            }
        }
    }
}
