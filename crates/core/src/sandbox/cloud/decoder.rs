//! Recovers a command's output and exit code from the text that `run.sh` prints.

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;

/// `run.sh` takes these by name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    /// Unencoded, so lines arrive at once.
    Text,
    /// Exact, but may arrive only when the command ends.
    Base64,
    /// Exact and live: a line of base64 for each read.
    Chunks,
}

/// Decodes stdout or stderr.
#[derive(Clone)]
pub struct Decoder {
    encoding: Encoding,
    end_mark: String,
    /// The unfinished line of base64.
    encoded: String,
    /// Output that may turn out to be the start of the end mark.
    held: Vec<u8>,
    pub exit_code: Option<i32>,
}

impl Decoder {
    pub fn new(encoding: Encoding, mark: &str) -> Self {
        let end_mark = format!("{mark}:");
        Self { encoding, end_mark, encoded: String::new(), held: Vec::new(), exit_code: None }
    }

    /// Returns the output that `text` completes. Anything after the end mark is dropped.
    pub fn push(&mut self, text: &str) -> Vec<u8> {
        if self.exit_code.is_some() {
            return Vec::new();
        }
        match self.encoding {
            Encoding::Text => self.held.extend(text.as_bytes()),
            Encoding::Base64 | Encoding::Chunks => self.decode_lines(text),
        }
        let ready = if let Some((output, rest)) = self.held.rsplit_once_str(&self.end_mark)
            && let Some((code, _)) = rest.split_once_str("\n")
            && let Ok(code) = code.to_str_lossy().parse()
        {
            self.exit_code = Some(code);
            output.len()
        } else if self.encoding == Encoding::Chunks {
            // The mark is written in one piece, so no read splits it.
            self.held.len()
        } else {
            let line_start = self.held.rfind_byteset("\r\n").map_or(0, |at| at + 1);
            line_start.max(self.held.len().saturating_sub(self.end_mark.len() + "255".len()))
        };
        self.held.drain(..ready).collect()
    }

    fn decode_lines(&mut self, text: &str) {
        self.encoded.push_str(text);
        let end = self.encoded.rfind('\n').map_or(0, |at| at + 1);
        for line in self.encoded.drain(..end).as_str().lines() {
            // A line that isn't base64 comes from outside the script, such as from sudo.
            let bytes = BASE64_STANDARD.decode(line).unwrap_or_else(|_| format!("{line}\n").into());
            self.held.extend(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn decode(encoding: Encoding, text: &str, size: usize) -> (Vec<u8>, Option<i32>) {
        let mut decoder = Decoder::new(encoding, "MARK");
        let pieces = text.as_bytes().chunks(size);
        let output = pieces.flat_map(|piece| decoder.push(piece.to_str().unwrap())).collect();
        (output, decoder.exit_code)
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn output_does_not_depend_on_how_it_is_split(
            output in "[MAR:1\0\r\n]{0,40}",
            code in 0..=255,
            size in 1..20_usize,
        ) {
            let printed = format!("{output}MARK:{code}\n\nlate\n");
            let expected = (output.into_bytes(), Some(code));
            prop_assert_eq!(&decode(Encoding::Text, &printed, size), &expected);
            let lines = printed.as_bytes().chunks(6).map(|line| BASE64_STANDARD.encode(line) + "\n");
            prop_assert_eq!(&decode(Encoding::Base64, &String::from_iter(lines), size), &expected);
        }
    }
}
