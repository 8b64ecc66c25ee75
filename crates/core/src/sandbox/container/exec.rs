//! Running one command in a container, and killing it.

use std::pin::Pin;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::Container;
use crate::cancel::{self, Cancel, unless_cancelled};
use crate::error::{Error, Result};
use crate::process::{Capture, Env, ProcessTree};
use crate::sandbox::sink::{OutputSink, OutputStream};
use crate::sandbox::{Exec, KILL_SCRIPT, mounts};

pub const ROOT: &str = "0:0";

/// The engine holds back the start of this sequence. Its default would delay every Ctrl-P.
const DETACH_KEYS: &str = "ctrl-^,ctrl-^,ctrl-@,ctrl-],ctrl-^,ctrl-@";

/// How long the engine may take to record an exit, once the command's output has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// After this, a command that will not die takes its container with it.
const KILL_TIMEOUT: Duration = Duration::from_secs(20);

/// The same, when the engine does not answer at all.
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(5);

pub type StdinWriter = Pin<Box<dyn AsyncWrite + Send>>;
pub type OutputFrames = BoxStream<'static, Result<LogOutput, ApiError>>;

/// A command that the engine knows of, started or not.
pub(super) struct ContainerExec<'a> {
    pub container: &'a Container,
    pub id: String,
    tree: ProcessTree,
    user: Option<String>,
    tty: bool,
}

impl Container {
    pub(super) async fn run(
        &self,
        exec: Exec,
        sink: &mut impl OutputSink,
        cancel: &Cancel,
    ) -> Result<i32> {
        let mut env = if exec.sudo { self.root_env.clone() } else { Env::new() };
        env.extend(exec.env);
        let config = ExecConfig {
            cmd: Some(vec!["sh".into(), "-c".into(), exec.command]),
            user: exec.sudo.then(|| ROOT.into()),
            attach_stdin: Some(!exec.stdin.is_closed()),
            ..ExecConfig::default()
        };
        let command = unless_cancelled(cancel, self.command(config, exec.cwd, env)).await??;
        let feed = |input: StdinWriter| async {
            if !exec.stdin.is_closed() {
                exec.stdin.copy_to(input).await;
            }
        };
        command.run(feed, sink, cancel).await
    }

    pub(super) async fn command(
        &self,
        config: ExecConfig,
        cwd: Option<String>,
        mut env: Env,
    ) -> Result<ContainerExec<'_>> {
        let tree = ProcessTree::unique();
        tree.add_to(&mut env);
        let (limit, remark) = (tree.rlimit(&Env::new()).to_string(), &self.oom_message);
        let parent =
            ["sh", "-c", include_str!("supervise.sh"), "sh", &limit, remark].map(String::from);
        let config = ExecConfig {
            cmd: Some(parent.into_iter().chain(config.cmd.unwrap_or_default()).collect()),
            env: Some(env.iter().map(|(key, value)| format!("{key}={value}")).collect()),
            working_dir: cwd.map(|cwd| mounts::join(&self.info.workspace, &cwd)),
            // Podman looks for them even without a TTY.
            detach_keys: Some(DETACH_KEYS.into()),
            ..config
        };
        self.register(config, tree).await
    }

    pub(super) async fn accepts_commands(&self) -> bool {
        let said = self.run_helper(&["echo up"], None).await;
        said.is_ok_and(|(_, said)| said == "up\n")
    }

    /// Runs a script of our own, and its arguments, until its output ends. Returns its stdout too.
    async fn run_helper(
        &self,
        args: &[&str],
        user: Option<String>,
    ) -> Result<(ContainerExec<'_>, String)> {
        let config = ExecConfig {
            cmd: Some(["sh", "-c"].iter().chain(args).map(|&arg| arg.into()).collect()),
            working_dir: Some("/".into()),
            user,
            ..ExecConfig::default()
        };
        let (command, mut said) =
            (self.register(config, ProcessTree::unique()).await?, Capture::default());
        copy(command.start().await?.0, &mut said).await?;
        Ok((command, said.finish(0).await.stdout))
    }

    async fn register(&self, config: ExecConfig, tree: ProcessTree) -> Result<ContainerExec<'_>> {
        let (user, tty) = (config.user.clone(), config.tty == Some(true));
        let config = ExecConfig { attach_stdout: Some(true), attach_stderr: Some(true), ..config };
        match self.engine.api.create_exec(&self.name, config).await {
            Ok(created) => Ok(ContainerExec { container: self, id: created.id, tree, user, tty }),
            Err(error) => Err(self.explain(error).await),
        }
    }
}

impl ContainerExec<'_> {
    /// Runs to the end while `feed` writes the input. On cancellation or an error, kills it.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        feed: impl FnOnce(StdinWriter) -> F,
        sink: &mut impl OutputSink,
        cancel: &Cancel,
    ) -> Result<i32> {
        cancel::check(cancel)?;
        let work = async {
            let (frames, input) = self.start().await?;
            let feeding = async {
                feed(input).await;
                std::future::pending().await
            };
            tokio::select! {
                copied = copy(frames, sink) => copied?,
                () = feeding => {}
            }
            self.exit_code().await
        };
        let result = unless_cancelled(cancel, work).await.flatten();
        if result.is_err() && !self.try_to_kill().await {
            self.container.removal.run().await;
        }
        result
    }

    async fn try_to_kill(&self) -> bool {
        tokio::select! {
            killed = cancel::timeout(KILL_TIMEOUT, self.kill()) => matches!(killed, Ok(Ok(()))),
            () = self.container.engine.unresponsive_for(UNRESPONSIVE_TIMEOUT) => false,
        }
    }

    async fn start(&self) -> Result<(OutputFrames, StdinWriter)> {
        let engine = &self.container.engine;
        let started = if self.tty && engine.is_podman() {
            engine.start_unframed(&self.id).await
        } else {
            // Even with a TTY: Docker then frames the output, where bollard would have to guess.
            let options =
                StartExecOptions { detach: false, tty: false, output_capacity: Some(64 * 1024) };
            match engine.api.start_exec(&self.id, Some(options)).await {
                Ok(StartExecResults::Attached { output, input }) => Ok((output, input)),
                Ok(StartExecResults::Detached) => {
                    return Err(Error::plain("the engine did not attach to the command"));
                }
                Err(error) => Err(error),
            }
        };
        match started {
            Ok(streams) => Ok(streams),
            Err(error) => Err(self.container.explain(error).await),
        }
    }

    /// Whether it is running, and its exit code once it has one.
    async fn state(&self) -> Result<(bool, Option<i32>)> {
        let engine = &self.container.engine;
        let inspected = match engine.get(&format!("/exec/{}/json", self.id)).await {
            Ok(inspected) => inspected,
            Err(error) => return Err(self.container.explain(error).await),
        };
        // Podman gives the code 0 to a command that never began.
        let has_ended = !engine.is_podman() || inspected["CanRemove"] == true;
        let code = inspected["ExitCode"].as_i64().filter(|_| has_ended);
        Ok((inspected["Running"] == true, code.and_then(|code| code.try_into().ok())))
    }

    /// Only the engine's record counts: the output also ends when the connection drops.
    async fn exit_code(&self) -> Result<i32> {
        let start = std::time::Instant::now();
        while start.elapsed() < EXIT_TIMEOUT {
            match self.state().await? {
                // What the engine reports when the container dies under a command, or before it.
                (false, Some(126 | 137)) if self.container.has_died().await => {
                    return Err(self.container.death_error().await);
                }
                (false, Some(code)) => return Ok(code),
                _ => tokio::time::sleep((start.elapsed() / 2).max(Duration::from_millis(2))).await,
            }
        }
        let name = self.container.engine.name();
        Err(Error::plain(format!(
            "the connection to the {name} engine was lost while the command ran"
        )))
    }

    /// Runs a script that is given this command's marks. The API can't signal a command, so a
    /// second one does, as the same user: without `SYS_PTRACE`, not even root may read another
    /// user's environment.
    pub async fn signal_with(&self, script: &str) -> Result<i32> {
        let limit = self.tree.rlimit(&Env::new()).to_string();
        let args = [script, "sh", self.tree.mark(), &limit];
        let (second, _) = self.container.run_helper(&args, self.user.clone()).await?;
        second.exit_code().await
    }

    async fn kill(&self) -> Result<()> {
        // Repeats if the engine had yet to start the command.
        loop {
            if self.signal_with(KILL_SCRIPT).await? != 0 {
                return Err(Error::plain("the command could not be killed"));
            }
            if !self.state().await?.0 {
                return Ok(());
            }
        }
    }
}

async fn copy(mut frames: OutputFrames, sink: &mut impl OutputSink) -> Result<()> {
    // A broken connection ends the output like any other; the exit code tells them apart.
    while let Some(Ok(frame)) = frames.next().await {
        let stream = if matches!(frame, LogOutput::StdErr { .. }) {
            OutputStream::Stderr
        } else {
            OutputStream::Stdout
        };
        sink.take(stream, frame.into_bytes()).await?;
    }
    Ok(())
}
