//! A running pod, as a [`Sandbox`].

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::exec::PodExecutor;
use super::exec::attached::AttachedInput;
use super::exec::job::{JobInput, PodProgram};
use crate::cancel::{Cancel, blocking, unless_cancelled};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Env, Host, Output, Stdin};
use crate::sandbox::copy::{Download, pack, receive_script};
use crate::sandbox::{Exec, InteractiveExec, Sandbox, SandboxInfo, mounts, remove};

pub struct Pod {
    pub executor: PodExecutor,
    pub host: Arc<Host>,
    pub info: SandboxInfo,
    pub env: Env,
    pub tail_chars: usize,
}

impl Pod {
    fn program(&self, argv: &[impl AsRef<str>], cwd: Option<String>, env: Env) -> PodProgram {
        let cwd = mounts::join(&self.info.workspace, &cwd.unwrap_or_default());
        PodProgram::new(argv, &cwd, &self.env.clone().into_iter().chain(env).collect())
    }

    /// Streams a file or a folder in. A folder is merged into any that is already at `to`.
    async fn copy_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let (from, staging) = (from.to_owned(), self.host.private_temp_dir()?);
        let archive = staging.path().join("folder.tar");
        let (file, write) = blocking(move || open(&from, &archive).at("read", &from)).await?;
        self.executor
            .upload(&format!("to={}; {write}", quote(to)), JobInput::file(file)?, cancel)
            .await
    }

    async fn copy_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let folder = to.parent().unwrap_or(to);
        fs::create_dir_all(folder).at("create", folder)?;
        let mut download = Download::beside(to)?;
        let cat = PodProgram::helper(&format!("cat {}", quote(from)));
        let code = self.executor.run(cat, JobInput::empty(), &mut download, cancel).await?;
        download.finish(code).await?.persist(to).map_err(io::Error::from).at("write", to)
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
        let program = self.program(&["/bin/sh", "-c", &exec.command], exec.cwd, exec.env);
        let (executor, mut capture) = (&self.executor, Capture::new(exec.stdout, self.tail_chars));
        let code = match exec.stdin {
            Stdin::Stream(_) if !self.info.streams_stdin => {
                return Err(Error::plain("kubernetes() needs Kubernetes 1.30 to keep stdin open"));
            }
            stream @ Stdin::Stream(_) => {
                executor
                    .attach(program, AttachedInput::Stream(stream), &mut capture, cancel)
                    .await?
            }
            mut fixed => {
                let input = JobInput::bytes(fixed.next().await.unwrap_or_default());
                executor.run(program, input, &mut capture, cancel).await?
            }
        };
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let (program, mut terminal) = (self.program(&exec.argv, exec.cwd, exec.env), exec.terminal);
        self.executor
            .attach(program, AttachedInput::Terminal(terminal), &mut terminal, cancel)
            .await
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
        remove(&self.executor.removal).await
    }
}

/// Returns the file to send, and the script that writes it to `$to`.
fn open(from: &Path, archive: &Path) -> io::Result<(File, String)> {
    let source = fs::metadata(from)?;
    let file = if source.is_file() {
        File::open(from)?
    } else if source.is_dir() {
        pack(from, io::BufWriter::new(File::create_new(archive)?))?.into_inner()?
    } else {
        // A device or a FIFO has no length, so it arrives empty. Opening one could block forever.
        File::create_new(archive)?
    };
    Ok((file, receive_script(&source)))
}
