//! A job: one command in a pod. It runs detached from any connection and spools its output to
//! files, so when a connection drops, the next one resumes from the same byte.

use std::io::{self, Cursor};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use backon::BackoffBuilder;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt};

use super::api::socket::{
    CHUNK_BYTES, ExecFailure, ExecSocket, Frame, HEARTBEAT_INTERVAL, READ_TIMEOUT,
};
use super::heartbeat::Heartbeat;
use super::marker::{CommandEnd, MarkedOutput, new_marker};
use super::options::INIT_SCRIPT_VARIABLE;
use super::{BACKOFF, LEASE, pause};
use crate::error::{Error, Result};
use crate::process::shell::{is_identifier, quote};
use crate::process::{Env, ProcessTree};
use crate::sandbox::sink::{OutputSink, OutputStream};

/// How much of `follow.sh`'s own stderr is kept for an error message.
const MAX_LAUNCH_STDERR: usize = 4096;

/// Where a pod's jobs spool. When a job can't write to one folder, later jobs use the other,
/// so that a full `/tmp` can't prevent killing a command or fetching the work.
const SPOOLS: [&str; 2] = ["/tmp/.sandcastle-jobs", "/dev/shm/.sandcastle-jobs"];

trait Rewindable: AsyncRead + AsyncSeek + Send + Unpin {}

impl<T: AsyncRead + AsyncSeek + Send + Unpin> Rewindable for T {}

/// A job's whole stdin. It is sent again if the connection drops before the job starts.
pub struct JobInput {
    source: Box<dyn Rewindable>,
    length: u64,
}

impl JobInput {
    pub fn bytes(bytes: Bytes) -> Self {
        Self { length: bytes.len() as u64, source: Box::new(Cursor::new(bytes)) }
    }

    pub fn file(file: std::fs::File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), source: Box::new(tokio::fs::File::from(file)) })
    }

    /// Pings after each chunk, so that a slow upload is not mistaken for a dead connection.
    async fn send(&mut self, socket: &ExecSocket) -> Result<()> {
        self.source.rewind().await?;
        for start in (0..self.length).step_by(CHUNK_BYTES) {
            let mut chunk = vec![0; (self.length - start).min(CHUNK_BYTES as u64) as usize];
            self.source.read_exact(&mut chunk).await?;
            socket.send(&chunk).await;
            socket.ping().await;
        }
        Ok(())
    }
}

pub struct PodJob<'a> {
    /// The pod's current index into [`SPOOLS`], and its value when the job was created.
    pod_spool: &'a AtomicUsize,
    spool: usize,
    /// The path that the job's files share, before their extensions.
    stem: String,
    tree_mark: String,
    marker: String,
    /// Emptied once the job is known to have started.
    program: String,
    input: JobInput,
    stdout: MarkedOutput,
    stderr: MarkedOutput,
}

impl<'a> PodJob<'a> {
    pub fn new(pod_spool: &'a AtomicUsize, program: &PodProgram, input: JobInput) -> Self {
        let (marker, spool) = (new_marker(), pod_spool.load(Ordering::Relaxed));
        Self {
            pod_spool,
            spool,
            stem: format!("{}/{marker}", SPOOLS[spool]),
            tree_mark: program.tree.mark().into(),
            // The braces keep the shell from running a program that arrives incomplete.
            program: format!("{{\n{} <&4 4<&-\n}}\n", program.script),
            input,
            stdout: MarkedOutput::new(&marker),
            stderr: MarkedOutput::new(&marker),
            marker,
        }
    }

    /// Shell code that keeps the job from starting late, and removes its files.
    pub fn cancel_script(&self) -> String {
        let job = &self.stem;
        format!("(set -C; echo 0 >{job}.pid) 2>/dev/null; rm -f {job}.out {job}.err {job}.in.*")
    }

    /// Runs the job to its end, reconnecting through any outage that the pod itself would survive.
    pub async fn follow(
        &mut self,
        heartbeat: &Heartbeat,
        sink: &mut impl OutputSink,
    ) -> Result<CommandEnd> {
        let (Heartbeat { cluster, pod, .. }, folder) = (heartbeat, SPOOLS[self.spool]);
        let (mut backoff, mut followed_at) = (BACKOFF.build(), Instant::now());
        loop {
            let error = match ExecSocket::to_shell(cluster, pod).await {
                // Even a 403 is retried: a server that has just restarted may not know the Role.
                Err(error) => error.message,
                Ok(socket) => match self.read(&socket, sink).await? {
                    StreamEnd::Ended(end) => {
                        tokio::spawn(async move { socket.finish("done").await });
                        return Ok(end);
                    }
                    StreamEnd::Dropped => {
                        (backoff, followed_at) = (BACKOFF.build(), Instant::now());
                        String::new()
                    }
                    StreamEnd::NotStarted(why) => why,
                    StreamEnd::CannotSpool(why) => {
                        self.pod_spool.store(1 - self.spool, Ordering::Relaxed);
                        let message = format!("the pod cannot spool to {folder}: {why}");
                        return Err(Error::plain(message));
                    }
                },
            };
            // Give up later than the heartbeat does, since its error is more informative.
            if followed_at.elapsed() > LEASE + Duration::from_secs(30) {
                return Err(Error::plain(format!("cannot run a command in pod {pod}: {error}")));
            }
            pause(&mut backoff).await;
        }
    }

    async fn read(&mut self, socket: &ExecSocket, sink: &mut impl OutputSink) -> Result<StreamEnd> {
        let script = self.script();
        let Self { program, input, stdout, stderr, .. } = self;
        let is_new = !program.is_empty();
        let send = async {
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
        let receive = async {
            // Stderr is `follow.sh`'s own until it sends a NUL, and the command's after that.
            let mut launch_stderr = Some(Vec::new());
            let failure = loop {
                let (stream, mut bytes) = match socket.next(READ_TIMEOUT).await {
                    Frame::Data(stream, bytes) => (stream, bytes),
                    Frame::End(failure) => break failure,
                };
                if let (OutputStream::Stderr, Some(text)) = (&stream, &mut launch_stderr) {
                    let Some(at) = memchr::memchr(0, &bytes) else {
                        text.extend(bytes.iter().take(MAX_LAUNCH_STDERR - text.len()));
                        continue;
                    };
                    (launch_stderr, *program, bytes) = (None, String::new(), bytes.slice(at + 1..));
                }
                let output = match stream {
                    OutputStream::Stdout => stdout.feed(&bytes),
                    OutputStream::Stderr => stderr.feed(&bytes),
                };
                sink.take(stream, output).await?;
                if let Some((a, b)) = stdout.end.zip(stderr.end) {
                    return Ok(StreamEnd::Ended(if a == b { a } else { CommandEnd::Lost }));
                }
            };
            Ok(match (launch_stderr, failure) {
                (None, _) => StreamEnd::Dropped,
                (Some(text), Some(ExecFailure { code: Some(1..128), .. })) if !text.is_empty() => {
                    StreamEnd::CannotSpool(String::from_utf8_lossy(&text).trim().into())
                }
                (_, Some(failure)) => StreamEnd::NotStarted(failure.message),
                (_, None) => StreamEnd::NotStarted("the connection keeps dropping".into()),
            })
        };
        tokio::select! {
            end = receive => end,
            failed = send => failed,
        }
    }

    fn script(&self) -> String {
        let variables = [
            ("job", self.stem.clone()),
            ("marker", self.marker.clone()),
            ("tree_mark", self.tree_mark.clone()),
            ("program", self.program.clone()),
            ("supervise", include_str!("supervise.sh").into()),
            ("size", self.input.length.to_string()),
            ("stdout_from", (self.stdout.received + 1).to_string()),
            ("stderr_from", (self.stderr.received + 1).to_string()),
        ];
        // Unset each first: if the image exports that name, the value would reach the command.
        let set = variables.map(|(name, text)| format!("unset {name}; {name}={}\n", quote(&text)));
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

pub struct PodProgram {
    pub tree: ProcessTree,
    /// Joins `tree`, enters the folder and exports the variables. Its last line is an `exec`.
    pub script: String,
}

impl PodProgram {
    pub fn new(argv: &[impl AsRef<str>], cwd: &str, env: &Env) -> Self {
        let tree = ProcessTree::unique();
        let (mark, rlimit, cwd) = (tree.mark(), tree.rlimit(&Env::new()), quote(cwd));
        let mut script = format!(
            "{{ ulimit -S -x {rlimit} || ulimit -S -w {rlimit}; }} 2>/dev/null\n\
             export {mark}=1\ncd {cwd} || exit 126\nunset {INIT_SCRIPT_VARIABLE}\n"
        );
        // A shell can export only identifiers. `command` survives a read-only variable.
        for (name, value) in env.iter().filter(|(name, _)| is_identifier(name)) {
            script += &format!("command export {name}={}\n", quote(value));
        }
        let argv: Vec<_> = argv.iter().map(|arg| quote(arg.as_ref())).collect();
        Self { script: format!("{script}exec {}", argv.join(" ")), tree }
    }

    /// An internal command, which needs neither the workspace nor the sandbox's variables.
    pub fn helper(command: &str) -> Self {
        Self::new(&["/bin/sh", "-c", command], "/", &Env::new())
    }
}
