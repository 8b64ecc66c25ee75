//! The heartbeat: a connection that keeps renewing a pod's lease, and notices when the pod ends.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::Backoff;
use super::LEASE;
use super::api::cluster::Cluster;
use super::api::socket::{ExecSocket, Frame, HEARTBEAT_INTERVAL, READ_TIMEOUT};
use super::status;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::sandbox::sink::OutputStream;
use crate::sandbox::{WORKSPACE, closed_error};

/// The signals that `init.sh` takes.
const RENEW: &[u8] = b"USR1\n";
const QUIT: &str = "USR2";

pub struct Heartbeat {
    pub cluster: Arc<Cluster>,
    pub pod: String,
    pub closed: Cancel,
    /// Cancelled once the pod can run no more commands, which includes being closed.
    pub gone: Cancel,
    /// Why the pod ended. The first reason is kept, since a deleted pod has no status to ask.
    end_reason: OnceLock<String>,
}

impl Heartbeat {
    pub fn new(cluster: Arc<Cluster>, pod: String) -> Self {
        let closed = Cancel::new();
        Self { cluster, pod, gone: closed.child_token(), closed, end_reason: OnceLock::new() }
    }

    /// The error for commands, if the pod has ended or is ending.
    pub fn end_reason(&self) -> Option<Error> {
        if self.closed.is_cancelled() {
            return Some(closed_error());
        }
        self.end_reason
            .get()
            .map(|end_reason| Error::plain(format!("pod {} {end_reason}", self.pod)))
    }

    /// Fetches the pod's status, and records whether it has ended.
    pub async fn refresh_status(&self) {
        let Ok(pod) = self.cluster.get(&self.pod).await else { return };
        if let Some(end_reason) = status::end_reason(pod.as_ref()) {
            self.end_reason.set(end_reason).ok();
        }
        if pod.is_none_or(|pod| status::has_ended(&pod)) {
            self.gone.cancel();
        }
    }

    /// Makes the first connection. The pod is already running, so only transient errors are
    /// retried.
    pub async fn start(&self) -> Result<ExecSocket> {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        loop {
            let (error, is_transient) = match self.connect().await {
                Ok(socket) => return Ok(socket),
                Err(failed) => failed,
            };
            self.refresh_status().await;
            if let Some(end_reason) = self.end_reason() {
                return Err(end_reason);
            }
            if start.elapsed() > if is_transient { LEASE } else { Default::default() } {
                return Err(error);
            }
            backoff.wait().await;
        }
    }

    /// Renews the lease until the pod ends. On close, tells `init.sh` to exit, which kills
    /// everything.
    pub async fn keep_alive(&self, mut socket: ExecSocket) {
        let mut renewed_at = Instant::now();
        while self.gone.run_until_cancelled(renew(&socket, &mut renewed_at)).await.is_some() {
            let Some(Some(next)) = self.gone.run_until_cancelled(self.reconnect(renewed_at)).await
            else {
                return;
            };
            (socket, renewed_at) = (next, Instant::now());
        }
        socket.finish(QUIT).await;
    }

    async fn reconnect(&self, renewed_at: Instant) -> Option<ExecSocket> {
        let mut backoff = Backoff::default();
        let mut last_error = Error::plain("the cluster does not answer");
        let attempts = async {
            loop {
                match tokio::join!(self.connect(), self.refresh_status()).0 {
                    Ok(socket) => return socket,
                    Err((error, _)) => last_error = error,
                }
                backoff.wait().await;
            }
        };
        // By this deadline the lease has expired, even if the last renewal's reply was lost.
        let socket =
            tokio::time::timeout_at((renewed_at + LEASE + HEARTBEAT_INTERVAL).into(), attempts)
                .await
                .ok();
        if socket.is_none() {
            self.end_reason.set(format!("{} ({last_error})", status::lease_expired())).ok();
            self.gone.cancel();
        }
        socket
    }

    /// A failure comes with whether it may pass.
    async fn connect(&self) -> Result<ExecSocket, (Error, bool)> {
        let socket = ExecSocket::to_shell(&self.cluster, &self.pod).await.map_err(|error| {
            // A 500 is transient here: a new node's kubelet may not be reachable yet.
            let is_transient = error.is_transient() || error.code == Some(500);
            (error.into(), is_transient)
        })?;
        let script = format!("workspace={}\n{}", quote(WORKSPACE), include_str!("heartbeat.sh"));
        socket.send_script(&script).await;
        socket.send(RENEW).await;
        let mut said = String::new();
        loop {
            match socket.next(READ_TIMEOUT).await {
                Frame::Data(OutputStream::Stdout, _) => return Ok(socket),
                Frame::Data(OutputStream::Stderr, bytes) if said.len() < 4096 => {
                    said += &String::from_utf8_lossy(&bytes);
                }
                Frame::Data(..) => {}
                Frame::End(None) => return Err((Error::plain("the connection dropped"), true)),
                Frame::End(Some(failure)) => {
                    let why = if said.is_empty() { &failure.message } else { said.trim() };
                    let error = Error::plain(format!("pod {} is unusable: {why}", self.pod));
                    // With nothing on stderr the container may be dying, and its status will say
                    // why.
                    return Err((error, said.is_empty()));
                }
            }
        }
    }
}

/// Renews the lease over `socket`, until that connection is lost.
async fn renew(socket: &ExecSocket, renewed_at: &mut Instant) {
    let ask = async {
        loop {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            socket.send(RENEW).await;
        }
    };
    // Only the pod's own replies count: the API server's pings don't prove that it reaches the
    // node.
    let listen = async {
        while let Ok(Frame::Data(..)) =
            tokio::time::timeout(READ_TIMEOUT, socket.next(READ_TIMEOUT)).await
        {
            *renewed_at = Instant::now();
        }
    };
    tokio::select! {
        () = ask => {}
        () = listen => {}
    }
}
