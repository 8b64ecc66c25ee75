//! The output or failure of a git command, and the NUL-separated format of `-z`.

use std::ffi::{OsStr, OsString};

use bstr::ByteSlice;

use crate::error::{Error, Result};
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

/// The cause of an [`Error`], when git exits with a code other than 0.
#[derive(Debug, thiserror::Error)]
#[error("{}", if stderr.is_empty() { format!("exited with code {code}") } else { stderr.clone() })]
pub struct GitError {
    pub args: Vec<OsString>,
    pub code: i32,
    /// Trimmed, and in English whatever the user's locale.
    pub stderr: String,
}

impl GitError {
    /// The failed command that caused `error`, if any.
    pub fn of(error: &Error) -> Option<&Self> {
        error.cause.as_ref()?.downcast_ref()
    }

    /// Whether git ran outside any repository. It has no exit code for that.
    pub fn is_outside_repository(&self) -> bool {
        self.stderr.contains("not a git repository (or any")
    }

    /// Whether another git held the index. Git has no exit code for that.
    pub fn is_index_locked(&self) -> bool {
        self.stderr.contains("index.lock':")
    }
}

impl From<GitError> for Error {
    fn from(error: GitError) -> Self {
        Self::worktree(error.to_string()).caused_by(error)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[tokio::test]
    async fn a_failed_command_is_the_cause_of_its_error() {
        let scratch = Scratch::new("");
        scratch.sh("touch file .git/index.lock");
        let git = scratch.open().await.git().await.unwrap();

        let error = git.run(&["add", "file"]).await.unwrap_err();
        let cause = GitError::of(&error).unwrap();
        assert_eq!((&cause.args, cause.code), (&vec!["add".into(), "file".into()], 128));
        assert_eq!(error.message, cause.stderr);
        assert!(cause.is_index_locked());

        let error = git.run(&["config", "no.such"]).await.unwrap_err();
        assert_eq!(error.message, "exited with code 1");
        assert!(!GitError::of(&error).unwrap().is_index_locked());
    }
}
