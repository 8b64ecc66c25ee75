//! Copies as the input and output of commands, which is how containers and pods make them.

use std::fs::Metadata;
use std::io::{self, Write};
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::NamedTempFile;

use super::sink::{Sink, Stream};
use crate::error::{AtPath, Result};
use crate::process::{Capture, os};

/// Shell that writes its stdin to `$to`: a folder that was [packed](pack), or else a file's bytes.
pub fn receiver(source: &Metadata) -> String {
    if source.is_dir() {
        r#"mkdir -p "$to" && tar -xof - -C "$to""#.into()
    } else {
        format!(r#"mkdir -p "${{to%/*}}/" && cat >"$to" && chmod {:o} "$to""#, os::mode(source))
    }
}

pub fn pack<W: Write>(folder: &Path, into: W) -> io::Result<W> {
    let mut archive = tar::Builder::new(into);
    archive.follow_symlinks(false);
    archive.append_dir_all(".", folder)?;
    archive.into_inner()
}

/// Stdout, on its way to a file that is only replaced once all has arrived.
pub struct Download {
    pub draft: NamedTempFile,
    pub errors: Capture,
}

impl Download {
    pub fn beside(target: &Path) -> Result<Self> {
        let draft = NamedTempFile::new_in(target.parent().unwrap_or(target)).at("write", target)?;
        Ok(Self { draft, errors: Capture::default() })
    }
}

#[async_trait]
impl Sink for Download {
    async fn take(&mut self, stream: Stream, bytes: Bytes) -> Result<()> {
        match stream {
            Stream::Out => Ok(self.draft.write_all(&bytes)?),
            Stream::Err => self.errors.stderr(&bytes),
        }
    }
}
