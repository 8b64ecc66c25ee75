//! Running commands in a pod, and killing them.
//!
//! Most run as a [job], which survives a dropped connection. A command whose stdin stays open is
//! [attached] to one connection instead.

pub mod attached;
pub mod job;
mod marker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use backon::Retryable;

use self::job::{JobInput, PodJob, PodProgram, SpoolDir};
use self::marker::CommandEnd;
use super::heartbeat::Heartbeat;
use super::{BACKOFF, status};
use crate::cancel::{self, Cancel, unless_cancelled};
use crate::error::{Error, Result};
use crate::process::{Capture, CleanupGuard, Env, Output, ProcessTree};
use crate::sandbox::sink::OutputSink;
use crate::sandbox::{KILL_SCRIPT, closed_error};

/// How long the kubelet may take to report why a pod has ended.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

const KILLED: i32 = 128 + 9;

/// Prints the kernel's count of out-of-memory kills, under cgroups v2 or v1.
const COUNT_OOM_KILLS: &str =
    "cd /sys/fs/cgroup; grep -h '^oom_kill ' memory.events memory/memory.oom_control";

pub struct PodExecutor {
    heartbeat: Arc<Heartbeat>,
    pub removal: CleanupGuard,
    spool_dir: SpoolDir,
    /// How many out-of-memory kills have been reported so far.
    oom_kills: AtomicU64,
}

impl PodExecutor {
    pub fn new(heartbeat: Arc<Heartbeat>, removal: CleanupGuard) -> Self {
        Self { heartbeat, removal, spool_dir: SpoolDir::default(), oom_kills: AtomicU64::new(0) }
    }

    /// Runs `program` as a job, and returns its exit code. Cancellation or an error kills it.
    pub async fn run(
        &self,
        program: PodProgram,
        input: JobInput,
        sink: &mut impl OutputSink,
        cancel: &Cancel,
    ) -> Result<i32> {
        cancel::check(cancel)?;
        let mut job = PodJob::new(&self.spool_dir, &program, input);
        let prevent_start = job.cancel_script();
        let work = async { self.exit_code(job.follow(&self.heartbeat, sink).await?).await };
        self.supervise(Box::pin(work), &program.tree, &prevent_start, cancel).await
    }

    /// Runs an internal command on `input`, and fails unless it exits with 0.
    pub async fn upload(&self, command: &str, input: JobInput, cancel: &Cancel) -> Result<()> {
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
            let kills =
                stdout.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
            if kills.is_some_and(|kills| self.oom_kills.swap(kills, Ordering::Relaxed) < kills) {
                let pod = &self.heartbeat.pod;
                return Err(Error::plain(format!("pod {pod} {}", status::OUT_OF_MEMORY)));
            }
        }
        if let CommandEnd::Exit(code) = end {
            return Ok(code);
        }
        let find_reason = || async { self.heartbeat.check_pod().await.ok_or(()) };
        match tokio::time::timeout(STATUS_TIMEOUT, find_reason.retry(BACKOFF)).await {
            Ok(Ok(reason)) => Err(reason),
            _ => Err(Error::plain(
                "the command's exit code was lost: something in the pod killed its parent",
            )),
        }
    }

    /// Runs a short, idempotent internal command. A full spool folder makes it run twice.
    async fn run_helper(&self, command: &str) -> Result<Output> {
        let attempt = async || {
            let mut job =
                PodJob::new(&self.spool_dir, &PodProgram::helper(command), JobInput::empty());
            let mut capture = Capture::default();
            let end = job.follow(&self.heartbeat, &mut capture).await?;
            Ok(capture.finish(if let CommandEnd::Exit(code) = end { code } else { KILLED }).await)
        };
        let spool_dir = self.spool_dir.path();
        match attempt().await {
            Err(_) if self.spool_dir.path() != spool_dir => attempt().await,
            output => output,
        }
    }
}
