//! Async access to blocking pipes, each served by a thread.
//!
//! Not a thread of the runtime's, which waits for its own at exit while a child may hold the pipe.

use std::io::{self, Read, Write};

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::runtime::Handle;

pub type PipeReader = DuplexStream;

const BUFFER_BYTES: usize = 64 * 1024;

pub fn reader(mut pipe: impl Read + Send + 'static) -> io::Result<PipeReader> {
    serve(move |runtime, stream, buffer| {
        let count = pipe.read(buffer)?;
        runtime.block_on(stream.write_all(&buffer[..count])).map(|()| count)
    })
}

/// Shutting it down or dropping it closes `pipe`, once all has been written.
pub fn writer(mut pipe: impl Write + Send + 'static) -> io::Result<DuplexStream> {
    serve(move |runtime, stream, buffer| {
        let count = runtime.block_on(stream.read(buffer))?;
        pipe.write_all(&buffer[..count]).map(|()| count)
    })
}

/// Repeats `copy` until it copies nothing.
fn serve(
    mut copy: impl FnMut(&Handle, &mut DuplexStream, &mut [u8]) -> io::Result<usize> + Send + 'static,
) -> io::Result<DuplexStream> {
    let ((ours, mut theirs), runtime) = (duplex(BUFFER_BYTES), Handle::current());
    std::thread::Builder::new().name("sandcastle-pipe".into()).spawn(move || {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let Ok(1..) = copy(&runtime, &mut theirs, &mut buffer) {}
    })?;
    Ok(ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn all_that_is_written_arrives_and_then_the_end() {
        let (from, to) = io::pipe().unwrap();
        let (mut from, mut to) = (reader(from).unwrap(), writer(to).unwrap());
        let (sent, mut received) = (Vec::from_iter((0..1 << 19).map(|n| (n % 251) as u8)), vec![]);
        let send = async { to.write_all(&sent).await.and(to.shutdown().await) };
        tokio::try_join!(send, from.read_to_end(&mut received)).unwrap();
        assert!(received == sent);
    }
}
