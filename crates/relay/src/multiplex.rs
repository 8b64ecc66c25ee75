//! Multiplexing over stdin and stdout. Each connection has a thread for each direction.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use sandcastle_relay::{Header, Kind, MAX_DATA, MAX_STREAMS, WINDOW};

/// Where the host's frames for one connection go.
struct Stream {
    data: Sender<(Kind, Vec<u8>)>,
    credit: Sender<usize>,
}

#[derive(Clone, Default)]
struct Streams(Arc<Mutex<HashMap<u32, Stream>>>);

impl Streams {
    fn lock(&self) -> MutexGuard<'_, HashMap<u32, Stream>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn serve(listener: TcpListener) -> io::Result<()> {
    let streams = Streams::default();
    let accepted = streams.clone();
    send(Kind::Ready, 0, 0, &[])?;
    thread::Builder::new().spawn(move || accept(&listener, &accepted))?;
    let (mut input, mut header) = (io::stdin().lock(), [0; Header::SIZE]);
    while input.read_exact(&mut header).is_ok() {
        let Header { kind, stream, length } =
            Header::decode(header).ok_or(io::ErrorKind::InvalidData)?;
        let mut data = vec![0; if kind == Kind::Data { length } else { 0 }];
        input.read_exact(&mut data)?;
        let mut streams = streams.lock();
        let Some(to) = streams.get_mut(&stream) else { continue };
        match kind {
            Kind::Credit => drop(to.credit.send(length)),
            _ => drop(to.data.send((kind, data))),
        }
        // Closing the channel wakes an upload that waits for credit.
        if kind == Kind::Reset {
            to.credit = channel().0;
        }
    }
    Ok(())
}

fn send(kind: Kind, stream: u32, length: usize, data: &[u8]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(&[&Header { kind, stream, length }.encode(), data].concat())?;
    output.flush()
}

fn accept(listener: &TcpListener, streams: &Streams) {
    for (id, client) in (1..).zip(listener.incoming()) {
        // The host frees a stream's place a little later than we do, so some are left spare.
        while streams.lock().len() >= MAX_STREAMS / 2 {
            thread::sleep(Duration::from_millis(5));
        }
        let Ok(client) = client else { continue };
        let (((data, frames), (credit, credits)), streams_too) =
            ((channel(), channel()), streams.clone());
        streams.lock().insert(id, Stream { data, credit });
        let run = move || {
            if carry(id, &client, frames, &credits).is_err() {
                send(Kind::Reset, id, 0, &[]).ok();
            }
            streams_too.lock().remove(&id);
        };
        if thread::Builder::new().spawn(run).is_err() {
            streams.lock().remove(&id);
        }
    }
}

fn carry(
    id: u32,
    client: &TcpStream,
    frames: Receiver<(Kind, Vec<u8>)>,
    credits: &Receiver<usize>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    send(Kind::Open, id, 0, &[])?;
    thread::scope(|scope| {
        // The host answers a reset with its own, which ends the other direction.
        let or_reset =
            move |outcome: io::Result<()>| outcome.or_else(|_| send(Kind::Reset, id, 0, &[]));
        thread::Builder::new().spawn_scoped(scope, move || {
            or_reset(
                download(id, client, &frames)
                    .inspect_err(|_| drop(client.shutdown(Shutdown::Both))),
            )
        })?;
        or_reset(upload(id, client, credits))
    })
}

fn upload(id: u32, mut client: &TcpStream, credits: &Receiver<usize>) -> io::Result<()> {
    let (mut buffer, mut credit) = (vec![0; MAX_DATA], WINDOW);
    loop {
        credit += credits.try_iter().sum::<usize>();
        while credit == 0 {
            let Ok(more) = credits.recv() else { return Ok(()) };
            credit = more;
        }
        match client.read(&mut buffer[..credit.min(MAX_DATA)])? {
            0 => return send(Kind::End, id, 0, &[]),
            length => {
                send(Kind::Data, id, length, &buffer[..length])?;
                credit -= length;
            }
        }
    }
}

fn download(id: u32, mut client: &TcpStream, frames: &Receiver<(Kind, Vec<u8>)>) -> io::Result<()> {
    let mut written = 0;
    for (kind, data) in frames {
        match kind {
            Kind::Data => client.write_all(&data)?,
            Kind::End => return client.shutdown(Shutdown::Write),
            _ => break,
        }
        written += data.len();
        if written >= WINDOW / 4 {
            send(Kind::Credit, id, std::mem::take(&mut written), &[])?;
        }
    }
    client.shutdown(Shutdown::Both)
}
