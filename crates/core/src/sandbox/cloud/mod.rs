//! A sandbox on a cloud's machine, such as Vercel's or Daytona's, reached through a [`Machine`].

mod decoder;
mod machine;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::fs;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use backon::Retryable;
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::sync::Mutex;

use self::decoder::{Decoder, Encoding};
use self::machine::Receiver;
pub use self::machine::{Machine, Program};
use super::copy::{pack, receive_script};
pub use super::sink::OutputStream;
use super::{Exec, KILL_SCRIPT, Sandbox, SandboxInfo, closed_error};
use crate::cancel::{self, Cancel, Timeout, blocking, unless_cancelled};
use crate::error::{AtPath, Error, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Env, Output, ProcessTree, Stdin, Stdout};

/// Set-up can't be cancelled, and a machine that never answers must still be destroyed.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(60);

/// For each call to the SDK during clean-up.
const CLEAN_UP_TIMEOUT: Timeout = Timeout::seconds(30.0);

/// How long a failed command waits for its kill, since the cloud may have stopped answering.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);

/// A cloud refuses to delete a machine that is changing state.
const DESTROY_DELAYS_MS: [u64; 3] = [200, 1000, 3000];

pub struct CloudOptions {
    pub provider: String,
    pub tail_chars: usize,
    /// Whether the SDK can write to a running program's stdin.
    pub streams_stdin: bool,
}

/// Dropping it leaves the machine running. The SDK needs Node's event loop, so the facade closes it.
pub struct CloudSandbox {
    info: SandboxInfo,
    machine: Box<dyn Machine>,
    options: CloudOptions,
    /// Holds the commands' files. It is private, since stdin and variables may be secrets.
    folder: String,
    closed: Cancel,
    is_destroyed: Mutex<bool>,
}

impl CloudSandbox {
    /// Creates and sets up the machine, or destroys it again.
    pub async fn start(machine: Box<dyn Machine>, options: CloudOptions) -> Result<Self> {
        let folder = format!("/tmp/sandcastle-{}", uuid::Uuid::new_v4());
        let info = SandboxInfo {
            streams_stdin: options.streams_stdin,
            has_own_programs: true,
            has_own_network: true,
            ..SandboxInfo::default()
        };
        let (closed, is_destroyed) = (Cancel::new(), Mutex::new(false));
        let mut sandbox = Self { info, machine, options, folder, closed, is_destroyed };
        let Err(error) = sandbox.create().await else { return Ok(sandbox) };
        if sandbox.info.id.is_none() {
            // The machine may exist although the reply to `create` was lost.
            sandbox.info.id = clean_up_call(sandbox.machine.find()).await.unwrap_or_default();
        }
        Err(match sandbox.close().await {
            Ok(()) => error,
            Err(leak) => Error::plain(format!("{error}\n{leak}")).caused_by(error),
        })
    }

    async fn create(&mut self) -> Result<()> {
        let id = self.machine.create().await?;
        let silent = Error::plain(format!("Sandbox {id} started, but does not answer"));
        self.info.id = Some(id);
        cancel::timeout(SET_UP_TIMEOUT, self.set_up()).await.unwrap_or(Err(silent))
    }

    async fn set_up(&mut self) -> Result<()> {
        self.info.workspace = self.machine.workspace().await?;
        let (workspace, folder) = (quote(&self.info.workspace), &self.folder);
        let script = format!("mkdir -p {workspace} && mkdir -m 700 {folder} && printf %s ~");
        let home = self.checked("make the workspace", Exec::new(script), &Cancel::new()).await?;
        self.info.home = Some(home).filter(|home| home.starts_with('/'));
        Ok(())
    }

    /// Returns the stdout of a command that must succeed.
    async fn checked(&self, action: &str, exec: Exec, cancel: &Cancel) -> Result<String> {
        let output = self.exec(Exec { cwd: Some("/".into()), ..exec }, cancel).await?;
        match (output.exit_code, output.stderr.trim()) {
            (0, _) => Ok(output.stdout),
            (code, why) => Err(Error::plain(format!("Could not {action} (exit {code}): {why}"))),
        }
    }

    /// Drops `work` if `cancel` is cancelled or the sandbox closes.
    async fn unless_stopped<T>(&self, cancel: &Cancel, work: impl Future<Output = T>) -> Result<T> {
        let work = unless_cancelled(cancel, work);
        self.closed.run_until_cancelled(work).await.ok_or_else(closed_error)?
    }

    fn resolve(&self, path: &str) -> String {
        if path.starts_with('/') { path.into() } else { format!("{}/{path}", self.info.workspace) }
    }

    async fn destroy(&self) -> Result<()> {
        let Some(id) = &self.info.id else { return Ok(()) };
        let destroy = || clean_up_call(self.machine.destroy());
        let leak =
            |why| Error::plain(format!("Sandbox {id} may still be running, so delete it. {why}"));
        destroy.retry(DESTROY_DELAYS_MS.map(Duration::from_millis).into_iter()).await.map_err(leak)
    }

    /// Runs `argv` on a terminal. The adapter owns the user's streams, so it provides `connect`.
    pub async fn on_terminal<F: Future<Output = Result<()>>>(
        &self,
        argv: Vec<String>,
        cwd: &str,
        connect: impl FnOnce(Program) -> F,
        cancel: &Cancel,
    ) -> Result<i32> {
        let tree = ProcessTree::unique();
        let argv = [self.wrapper(&tree, cwd, "/dev/null", "Terminal"), argv].concat();
        let session = async {
            connect(Program::new(argv, false).0).await?;
            let read_code = Exec::new(format!("cat {}.out || :", self.files(&tree)));
            let code = self.checked("read the exit code", read_code, cancel).await?;
            code.trim().parse().or(Err(Error::plain("the terminal closed without an exit code")))
        };
        self.supervise(&tree, false, cancel, session).await
    }

    /// The prefix of a command's files, which needs no quoting.
    fn files(&self, tree: &ProcessTree) -> String {
        format!("{}/{}", self.folder, tree.mark())
    }

    /// Awaits `work`, and kills `tree` if it fails.
    async fn supervise<T>(
        &self,
        tree: &ProcessTree,
        sudo: bool,
        cancel: &Cancel,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        cancel::check(cancel)?;
        let result = self.unless_stopped(cancel, work).await.flatten();
        if result.is_err() {
            // The `stop` file comes first, for a command that the cloud has yet to start.
            let files = self.files(tree);
            let script = format!("touch {files}.stop; rm -f {files}.in {files}.env\n{KILL_SCRIPT}");
            let argv = ["sh", "-c", &script, "sh", tree.mark(), &rlimit(tree)].map(Into::into);
            let kill = self.machine.run(Program::new(argv.into(), sudo).0);
            // If the kill fails too, the machine is out of reach, and the first error says more.
            self.closed.run_until_cancelled(cancel::timeout(KILL_TIMEOUT, kill)).await;
        }
        result
    }

    async fn run(&self, tree: &ProcessTree, exec: Exec) -> Result<Output> {
        let Exec { mut command, cwd, stdin, sudo, env, stdout } = exec;
        let files = self.files(tree);
        if !env.is_empty() {
            let export = |(name, value): (_, String)| format!("export {name}={}\n", quote(&value));
            let exports: String = env.into_iter().map(export).collect();
            let file = format!("{files}.env");
            self.machine.upload(&file, exports.into()).await?;
            command = format!(". {file}; rm -f {file}; {command}");
        }
        let (stdin, stream) = match stdin {
            Stdin::Bytes(bytes) if !bytes.is_empty() => {
                let file = format!("{files}.in");
                self.machine.upload(&file, bytes).await?;
                (file, None)
            }
            Stdin::Bytes(_) | Stdin::Closed => ("/dev/null".into(), None),
            stream @ Stdin::Stream(_) => ("-".into(), Some(Mutex::new(stream))),
        };
        let encoding = match stdout {
            Stdout::Collect => Encoding::Base64,
            Stdout::Lines(_) => Encoding::Text,
            Stdout::Bytes(_) => Encoding::Chunks,
        };
        let cwd = cwd.as_deref().unwrap_or(".");
        let mut argv = self.wrapper(tree, cwd, &stdin, &format!("{encoding:?}"));
        argv.extend(["sh".into(), "-c".into(), command]);
        let (mut program, output) = Program::new(argv, sudo);
        program.stdin = stream;

        let mut capture = Capture::new(stdout, self.options.tail_chars);
        let exit_code = {
            let mut reading = pin!(read(output, Decoder::new(encoding, tree.mark()), &mut capture));
            tokio::select! {
                code = &mut reading => code?,
                // Output may still be queued, and an exit code in it outranks the SDK's error.
                ended = self.machine.run(program) => match reading.await? {
                    None => ended.map(|()| None)?,
                    code => code,
                },
            }
        };
        let output = capture.finish(exit_code.unwrap_or_default()).await;
        let lost = || format!("the command ended without an exit code. {}", output.stderr);
        exit_code.ok_or_else(|| Error::plain(lost().trim())).map(|_| output)
    }

    /// The argv that starts `run.sh` in `tree`. The command's own argv follows it.
    fn wrapper(&self, tree: &ProcessTree, cwd: &str, stdin: &str, mode: &str) -> Vec<String> {
        let (variable, cwd) = (format!("{}=1", tree.mark()), self.resolve(cwd));
        let arguments = [tree.mark(), &rlimit(tree), &self.files(tree), &cwd, stdin, mode];
        let shell = ["env", &variable, "sh", "-c", include_str!("run.sh"), "sh"];
        shell.into_iter().chain(arguments).map(Into::into).collect()
    }
}

async fn clean_up_call<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = Error::plain(format!("No answer came in {CLEAN_UP_TIMEOUT}"));
    cancel::timeout(CLEAN_UP_TIMEOUT.duration(), call).await.unwrap_or(Err(silent))
}

/// Returns the exit code once both streams have ended, or `None` if the output stops before that.
async fn read(mut output: Receiver, mut stdout: Decoder, to: &mut Capture) -> Result<Option<i32>> {
    let mut stderr = stdout.clone();
    while let Some((stream, text)) = output.recv().await {
        match stream {
            OutputStream::Stdout => to.stdout(&stdout.push(&text)).await?,
            OutputStream::Stderr => to.stderr(&stderr.push(&text))?,
        }
        if let Some(code) = stderr.exit_code.and(stdout.exit_code) {
            return Ok(Some(code));
        }
    }
    Ok(None)
}

fn rlimit(tree: &ProcessTree) -> String {
    tree.rlimit(&Env::new()).to_string()
}

#[async_trait]
impl Sandbox for CloudSandbox {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, exec: Exec, cancel: &Cancel) -> Result<Output> {
        if matches!(exec.stdin, Stdin::Stream(_)) && !self.info.streams_stdin {
            let provider = &self.options.provider;
            return Err(Error::plain(format!("{provider}() needs a newer SDK to keep stdin open")));
        }
        let tree = ProcessTree::unique();
        self.supervise(&tree, exec.sudo, cancel, self.run(&tree, exec)).await
    }

    /// The copy travels as a command's stdin, so the SDK never sees the user's file names.
    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let (from, to) = (from.to_owned(), self.resolve(to));
        let action = format!("copy {} to {to}", from.display());
        let exec = blocking(move || {
            let source = fs::metadata(&from).at("read", &from)?;
            let (content, prepare) = if source.is_dir() {
                let gzip = GzEncoder::new(Vec::new(), Compression::default());
                (pack(&from, gzip).and_then(GzEncoder::finish), "gzip -d |")
            } else {
                (fs::read(&from), r#"rm -f "$to" &&"#)
            };
            let command = format!("to={}; {prepare} ({})", quote(&to), receive_script(&source));
            Ok(Exec { stdin: Stdin::bytes(content.at("read", &from)?), ..Exec::new(command) })
        });
        self.checked(&action, exec.await?, cancel).await.map(drop)
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let (from, copy) = (self.resolve(from), self.files(&ProcessTree::unique()));
        // Reading a FIFO or a device might never end.
        let check = r#"[ -f "$from" ] || { echo 'no such regular file' >&2; exit 1; }"#;
        let stage = Exec::new(format!(r#"from={}; {check}; cat "$from" >{copy}"#, quote(&from)));
        self.checked(&format!("copy {from} out"), stage, cancel).await?;
        let content = self.unless_stopped(cancel, self.machine.download(&copy)).await??;
        let folder = to.parent().unwrap_or(to);
        tokio::fs::create_dir_all(folder).await.at("create", folder)?;
        tokio::fs::write(to, content).await.at("write", to)?;
        self.exec(Exec::new(format!("rm {copy}")), cancel).await.map(drop)
    }

    /// After a failure, the next call tries again.
    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        let mut is_destroyed = self.is_destroyed.lock().await;
        if !*is_destroyed {
            self.destroy().await.and(clean_up_call(self.machine.disconnect()).await)?;
            *is_destroyed = true;
        }
        Ok(())
    }
}
