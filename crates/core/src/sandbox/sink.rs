//! Where the output of a command in a container or a pod goes.

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Result;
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
