//! A connection over a named pipe that can be half-closed, as a command's stdin needs.

use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient};
use tokio::task::JoinHandle;
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;

/// A server takes one connection at a time, and is busy between them.
const BUSY_DELAY: Duration = Duration::from_millis(15);
const BUSY_RETRIES: usize = 2000;

pub struct NamedPipe {
    client: NamedPipeClient,
    writing: Writing,
}

enum Writing {
    Open,
    Flushing(JoinHandle<io::Result<()>>),
    Flushed,
    Closed,
}

impl NamedPipe {
    pub async fn connect(path: &Path) -> io::Result<Self> {
        let is_busy = |error: &io::Error| error.raw_os_error() == Some(ERROR_PIPE_BUSY as i32);
        let delays = ConstantBuilder::new().with_delay(BUSY_DELAY).with_max_times(BUSY_RETRIES);
        let open = || async { ClientOptions::new().open(path) };
        Ok(Self { client: open.retry(delays).when(is_busy).await?, writing: Writing::Open })
    }
}

impl AsyncRead for NamedPipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_read(cx, buffer)
    }
}

impl AsyncWrite for NamedPipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        Pin::new(&mut self.client).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.client).poll_flush(cx)
    }

    /// Docker takes an empty message for the end, but only once it has read all before it.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            self.writing = match &mut self.writing {
                Writing::Open => {
                    let pipe = File::from(self.client.as_handle().try_clone_to_owned()?);
                    Writing::Flushing(tokio::task::spawn_blocking(move || pipe.sync_all()))
                }
                Writing::Flushing(flush) => {
                    // If the server has gone, the next write reports it.
                    ready!(Pin::new(flush).poll(cx)).ok();
                    Writing::Flushed
                }
                Writing::Flushed => {
                    ready!(Pin::new(&mut self.client).poll_write(cx, &[]))?;
                    Writing::Closed
                }
                Writing::Closed => return Poll::Ready(Ok(())),
            };
        }
    }
}
