//! A command whose stdin stays open, on one connection to the pod.
//!
//! Nothing is spooled, so a slow reader slows the command down, and a lost connection kills it.
//! Pings queue behind unread input, so a command that neither reads nor writes for a whole lease
//! while its stdin is full also counts as lost.

use super::PodExecutor;
use super::job::{JobInput, PodProgram};
use super::marker::{CommandEnd, MarkedOutput, new_marker};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::process::{Stdin, Terminal};
use crate::sandbox::kubernetes::LEASE;
use crate::sandbox::kubernetes::api::socket::{ExecSocket, Frame, HEARTBEAT_INTERVAL};
use crate::sandbox::sink::{OutputSink, OutputStream};
use crate::sandbox::{RESUME_SCRIPT, terminal};

pub enum AttachedInput<'a> {
    Stream(Stdin),
    Terminal(&'a Terminal),
}

impl PodExecutor {
    /// Runs `program` under `attached.sh`, and returns its exit code.
    pub async fn attach(
        &self,
        program: PodProgram,
        input: AttachedInput<'_>,
        sink: &mut impl OutputSink,
        cancel: &Cancel,
    ) -> Result<i32> {
        let tty = match input {
            AttachedInput::Terminal(terminal) if terminal.stdin_is_tty() => Some(terminal),
            _ => None,
        };
        let (size, marker) = (tty.map(Terminal::size), new_marker());
        let dimensions = size.map(|size| format!("{} {}", size.rows, size.columns));
        let args =
            format!("{} {marker} {}", quote(&program.script), dimensions.unwrap_or_default());
        let script = format!("set -- {args}\n{}", include_str!("attached.sh"));
        // A terminal would echo the variables, so the script goes first, to a file in memory.
        let file = format!("/dev/shm/.sandcastle-{marker}");
        let remove_file = format!("rm -f {file}");
        self.upload(&format!("umask 077; cat >{file}"), JobInput::bytes(script.into()), cancel)
            .await?;

        let work = async {
            let (cluster, pod) = (&self.heartbeat.cluster, &self.heartbeat.pod);
            let socket =
                ExecSocket::new(cluster.exec(pod, &["sh", &file], tty.is_some()).await?).await;
            tty.map(Terminal::make_raw).transpose()?;
            let resume = format!("set -- {}\n{RESUME_SCRIPT}", program.tree.mark());
            let feed = async {
                let (send, resize) = (|stdin| socket.send_all(stdin), |size| socket.resize(size));
                match input {
                    AttachedInput::Stream(stdin) => send(stdin).await,
                    AttachedInput::Terminal(terminal) => {
                        terminal::relay(terminal, size, send, resize, || self.run_helper(&resume))
                            .await;
                    }
                }
            };
            let ping = async {
                loop {
                    tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                    socket.ping().await;
                }
            };
            let acknowledge = tty.is_none().then_some(&*remove_file);
            let end = tokio::select! {
                end = self.copy_output(&socket, &marker, acknowledge, sink) => end?,
                _ = async { tokio::join!(feed, ping) } => None,
            };
            if let Some(end) = end {
                return self.exit_code(end).await;
            }
            let lost = || Error::plain(format!("the connection to pod {pod} was lost"));
            Err(self.heartbeat.check_pod().await.unwrap_or_else(lost))
        };
        self.supervise(Box::pin(work), &program.tree, &remove_file, cancel).await
    }

    /// Copies output up to stdout's marker. Returns `None` if the connection ends first: its status
    /// is not trusted, since a program may exit with 0 when its connection drops.
    ///
    /// Searching for a marker holds back bytes that may start one, which could stall a binary
    /// protocol. So without a TTY, stderr's marker comes first, and stdout is neither marked nor
    /// searched until the script `acknowledge` has run.
    async fn copy_output(
        &self,
        socket: &ExecSocket,
        marker: &str,
        mut acknowledge: Option<&str>,
        sink: &mut impl OutputSink,
    ) -> Result<Option<CommandEnd>> {
        let (mut stdout, mut stderr) = (MarkedOutput::new(marker), MarkedOutput::new(marker));
        while stdout.end.is_none()
            && let Frame::Data(stream, bytes) = socket.next(LEASE).await
        {
            let output = match stream {
                OutputStream::Stdout if acknowledge.is_some() => bytes,
                OutputStream::Stdout => stdout.feed(&bytes),
                OutputStream::Stderr => stderr.feed(&bytes),
            };
            sink.take(stream, output).await?;
            if let Some(script) = acknowledge.take_if(|_| stderr.end.is_some()) {
                self.run_helper(script).await?.checked()?;
            }
        }
        Ok(stdout.end)
    }
}
