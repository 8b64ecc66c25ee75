//! Starting programs on the host.
//!
//! Children are awaited on threads, not through `tokio::process`: where that needs SIGCHLD, its
//! handler and Node's replace each other.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::{Capture, Env, Output, Terminal, Tree, os, pty, table};
use crate::cancel::{self, Cancel};
use crate::error::{Error, Result};

/// How long output is awaited after a command exits, when a background child holds its pipes.
const DRAIN: Duration = Duration::from_secs(2);

/// A pipe's usual capacity, so that one read empties it.
const READ_BYTES: usize = 64 * 1024;

/// Linux's limit. Other systems have a larger one for all arguments together.
const MAX_ARG_BYTES: usize = 128 * 1024;

/// How far a child is kept from the user's terminal.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Apart {
    /// It can prompt for a passphrase, and Ctrl-C reaches it.
    No,
    /// Ctrl-C does not reach it. Quicker to start than a session.
    Group,
    /// It has no terminal at all, so a prompt fails rather than hangs.
    Session,
}

impl Apart {
    pub(super) fn apply(self, command: &mut Command) {
        match self {
            Self::No => {}
            Self::Group => drop(command.process_group(0)),
            // SAFETY: the hook makes one async-signal-safe system call, and allocates nothing.
            Self::Session => unsafe {
                command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
            },
        }
    }
}

pub struct Spawn {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    /// The whole environment: nothing is inherited.
    pub env: Env,
    pub stdin: Option<Bytes>,
    pub apart: Apart,
}

impl Spawn {
    pub fn new(program: impl Into<PathBuf>, cwd: impl Into<PathBuf>, env: Env) -> Self {
        let (program, cwd) = (program.into(), cwd.into());
        Self { program, args: Vec::new(), cwd, env, stdin: None, apart: Apart::Session }
    }

    pub fn shell(script: &str, cwd: impl Into<PathBuf>, env: Env) -> Self {
        Self::new(os::SHELL, cwd, env).args(["-c", script])
    }

    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Runs to the end. On cancellation or an error, the program and its descendants are killed.
    pub async fn run(mut self, mut capture: Capture, cancel: &Cancel) -> Result<Output> {
        cancel::check(cancel)?;
        let tree = self.mark();
        let stdin = if self.stdin.is_some() { Stdio::piped() } else { Stdio::null() };
        let mut child = self.start(Some(&tree), [stdin, Stdio::piped(), Stdio::piped()])?;
        let running = Running::new(tree, child.id());
        let feed = async {
            if let (Some(pipe), Some(bytes)) = (child.stdin.take(), &self.stdin) {
                // A program may exit without reading its input.
                pipe::Sender::from_owned_fd(pipe.into())?.write_all(bytes).await.ok();
            }
            std::future::pending().await
        };
        let pipes =
            (child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from));
        let work = async {
            let code = tokio::select! {
                code = collect(Pipe::new(pipes.0)?, Pipe::new(pipes.1)?, &running, &mut capture) => code,
                failed = feed => failed,
            }?;
            Ok(capture.finish(code).await)
        };
        running.supervise(work, cancel).await
    }

    /// Runs on the user's own streams: through a pseudo-terminal if they are a terminal. The
    /// caller [restores](Terminal::restoring) it.
    pub async fn run_on(mut self, terminal: &Terminal, cancel: &Cancel) -> Result<i32> {
        cancel::check(cancel)?;
        let tree = self.mark();
        if terminal.is_whole() {
            return pty::run(self, tree, terminal, cancel).await;
        }
        let (streams, _lent) = terminal.lend()?;
        let pid = self.start(Some(&tree), streams)?.id();
        let running = Running::new(tree, pid);
        running.supervise(running.exit(), cancel).await
    }

    /// Starts a program whose stdin and stdout carry a connection. It exits when that closes.
    pub fn tunnel(self) -> Result<Tunnel> {
        // A socket rather than two pipes, since the connection must be able to half-close.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        let mut child =
            self.start(None, [theirs.try_clone()?.into(), theirs.into(), Stdio::piped()])?;
        drop(exit_of(child.id()));
        ours.set_nonblocking(true)?;
        let stderr = child.stderr.take().ok_or_else(|| Error::plain("no stderr pipe"))?;
        let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
        Ok(Tunnel { stream: UnixStream::from_std(ours)?, stderr })
    }

    fn mark(&mut self) -> Tree {
        let tree = Tree::unique();
        tree.add_to(&mut self.env);
        tree
    }

    fn start(
        &self,
        tree: Option<&Tree>,
        [stdin, stdout, stderr]: [Stdio; 3],
    ) -> Result<std::process::Child> {
        let mut command = Command::new(&self.program);
        command.args(&self.args).current_dir(&self.cwd).env_clear().envs(&self.env);
        self.apart.apply(command.stdin(stdin).stdout(stdout).stderr(stderr));
        // Only a session already costs a hook, and only those run an agent's code.
        if let Some(tree) = tree.filter(|_| self.apart == Apart::Session) {
            let limit = tree.limit(&self.env);
            // SAFETY: the hook makes one async-signal-safe system call, and allocates nothing.
            unsafe {
                command.pre_exec(move || {
                    table::set_limit(None, limit);
                    Ok(())
                });
            }
        }
        command.spawn().map_err(|error| self.cannot_start(&error))
    }

    pub(super) fn cannot_start(&self, error: &dyn std::fmt::Display) -> Error {
        let (program, cwd) = (self.program.display(), self.cwd.display());
        if self.args.iter().any(|arg| arg.len() >= MAX_ARG_BYTES) {
            Error::plain(format!(
                "cannot start {program}: an argument is over {} KiB, which is more than the system takes. \
                 If it is a prompt, put it in a file and ask the agent to read that.",
                MAX_ARG_BYTES >> 10
            ))
        } else if self.cwd.is_dir() {
            Error::plain(format!("cannot start {program}: {error}"))
        } else {
            Error::plain(format!("the working directory {cwd} does not exist"))
        }
    }
}

pub struct Tunnel {
    pub stream: UnixStream,
    pub stderr: pipe::Receiver,
}

/// A started program.
pub(super) struct Running {
    tree: Tree,
    pid: u32,
    exit: Shared<BoxFuture<'static, Option<i32>>>,
}

impl Running {
    pub fn new(tree: Tree, pid: u32) -> Self {
        Self { tree, pid, exit: exit_of(pid).map(Result::ok).boxed().shared() }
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
        // Outlives the kill, so that the program's last words don't meet a closed pipe.
        let mut work = std::pin::pin!(work);
        let result = cancel::unless_cancelled(cancel, &mut work).await.flatten();
        if result.is_err() {
            let alive = self.exit.clone().now_or_never().is_none();
            self.tree.kill(alive.then_some(self.pid)).await;
        }
        result
    }
}

/// Reaps `pid`, whether or not anyone listens. Death by signal N is code 128 + N, as in a shell.
pub(super) fn exit_of(pid: u32) -> oneshot::Receiver<i32> {
    let (sender, receiver) = oneshot::channel();
    let wait = move || {
        let pid = Pid::from_raw(pid.try_into().ok()?)?;
        let status = loop {
            match waitpid(Some(pid), WaitOptions::empty()) {
                Err(Errno::INTR) => {}
                waited => break waited.ok()??.1,
            }
        };
        sender.send(status.exit_status().or(status.terminating_signal().map(|n| 128 + n))?).ok()
    };
    // Without a thread the sender is dropped, which the receiver reports.
    std::thread::Builder::new().name("sandcastle-wait".into()).spawn(wait).ok();
    receiver
}

async fn collect(
    mut out: Pipe,
    mut err: Pipe,
    running: &Running,
    capture: &mut Capture,
) -> Result<i32> {
    let mut drained = std::pin::pin!(async {
        running.exit().await.ok();
        tokio::time::sleep(DRAIN).await;
    });
    while out.is_open() || err.is_open() {
        tokio::select! {
            bytes = out.read(), if out.is_open() => capture.stdout(bytes?).await?,
            bytes = err.read(), if err.is_open() => capture.stderr(bytes?)?,
            () = &mut drained => {
                capture.stdout(out.abandon()).await?;
                capture.stderr(err.abandon())?;
            }
        }
    }
    running.exit().await
}

struct Pipe {
    receiver: Option<pipe::Receiver>,
    buffer: Vec<u8>,
}

impl Pipe {
    fn new(fd: Option<OwnedFd>) -> io::Result<Self> {
        let receiver = fd.map(pipe::Receiver::from_owned_fd).transpose()?;
        Ok(Self { receiver, buffer: Vec::with_capacity(READ_BYTES) })
    }

    fn is_open(&self) -> bool {
        self.receiver.is_some()
    }

    async fn read(&mut self) -> io::Result<&[u8]> {
        self.buffer.clear();
        if let Some(receiver) = &mut self.receiver
            && receiver.read_buf(&mut self.buffer).await? == 0
        {
            self.receiver = None;
        }
        Ok(&self.buffer)
    }

    /// Returns what is waiting now. Later output is discarded, not refused: its writer may be a
    /// server that should live on.
    fn abandon(&mut self) -> &[u8] {
        self.buffer.clear();
        if let Some(mut receiver) = self.receiver.take() {
            receiver.try_read_buf(&mut self.buffer).ok();
            tokio::spawn(
                async move { tokio::io::copy(&mut receiver, &mut tokio::io::sink()).await },
            );
        }
        &self.buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::line_channel;
    use crate::testing::path_only;

    async fn run(script: &str, stdin: Option<Bytes>) -> Output {
        let spawn = Spawn { stdin, ..Spawn::shell(script, "/", path_only()) };
        spawn.run(Capture::default(), &Cancel::new()).await.unwrap()
    }

    #[tokio::test]
    async fn death_by_signal_is_a_failure() {
        assert_eq!(run("kill -9 $$", None).await.exit_code, 137);
    }

    #[tokio::test]
    async fn input_may_go_unread() {
        let output = run("echo out; echo err >&2; exit 3", Some(vec![0; 1 << 22].into())).await;
        assert_eq!(output, Output { stdout: "out\n".into(), stderr: "err\n".into(), exit_code: 3 });
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn cancelling_kills_children_that_hide_or_resist() {
        let script = r#"
            (setsid sh -c 'trap "" TERM; echo $$; exec sleep 60' &)
            (env -i /usr/bin/setsid /bin/sh -c 'echo $$; exec /bin/sleep 60' &)
            sleep 60"#;
        let (sender, mut lines) = line_channel();
        let cancel = Cancel::new();
        let running =
            Spawn::shell(script, "/", path_only()).run(Capture::new(Some(sender), 9), &cancel);
        let (result, pids) = tokio::join!(running, async {
            let mut pids = Vec::new();
            while pids.len() < 2 {
                pids.extend(lines.recv().await.unwrap());
            }
            cancel.cancel();
            pids
        });
        assert!(result.unwrap_err().is_aborted());
        let live = table::list(&Tree::unique());
        assert!(live.iter().all(|process| !pids.contains(&process.pid.to_string())));
    }
}
