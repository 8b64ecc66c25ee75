//! Between a console's UTF-16 and a program's UTF-8, either of which can arrive in pieces.

use crate::process::terminal::CTRL_C;

#[derive(Default)]
pub struct Decoder {
    unfinished: Vec<u8>,
}

impl Decoder {
    /// Holds back a character that `bytes` only begin.
    pub fn text(&mut self, bytes: &[u8]) -> String {
        let mut bytes = [&self.unfinished, bytes].concat();
        let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_begun = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        self.unfinished = bytes.split_off(bytes.len() - if is_begun { last.len() } else { 0 });
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[derive(Default)]
pub struct Keyboard {
    first_half: Option<u16>,
    line: String,
}

impl Keyboard {
    /// Holds back half of a surrogate pair.
    pub fn text(&mut self, units: &[u16]) -> String {
        let mut units: Vec<_> = self.first_half.into_iter().chain(units.iter().copied()).collect();
        self.first_half = units.pop_if(|last| (0xd800..0xdc00).contains(last));
        String::from_utf16_lossy(&units)
    }

    /// Does what a console does for a blocking read. Returns the lines that `keys` finish, and what
    /// to show.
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
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_line_is_given_only_once_it_is_finished() {
        let mut keyboard = Keyboard::default();
        assert_eq!(keyboard.edit("\x08aé\x08"), (String::new(), "aé\x08 \x08".into()));
        assert_eq!(keyboard.edit("b\rc\x03"), ("ab\nc\x03".into(), "b\r\nc\r\n".into()));
    }

    #[test]
    fn a_byte_that_begins_nothing_is_not_held_back() {
        assert_eq!(Decoder::default().text(b"a\xff"), "a\u{fffd}");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn text_survives_being_cut_anywhere(text in "[aé€🏰]{0,8}", size in 1..5_usize) {
            let (mut decoder, mut keyboard) = (Decoder::default(), Keyboard::default());
            let units: Vec<_> = text.encode_utf16().collect();
            let shown: String = text.as_bytes().chunks(size).map(|part| decoder.text(part)).collect();
            let typed: String = units.chunks(size).map(|part| keyboard.text(part)).collect();
            prop_assert_eq!([&shown, &typed], [&text, &text]);
        }
    }
}
