//! Forwarding to a Unix socket, for a sandbox that shares the host's kernel and files.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, thread};

pub const SERVE: &str = "--serve-socket";

/// Leaves `listener` to a child, in a process group of its own, out of the reach of Ctrl-C.
pub fn start(listener: TcpListener, path: &str) -> io::Result<()> {
    let mut child = Command::new(env::current_exe()?);
    child
        .args([SERVE, path])
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    child.process_group(0).spawn().map(drop)
}

/// Stdin is the listener.
pub fn serve(path: &str) -> io::Result<()> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    thread::scope(|scope| {
        for client in listener.incoming().flatten() {
            thread::Builder::new().spawn_scoped(scope, move || forward(&client, path)).ok();
        }
    });
    Ok(())
}

fn forward(mut client: &TcpStream, path: &str) -> io::Result<()> {
    let mut host = &UnixStream::connect(path)?;
    client.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            io::copy(&mut client, &mut host).ok();
            host.shutdown(Shutdown::Write)
        })?;
        let copied = io::copy(&mut host, &mut client);
        client.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both })
    })
}
