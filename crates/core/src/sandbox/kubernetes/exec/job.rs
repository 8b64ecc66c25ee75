//! A job: one command in a pod. It runs detached from any connection and spools its output to
//! files, so when a connection drops, the next one resumes from the same byte.

use std::io::SeekFrom;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::marker::{CommandEnd, MarkedOutput};
use crate::error::{Error, Result};
use crate::process::shell::{is_identifier, quote};
use crate::process::{Env, ProcessTree};
use crate::sandbox::kubernetes::Backoff;
use crate::sandbox::kubernetes::LEASE;
use crate::sandbox::kubernetes::api::socket::{
    CHUNK_BYTES, ExecFailure, ExecSocket, Frame, HEARTBEAT_INTERVAL, READ_TIMEOUT,
};
use crate::sandbox::kubernetes::manifest::INIT_SCRIPT_VARIABLE;
use crate::sandbox::kubernetes::pod::Pod;
use crate::sandbox::sink::{OutputSink, OutputStream};

/// How much of `follow.sh`'s own stderr is kept for an error message.
const MAX_LAUNCH_STDERR: usize = 4096;

/// The folder in which a pod's jobs spool. When a job can't write to one, later jobs use the other,
/// so that a full `/tmp` can't prevent killing a command or fetching the work.
#[derive(Default)]
pub struct SpoolDir {
    is_spare: AtomicBool,
}

impl SpoolDir {
    const USUAL: &str = "/tmp/.sandcastle-jobs";
    const SPARE: &str = "/dev/shm/.sandcastle-jobs";

    pub fn path(&self) -> &'static str {
        if self.is_spare.load(Ordering::Relaxed) { Self::SPARE } else { Self::USUAL }
    }

    fn avoid(&self, path: &str) {
        self.is_spare.store(path == Self::USUAL, Ordering::Relaxed);
    }
}

pub enum JobInput {
    Bytes(Bytes),
    /// A file and its length.
    File(tokio::fs::File, u64),
}

impl JobInput {
    pub const NONE: Self = Self::Bytes(Bytes::new());

    fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(_, length) => *length,
        }
    }

    /// Pings after each chunk, so that a slow upload is not mistaken for a dead connection.
    async fn send(&mut self, socket: &ExecSocket) -> Result<()> {
        let length = self.length();
        if let Self::File(file, _) = self {
            file.seek(SeekFrom::Start(0)).await?;
        }
        for start in (0..length).step_by(CHUNK_BYTES) {
            let size = (length - start).min(CHUNK_BYTES as u64) as usize;
            match self {
                Self::Bytes(bytes) => socket.send(&bytes[start as usize..][..size]).await,
                Self::File(file, _) => {
                    let mut piece = vec![0; size];
                    file.read_exact(&mut piece).await?;
                    socket.send(&piece).await;
                }
            }
            socket.ping().await;
        }
        Ok(())
    }
}

/// Shell code that joins `tree`, enters `cwd` and exports `env`, ready to `exec` a command.
pub fn prelude(tree: &ProcessTree, cwd: &str, env: &Env) -> String {
    let limit = tree.rlimit(&Env::new());
    let mut script = format!("{{ ulimit -S -x {limit} || ulimit -S -w {limit}; }} 2>/dev/null\n");
    script += &format!("export {}=1\ncd {} || exit 126\n", tree.mark(), quote(cwd));
    script += &format!("unset {INIT_SCRIPT_VARIABLE}\n");
    // A shell can export only identifiers. `command` keeps a read-only variable from being fatal.
    for (name, value) in env.iter().filter(|(name, _)| is_identifier(name)) {
        script += &format!("command export {name}={}\n", quote(value));
    }
    script
}

pub struct PodJob<'a> {
    pod: &'a Pod,
    folder: &'static str,
    pub tree: ProcessTree,
    mark: String,
    /// Emptied once the job is known to have started.
    program: String,
    input: JobInput,
    out: MarkedOutput,
    err: MarkedOutput,
}

impl<'a> PodJob<'a> {
    /// An internal command, which needs neither the workspace nor the sandbox's variables.
    pub fn helper(pod: &'a Pod, command: &str, input: JobInput) -> Self {
        Self::new(pod, command, "/", &Env::new(), input)
    }

    pub fn new(pod: &'a Pod, command: &str, cwd: &str, env: &Env, input: JobInput) -> Self {
        let (tree, mark) = (ProcessTree::unique(), uuid::Uuid::new_v4().simple().to_string());
        let (prelude, command) = (prelude(&tree, cwd, env), quote(command));
        // The braces keep the shell from running a program that arrives incomplete.
        let program = format!("{{\n{prelude}exec /bin/sh -c {command} <&4 4<&-\n}}\n");
        let (out, err) = (MarkedOutput::new(&mark), MarkedOutput::new(&mark));
        Self { pod, folder: pod.spool_dir.path(), out, err, tree, mark, program, input }
    }

    /// Shell code that keeps the job from starting late, and removes its files.
    pub fn cancel_script(&self) -> String {
        let job = self.stem();
        format!("(set -C; echo 0 >{job}.pid) 2>/dev/null; rm -f {job}.out {job}.err {job}.in.*")
    }

    fn stem(&self) -> String {
        format!("{}/{}", self.folder, self.mark)
    }

    /// Runs the job to its end, reconnecting through any outage that the pod itself would survive.
    pub async fn follow(&mut self, sink: &mut impl OutputSink) -> Result<CommandEnd> {
        let (cluster, pod) = (&self.pod.heartbeat.cluster, &self.pod.heartbeat.pod);
        let (mut backoff, mut followed_at) = (Backoff::default(), Instant::now());
        loop {
            let last_error = match ExecSocket::to_shell(cluster, pod).await {
                // Even a 403 is retried: a server that has just restarted may not know the Role
                // yet.
                Err(error) => error.message,
                Ok(socket) => match self.follow_on(&socket, sink).await? {
                    StreamEnd::Ended(ending) => {
                        tokio::spawn(async move { socket.finish("done").await });
                        return Ok(ending);
                    }
                    StreamEnd::Dropped => {
                        (backoff, followed_at) = (Backoff::default(), Instant::now());
                        String::new()
                    }
                    StreamEnd::NotStarted(why) => why,
                    StreamEnd::CannotSpool(why) => {
                        let folder = self.folder;
                        self.pod.spool_dir.avoid(folder);
                        return Err(Error::plain(format!(
                            "the pod cannot spool to {folder}: {why}"
                        )));
                    }
                },
            };
            // Later than the heartbeat gives up, since that can say more.
            if followed_at.elapsed() > LEASE + Duration::from_secs(30) {
                return Err(Error::plain(format!(
                    "cannot run a command in pod {pod}: {last_error}"
                )));
            }
            backoff.wait().await;
        }
    }

    async fn follow_on(
        &mut self,
        socket: &ExecSocket,
        sink: &mut impl OutputSink,
    ) -> Result<StreamEnd> {
        let script = self.script();
        let Self { program, input, out, err, .. } = self;
        let is_new = !program.is_empty();
        let speak = async {
            socket.send_script(&{ script }).await;
            if is_new {
                input.send(socket).await?;
            }
            loop {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
                socket.send(b"\n").await;
                socket.ping().await;
            }
        };
        let listen = async {
            // Stderr is `follow.sh`'s own until it sends a NUL, and the command's after that.
            let mut launch_stderr = Some(Vec::new());
            loop {
                let (stream, mut bytes) = match socket.next(READ_TIMEOUT).await {
                    Frame::Data(stream, bytes) => (stream, bytes),
                    Frame::End(failure) => return Ok(cut_short(launch_stderr, failure)),
                };
                if let (OutputStream::Stderr, Some(said)) = (&stream, &mut launch_stderr) {
                    let Some(at) = memchr::memchr(0, &bytes) else {
                        said.extend(bytes.iter().take(MAX_LAUNCH_STDERR - said.len()));
                        continue;
                    };
                    (launch_stderr, *program, bytes) = (None, String::new(), bytes.slice(at + 1..));
                }
                let output = match stream {
                    OutputStream::Stdout => out.feed(&bytes),
                    OutputStream::Stderr => err.feed(&bytes),
                };
                sink.take(stream, output).await?;
                if let Some((a, b)) = out.ending.zip(err.ending) {
                    return Ok(StreamEnd::Ended(if a == b { a } else { CommandEnd::Lost }));
                }
            }
        };
        tokio::select! {
            stretch = listen => stretch,
            failed = speak => failed,
        }
    }

    fn script(&self) -> String {
        let variables = [
            ("job", self.stem()),
            ("mark", self.mark.clone()),
            ("tree", self.tree.mark().into()),
            ("program", self.program.clone()),
            ("supervise", include_str!("supervise.sh").into()),
            ("size", self.input.length().to_string()),
            ("out", (self.out.received + 1).to_string()),
            ("err", (self.err.received + 1).to_string()),
        ];
        // Unset each first: if the image exports that name, the value would reach the command.
        let set =
            variables.map(|(name, value)| format!("unset {name}; {name}={}\n", quote(&value)));
        set.concat() + include_str!("follow.sh")
    }
}

/// How following a job on one connection ended.
enum StreamEnd {
    Ended(CommandEnd),
    Dropped,
    NotStarted(String),
    CannotSpool(String),
}

fn cut_short(launch_stderr: Option<Vec<u8>>, failure: Option<ExecFailure>) -> StreamEnd {
    let Some(launch_stderr) = launch_stderr else { return StreamEnd::Dropped };
    match failure {
        Some(ExecFailure { code: Some(1..128), .. }) if !launch_stderr.is_empty() => {
            StreamEnd::CannotSpool(String::from_utf8_lossy(&launch_stderr).trim().into())
        }
        Some(failure) => StreamEnd::NotStarted(failure.message),
        None => StreamEnd::NotStarted("the connection keeps dropping".into()),
    }
}
