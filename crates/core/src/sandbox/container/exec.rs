//! Running one command in a container, and killing it.

use std::pin::Pin;
use std::time::{Duration, Instant};

use bollard::container::LogOutput;
use bollard::exec::{ResizeExecOptions, StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bytes::BytesMut;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use hyper::Request;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{self, AsyncReadExt, AsyncWrite};
use tokio::time::sleep;

use super::engine::ApiResult;
use super::sandbox::Container;
use super::spec::ROOT;
use super::spec::docker::variable_list;
use crate::cancel::{self, Cancel, unless_cancelled};
use crate::error::{Error, Result};
use crate::process::{Capture, Env, Output, ProcessTree, TerminalSize};
use crate::sandbox::sink::{OutputSink, OutputStream};
use crate::sandbox::{Exec, InteractiveExec, KILL_SCRIPT, RESUME_SCRIPT, mounts, terminal};

/// The engine holds back a lone first key of its detach sequence, so the default would delay every
/// Ctrl-P. Podman does so even without a TTY, and its API can't turn that off: there, a read of the
/// single byte 0x1e reaches the command only with the next input.
const DETACH_KEYS: &str = "ctrl-^,ctrl-^,ctrl-@,ctrl-],ctrl-^,ctrl-@";
/// How long the engine may take to record an exit, once the command's output has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// If killing a command takes longer than this, the container is removed instead.
const KILL_TIMEOUT: Duration = Duration::from_secs(20);
/// The container is also removed if the engine answers no ping for this long during a kill.
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(5);

type StdinWriter = Pin<Box<dyn AsyncWrite + Send>>;
type OutputFrames = BoxStream<'static, ApiResult<LogOutput>>;

/// A command that has been created in the engine. It may not have started.
struct EngineExec<'a> {
    container: &'a Container,
    id: String,
    tree: ProcessTree,
    sudo: bool,
    tty: bool,
}

impl Container {
    pub async fn run(&self, exec: Exec, to: &mut impl OutputSink, cancel: &Cancel) -> Result<i32> {
        let mut env = self.spec.root_env.clone().filter(|_| exec.sudo).unwrap_or_default();
        env.extend(exec.env);
        let tree = ProcessTree::unique();
        let mut config = self.supervised(&tree, vec!["sh".into(), "-c".into(), exec.command], env);
        config.working_dir = exec.cwd.map(|cwd| mounts::join(&self.spec.workspace, &cwd));
        config.user = exec.sudo.then(|| ROOT.into());
        config.attach_stdin = Some(!exec.stdin.is_closed());
        let command = unless_cancelled(cancel, self.create_exec(config, tree)).await??;
        let feed = |writer| async {
            if !exec.stdin.is_closed() {
                exec.stdin.copy_to(writer).await;
            }
        };
        command.run(feed, to, cancel).await
    }

    pub async fn run_interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let InteractiveExec { argv, cwd, env, terminal } = exec;
        let size = terminal.stdin_is_tty().then(|| terminal.size());
        // Before API 1.42, the engine takes a size only once the program is already drawing.
        let stty = size.iter().flat_map(|TerminalSize { rows, columns }| {
            let script = format!(r#"stty rows {rows} cols {columns} 2>/dev/null; exec "$@""#);
            ["sh".into(), "-c".into(), script, "sh".into()]
        });
        let tree = ProcessTree::unique();
        let mut config = self.supervised(&tree, stty.chain(argv).collect(), env);
        config.working_dir = cwd.map(|cwd| mounts::join(&self.spec.workspace, &cwd));
        config.attach_stdin = Some(true);
        config.tty = Some(size.is_some());
        let command = unless_cancelled(cancel, self.create_exec(config, tree)).await??;
        if size.is_some() {
            terminal.make_raw()?;
        }
        let resize = |TerminalSize { rows: height, columns: width }| {
            self.engine.api.resize_exec(&command.id, ResizeExecOptions { height, width })
        };
        let resume = || command.signal_with(RESUME_SCRIPT);
        let feed = |to| terminal::relay(terminal, size, |keys| keys.copy_to(to), resize, resume);
        command.run(feed, &mut { terminal }, cancel).await
    }

    pub async fn accepts_commands(&self) -> bool {
        self.run_helper(&["echo up"], false).await.is_ok_and(|(_, stdout)| stdout == "up\n")
    }

    /// Runs a short command in this container or one of its services.
    pub async fn run_in(&self, container: &str, argv: Vec<String>) -> Result<Output> {
        let config = ExecConfig { cmd: Some(argv), ..ExecConfig::default() };
        let command = self.create_exec_in(container, config, ProcessTree::unique()).await?;
        let mut capture = Capture::default();
        copy_output(command.start().await?.0, &mut capture).await?;
        Ok(capture.finish(command.exit_code().await?).await)
    }

    /// A command that runs `argv` under `supervise.sh`, as part of `tree`.
    fn supervised(&self, tree: &ProcessTree, argv: Vec<String>, mut env: Env) -> ExecConfig {
        tree.add_to(&mut env);
        let rlimit = tree.rlimit(&Env::new()).to_string();
        let oom_message = self.spec.options.limits.oom_message();
        let shell = ["sh", "-c", include_str!("supervise.sh"), "sh", &rlimit, &oom_message];
        ExecConfig {
            cmd: Some([shell.map(String::from).into(), argv].concat()),
            env: Some(variable_list(&env)),
            detach_keys: Some(DETACH_KEYS.into()),
            ..ExecConfig::default()
        }
    }

    /// Runs `sh -c` with `args` until its output ends. Returns the command and its stdout.
    async fn run_helper(&self, args: &[&str], sudo: bool) -> Result<(EngineExec<'_>, String)> {
        let cmd = Some(["sh", "-c"].iter().chain(args).map(|&arg| arg.into()).collect());
        let (user, working_dir) = (sudo.then(|| ROOT.into()), Some("/".into()));
        let config = ExecConfig { cmd, user, working_dir, ..ExecConfig::default() };
        let command = self.create_exec(config, ProcessTree::unique()).await?;
        let mut capture = Capture::default();
        copy_output(command.start().await?.0, &mut capture).await?;
        Ok((command, capture.finish(0).await.stdout))
    }

    async fn create_exec(&self, config: ExecConfig, tree: ProcessTree) -> Result<EngineExec<'_>> {
        self.create_exec_in(&self.spec.name, config, tree).await
    }

    async fn create_exec_in(
        &self,
        container: &str,
        config: ExecConfig,
        tree: ProcessTree,
    ) -> Result<EngineExec<'_>> {
        let (sudo, tty) = (config.user.is_some(), config.tty == Some(true));
        let config = ExecConfig { attach_stdout: Some(true), attach_stderr: Some(true), ..config };
        let created = self.engine.api.create_exec(container, config);
        let id = created.or_else(|error| self.explain(error)).await?.id;
        Ok(EngineExec { container: self, id, tree, sudo, tty })
    }
}

impl EngineExec<'_> {
    /// Runs the command while `feed` writes its stdin. Cancellation or an error kills it.
    async fn run<F: Future<Output = ()>>(
        &self,
        feed: impl FnOnce(StdinWriter) -> F,
        sink: &mut impl OutputSink,
        cancel: &Cancel,
    ) -> Result<i32> {
        cancel::check(cancel)?;
        let work = async {
            let (frames, stdin) = self.start().await?;
            let feeding = feed(stdin).then(|()| std::future::pending());
            tokio::select! {
                copied = copy_output(frames, sink) => copied?,
                () = feeding => {}
            }
            self.exit_code().await
        };
        let result = unless_cancelled(cancel, work).await.flatten();
        if result.is_err() && !self.kill().await {
            self.container.removal.run().await;
        }
        result
    }

    async fn start(&self) -> Result<(OutputFrames, StdinWriter)> {
        self.attach().or_else(|error| self.container.explain(error)).await
    }

    async fn attach(&self) -> ApiResult<(OutputFrames, StdinWriter)> {
        let engine = &self.container.engine;
        if !(self.tty && engine.is_podman()) {
            // Without `tty`, Docker frames even a TTY's output, so bollard need not guess.
            let output_capacity = Some(64 * 1024);
            let options = StartExecOptions { detach: false, tty: false, output_capacity };
            return match engine.api.start_exec(&self.id, Some(options)).await? {
                StartExecResults::Attached { output, input } => Ok((output, input)),
                StartExecResults::Detached => Err(io::Error::other("it did not attach").into()),
            };
        }
        // Podman never frames a TTY's output, and bollard would take a byte below 3 for a header.
        let request = Request::post(format!("/exec/{}/start", self.id));
        let request = request.header("connection", "Upgrade").header("upgrade", "tcp");
        let response = engine.client.request(request, Some(&json!({ "Tty": true }))).await?;
        let (output, input) = io::split(TokioIo::new(hyper::upgrade::on(response).await?));
        let frames = stream::unfold(output, |mut output| async {
            let mut bytes = BytesMut::with_capacity(16 * 1024);
            output.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
            Some((Ok(LogOutput::Console { message: bytes.freeze() }), output))
        });
        Ok((frames.boxed(), Box::pin(input)))
    }

    async fn state(&self) -> Result<Value> {
        let (container, path) = (self.container, format!("/exec/{}/json", self.id));
        container.engine.client.get(&path).or_else(|error| container.explain(error)).await
    }

    /// Asks the engine for the exit code, since output also ends when the connection drops.
    async fn exit_code(&self) -> Result<i32> {
        let (engine, start) = (&self.container.engine, Instant::now());
        while start.elapsed() < EXIT_TIMEOUT {
            let state = self.state().await?;
            // Podman reports the exit code 0 for a command that never started.
            let has_run = !engine.is_podman() || state["CanRemove"] == true;
            let code = state["ExitCode"].as_i64().and_then(|code| code.try_into().ok());
            match code.filter(|_| has_run && state["Running"] != true) {
                // The engine also reports these when the container dies before or during a command.
                Some(code @ (126 | 137)) => {
                    return self.container.check_alive().await.and(Ok(code));
                }
                Some(code) => return Ok(code),
                None => sleep((start.elapsed() / 2).max(Duration::from_millis(2))).await,
            }
        }
        let name = engine.name();
        let lost = format!("the connection to the {name} engine was lost while the command ran");
        Err(Error::plain(lost))
    }

    /// Runs `script` on this command's process tree, since the API can't signal a command. It runs
    /// as the same user: without `SYS_PTRACE`, not even root may read another user's environment.
    async fn signal_with(&self, script: &str) -> Result<i32> {
        let rlimit = self.tree.rlimit(&Env::new()).to_string();
        let args = [script, "sh", self.tree.mark(), &rlimit];
        let (helper, _) = self.container.run_helper(&args, self.sudo).await?;
        helper.exit_code().await
    }

    /// Returns whether the command is known to be dead.
    async fn kill(&self) -> bool {
        let kill = async {
            // Repeats if the engine had yet to start the command.
            while self.signal_with(KILL_SCRIPT).await? == 0 {
                if self.state().await?["Running"] != true {
                    return Ok(true);
                }
            }
            Result::<_>::Ok(false)
        };
        tokio::select! {
            killed = cancel::timeout(KILL_TIMEOUT, kill) => matches!(killed, Ok(Ok(true))),
            () = self.container.engine.unresponsive_for(UNRESPONSIVE_TIMEOUT) => false,
        }
    }
}

async fn copy_output(mut frames: OutputFrames, sink: &mut impl OutputSink) -> Result<()> {
    while let Some(Ok(frame)) = frames.next().await {
        let is_stderr = matches!(frame, LogOutput::StdErr { .. });
        let stream = if is_stderr { OutputStream::Stderr } else { OutputStream::Stdout };
        sink.take(stream, frame.into_bytes()).await?;
    }
    Ok(())
}
