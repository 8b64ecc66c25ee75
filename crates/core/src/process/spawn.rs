//! Starting programs on the host.
//!
//! Children are awaited on threads, not through `tokio::process`: where that needs SIGCHLD, its
//! handler and Node's replace each other.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use super::sys::{self, Process};
use super::{Capture, Env, Output, PipeReader, ProcessTree, Stdin, Terminal, TunnelStream};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::{Error, Result};

/// How long output is awaited after a command exits, when a background child holds its pipes.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A pipe's usual capacity, so that one read empties it.
const READ_BYTES: usize = 64 * 1024;
const CHUNK_BYTES: usize = 32 * 1024;

/// How a child is detached from the user's terminal.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Detach {
    /// The child can prompt for a passphrase, and Ctrl-C reaches it.
    No,
    /// A new process group, which Ctrl-C does not reach. Quicker to start than a session.
    Group,
    /// A new session with no terminal, so a prompt fails rather than hangs.
    #[default]
    Session,
}

#[derive(Default)]
pub struct Spawn {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    /// The whole environment: nothing is inherited.
    pub env: Env,
    pub stdin: Stdin,
    pub detach: Detach,
    /// Whether a pseudo-terminal is made its controlling terminal. If not, a descendant can take it.
    #[cfg_attr(windows, allow(dead_code))]
    pub controlling_terminal: bool,
    /// The tree that it starts, if the caller must be able to kill that later.
    pub tree: Option<ProcessTree>,
}

impl Spawn {
    pub fn new(program: impl Into<PathBuf>, cwd: impl Into<PathBuf>, env: Env) -> Self {
        let (program, cwd) = (program.into(), cwd.into());
        Self { program, cwd, env, controlling_terminal: true, ..Self::default() }
    }

    /// `script` for the host's shell.
    pub fn shell(script: &str, cwd: impl Into<PathBuf>, env: Env) -> Self {
        sys::shell(script, cwd.into(), env)
    }

    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Runs a helper program, which must succeed. Returns its stdout, or `None` if it timed out.
    pub async fn run_helper(self, timeout: Timeout) -> Result<Option<String>> {
        // The task outlives this future, so that dropping the future still kills the program.
        let cancel = Cancel::new();
        let _cancel_on_drop = cancel.clone().drop_guard();
        let run = |cancel| async move { self.run(Capture::default(), &cancel).await };
        let output = tokio::spawn(async move { timeout.run(&cancel, run).await }).await??;
        output.map(Output::checked).transpose()
    }

    /// Runs to the end. On cancellation or an error, the program and its descendants are killed.
    pub async fn run(self, mut capture: Capture, cancel: &Cancel) -> Result<Output> {
        let code = self.run_into(&mut capture, cancel).await?;
        cancel::unless_cancelled(cancel, capture.finish(code)).await
    }

    /// Like [`Self::run`], but leaves the output in `capture`. Returns the exit code.
    pub async fn run_into(mut self, capture: &mut Capture, cancel: &Cancel) -> Result<i32> {
        cancel::check(cancel)?;
        let tree = self.mark();
        let stdin = if self.stdin.is_closed() { Stdio::null() } else { Stdio::piped() };
        let streams = [stdin, Stdio::piped(), Stdio::piped()];
        let (mut child, process) = self.start(Some(&tree), streams)?;
        let running = RunningProcess::new(tree, process);
        let feed = async {
            if let Some(pipe) = child.stdin.take() {
                self.stdin.copy_to(sys::writer(pipe)?).await;
            }
            std::future::pending().await
        };
        let work = async {
            let out = Pipe::new(sys::reader(take(&mut child.stdout)?)?);
            let err = Pipe::new(sys::reader(take(&mut child.stderr)?)?);
            tokio::select! {
                code = collect(out, err, &running, capture) => code,
                failed = feed => failed,
            }
        };
        // Boxed, since nearly every other future holds this one.
        running.supervise(Box::pin(work), cancel).await
    }

    /// Runs on the user's own streams: through a pseudo-terminal if they are a terminal. The
    /// caller [restores](Terminal::restoring) it.
    pub async fn run_on_terminal(mut self, terminal: &Terminal, cancel: &Cancel) -> Result<i32> {
        cancel::check(cancel)?;
        if terminal.stdin_is_tty() && terminal.streams.stdout_is_tty() {
            return sys::run_on_pty(self, terminal, cancel).await;
        }
        let tree = self.mark();
        let (streams, _lent) = terminal.streams.inherit()?;
        self.detach = sys::detach_on_inherited_streams(self.detach);
        let (_, process) = self.start(Some(&tree), streams)?;
        let running = RunningProcess::new(tree, process);
        running.supervise(running.exit(), cancel).await
    }

    /// Like [`Self::run_on_terminal`], but always through a pseudo-terminal or pipes of its own.
    /// For an untrusted program, which could type into the user's shell through their terminal
    /// (`TIOCSTI`), or reopen the file behind a redirected stream.
    pub async fn run_relayed(mut self, terminal: &Terminal, cancel: &Cancel) -> Result<i32> {
        cancel::check(cancel)?;
        if terminal.stdin_is_tty() {
            let exited = sys::run_on_pty(self, terminal, cancel).await;
            // The program may have injected the unread input, so the script must not get it.
            terminal.take_unread();
            return exited;
        }
        let tree = self.mark();
        let (mut child, process) = self.start(Some(&tree), [(); 3].map(|()| Stdio::piped()))?;
        let running = RunningProcess::new(tree.clone(), process);
        let relay = async {
            let mut stdin = sys::writer(take(&mut child.stdin)?)?;
            let feed = async move {
                while let Ok(bytes) = terminal.read(CHUNK_BYTES).await
                    && !bytes.is_empty()
                    && stdin.write_all(&bytes).await.is_ok()
                {}
                drop(stdin);
                std::future::pending().await
            };
            let exit = async {
                let code = tokio::select! { code = running.exit() => code, never = feed => never };
                // Background processes would keep the pipes open.
                tree.kill(None).await;
                code
            };
            let (stdout, stderr) = (take(&mut child.stdout)?, take(&mut child.stderr)?);
            let out = copy(sys::reader(stdout)?, |bytes| terminal.write(bytes));
            let err = copy(sys::reader(stderr)?, |bytes| terminal.write_error(bytes));
            tokio::try_join!(exit, out, err).map(|(code, ..)| code)
        };
        running.supervise(relay, cancel).await
    }

    /// Starts a program whose stdin and stdout carry a connection. It exits when that closes.
    pub fn tunnel(self) -> Result<Tunnel> {
        let (stream, mut child) = sys::tunnel(|stdin, stdout| {
            let (child, process) = self.start(None, [stdin, stdout, Stdio::piped()])?;
            drop(reap(process));
            Ok(child)
        })?;
        Ok(Tunnel { stream, stderr: sys::reader(take(&mut child.stderr)?)? })
    }

    pub(super) fn mark(&mut self) -> ProcessTree {
        let tree = self.tree.take().unwrap_or_else(ProcessTree::unique);
        tree.add_to(&mut self.env);
        tree
    }

    pub(super) fn start(
        &self,
        tree: Option<&ProcessTree>,
        streams: [Stdio; 3],
    ) -> Result<(Child, Process)> {
        sys::start(self, tree, streams).map_err(|error| self.cannot_start(&error))
    }

    pub(super) fn cannot_start(&self, error: &dyn std::fmt::Display) -> Error {
        let (program, cwd) = (self.program.display(), self.cwd.display());
        if self.args.iter().any(|arg| arg.len() >= sys::MAX_ARG_BYTES) {
            Error::plain(format!(
                "cannot start {program}: an argument is over {} KiB, which is more than the system takes. \
                 If it is a prompt, put it in a file and ask the agent to read that.",
                sys::MAX_ARG_BYTES >> 10
            ))
        } else if self.cwd.is_dir() {
            Error::plain(format!("cannot start {program}: {error}"))
        } else {
            Error::plain(format!("the working directory {cwd} does not exist"))
        }
    }
}

pub struct Tunnel {
    pub stream: TunnelStream,
    pub stderr: PipeReader,
}

/// A started program.
pub(super) struct RunningProcess {
    tree: ProcessTree,
    process: Process,
    exit: Shared<BoxFuture<'static, Option<i32>>>,
}

impl RunningProcess {
    pub fn new(tree: ProcessTree, process: Process) -> Self {
        let exit = reap(process.clone()).map(Result::ok).boxed().shared();
        Self { tree, process, exit }
    }

    pub async fn exit(&self) -> Result<i32> {
        self.exit.clone().await.ok_or_else(|| Error::plain("the process's exit status was lost"))
    }

    /// Awaits `work`. If it fails or is cancelled, kills the tree before returning.
    pub async fn supervise<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        cancel: &Cancel,
    ) -> Result<T> {
        // `work` keeps the pipes open during the kill, so that the program can write as it exits.
        let mut work = std::pin::pin!(work);
        let result = cancel::unless_cancelled(cancel, &mut work).await.flatten();
        if result.is_err() {
            let alive = self.exit.clone().now_or_never().is_none();
            self.tree.kill(alive.then_some(self.process.id())).await;
        }
        result
    }
}

/// Reaps `process` on a thread, even if the receiver is dropped.
pub(super) fn reap(process: Process) -> oneshot::Receiver<i32> {
    let (sender, receiver) = oneshot::channel();
    let wait = move || sender.send(process.wait()?).ok();
    // Without a thread the sender is dropped, which the receiver reports.
    std::thread::Builder::new().name("sandcastle-wait".into()).spawn(wait).ok();
    receiver
}

async fn collect(
    mut out: Pipe,
    mut err: Pipe,
    running: &RunningProcess,
    capture: &mut Capture,
) -> Result<i32> {
    let mut drained = std::pin::pin!(async {
        running.exit().await.ok();
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    });
    while out.reader.is_some() || err.reader.is_some() {
        tokio::select! {
            bytes = out.read(), if out.reader.is_some() => capture.stdout(bytes?).await?,
            bytes = err.read(), if err.reader.is_some() => capture.stderr(bytes?)?,
            () = &mut drained => {
                capture.stdout(out.abandon()).await?;
                capture.stderr(err.abandon())?;
            }
        }
    }
    running.exit().await
}

fn take<T>(pipe: &mut Option<T>) -> Result<T> {
    pipe.take().ok_or_else(|| Error::plain("the program has no pipes"))
}

struct Pipe {
    /// `None` once it has ended.
    reader: Option<PipeReader>,
    buffer: Vec<u8>,
}

impl Pipe {
    fn new(reader: PipeReader) -> Self {
        Self { reader: Some(reader), buffer: Vec::with_capacity(READ_BYTES) }
    }

    async fn read(&mut self) -> io::Result<&[u8]> {
        self.buffer.clear();
        if let Some(reader) = &mut self.reader
            && reader.read_buf(&mut self.buffer).await? == 0
        {
            self.reader = None;
        }
        Ok(&self.buffer)
    }

    /// Returns the bytes that are ready. Later output is discarded, not refused: its writer may be a
    /// server that should live on.
    fn abandon(&mut self) -> &[u8] {
        self.buffer.clear();
        if let Some(mut reader) = self.reader.take() {
            tokio::task::unconstrained(reader.read_buf(&mut self.buffer)).now_or_never();
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut tokio::io::sink()).await });
        }
        &self.buffer
    }
}

async fn copy<F>(mut pipe: PipeReader, write: impl Fn(Bytes) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut buffer = vec![0; CHUNK_BYTES];
    while let count @ 1.. = pipe.read(&mut buffer).await? {
        write(Bytes::copy_from_slice(&buffer[..count])).await?;
    }
    Ok(())
}
