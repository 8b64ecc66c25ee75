//! Connections to the engine: a socket or named pipe, TCP with or without TLS, `ssh` or `podman`.
//!
//! bollard's own transports can't skip verification, work without a client certificate, or run the
//! user's `ssh` as the `docker` command does.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::endpoint::EngineAddress;
use crate::process::{Detach, Host, PipeReader, Spawn, Tunnel, os, shell};

/// The last line of a helper program's stderr, which says why it closed a connection.
#[derive(Clone, Default)]
pub struct LastStderrLine(Arc<Mutex<String>>);

impl LastStderrLine {
    pub fn listen(&self, stderr: PipeReader) -> JoinHandle<()> {
        let (mut lines, last) = (BufReader::new(stderr).lines(), Arc::clone(&self.0));
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *last.lock() = line;
            }
        })
    }

    pub fn last(&self) -> Option<String> {
        let last = self.0.lock();
        (!last.is_empty()).then(|| last.trim_start_matches("Error: ").into())
    }
}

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

    async fn dial(self) -> io::Result<Box<dyn Duplex>> {
        match &self.address {
            EngineAddress::Unix(path) => Ok(Box::new(os::connect_socket(path).await?)),
            EngineAddress::Tcp { host, port, tls, .. } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                let Some(tls) = tls else { return Ok(Box::new(stream)) };
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                let connector = TlsConnector::from(Arc::new(tls.config()?));
                Ok(Box::new(connector.connect(name, stream).await?))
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
                self.through(Spawn { detach: Detach::No, ..spawn })
            }
            // Detached from the terminal, or Ctrl-C would cut the connection that removes the
            // container.
            EngineAddress::Podman(podman) => self.through(podman.dial()),
        }
    }

    fn through(&self, program: Spawn) -> io::Result<Box<dyn Duplex>> {
        let Tunnel { stream, stderr } = program.tunnel().map_err(io::Error::other)?;
        self.stderr_line.listen(stderr);
        Ok(Box::new(stream))
    }
}

impl tower::Service<hyper::Uri> for EngineDialer {
    type Response = TokioIo<EngineStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: hyper::Uri) -> Self::Future {
        let dialing = self.clone().dial();
        Box::pin(async { Ok(TokioIo::new(EngineStream(dialing.await?))) })
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct EngineStream(Box<dyn Duplex>);

impl Connection for EngineStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for EngineStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for EngineStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
