//! One command in a pod. It runs apart from any connection and spools its output there, so when a
//! connection drops, the next one carries on from the same byte.

use std::io::SeekFrom;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::link::{BEAT, CHUNK, Failure, Frame, Link, SILENCE};
use super::manifest::KEEPER;
use super::pod::Pod;
use super::spool::{Ending, Spool};
use super::{LEASE, Pauses};
use crate::error::{Error, Result};
use crate::process::shell::{is_identifier, quote};
use crate::process::{Env, Tree};
use crate::sandbox::sink::{Sink, Stream};

/// The most that is kept of what a job's launcher says.
const MAX_COMPLAINT: usize = 4096;

/// Where a pod's jobs spool. When one folder fails a job, the next jobs get the other, so that a
/// full `/tmp` can't keep us from killing a command or fetching the work.
#[derive(Default)]
pub struct Folder {
    is_spare: AtomicBool,
}

impl Folder {
    const USUAL: &str = "/tmp/.sandcastle-jobs";
    const SPARE: &str = "/dev/shm/.sandcastle-jobs";

    pub fn path(&self) -> &'static str {
        if self.is_spare.load(Ordering::Relaxed) { Self::SPARE } else { Self::USUAL }
    }

    fn avoid(&self, path: &str) {
        self.is_spare.store(path == Self::USUAL, Ordering::Relaxed);
    }
}

pub enum Input {
    Bytes(Bytes),
    /// With its length.
    File(tokio::fs::File, u64),
}

impl Input {
    pub const NONE: Self = Self::Bytes(Bytes::new());

    fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(_, length) => *length,
        }
    }

    /// With a ping after each piece, so that a slow upload is not taken for a dead connection.
    async fn send(&mut self, link: &Link) -> Result<()> {
        let length = self.length();
        if let Self::File(file, _) = self {
            file.seek(SeekFrom::Start(0)).await?;
        }
        for start in (0..length).step_by(CHUNK) {
            let size = (length - start).min(CHUNK as u64) as usize;
            match self {
                Self::Bytes(bytes) => link.send(&bytes[start as usize..][..size]).await,
                Self::File(file, _) => {
                    let mut piece = vec![0; size];
                    file.read_exact(&mut piece).await?;
                    link.send(&piece).await;
                }
            }
            link.ping().await;
        }
        Ok(())
    }
}

/// Shell that readies a process of `tree`, up to the point where it can `exec` the command.
pub fn prelude(tree: &Tree, cwd: &str, env: &Env) -> String {
    let limit = tree.limit(&Env::new());
    let mut script = format!("{{ ulimit -S -x {limit} || ulimit -S -w {limit}; }} 2>/dev/null\n");
    script += &format!("export {}=1\ncd {} || exit 126\n", tree.mark(), quote(cwd));
    script += &format!("unset {KEEPER}\n");
    // A shell can hand on no other names, and `command` survives one that is read-only.
    for (name, value) in env.iter().filter(|(name, _)| is_identifier(name)) {
        script += &format!("command export {name}={}\n", quote(value));
    }
    script
}

pub struct Job<'a> {
    pod: &'a Pod,
    folder: &'static str,
    pub tree: Tree,
    mark: String,
    /// Emptied once the job is known to have started.
    program: String,
    input: Input,
    out: Spool,
    err: Spool,
}

impl<'a> Job<'a> {
    /// A command of our own, which needs neither the workspace nor the sandbox's variables.
    pub fn own(pod: &'a Pod, command: &str, input: Input) -> Self {
        Self::new(pod, command, "/", &Env::new(), input)
    }

    pub fn new(pod: &'a Pod, command: &str, cwd: &str, env: &Env, input: Input) -> Self {
        let (tree, mark) = (Tree::unique(), uuid::Uuid::new_v4().simple().to_string());
        let (prelude, command) = (prelude(&tree, cwd, env), quote(command));
        // In braces, so that none of it runs unless all of it arrives.
        let program = format!("{{\n{prelude}exec /bin/sh -c {command} <&4 4<&-\n}}\n");
        let (out, err) = (Spool::new(&mark), Spool::new(&mark));
        Self { pod, folder: pod.folder.path(), out, err, tree, mark, program, input }
    }

    /// Shell that keeps the job from starting late, and removes its files.
    pub fn withdrawal(&self) -> String {
        let job = self.stem();
        format!("(set -C; echo 0 >{job}.pid) 2>/dev/null; rm -f {job}.out {job}.err {job}.in.*")
    }

    fn stem(&self) -> String {
        format!("{}/{}", self.folder, self.mark)
    }

    /// Runs to the end, through any outage that the pod itself would survive.
    pub async fn follow(&mut self, sink: &mut impl Sink) -> Result<Ending> {
        let (cluster, pod) = (&self.pod.tether.cluster, &self.pod.tether.pod);
        let (mut pauses, mut followed_at) = (Pauses::default(), Instant::now());
        loop {
            let trouble = match Link::to_shell(cluster, pod).await {
                // Even a refusal: a server that has just restarted may not know the Role yet.
                Err(fault) => fault.message,
                Ok(link) => match self.follow_on(&link, sink).await? {
                    Stretch::Ended(ending) => {
                        tokio::spawn(async move { link.finish("done").await });
                        return Ok(ending);
                    }
                    Stretch::Dropped => {
                        (pauses, followed_at) = (Pauses::default(), Instant::now());
                        String::new()
                    }
                    Stretch::NeverBegan(why) => why,
                    Stretch::CannotSpool(why) => {
                        let folder = self.folder;
                        self.pod.folder.avoid(folder);
                        return Err(Error::plain(format!(
                            "the pod cannot spool to {folder}: {why}"
                        )));
                    }
                },
            };
            // Later than the tether gives up, since that can say more.
            if followed_at.elapsed() > LEASE + Duration::from_secs(30) {
                return Err(Error::plain(format!("cannot run a command in pod {pod}: {trouble}")));
            }
            pauses.wait().await;
        }
    }

    async fn follow_on(&mut self, link: &Link, sink: &mut impl Sink) -> Result<Stretch> {
        let script = self.script();
        let Self { program, input, out, err, .. } = self;
        let is_new = !program.is_empty();
        let speak = async {
            link.send_script(&{ script }).await;
            if is_new {
                input.send(link).await?;
            }
            loop {
                tokio::time::sleep(BEAT).await;
                link.send(b"\n").await;
                link.ping().await;
            }
        };
        let listen = async {
            // Stderr is the launcher's own until it sends a NUL.
            let mut complaint = Some(Vec::new());
            loop {
                let (stream, mut bytes) = match link.next(SILENCE).await {
                    Frame::Data(stream, bytes) => (stream, bytes),
                    Frame::End(failure) => return Ok(cut_short(complaint, failure)),
                };
                if let (Stream::Err, Some(said)) = (&stream, &mut complaint) {
                    let Some(at) = memchr::memchr(0, &bytes) else {
                        said.extend(bytes.iter().take(MAX_COMPLAINT - said.len()));
                        continue;
                    };
                    (complaint, *program, bytes) = (None, String::new(), bytes.slice(at + 1..));
                }
                let output = match stream {
                    Stream::Out => out.feed(&bytes),
                    Stream::Err => err.feed(&bytes),
                };
                sink.take(stream, output).await?;
                if let Some((a, b)) = out.ending.zip(err.ending) {
                    return Ok(Stretch::Ended(if a == b { a } else { Ending::Lost }));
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
        // Unset first: one that the image exports would otherwise reach the command.
        let set =
            variables.map(|(name, value)| format!("unset {name}; {name}={}\n", quote(&value)));
        set.concat() + include_str!("follow.sh")
    }
}

/// How following a job on one connection ended.
enum Stretch {
    Ended(Ending),
    Dropped,
    NeverBegan(String),
    CannotSpool(String),
}

fn cut_short(complaint: Option<Vec<u8>>, failure: Option<Failure>) -> Stretch {
    let Some(complaint) = complaint else { return Stretch::Dropped };
    match failure {
        Some(Failure { code: Some(1..128), .. }) if !complaint.is_empty() => {
            Stretch::CannotSpool(String::from_utf8_lossy(&complaint).trim().into())
        }
        Some(failure) => Stretch::NeverBegan(failure.message),
        None => Stretch::NeverBegan("the connection keeps dropping".into()),
    }
}
