//! Finding the end marker in a command's output, which may arrive in pieces over many connections.
//!
//! The marker is a separator byte, a random ID and the exit code in three digits.

use bytes::Bytes;

/// The marker's first byte. It is rare in text, so output is seldom held back.
const SEPARATOR: u8 = 0o36;
const CODE_LENGTH: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CommandEnd {
    Exit(i32),
    /// The command's supervisor was killed, so there is no exit code.
    Lost,
}

pub fn new_marker() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// One of a command's output streams, up to its marker.
pub struct MarkedOutput {
    marker: Vec<u8>,
    /// Trailing bytes that may be the start of the marker.
    held: Vec<u8>,
    /// How many bytes were fed, which is where the next connection resumes.
    pub received: u64,
    pub end: Option<CommandEnd>,
}

impl MarkedOutput {
    pub fn new(marker: &str) -> Self {
        let marker = [&[SEPARATOR], marker.as_bytes()].concat();
        Self { marker, held: Vec::new(), received: 0, end: None }
    }

    /// Returns the bytes that are certainly not part of the marker.
    pub fn feed(&mut self, bytes: &[u8]) -> Bytes {
        self.received += bytes.len() as u64;
        if self.end.is_some() {
            return Bytes::new();
        }
        let mut output = [&self.held, bytes].concat();
        let start = memchr::memchr_iter(SEPARATOR, &output)
            .find(|at| output[*at..].iter().zip(&self.marker).all(|(a, b)| a == b));
        self.held = output.split_off(start.unwrap_or(output.len()));
        if let Some(code) = self.held.get(self.marker.len()..self.marker.len() + CODE_LENGTH) {
            let code = String::from_utf8_lossy(code).parse();
            self.end = Some(code.map_or(CommandEnd::Lost, CommandEnd::Exit));
        }
        output.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn output_and_ending_do_not_depend_on_where_reads_end(
            text in "(\x1e|\x1ea|\x1eab|x|\n){0,12}",
            code in proptest::option::of(0..256),
            size in 1..9_usize,
        ) {
            let digits = code.map_or("---".into(), |code| format!("{code:03}"));
            let whole = format!("{text}\x1eabc{digits}late\x1eabc---");
            let mut spool = MarkedOutput::new("abc");
            let output: Vec<u8> = whole.as_bytes().chunks(size).flat_map(|c| spool.feed(c)).collect();
            prop_assert_eq!(output, text.as_bytes());
            prop_assert_eq!(spool.end, Some(code.map_or(CommandEnd::Lost, CommandEnd::Exit)));
            prop_assert_eq!(spool.received, whole.len() as u64);
        }
    }
}
