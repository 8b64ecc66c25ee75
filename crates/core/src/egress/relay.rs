//! The host's end of the relay: splits its output into connections, and frames their replies.
//!
//! The sandbox can write any frame, so one that breaks the protocol ends the relay.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use parking_lot::Mutex;
use sandcastle_relay::{Header, Kind, MAX_DATA, MAX_STREAMS, WINDOW};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::cancel::Cancel;

struct Stream {
    id: u32,
    to_relay: mpsc::Sender<Bytes>,
    inbox: Mutex<Inbox>,
    arrived: Notify,
    /// How many bytes the relay will take.
    credit: Semaphore,
    reset: Cancel,
}

#[derive(Default)]
struct Inbox {
    data: BytesMut,
    has_ended: bool,
}

fn broken(rule: &str) -> io::Error {
    io::Error::other(format!("it sent {rule}"))
}

/// Runs until the relay's output ends. `on_ready` is called once it listens, and `accept` with each
/// connection.
pub async fn serve(
    mut from_relay: impl AsyncRead + Unpin,
    to_relay: mpsc::Sender<Bytes>,
    on_ready: impl Fn(),
    accept: impl Fn(DuplexStream),
) -> io::Result<()> {
    let (mut streams, mut tasks) = (HashMap::<u32, Arc<Stream>>::new(), JoinSet::new());
    let (mut header, mut buffer) = ([0; Header::SIZE], vec![0; MAX_DATA]);
    while from_relay.read_exact(&mut header).await.is_ok() {
        let Header { kind, stream: id, length } =
            Header::decode(header).ok_or_else(|| broken("a malformed frame"))?;
        let data = &mut buffer[..if kind == Kind::Data { length } else { 0 }];
        from_relay.read_exact(data).await?;
        while let Some(ended) = tasks.try_join_next() {
            streams.remove(&ended?);
        }
        match (kind, streams.get(&id)) {
            (Kind::Ready, _) => on_ready(),
            (Kind::Open, Some(_)) => return Err(broken("a stream twice")),
            (Kind::Open, None) if streams.len() >= MAX_STREAMS => {
                drop(to_relay.try_send(frame(Kind::Reset, id, 0)))
            }
            (Kind::Open, None) => {
                let (inbox, arrived, reset) = Default::default();
                let (to_relay, credit) = (to_relay.clone(), Semaphore::new(WINDOW));
                let stream = Arc::new(Stream { id, to_relay, inbox, arrived, credit, reset });
                let (ours, theirs) = tokio::io::duplex(2 * MAX_DATA);
                streams.insert(id, Arc::clone(&stream));
                tasks.spawn(stream.carry(ours));
                accept(theirs);
            }
            // We may have reset it while this was on its way.
            (_, None) => {}
            (_, Some(stream)) => stream.receive(kind, length, data)?,
        }
    }
    Ok(())
}

fn frame(kind: Kind, stream: u32, length: usize) -> Bytes {
    Bytes::copy_from_slice(&Header { kind, stream, length }.encode())
}

impl Stream {
    fn receive(&self, kind: Kind, length: usize, data: &[u8]) -> io::Result<()> {
        let mut inbox = self.inbox.lock();
        match kind {
            Kind::Data if inbox.data.len() + length <= WINDOW => inbox.data.extend_from_slice(data),
            Kind::Credit if self.credit.available_permits() + length <= WINDOW => {
                self.credit.add_permits(length)
            }
            Kind::Data | Kind::Credit => return Err(broken("more than a stream's window")),
            Kind::End => inbox.has_ended = true,
            _ => self.reset.cancel(),
        }
        self.arrived.notify_one();
        Ok(())
    }

    async fn send(&self, frame: Bytes) -> io::Result<()> {
        self.to_relay.send(frame).await.map_err(io::Error::other)
    }

    /// Returns its id, once both directions have ended.
    async fn carry(self: Arc<Self>, connection: DuplexStream) -> u32 {
        let (reader, writer) = tokio::io::split(connection);
        // The proxy may answer and close without reading all of a request. Its answer still goes out.
        let both = async { tokio::join!(self.upload(writer), self.download(reader)) };
        if !matches!(self.reset.run_until_cancelled(both).await, Some((Ok(()), Ok(())))) {
            self.send(frame(Kind::Reset, self.id, 0)).await.ok();
        }
        self.id
    }

    async fn upload(&self, mut proxy: WriteHalf<DuplexStream>) -> io::Result<()> {
        let mut written = 0;
        loop {
            self.arrived.notified().await;
            let Inbox { data, has_ended } = std::mem::take(&mut *self.inbox.lock());
            proxy.write_all(&data).await?;
            written += data.len();
            if has_ended {
                return proxy.shutdown().await;
            } else if written >= WINDOW / 4 {
                self.send(frame(Kind::Credit, self.id, std::mem::take(&mut written).min(WINDOW)))
                    .await?;
            }
        }
    }

    async fn download(&self, mut proxy: ReadHalf<DuplexStream>) -> io::Result<()> {
        loop {
            let mut frame_bytes = BytesMut::with_capacity(Header::SIZE + MAX_DATA);
            frame_bytes.put_bytes(0, Header::SIZE);
            let length = proxy.read_buf(&mut (&mut frame_bytes).limit(MAX_DATA)).await?;
            if length == 0 {
                return self.send(frame(Kind::End, self.id, 0)).await;
            }
            self.credit.acquire_many(length as u32).await.map_err(io::Error::other)?.forget();
            frame_bytes[..Header::SIZE]
                .copy_from_slice(&Header { kind: Kind::Data, stream: self.id, length }.encode());
            self.send(frame_bytes.freeze()).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// How the relay ended, and how many connections it was given. None of them is read.
    async fn outcome(input: &[u8]) -> (Result<(), String>, usize) {
        let ((to_relay, _sent), accepted) = (mpsc::channel(8), Mutex::new(Vec::new()));
        let ended =
            serve(input, to_relay, || {}, |connection| accepted.lock().push(connection)).await;
        (ended.map_err(|error| error.to_string()), accepted.into_inner().len())
    }

    #[tokio::test]
    async fn a_flood_of_streams_or_of_data_is_refused() {
        let opens = Vec::from_iter((0..5000).flat_map(|id| frame(Kind::Open, id, 0)));
        assert_eq!(outcome(&opens).await, (Ok(()), MAX_STREAMS));

        let (open, refused) =
            (frame(Kind::Open, 1, 0), Err("it sent more than a stream's window".to_owned()));
        let data = [&frame(Kind::Data, 1, MAX_DATA)[..], &[0; MAX_DATA]].concat().repeat(20);
        assert_eq!(outcome(&[&open[..], &data].concat()).await.0, refused);
        assert_eq!(outcome(&[open, frame(Kind::Credit, 1, 1)].concat()).await.0, refused);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_header_decodes_to_itself_or_not_at_all(kind in 0..8u8, id: u32, length in prop_oneof![Just(0), any::<u32>(), 0..600_000u32]) {
            let bytes = [&[kind][..], &id.to_be_bytes(), &length.to_be_bytes()].concat().try_into().unwrap();
            if let Some(header) = Header::decode(bytes) {
                prop_assert!(header.encode() == bytes && header.length <= WINDOW);
            }
        }

        #[test]
        fn any_frames_open_no_more_streams_than_they_ask_for(frames in vec((0..7u8, 0..3u8, 0..2u8), 0..30)) {
            let bytes = frames.iter().flat_map(|&(kind, id, length)| [kind, 0, 0, 0, id, 0, 0, 0, length]);
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let (_, accepted) = runtime.block_on(outcome(&Vec::from_iter(bytes)));
            prop_assert!(accepted <= frames.iter().filter(|frame| frame.0 == Kind::Open as u8).count());
        }
    }
}
