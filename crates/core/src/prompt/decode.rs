//! Reading a text file however an editor saved it.

/// What Windows-1252 has at 0x80 to 0x9f. Its other bytes are their own code points.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// Takes UTF-8 or UTF-16, with or without a BOM, and any line ending. Gives line feeds.
pub fn text(bytes: &[u8]) -> String {
    let zeros_from = |start| bytes.iter().skip(start).step_by(2).filter(|byte| **byte == 0).count();
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(bytes, u16::from_be_bytes),
        // Without a BOM, ASCII characters give UTF-16 away: one byte of each is zero.
        _ if zeros_from(1) > zeros_from(0).max(bytes.len() / 8) => utf16(bytes, u16::from_le_bytes),
        _ if zeros_from(0) > bytes.len() / 8 => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    String::from_utf16_lossy(
        &bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>(),
    )
}

/// Bytes that are not UTF-8 are most likely from a Windows editor's "ANSI".
fn utf8(bytes: &[u8]) -> String {
    let legacy = |byte: &u8| {
        WINDOWS_1252.chars().nth(usize::from(*byte).wrapping_sub(0x80)).unwrap_or((*byte).into())
    };
    bytes
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(legacy)))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_windows_code_page_is_understood() {
        assert_eq!(text(b"caf\xe9 \x93ok\x94 \x80"), "café “ok” €");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn every_encoding_gives_the_same_text(clean in "KEY=([a-z]{2}[é🏰\n]){0,9}", ending in "\n|\r\n|\r", bom in "\u{feff}?") {
            let saved = format!("{bom}{}", clean.replace('\n', &ending));
            let wide = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
            for bytes in [saved.as_bytes().to_vec(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
                prop_assert_eq!(&text(&bytes), &clean);
            }
        }
    }
}
