//! Starting the relay in a container or a pod, over a command whose stdin stays open.

use std::io;

use bytes::Bytes;
use futures_util::stream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use super::{FOLDER, SandboxEgress};
use crate::cancel::Cancel;
use crate::egress::relay;
use crate::error::{AtPath, Error, Result};
use crate::process::{Host, Output, Stdin, Stdout};
use crate::sandbox::{Exec, Sandbox};

/// The relay's program for a Linux machine, as `uname -m` or Rust names it.
pub fn program(host: &Host, machine: &str) -> Result<Vec<u8>> {
    let name = match machine {
        "x86_64" => "relay-linux-x64",
        "aarch64" | "arm64" => "relay-linux-arm64",
        _ => {
            return Err(Error::plain(format!(
                "egress needs an x64 or arm64 sandbox, not {machine:?}"
            )));
        }
    };
    let path = host.cleanup.package_file(name).unwrap_or_else(|| name.into());
    std::fs::read(&path).at("read", &path).map_err(|mut error| {
        error.message +=
            "\nThis build of Sandcastle has no relay for that machine. Build it with rustup.";
        error
    })
}

/// Runs the relay until it ends, and cancels `ready` once it listens. An error means that the
/// connection to the sandbox was lost, or could not be made.
pub async fn run(egress: &SandboxEgress, sandbox: &dyn Sandbox, ready: &Cancel) -> Result<Output> {
    let ((to_relay, stdin), (stdout, mut from_relay)) = (mpsc::channel(16), mpsc::channel(16));
    let script = format!("folder={FOLDER}\n{}", include_str!("relay.sh"));
    let exec = Exec {
        cwd: Some("/".into()),
        stdin: Stdin::Stream(stdin),
        stdout: Stdout::Bytes(stdout),
        ..Exec::new(script)
    };
    let stop = egress.proxy.closed.child_token();
    let serve = async {
        let chunks = stream::poll_fn(move |context| {
            from_relay.poll_recv(context).map(|it| it.map(io::Result::Ok))
        });
        let (mut output, mut machine) = (StreamReader::new(chunks), String::new());
        if (&mut output).take(64).read_line(&mut machine).await? == 0 {
            return Ok(());
        }
        let (program, bundle) = (program(&egress.host, machine.trim())?, egress.bundle());
        let sizes = format!("{} {}\n", program.len(), bundle.len());
        let payload = [sizes.as_bytes(), &program, bundle.as_bytes()].concat();
        to_relay.send(Bytes::from(payload)).await.ok();
        Ok(relay::serve(
            output,
            to_relay,
            || ready.cancel(),
            |connection| egress.proxy.accept(connection),
        )
        .await?)
    };
    let serve = async { serve.await.inspect_err(|_: &Error| stop.cancel()) };
    match tokio::join!(sandbox.exec(exec, &stop), serve) {
        (_, Err(error)) => Ok(Output { stderr: error.message, exit_code: 1, ..Output::default() }),
        (ended, Ok(())) => ended,
    }
}
