//! Where the output of a command in a container or a pod goes.

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Result;
use crate::process::{Capture, Terminal};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OutputStream {
    Stdout,
    Stderr,
}

#[async_trait]
pub trait OutputSink: Send {
    async fn take(&mut self, stream: OutputStream, bytes: Bytes) -> Result<()>;
}

#[async_trait]
impl OutputSink for Capture {
    async fn take(&mut self, stream: OutputStream, bytes: Bytes) -> Result<()> {
        match stream {
            OutputStream::Stdout => self.stdout(&bytes).await,
            OutputStream::Stderr => self.stderr(&bytes),
        }
    }
}

#[async_trait]
impl OutputSink for &Terminal {
    async fn take(&mut self, stream: OutputStream, bytes: Bytes) -> Result<()> {
        match stream {
            OutputStream::Stdout => self.write(bytes).await,
            OutputStream::Stderr => self.write_error(bytes).await,
        }
    }
}
