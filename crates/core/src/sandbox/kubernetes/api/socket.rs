//! One `exec` connection to a pod: a WebSocket whose messages each start with a channel number.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kube::core::Status;
use serde_json::json;
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::{Cluster, ClusterResult};
use crate::process::{Stdin, TerminalSize};
use crate::sandbox::sink::OutputStream;

/// How often each connection sends a sign of life.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// A connection that receives nothing for this long is replaced.
pub const READ_TIMEOUT: Duration = Duration::from_secs(15);

pub const CHUNK_BYTES: usize = 32 * 1024;

/// Runs a script that arrives as one line of stdin. The API server logs each command's URL, so
/// scripts and variables are kept out of it.
const BOOTSTRAP: &str = r#"IFS= read -r script && eval "$(printf %b "$script")""#;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub enum Frame {
    Data(OutputStream, Bytes),
    /// The last frame. Success is left out, since the server also reports it on losing the node.
    End(Option<ExecFailure>),
}

pub struct ExecFailure {
    /// `None` if the command could not be started.
    pub code: Option<i32>,
    pub message: String,
}

/// Sending never fails: a broken connection shows up in [`Self::next`].
pub struct ExecSocket {
    writer: Mutex<SplitSink<Socket, Message>>,
    reader: Mutex<SplitStream<Socket>>,
    /// True from Kubernetes 1.30.
    pub can_close_stdin: bool,
}

impl ExecSocket {
    pub async fn open(api: &Cluster, pod: &str, argv: &[&str], tty: bool) -> ClusterResult<Self> {
        let connection = api.exec(pod, argv, tty).await?;
        let can_close_stdin = connection.supports_stream_close();
        // The default read buffer would be most of an idle pod's memory cost.
        let config = WebSocketConfig::default().read_buffer_size(8 * 1024);
        let unread = connection.into_stream().into_inner();
        let (writer, reader) =
            Socket::from_raw_socket(unread, Role::Client, Some(config)).await.split();
        Ok(Self { writer: Mutex::new(writer), reader: Mutex::new(reader), can_close_stdin })
    }

    /// Opens a shell that waits for [`Self::send_script`].
    pub async fn to_shell(cluster: &Cluster, pod: &str) -> ClusterResult<Self> {
        Self::open(cluster, pod, &["sh", "-c", BOOTSTRAP], false).await
    }

    pub async fn send_script(&self, script: &str) {
        self.send(as_line(script).as_bytes()).await;
    }

    pub async fn send(&self, bytes: &[u8]) {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            self.write(STDIN, chunk).await;
        }
    }

    /// The server replies once it has read everything sent so far.
    pub async fn ping(&self) {
        self.writer.lock().await.send(Message::Ping(Bytes::new())).await.ok();
    }

    pub async fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = json!({ "Width": columns, "Height": rows });
        self.write(RESIZE, size.to_string().as_bytes()).await;
    }

    /// Sends all of `stdin`, and then closes it if the cluster can.
    pub async fn send_all(&self, mut stdin: Stdin) {
        while let Some(bytes) = stdin.next().await {
            self.send(&bytes).await;
        }
        if self.can_close_stdin {
            self.write(CLOSE, &[STDIN]).await;
        }
    }

    async fn write(&self, channel: u8, bytes: &[u8]) {
        let message = Message::binary([&[channel], bytes].concat());
        self.writer.lock().await.send(message).await.ok();
    }

    /// The next frame. A connection that breaks, or receives nothing for `silence`, has ended.
    pub async fn next(&self, silence: Duration) -> Frame {
        let mut reader = self.reader.lock().await;
        while let Ok(Some(Ok(message))) = tokio::time::timeout(silence, reader.next()).await {
            let Message::Binary(bytes) = message else { continue };
            match &bytes[..] {
                [STDOUT, _, ..] => return Frame::Data(OutputStream::Stdout, bytes.slice(1..)),
                [STDERR, _, ..] => return Frame::Data(OutputStream::Stderr, bytes.slice(1..)),
                [STATUS, status @ ..] if !status.is_empty() => return Frame::End(failure(status)),
                _ => {}
            }
        }
        Frame::End(None)
    }

    /// Sends a final line, and gives the script a moment to act on it and exit.
    pub async fn finish(&self, line: &str) {
        let exit = async {
            self.send(format!("{line}\n").as_bytes()).await;
            while let Frame::Data(..) = self.next(HEARTBEAT_INTERVAL).await {}
        };
        tokio::time::timeout(HEARTBEAT_INTERVAL, exit).await.ok();
    }
}

fn failure(status: &[u8]) -> Option<ExecFailure> {
    let status = serde_json::from_slice::<Status>(status).ok().filter(Status::is_failure)?;
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let code = causes.find(|cause| cause.reason == "ExitCode").and_then(|c| c.message.parse().ok());
    Some(ExecFailure { code, message: status.message })
}

fn as_line(script: &str) -> String {
    format!("{}\n", script.replace('\\', r"\\").replace('\n', r"\n"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::process::shell::quote;
    use crate::testing::{seeded, sh};

    proptest! {
        #![proptest_config(seeded(32))]

        #[test]
        fn a_script_survives_being_one_line(text in r#"[cn0 '"$%\\\n\té]{0,16}"#) {
            let line = as_line(&format!("printf '[%s]' {}", quote(&text)));
            let printed = sh(&format!("printf %s {} | sh -c {}", quote(&line), quote(BOOTSTRAP)));
            prop_assert_eq!(printed, format!("[{text}]"));
        }
    }
}
