//! The heartbeat: a connection that keeps renewing a pod's lease, and notices when the pod ends.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use backon::Retryable;
use futures_util::TryFutureExt;
use tokio::time::{sleep, timeout, timeout_at};

use super::api::Cluster;
use super::api::socket::{ExecSocket, Frame, HEARTBEAT_INTERVAL, READ_TIMEOUT};
use super::{BACKOFF, LEASE, status};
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

struct ConnectError {
    error: Error,
    is_transient: bool,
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
        self.end_reason.get().map(|reason| Error::plain(format!("pod {} {reason}", self.pod)))
    }

    /// Fetches the pod's status, records whether it has ended, and returns [`Self::end_reason`].
    pub async fn check_pod(&self) -> Option<Error> {
        let Ok(pod) = self.cluster.get(&self.pod).await else { return self.end_reason() };
        if let Some(reason) = status::end_reason(pod.as_ref()) {
            self.end_reason.set(reason).ok();
        }
        if pod.is_none_or(|pod| status::has_ended(&pod)) {
            self.gone.cancel();
        }
        self.end_reason()
    }

    /// Makes the first connection. The pod already runs, so only transient errors are retried.
    pub async fn start(&self) -> Result<ExecSocket> {
        let deadline = Instant::now() + LEASE;
        let attempt = || {
            self.connect().or_else(|failure| async {
                let ended = self.check_pod().await;
                Err(ended.map_or(failure, |error| ConnectError { error, is_transient: false }))
            })
        };
        let may_retry = |failure: &ConnectError| failure.is_transient && Instant::now() < deadline;
        attempt.retry(BACKOFF).when(may_retry).await.map_err(|failure| failure.error)
    }

    /// Renews the lease until the pod ends. On close, makes `init.sh` exit, which kills everything.
    pub async fn keep_alive(self: Arc<Self>, mut socket: ExecSocket) {
        let mut renewed_at = Instant::now();
        while self.gone.run_until_cancelled(renew(&socket, &mut renewed_at)).await.is_some() {
            let reconnected = self.gone.run_until_cancelled(self.reconnect(renewed_at)).await;
            let Some(next) = reconnected.flatten() else { return };
            (socket, renewed_at) = (next, Instant::now());
        }
        socket.finish(QUIT).await;
    }

    async fn reconnect(&self, renewed_at: Instant) -> Option<ExecSocket> {
        let mut last_error = "the cluster does not answer".to_owned();
        let attempts = (|| async { tokio::join!(self.connect(), self.check_pod()).0 })
            .retry(BACKOFF)
            .notify(|failure, _| last_error.clone_from(&failure.error.message));
        // By this deadline the lease has expired, even if the last renewal's reply was lost.
        let deadline = renewed_at + LEASE + HEARTBEAT_INTERVAL;
        if let Ok(Ok(socket)) = timeout_at(deadline.into(), attempts).await {
            return Some(socket);
        }
        self.end_reason.set(format!("{} ({last_error})", status::lease_expired())).ok();
        self.gone.cancel();
        None
    }

    /// Runs `heartbeat.sh`, and waits for it to confirm the first renewal.
    async fn connect(&self) -> Result<ExecSocket, ConnectError> {
        let socket = ExecSocket::to_shell(&self.cluster, &self.pod).await.map_err(|error| {
            // A 500 is transient here: a new node's kubelet may not be reachable yet.
            let is_transient = error.is_transient() || error.code == Some(500);
            ConnectError { error: error.into(), is_transient }
        })?;
        let script = format!("set -- {}\n{}", quote(WORKSPACE), include_str!("heartbeat.sh"));
        socket.send_script(&script).await;
        socket.send(RENEW).await;
        let mut stderr = String::new();
        let (message, is_transient) = loop {
            match socket.next(READ_TIMEOUT).await {
                Frame::Data(OutputStream::Stdout, _) => return Ok(socket),
                Frame::Data(..) if stderr.len() >= 4096 => {}
                Frame::Data(_, bytes) => stderr += &String::from_utf8_lossy(&bytes),
                Frame::End(None) => break ("the connection dropped".into(), true),
                Frame::End(Some(failure)) => {
                    let why = if stderr.is_empty() { &failure.message } else { stderr.trim() };
                    // With no stderr the container may be dying, and its status will say why.
                    break (format!("pod {} is unusable: {why}", self.pod), stderr.is_empty());
                }
            }
        };
        Err(ConnectError { error: Error::plain(message), is_transient })
    }
}

/// Renews the lease over `socket`, until that connection is lost.
async fn renew(socket: &ExecSocket, renewed_at: &mut Instant) {
    let send = async {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            socket.send(RENEW).await;
        }
    };
    // Only the pod's own replies count: the server's pings don't prove that the node is up.
    let receive = async {
        while let Ok(Frame::Data(..)) = timeout(READ_TIMEOUT, socket.next(READ_TIMEOUT)).await {
            *renewed_at = Instant::now();
        }
    };
    tokio::select! {
        () = send => {}
        () = receive => {}
    }
}
