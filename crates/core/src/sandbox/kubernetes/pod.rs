//! A running pod, as a [`Sandbox`]: running commands in it, and killing them.
//!
//! Most run as a [`PodJob`], which survives a dropped connection. A command whose stdin stays open
//! is attached to one connection instead.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use backon::Retryable;
use bytes::Bytes;

use super::api::socket::{ExecSocket, Frame, HEARTBEAT_INTERVAL};
use super::heartbeat::Heartbeat;
use super::job::{JobInput, PodJob, PodProgram};
use super::marker::{CommandEnd, MarkedOutput, new_marker};
use super::{BACKOFF, LEASE, status};
use crate::cancel::{self, Cancel, blocking, unless_cancelled};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::process::shell::quote;
use crate::process::{Capture, CleanupGuard, Env, Host, Output, ProcessTree, Stdin, Terminal};
use crate::sandbox::copy::{Download, open_upload};
use crate::sandbox::sink::{OutputSink, OutputStream};
use crate::sandbox::terminal::relay;
use crate::sandbox::{
    Exec, InteractiveExec, KILL_SCRIPT, RESUME_SCRIPT, Sandbox, SandboxInfo, closed_error, mounts,
    remove,
};
use crate::state::atomic;

/// How long the kubelet may take to report why a pod has ended.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

const KILLED: i32 = 128 + 9;

/// Prints the kernel's count of out-of-memory kills, under cgroups v2 or v1.
const COUNT_OOM_KILLS: &str =
    "cd /sys/fs/cgroup; grep -h '^oom_kill ' memory.events memory/memory.oom_control";

enum AttachedInput<'a> {
    Stream(Stdin),
    Terminal(&'a Terminal),
}

pub struct Pod {
    pub heartbeat: Arc<Heartbeat>,
    pub removal: CleanupGuard,
    pub host: Arc<Host>,
    pub info: SandboxInfo,
    pub env: Env,
    pub tail_chars: usize,
    /// Which spool folder new jobs use.
    pub spool: AtomicUsize,
    /// How many out-of-memory kills have been reported so far.
    pub oom_kills: AtomicU64,
}

impl Pod {
    fn program(&self, argv: &[impl AsRef<str>], cwd: Option<String>, env: Env) -> PodProgram {
        let cwd = mounts::join(&self.info.workspace, &cwd.unwrap_or_default());
        PodProgram::new(argv, &cwd, &self.env.clone().into_iter().chain(env).collect())
    }

    /// Runs `program` as a job, and returns its exit code. Cancellation or an error kills it.
    async fn run(
        &self,
        program: PodProgram,
        input: JobInput,
        sink: &mut impl OutputSink,
        cancel: &Cancel,
    ) -> Result<i32> {
        cancel::check(cancel)?;
        let mut job = PodJob::new(&self.spool, &program, input);
        let prevent_start = job.cancel_script();
        let work = async { self.exit_code(job.follow(&self.heartbeat, sink).await?).await };
        self.supervise(Box::pin(work), &program.tree, &prevent_start, cancel).await
    }

    /// Runs an internal command on `input`, and fails unless it exits with 0.
    async fn upload(&self, command: &str, input: JobInput, cancel: &Cancel) -> Result<()> {
        let mut capture = Capture::default();
        let code = self.run(PodProgram::helper(command), input, &mut capture, cancel).await?;
        capture.finish(code).await.checked().map(drop)
    }

    /// Awaits `work`. If it fails or is cancelled, runs `prevent_start` and kills `tree`.
    async fn supervise(
        &self,
        work: impl Future<Output = Result<i32>>,
        tree: &ProcessTree,
        prevent_start: &str,
        cancel: &Cancel,
    ) -> Result<i32> {
        let gone = &self.heartbeat.gone;
        let error = match unless_cancelled(cancel, gone.run_until_cancelled(work)).await {
            Ok(Some(Ok(code))) => return Ok(code),
            Ok(None) => self.heartbeat.end_reason().unwrap_or_else(closed_error),
            Ok(Some(Err(error))) | Err(error) => error,
        };
        let (mark, rlimit) = (tree.mark(), tree.rlimit(&Env::new()));
        let script = format!("{prevent_start}\nset -- {mark} {rlimit}\n{KILL_SCRIPT}");
        // The kill waits out an outage, since the pod has the only copy of the work. Only if the
        // command can't be killed is the pod deleted.
        let killed = gone.run_until_cancelled(self.run_helper(&script)).await;
        if killed.is_some_and(|killed| killed.and_then(Output::checked).is_err()) {
            self.removal.run().await;
        }
        Err(error)
    }

    /// The command's exit code, or an error if the cluster or the kernel killed it.
    async fn exit_code(&self, end: CommandEnd) -> Result<i32> {
        if matches!(end, CommandEnd::Exit(KILLED) | CommandEnd::Lost) {
            let stdout = self.run_helper(COUNT_OOM_KILLS).await?.stdout;
            let kills = stdout.lines().find_map(|it| it.strip_prefix("oom_kill ")?.parse().ok());
            if kills.is_some_and(|kills| self.oom_kills.swap(kills, Ordering::Relaxed) < kills) {
                let pod = &self.heartbeat.pod;
                return Err(Error::plain(format!("pod {pod} {}", status::OUT_OF_MEMORY)));
            }
        }
        if let CommandEnd::Exit(code) = end {
            return Ok(code);
        }
        let find_reason = || async { self.heartbeat.check_pod().await.ok_or(()) };
        let reason = tokio::time::timeout(STATUS_TIMEOUT, find_reason.retry(BACKOFF)).await;
        let lost = "the command's exit code was lost: something in the pod killed its parent";
        Err(if let Ok(Ok(reason)) = reason { reason } else { Error::plain(lost) })
    }

    /// Runs a short, idempotent internal command. A full spool folder makes it run twice.
    async fn run_helper(&self, command: &str) -> Result<Output> {
        let attempt = async || {
            let (program, input) = (PodProgram::helper(command), JobInput::bytes(Bytes::new()));
            let mut job = PodJob::new(&self.spool, &program, input);
            let mut capture = Capture::default();
            let end = job.follow(&self.heartbeat, &mut capture).await?;
            Ok(capture.finish(if let CommandEnd::Exit(code) = end { code } else { KILLED }).await)
        };
        let spool = self.spool.load(Ordering::Relaxed);
        match attempt().await {
            Err(_) if self.spool.load(Ordering::Relaxed) != spool => attempt().await,
            output => output,
        }
    }

    /// Runs `program` under `attached.sh`, and returns its exit code. Nothing is spooled, so a slow
    /// reader slows it down, and a lost connection kills it. Pings queue behind unread input, so it
    /// also counts as lost if it neither reads nor writes for a lease while its stdin is full.
    async fn attach(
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
        let dimensions = size.map_or(String::new(), |it| format!("{} {}", it.rows, it.columns));
        let args = format!("{} {marker} {dimensions}", quote(&program.script));
        let script = format!("set -- {args}\n{}", include_str!("attached.sh"));
        // A terminal would echo the variables, so the script goes first, to a file in memory.
        let file = format!("/dev/shm/.sandcastle-{marker}");
        let (write, remove) = (format!("umask 077; cat >{file}"), format!("rm -f {file}"));
        self.upload(&write, JobInput::bytes(script.into()), cancel).await?;

        let work = async {
            let (cluster, pod) = (&self.heartbeat.cluster, &self.heartbeat.pod);
            let socket = ExecSocket::open(cluster, pod, &["sh", &file], tty.is_some()).await?;
            tty.map(Terminal::make_raw).transpose()?;
            let resume = format!("set -- {}\n{RESUME_SCRIPT}", program.tree.mark());
            let feed = async {
                let (send, resize) = (|stdin| socket.send_all(stdin), |size| socket.resize(size));
                let resume = || self.run_helper(&resume);
                match input {
                    AttachedInput::Stream(stdin) => send(stdin).await,
                    AttachedInput::Terminal(user) => relay(user, size, send, resize, resume).await,
                }
            };
            let ping = async {
                loop {
                    tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                    socket.ping().await;
                }
            };
            let acknowledge = tty.is_none().then_some(&*remove);
            let end = tokio::select! {
                end = self.copy_output(&socket, &marker, acknowledge, sink) => end?,
                _ = async { tokio::join!(feed, ping) } => None,
            };
            let lost = || Error::plain(format!("the connection to pod {pod} was lost"));
            match end {
                Some(end) => self.exit_code(end).await,
                None => Err(self.heartbeat.check_pod().await.unwrap_or_else(lost)),
            }
        };
        self.supervise(Box::pin(work), &program.tree, &remove, cancel).await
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

    /// Streams a file or a folder in. A folder is merged into any that is already at `to`.
    async fn copy_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let (from, staging) = (from.to_owned(), self.host.private_temp_dir()?);
        let archive = staging.path().join("folder.tar");
        let (file, write) =
            blocking(move || open_upload(&from, &archive).at("read", &from)).await?;
        self.upload(&format!("to={}; {write}", quote(to)), JobInput::file(file)?, cancel).await
    }

    async fn copy_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let folder = to.parent().unwrap_or(to);
        fs::create_dir_all(folder).at("create", folder)?;
        let mut download = Download::beside(to)?;
        let cat = PodProgram::helper(&format!("cat {}", quote(from)));
        let code = self.run(cat, JobInput::bytes(Bytes::new()), &mut download, cancel).await?;
        atomic::persist(download.finish(code).await?, to).at("write", to)
    }
}

#[async_trait]
impl Sandbox for Pod {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn cut_network(&self, cancel: &Cancel) -> Result<()> {
        super::network_policy::cut_network(self, &self.heartbeat, cancel).await
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        if exec.sudo {
            return Err(Error::plain(
                "the kubernetes sandbox has no root, so it can't honour `sudo: true`: a pod's \
                 commands all run as one user. Do that step in the image, or drop `sudo`.",
            ));
        }
        if exec.command.contains('\0') {
            return Err(Error::plain("a command can't hold a NUL character"));
        }
        let program = self.program(&["/bin/sh", "-c", &exec.command], exec.cwd, exec.env);
        let mut capture = Capture::new(exec.stdout, self.tail_chars);
        let code = match exec.stdin {
            Stdin::Stream(_) if !self.info.streams_stdin => {
                return Err(Error::plain("kubernetes() needs Kubernetes 1.30 to keep stdin open"));
            }
            stream @ Stdin::Stream(_) => {
                self.attach(program, AttachedInput::Stream(stream), &mut capture, cancel).await?
            }
            mut fixed => {
                let input = JobInput::bytes(fixed.next().await.unwrap_or_default());
                self.run(program, input, &mut capture, cancel).await?
            }
        };
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let (program, mut terminal) = (self.program(&exec.argv, exec.cwd, exec.env), exec.terminal);
        self.attach(program, AttachedInput::Terminal(terminal), &mut terminal, cancel).await
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let copied = self.copy_in(from, &mounts::join(&self.info.workspace, to), cancel).await;
        copied.map_err(|error| error.context(ErrorKind::Plain, format!("Cannot copy to {to}")))
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let copied = self.copy_out(&mounts::join(&self.info.workspace, from), to, cancel).await;
        copied.map_err(|error| error.context(ErrorKind::Plain, format!("Cannot copy out {from}")))
    }

    async fn close(&self) -> Result<()> {
        remove(&self.removal).await
    }
}
