//! A cloud sandbox on a machine that is this host, and carries only lines of text.

use std::process::{Command, Stdio};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::*;

struct LocalMachine {
    workspace: tempfile::TempDir,
}

#[async_trait]
impl Machine for LocalMachine {
    async fn create(&self) -> Result<String> {
        Ok("local".into())
    }

    async fn find(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn workspace(&self) -> Result<String> {
        Ok(self.workspace.path().display().to_string())
    }

    async fn run(&self, program: Program) -> Result<()> {
        use std::io::{BufRead, BufReader, Read, Write};

        // A session of its own keeps the kill script away from the test runner.
        let mut command = Command::new("setsid");
        command.args(&program.argv).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, program) = (command.stdin(Stdio::piped()).spawn()?, Arc::new(program));
        let forward = |stream, pipe: Box<dyn Read + Send>| {
            let program = Arc::downgrade(&program);
            tokio::task::spawn_blocking(move || {
                for line in BufReader::new(pipe).lines() {
                    let Some(program) = program.upgrade() else { return };
                    program.output.send((stream, line.unwrap() + "\n")).ok();
                }
            })
        };
        let stdout = forward(OutputStream::Stdout, Box::new(child.stdout.take().unwrap()));
        let stderr = forward(OutputStream::Stderr, Box::new(child.stderr.take().unwrap()));
        let mut stdin = child.stdin.take().unwrap();
        while let Some(line) = program.next_input().await {
            stdin.write_all(line.as_bytes())?;
        }
        stdin.write_all(b"\n").ok();
        tokio::try_join!(stdout, stderr)?;
        Ok(child.wait().map(drop)?)
    }

    async fn upload(&self, path: &str, content: Bytes) -> Result<()> {
        Ok(fs::write(path, content)?)
    }

    async fn download(&self, path: &str) -> Result<Bytes> {
        Ok(fs::read(path)?.into())
    }

    async fn destroy(&self) -> Result<()> {
        Ok(())
    }

    async fn disconnect(&self) -> Result<()> {
        Ok(())
    }
}

async fn start(streams_stdin: bool) -> CloudSandbox {
    let machine = Box::new(LocalMachine { workspace: tempfile::tempdir().unwrap() });
    let options = CloudOptions { provider: "local".into(), tail_chars: 100, streams_stdin };
    CloudSandbox::start(machine, options).await.unwrap()
}

/// Fails if a command left a file in the private folder.
fn remove_empty_folder(sandbox: &CloudSandbox) {
    fs::remove_dir(&sandbox.folder).unwrap();
}

#[tokio::test]
async fn a_command_with_open_stdin_answers_each_chunk_exactly() {
    let sandbox = start(true).await;
    let ((input, stdin), (stdout, mut output)) = (mpsc::channel(1), mpsc::channel(1));
    let (stdin, stdout) = (Stdin::Stream(stdin), Stdout::Bytes(stdout));
    let exec = Exec { stdin, stdout, ..Exec::new("cat; echo end >&2; exit 3") };
    let talk = async move {
        for chunk in [vec![0, 255, b'S'], vec![], (0..=255).cycle().take(100_000).collect()] {
            input.send(chunk.clone().into()).await.unwrap();
            let mut echo = Vec::new();
            while echo.len() < chunk.len() {
                echo.extend(output.recv().await.unwrap());
            }
            assert!(echo == chunk);
        }
    };
    let cancel = Cancel::new();
    let (result, ()) = tokio::join!(sandbox.exec(exec, &cancel), talk);
    assert_eq!(result.unwrap(), Output { stdout: "".into(), stderr: "end\n".into(), exit_code: 3 });
    remove_empty_folder(&sandbox);
}

#[tokio::test]
async fn open_stdin_is_refused_if_the_sdk_lacks_it() {
    let sandbox = start(false).await;
    let exec = Exec { stdin: Stdin::Stream(mpsc::channel(1).1), ..Exec::new("cat") };
    let error = sandbox.exec(exec, &Cancel::new()).await.unwrap_err();
    assert_eq!(error.message, "local() needs a newer SDK to keep stdin open");
    remove_empty_folder(&sandbox);
}

#[tokio::test]
async fn variables_reach_one_command_and_stay_out_of_its_argv() {
    let (sandbox, value) = (start(false).await, "it's \"$hush\"\n");
    let command = r#"printf %s "$WORD"; cat /proc/$$/cmdline /proc/$PPID/cmdline >&2"#;
    let exec = Exec { env: [("WORD".into(), value.into())].into(), ..Exec::new(command) };
    let output = sandbox.exec(exec, &Cancel::new()).await.unwrap();
    assert_eq!(output.stdout, value);
    assert!(output.stderr.contains("WORD") && !output.stderr.contains("hush"));
    let next = sandbox.exec(Exec::new(r#"printf %s "$WORD""#), &Cancel::new()).await.unwrap();
    assert_eq!(next.stdout, "");
    remove_empty_folder(&sandbox);
}
