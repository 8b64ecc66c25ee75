//! Reading a log file that may still be growing.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use sandcastle_core::process::os;

const CHUNK_BYTES: u64 = 256 * 1024;

pub struct LogReader {
    file: File,
    /// The start of a character whose end has not been read.
    pending: Vec<u8>,
}

impl LogReader {
    pub fn open(path: &Path, last_lines: Option<usize>) -> io::Result<Self> {
        // An agent could have replaced the log with a symlink to one of the user's secrets.
        let mut file = os::open_regular(OpenOptions::new().read(true), path)?;
        if let Some(wanted) = last_lines {
            let (mut reader, mut starts) = (BufReader::new(&file), vec![0]);
            let mut at = 0;
            while let length @ 1.. = reader.skip_until(b'\n')? {
                at += length as u64;
                starts.push(at);
            }
            file.seek(SeekFrom::Start(starts[(starts.len() - 1).saturating_sub(wanted)]))?;
        }
        Ok(Self { file, pending: Vec::new() })
    }

    /// `None` at the end of the file so far. With `is_last`, an incomplete character is returned too.
    pub fn next(&mut self, is_last: bool) -> io::Result<Option<String>> {
        let count = (&self.file).take(CHUNK_BYTES).read_to_end(&mut self.pending)?;
        let unfinished = match self.pending.utf8_chunks().last() {
            Some(chunk) if count > 0 || !is_last => chunk.invalid().len(),
            _ => 0,
        };
        let ready: Vec<_> = self.pending.drain(..self.pending.len() - unfinished).collect();
        Ok((count > 0 || !ready.is_empty()).then(|| String::from_utf8_lossy(&ready).into()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn text_is_whole_wherever_a_write_ends(text in "[a\né🏰]{1,12}", cut: prop::sample::Index) {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            let (mut log, mut read) = (LogReader::open(file.path(), None).unwrap(), String::new());
            let (first, second) = text.as_bytes().split_at(cut.index(text.len()));
            for (part, is_last) in [(first, false), (second, true)] {
                file.write_all(part).unwrap();
                read.extend(std::iter::from_fn(|| log.next(is_last).unwrap()));
            }
            prop_assert_eq!(read, text);
        }
    }
}
