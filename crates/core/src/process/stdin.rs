//! What a command reads.

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

#[derive(Default)]
pub enum Stdin {
    #[default]
    Closed,
    Bytes(Bytes),
    /// Stays open while the command runs. Dropping the sender is the end of input.
    Stream(mpsc::Receiver<Bytes>),
}

impl Stdin {
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self::Bytes(bytes.into())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed)
    }

    /// The next chunk, or `None` at the end of input. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Bytes> {
        if let Self::Stream(chunks) = self {
            return chunks.recv().await;
        }
        let Self::Bytes(bytes) = std::mem::take(self) else { return None };
        Some(bytes)
    }

    /// Writes all input to `pipe`, and closes it. A failed write is no error, since a command may
    /// exit without reading.
    pub async fn copy_to(mut self, mut pipe: impl AsyncWrite + Unpin) {
        while let Some(chunk) = self.next().await
            && pipe.write_all(&chunk).await.is_ok()
            && pipe.flush().await.is_ok()
        {}
        pipe.shutdown().await.ok();
    }
}
