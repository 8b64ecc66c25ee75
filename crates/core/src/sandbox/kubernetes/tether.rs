//! The connection that keeps a pod alive, and notices when it is not.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::cluster::Cluster;
use super::link::{BEAT, Frame, Link, SILENCE};
use super::{LEASE, Pauses, status};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::sandbox::sink::Stream;
use crate::sandbox::{WORKSPACE, closed};

/// The keeper's signals.
const RENEW: &[u8] = b"USR1\n";
const QUIT: &str = "USR2";

pub struct Tether {
    pub cluster: Arc<Cluster>,
    pub pod: String,
    pub closed: Cancel,
    /// Cancelled once no command can run any more, closing included.
    pub gone: Cancel,
    /// What became of the pod. The first word counts: a deleted pod no longer says why it went.
    fate: OnceLock<String>,
}

impl Tether {
    pub fn new(cluster: Arc<Cluster>, pod: String) -> Self {
        let closed = Cancel::new();
        Self { cluster, pod, gone: closed.child_token(), closed, fate: OnceLock::new() }
    }

    /// Why commands fail, if the pod has gone or is going.
    pub fn fate(&self) -> Option<Error> {
        if self.closed.is_cancelled() {
            return Some(closed());
        }
        self.fate.get().map(|fate| Error::plain(format!("pod {} {fate}", self.pod)))
    }

    /// Asks the cluster how the pod is doing.
    pub async fn look(&self) {
        let Ok(pod) = self.cluster.get(&self.pod).await else { return };
        if let Some(fate) = status::fate(pod.as_ref()) {
            self.fate.set(fate).ok();
        }
        if pod.is_none_or(|pod| status::has_ended(&pod)) {
            self.gone.cancel();
        }
    }

    /// The first connection. Once the pod runs, only a network's faults are worth another try.
    pub async fn tie(&self) -> Result<Link> {
        let (mut pauses, start) = (Pauses::default(), Instant::now());
        loop {
            let (error, is_passing) = match self.connect().await {
                Ok(link) => return Ok(link),
                Err(failed) => failed,
            };
            self.look().await;
            if let Some(fate) = self.fate() {
                return Err(fate);
            }
            if start.elapsed() > if is_passing { LEASE } else { Default::default() } {
                return Err(error);
            }
            pauses.wait().await;
        }
    }

    /// Renews the pod's lease until it is gone. If it is closed, ends all that runs in it.
    pub async fn hold(&self, mut link: Link) {
        let mut renewed_at = Instant::now();
        while self.gone.run_until_cancelled(renew(&link, &mut renewed_at)).await.is_some() {
            let Some(Some(next)) = self.gone.run_until_cancelled(self.retie(renewed_at)).await
            else {
                return;
            };
            (link, renewed_at) = (next, Instant::now());
        }
        link.finish(QUIT).await;
    }

    async fn retie(&self, renewed_at: Instant) -> Option<Link> {
        let mut pauses = Pauses::default();
        let mut trouble = Error::plain("the cluster does not answer");
        let attempts = async {
            loop {
                match tokio::join!(self.connect(), self.look()).0 {
                    Ok(link) => return link,
                    Err((error, _)) => trouble = error,
                }
                pauses.wait().await;
            }
        };
        // By then the keeper has ended the pod, even if the last renewal's answer was lost.
        let link = tokio::time::timeout_at((renewed_at + LEASE + BEAT).into(), attempts).await.ok();
        if link.is_none() {
            self.fate.set(format!("{} ({trouble})", status::abandoned())).ok();
            self.gone.cancel();
        }
        link
    }

    /// A failure comes with whether it may pass.
    async fn connect(&self) -> Result<Link, (Error, bool)> {
        let link = Link::to_shell(&self.cluster, &self.pod).await.map_err(|fault| {
            // A new node's kubelet may not be reachable yet.
            let is_passing = fault.is_passing() || fault.code == Some(500);
            (fault.into(), is_passing)
        })?;
        let script = format!("workspace={}\n{}", quote(WORKSPACE), include_str!("tether.sh"));
        link.send_script(&script).await;
        link.send(RENEW).await;
        let mut said = String::new();
        loop {
            match link.next(SILENCE).await {
                Frame::Data(Stream::Out, _) => return Ok(link),
                Frame::Data(Stream::Err, bytes) if said.len() < 4096 => {
                    said += &String::from_utf8_lossy(&bytes);
                }
                Frame::Data(..) => {}
                Frame::End(None) => return Err((Error::plain("the connection dropped"), true)),
                Frame::End(Some(failure)) => {
                    let why = if said.is_empty() { &failure.message } else { said.trim() };
                    let error = Error::plain(format!("pod {} is unusable: {why}", self.pod));
                    // Without a complaint, the container may be dying, and its status will say why.
                    return Err((error, said.is_empty()));
                }
            }
        }
    }
}

/// Returns when the connection is lost.
async fn renew(link: &Link, renewed_at: &mut Instant) {
    let ask = async {
        loop {
            tokio::time::sleep(BEAT).await;
            link.send(RENEW).await;
        }
    };
    // Only the pod's own answer counts: the server's pings say nothing of the way to the node.
    let listen = async {
        while let Ok(Frame::Data(..)) = tokio::time::timeout(SILENCE, link.next(SILENCE)).await {
            *renewed_at = Instant::now();
        }
    };
    tokio::select! {
        () = ask => {}
        () = listen => {}
    }
}
