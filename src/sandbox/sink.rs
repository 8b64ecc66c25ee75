//! Where the output of a command in a container or a pod goes.

use std::io::Write;
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::NamedTempFile;

use crate::error::{AtPath, Result};
use crate::process::{Capture, Terminal};

pub enum Stream {
    Out,
    Err,
}

#[async_trait]
pub trait Sink: Send {
    async fn take(&mut self, stream: Stream, bytes: Bytes) -> Result<()>;
}

#[async_trait]
impl Sink for Capture {
    async fn take(&mut self, stream: Stream, bytes: Bytes) -> Result<()> {
        match stream {
            Stream::Out => self.stdout(&bytes).await,
            Stream::Err => self.stderr(&bytes),
        }
    }
}

#[async_trait]
impl Sink for &Terminal {
    async fn take(&mut self, stream: Stream, bytes: Bytes) -> Result<()> {
        match stream {
            Stream::Out => self.write(bytes).await,
            Stream::Err => self.write_error(bytes).await,
        }
    }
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
