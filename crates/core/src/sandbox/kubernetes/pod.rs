//! A running pod, as a sandbox.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;

use super::Backoff;
use super::exec::job::{JobInput, PodJob, SpoolDir};
use super::exec::marker::CommandEnd;
use super::heartbeat::Heartbeat;
use super::status;
use crate::cancel::{self, Cancel, unless_cancelled};
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Capture, CleanupGuard, Env, Output, ProcessTree, Stdin};
use crate::sandbox::sink::OutputSink;
use crate::sandbox::{
    Exec, InteractiveExec, KILL_SCRIPT, Sandbox, SandboxInfo, closed_error, mounts, remove,
};

/// How long the kubelet may take to report why a pod has ended.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

const KILLED: i32 = 128 + 9;

/// Prints the kernel's count of out-of-memory kills, under cgroups v2 or v1.
const COUNT_OOM_KILLS: &str =
    "cd /sys/fs/cgroup; grep -h '^oom_kill ' memory.events memory/memory.oom_control";

pub struct Pod {
    pub heartbeat: Arc<Heartbeat>,
    pub info: SandboxInfo,
    pub env: Env,
    pub tail_chars: usize,
    pub removal: CleanupGuard,
    pub spool_dir: SpoolDir,
    /// How many out-of-memory kills have been reported so far.
    pub oom_kills: AtomicU64,
}

impl Pod {
    /// Runs `work`, unless it is cancelled or the pod ends first.
    pub(super) fn while_alive<T>(
        &self,
        cancel: &Cancel,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // Boxed, or each wrapper below would contain a copy of the future.
        let work = Box::pin(work);
        async move {
            let done =
                unless_cancelled(cancel, self.heartbeat.gone.run_until_cancelled(work)).await?;
            done.unwrap_or_else(|| Err(self.heartbeat.end_reason().unwrap_or_else(closed_error)))
        }
    }

    /// Runs to the end. On cancellation or an error, kills it.
    pub(super) async fn run(
        &self,
        mut job: PodJob<'_>,
        sink: &mut impl OutputSink,
        cancel: &Cancel,
    ) -> Result<i32> {
        cancel::check(cancel)?;
        let work = async {
            let ending = job.follow(sink).await?;
            self.exit_code(ending).await
        };
        let result = self.while_alive(cancel, work).await;
        if result.is_err() {
            self.kill(&job.tree, &job.cancel_script()).await;
        }
        result
    }

    /// The command's exit code, or an error if the cluster or the kernel killed it.
    pub(super) async fn exit_code(&self, ending: CommandEnd) -> Result<i32> {
        if ending == CommandEnd::Exit(KILLED) || ending == CommandEnd::Lost {
            let counted = self.run_helper(COUNT_OOM_KILLS).await?.stdout;
            let kills = counted.split_whitespace().nth(1).and_then(|count| count.parse().ok());
            if kills.is_some_and(|kills| self.oom_kills.swap(kills, Ordering::Relaxed) < kills) {
                let pod = &self.heartbeat.pod;
                return Err(Error::plain(format!("pod {pod} {}", status::OUT_OF_MEMORY)));
            }
        }
        if let CommandEnd::Exit(code) = ending {
            return Ok(code);
        }
        let explained = async {
            let mut backoff = Backoff::default();
            loop {
                self.heartbeat.refresh_status().await;
                match self.heartbeat.end_reason() {
                    Some(fate) => return fate,
                    None => backoff.wait().await,
                }
            }
        };
        Err(tokio::time::timeout(STATUS_TIMEOUT, explained).await.unwrap_or_else(|_| {
            Error::plain("the command's exit code was lost: something in the pod killed its parent")
        }))
    }

    /// Runs a short internal command. It must be idempotent: a full spool folder makes it run
    /// twice.
    pub(super) async fn run_helper(&self, command: &str) -> Result<Output> {
        let attempt = async || {
            let mut said = Capture::default();
            let ending = PodJob::helper(self, command, JobInput::NONE).follow(&mut said).await?;
            Ok(said.finish(if let CommandEnd::Exit(code) = ending { code } else { KILLED }).await)
        };
        let spool_dir = self.spool_dir.path();
        match attempt().await {
            Err(_) if self.spool_dir.path() != spool_dir => attempt().await,
            ran => ran,
        }
    }

    /// Runs an internal command on `input`, and fails unless it exits with 0.
    pub(super) async fn feed(&self, command: &str, input: JobInput, cancel: &Cancel) -> Result<()> {
        let mut said = Capture::default();
        let code = self.run(PodJob::helper(self, command, input), &mut said, cancel).await?;
        said.finish(code).await.checked().map(drop)
    }

    /// Runs the script `first`, then kills `tree`. This waits out an outage, since the pod has the
    /// only copy of the work. If the command can't be killed, the pod is deleted.
    pub(super) async fn kill(&self, tree: &ProcessTree, first: &str) {
        let (mark, limit) = (tree.mark(), tree.rlimit(&Env::new()));
        let script = format!("{first}\nset -- {mark} {limit}\n{KILL_SCRIPT}");
        let killed = self.heartbeat.gone.run_until_cancelled(self.run_helper(&script)).await;
        if killed.is_some_and(|killed| killed.and_then(Output::checked).is_err()) {
            self.removal.run().await;
        }
    }

    pub(super) fn cwd_and_env(&self, cwd: Option<&str>, env: Env) -> (String, Env) {
        let cwd = mounts::join(&self.info.workspace, cwd.unwrap_or("."));
        (cwd, self.env.clone().into_iter().chain(env).collect())
    }
}

#[async_trait]
impl Sandbox for Pod {
    fn info(&self) -> &SandboxInfo {
        &self.info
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
        let (cwd, env) = self.cwd_and_env(exec.cwd.as_deref(), exec.env);
        let job = PodJob::new(
            self,
            &exec.command,
            &cwd,
            &env,
            match exec.stdin {
                Stdin::Closed => JobInput::NONE,
                Stdin::Bytes(bytes) => JobInput::Bytes(bytes),
                Stdin::Stream(_) => return Err(Error::plain("kubernetes() can't keep stdin open")),
            },
        );
        let mut capture = Capture::new(exec.stdout, self.tail_chars);
        let code = self.run(job, &mut capture, cancel).await?;
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, session: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        self.attach(session, cancel).await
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
