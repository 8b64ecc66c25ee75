//! Runs commands on a cloud machine, and kills those that fail or are cancelled.

use std::time::Duration;

use tokio::sync::Mutex;

use super::CloudSandbox;
use super::decoder::{Decoder, Encoding};
use super::machine::{OutputReceiver, Program};
use crate::cancel::{self, Cancel};
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Env, Output, ProcessTree, Stdin, Stdout};
use crate::sandbox::sink::OutputStream;
use crate::sandbox::{Exec, KILL_SCRIPT};

/// How long a failed command waits for its kill, since the cloud may have stopped answering.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);

impl CloudSandbox {
    /// Runs `argv` on a terminal. The adapter owns the user's streams, so it provides `connect`.
    pub async fn on_terminal<F: Future<Output = Result<()>>>(
        &self,
        argv: Vec<String>,
        cwd: Option<&str>,
        connect: impl FnOnce(Program) -> F,
        cancel: &Cancel,
    ) -> Result<i32> {
        let tree = ProcessTree::unique();
        let argv = [self.wrapper(&tree, cwd, "/dev/null", "Terminal"), argv].concat();
        let session = async {
            self.sdk(connect(Program::new(argv, false).0)).await?;
            let read_code = Exec::new(format!("cat {}.out || :", self.files(&tree)));
            let code = self.checked("read the exit code", read_code, cancel).await?;
            code.trim().parse().or(Err(Error::plain("the terminal closed without an exit code")))
        };
        self.supervise(&tree, false, cancel, session).await
    }

    /// The prefix of a command's files, which needs no quoting.
    pub(super) fn files(&self, tree: &ProcessTree) -> String {
        format!("{}/{}", self.folder, tree.mark())
    }

    /// Awaits `work`, and kills `tree` if it fails.
    pub(super) async fn supervise<T>(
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

    pub(super) async fn run(&self, tree: &ProcessTree, exec: Exec) -> Result<Output> {
        let Exec { mut command, cwd, stdin, sudo, env, stdout } = exec;
        let files = self.files(tree);
        if !env.is_empty() {
            let export = |(name, value): (_, String)| format!("export {name}={}\n", quote(&value));
            let exports: String = env.into_iter().map(export).collect();
            let file = format!("{files}.env");
            self.sdk(self.machine.upload(&file, exports.into())).await?;
            command = format!(". {file}; rm -f {file}; {command}");
        }
        let (stdin_path, stdin_stream) = match stdin {
            Stdin::Bytes(bytes) if !bytes.is_empty() => {
                let file = format!("{files}.in");
                self.sdk(self.machine.upload(&file, bytes)).await?;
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
        let mut argv = self.wrapper(tree, cwd.as_deref(), &stdin_path, &format!("{encoding:?}"));
        argv.extend(["sh".into(), "-c".into(), command]);
        let (mut program, output) = Program::new(argv, sudo);
        program.stdin = stdin_stream;

        let mut capture = Capture::new(stdout, self.options.tail_chars);
        let exit_code = {
            let decoder = Decoder::new(encoding, tree.mark());
            let mut reading = std::pin::pin!(read_output(output, decoder, &mut capture));
            tokio::select! {
                code = &mut reading => code?,
                // Output may still be queued, and an exit code in it outranks the SDK's error.
                ended = self.sdk(self.machine.run(program)) => match reading.await? {
                    None => ended.map(|()| None)?,
                    code => code,
                },
            }
        };
        let output = capture.finish(exit_code.unwrap_or_default()).await;
        if exit_code.is_none() {
            let message = format!("the command ended without an exit code. {}", output.stderr);
            return Err(Error::plain(message.trim()));
        }
        Ok(output)
    }

    /// The argv that starts `run.sh` in `tree`. The command's own argv follows it.
    fn wrapper(
        &self,
        tree: &ProcessTree,
        cwd: Option<&str>,
        stdin: &str,
        mode: &str,
    ) -> Vec<String> {
        let (variable, cwd) = (format!("{}=1", tree.mark()), self.resolve(cwd.unwrap_or(".")));
        let arguments = [tree.mark(), &rlimit(tree), &self.files(tree), &cwd, stdin, mode];
        let shell = ["env", &variable, "sh", "-c", include_str!("run.sh"), "sh"];
        shell.into_iter().chain(arguments).map(Into::into).collect()
    }
}

fn rlimit(tree: &ProcessTree) -> String {
    tree.rlimit(&Env::new()).to_string()
}

/// Returns the exit code once both streams have ended, or `None` if the output stops before that.
async fn read_output(
    mut output: OutputReceiver,
    mut stdout: Decoder,
    capture: &mut Capture,
) -> Result<Option<i32>> {
    let mut stderr = stdout.clone();
    while let Some((stream, text)) = output.recv().await {
        match stream {
            OutputStream::Stdout => capture.stdout(&stdout.push(&text)).await?,
            OutputStream::Stderr => capture.stderr(&stderr.push(&text))?,
        }
        if let Some(code) = stderr.exit_code.and(stdout.exit_code) {
            return Ok(Some(code));
        }
    }
    Ok(None)
}
