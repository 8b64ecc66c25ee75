//! Runs in a sandbox that has no network, and carries connections from its loopback to the host.
//!
//! It is static and uses only the standard library, so that it runs in any Linux image.
//!
//! - `relay` multiplexes them over stdin and stdout, and exits when stdin ends.
//! - `relay --socket PATH` forwards each to a Unix socket. It returns once it is listening.
//! - `relay --probe HOST:PORT...` prints each address that accepts a connection.

mod multiplex;
#[cfg(unix)]
mod socket;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io, thread};

const PROBE_TIMEOUT: Duration = Duration::from_millis(700);

fn main() -> ExitCode {
    let args = Vec::from_iter(env::args().skip(1));
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, sandcastle_relay::PORT));
    let outcome = match Vec::from_iter(args.iter().map(String::as_str))[..] {
        [] => listen().and_then(multiplex::serve),
        #[cfg(unix)]
        ["--socket", path] => listen().and_then(|listener| socket::start(listener, path)),
        #[cfg(unix)]
        [socket::SERVE, path] => socket::serve(path),
        ["--probe", ref addresses @ ..] => return probe(addresses),
        _ => Err(io::Error::other("unknown arguments")),
    };
    outcome
        .inspect_err(|error| eprintln!("relay: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn probe(names: &[&str]) -> ExitCode {
    let accepts = |to: &SocketAddr| {
        !to.ip().is_loopback() && TcpStream::connect_timeout(to, PROBE_TIMEOUT).is_ok()
    };
    thread::scope(|scope| {
        for name in names {
            let print = move |address| println!("{address}");
            scope.spawn(move || {
                name.to_socket_addrs().into_iter().flatten().find(accepts).map(print)
            });
        }
    });
    ExitCode::SUCCESS
}
