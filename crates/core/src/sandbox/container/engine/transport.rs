//! Connections to the engine: a socket or named pipe, TCP with or without TLS, `ssh` or `podman`.
//!
//! bollard's own transports can't skip verification, work without a client certificate, or run the
//! user's `ssh` as the `docker` command does.

use std::io;
use std::sync::Arc;

use hyper_util::client::legacy::connect::{Connected, Connection};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsConnector;

use super::endpoint::EngineAddress;
use super::stderr::LastStderrLine;
use crate::process::{Detach, Host, Spawn, Tunnel, os, shell};

#[derive(Clone)]
pub struct EngineDialer {
    host: Arc<Host>,
    address: EngineAddress,
    pub stderr_line: LastStderrLine,
}

impl EngineDialer {
    pub fn new(host: Arc<Host>, address: EngineAddress) -> Self {
        Self { host, address, stderr_line: LastStderrLine::default() }
    }

    pub async fn dial(self) -> io::Result<Box<dyn Duplex>> {
        match &self.address {
            EngineAddress::Unix(path) => Ok(Box::new(os::connect_socket(path).await?)),
            EngineAddress::Tcp { host, port, tls, .. } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                let Some(tls) = tls.clone() else { return Ok(Box::new(stream)) };
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                let config = spawn_blocking(move || tls.config()).await??;
                Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
            }
            EngineAddress::Ssh { user, host, port, socket } => {
                let ssh =
                    self.host.which("ssh").ok_or_else(|| io::Error::other("ssh is not on PATH"))?;
                let user = user.iter().flat_map(|user| ["-l".into(), user.clone()]);
                let port = port.iter().flat_map(|port| ["-p".into(), port.to_string()]);
                let socket = socket.iter().flat_map(|path| {
                    ["--host".into(), shell::quote_if_needed(&format!("unix://{path}"))]
                });
                let spawn = Spawn::new(ssh, "/", self.host.env.clone())
                    .args(user.chain(port))
                    .args(["-o", "ConnectTimeout=30", "-T", "--", host, "docker"])
                    .args(socket)
                    .args(["system", "dial-stdio"]);
                self.tunnel(Spawn { detach: Detach::No, ..spawn })
            }
            // Detached, or Ctrl-C would cut the connection that removes the container.
            EngineAddress::Podman(podman) => self.tunnel(podman.dial()),
        }
    }

    fn tunnel(&self, program: Spawn) -> io::Result<Box<dyn Duplex>> {
        let Tunnel { stream, stderr } = program.tunnel().map_err(io::Error::other)?;
        self.stderr_line.listen(stderr);
        Ok(Box::new(stream))
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Connection for Box<dyn Duplex> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
