//! The output of a git command, and the NUL-separated format of `-z`.

use std::ffi::{OsStr, OsString};

use bstr::ByteSlice;

use super::error::GitError;
use crate::error::Result;
use crate::process::lossy_text;

pub struct GitOutput {
    pub args: Vec<OsString>,
    pub code: i32,
    /// Bytes, since file names need not be UTF-8.
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl GitOutput {
    /// Stdout, if the command succeeded.
    pub fn bytes(self) -> Result<Vec<u8>> {
        match self.code {
            0 => Ok(self.stdout),
            code => {
                Err(GitError { args: self.args, code, stderr: self.stderr.trim().into() }.into())
            }
        }
    }

    /// Stdout without its last line feed, if the command succeeded.
    pub fn text(self) -> Result<String> {
        let mut stdout = self.bytes()?;
        stdout.pop_if(|last| *last == b'\n');
        Ok(lossy_text(stdout))
    }
}

/// The records of `-z` output.
pub fn records(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split_str("\0").filter(|record| !record.is_empty())
}

/// `records` as `-z --stdin` reads them.
pub fn nul_terminated(records: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    records.into_iter().flat_map(|it| [it.as_ref().as_encoded_bytes(), b"\0"].concat()).collect()
}
