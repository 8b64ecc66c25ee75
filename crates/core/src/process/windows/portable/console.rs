//! A console's text: decoding it as it arrives in pieces, and editing a line.

use encoding_rs::Encoding;

use crate::process::terminal::CTRL_C;

pub struct Decoder(encoding_rs::Decoder);

impl Decoder {
    pub fn new(encoding: &'static Encoding) -> Self {
        Self(encoding.new_decoder_without_bom_handling())
    }

    /// Keeps an incomplete last character for the next call.
    pub fn text(&mut self, bytes: &[u8]) -> String {
        let room = self.0.max_utf8_buffer_length(bytes.len()).unwrap_or(0);
        let mut text = String::with_capacity(room);
        _ = self.0.decode_to_string(bytes, &mut text, false);
        text
    }
}

#[derive(Default)]
pub struct LineEditor {
    line: String,
}

impl LineEditor {
    /// Edits as a console does for a blocking read. Returns the finished lines, and the echo.
    pub fn edit(&mut self, keys: &str) -> (String, String) {
        let (mut finished, mut echo) = (String::new(), String::new());
        for key in keys.chars() {
            if key == '\r' || key == char::from(CTRL_C) {
                finished += &std::mem::take(&mut self.line);
                finished.push(if key == '\r' { '\n' } else { key });
                echo += "\r\n";
            } else if matches!(key, '\x08' | '\x7f') {
                echo.extend(self.line.pop().map(|_| "\x08 \x08"));
            } else if !key.is_control() {
                self.line.push(key);
                echo.push(key);
            }
        }
        (finished, echo)
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{UTF_8, UTF_16LE};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_line_is_given_only_once_it_is_finished() {
        let mut editor = LineEditor::default();
        assert_eq!(editor.edit("\x08aé\x08"), (String::new(), "aé\x08 \x08".into()));
        assert_eq!(editor.edit("b\rc\x03"), ("ab\nc\x03".into(), "b\r\nc\r\n".into()));
    }

    #[test]
    fn a_byte_that_begins_nothing_is_not_held_back() {
        assert_eq!(Decoder::new(UTF_8).text(b"a\xff"), "a\u{fffd}");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn text_survives_being_cut_anywhere(text in "[aé€🏰]{0,8}", size in 1..5_usize) {
            let (mut decoder, mut keyboard) = (Decoder::new(UTF_8), Decoder::new(UTF_16LE));
            let units: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let shown: String = text.as_bytes().chunks(size).map(|part| decoder.text(part)).collect();
            let typed: String = units.chunks(size).map(|part| keyboard.text(part)).collect();
            prop_assert_eq!([&shown, &typed], [&text, &text]);
        }
    }
}
