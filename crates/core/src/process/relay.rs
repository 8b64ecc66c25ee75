//! Running an untrusted program on the user's streams, without handing it their descriptors.
//!
//! With the user's terminal it could type into their shell (`TIOCSTI`), and with a redirected
//! stream it could reopen the file behind it.

use std::process::Stdio;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::spawn::RunningProcess;
use super::{PipeReader, Spawn, Terminal, sys};
use crate::cancel::{self, Cancel};
use crate::error::{Error, Result};

const CHUNK_BYTES: usize = 32 * 1024;

impl Spawn {
    /// Like [`Self::run_on_terminal`], but always through a pseudo-terminal or pipes of its own.
    pub async fn run_relayed(mut self, terminal: &Terminal, cancel: &Cancel) -> Result<i32> {
        cancel::check(cancel)?;
        let tree = self.mark();
        if terminal.stdin_is_tty() {
            let exited = sys::run_on_pty(self, tree, terminal, cancel).await;
            // The program may have injected the unread input, so the script must not get it.
            terminal.take_unread();
            return exited;
        }

        let (mut child, process) = self.start(Some(&tree), [(); 3].map(|()| Stdio::piped()))?;
        let running = RunningProcess::new(tree.clone(), process);
        let relay = async {
            let (Some(stdin), Some(stdout), Some(stderr)) =
                (child.stdin.take(), child.stdout.take(), child.stderr.take())
            else {
                return Err(Error::plain("the program has no pipes"));
            };
            let mut stdin = sys::writer(stdin)?;
            let feed = async move {
                while let Ok(bytes) = terminal.read(CHUNK_BYTES).await
                    && !bytes.is_empty()
                    && stdin.write_all(&bytes).await.is_ok()
                {}
                drop(stdin);
                std::future::pending().await
            };
            let exit = async {
                let code = tokio::select! { code = running.exit() => code, never = feed => never };
                // Background processes would keep the pipes open.
                tree.kill(None).await;
                code
            };
            let out = copy(sys::reader(stdout)?, |bytes| terminal.write(bytes));
            let err = copy(sys::reader(stderr)?, |bytes| terminal.write_error(bytes));
            tokio::try_join!(exit, out, err).map(|(code, ..)| code)
        };
        running.supervise(relay, cancel).await
    }
}

async fn copy<F: Future<Output = Result<()>>>(
    mut pipe: PipeReader,
    write: impl Fn(Bytes) -> F,
) -> Result<()> {
    loop {
        let mut bytes = BytesMut::with_capacity(CHUNK_BYTES);
        if pipe.read_buf(&mut bytes).await? == 0 {
            return Ok(());
        }
        write(bytes.freeze()).await?;
    }
}
