//! A running container, as a [`Sandbox`].
//!
//! Copies follow `docker cp`'s rules for the target. They go through commands, not the archive API,
//! so that the container's user owns what goes in. Only files and folders come out, never a symlink.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, mem};

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use futures_util::TryStreamExt;
use serde_json::Value;
use tar::EntryType;
use tempfile::TempPath;
use tokio::io::AsyncSeekExt;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::engine::{ApiResult, Engine, status};
use super::removal::{self, ContainerRecord};
use super::spec::ContainerSpec;
use crate::cancel::{Cancel, blocking, unless_cancelled};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::process::shell::quote;
use crate::process::{Capture, CleanupGuard, Output, Stdin, os};
use crate::sandbox::copy::{Download, open_upload};
use crate::sandbox::{Exec, InteractiveExec, Sandbox, SandboxInfo, closed_error, mounts, remove};
use crate::state::{Lock, atomic};

/// How long the engine may take to notice that a container has died.
const DEATH_TIMEOUT: Duration = Duration::from_secs(5);
/// The exit codes with which the script that reads a path says what it sent.
const SENT_FILE: i32 = 0;
const SENT_PROGRAM: i32 = 80;
const SENT_FOLDER: i32 = 81;

pub struct Container {
    pub engine: Engine,
    pub spec: Arc<ContainerSpec>,
    pub removal: CleanupGuard,
    info: SandboxInfo,
    closed: Cancel,
}

impl Container {
    /// Registers the removal of a container that is about to be created, which releases `lock`.
    pub fn new(engine: Engine, spec: Arc<ContainerSpec>, lock: Option<Lock>) -> Self {
        let info = SandboxInfo {
            workspace: spec.workspace.clone(),
            id: Some(spec.name.clone()),
            git_is_set_up: spec.root_env.is_some(),
            has_own_programs: true,
            has_own_network: spec.options.shared_network().is_none(),
            image: Some(format!("{} as {}", spec.image_id, spec.user)),
            mount_points: Some(
                spec.options.mounts.iter().map(|it| it.sandbox_path.clone()).collect(),
            ),
            private_folders: spec.volumes.clone(),
            streams_stdin: true,
            ..SandboxInfo::default()
        };
        let record = ContainerRecord::new(&engine, &spec);
        let run = removal::run(engine.clone(), Arc::clone(&spec), lock);
        let removal = spec.request.host.cleanup.register_with_sweeper(&record, run);
        Self { engine, spec, removal, info, closed: Cancel::new() }
    }

    /// Fails with the user's version of an API error about a command.
    pub async fn explain<T>(&self, error: ApiError) -> Result<T> {
        Err(match status(&error) {
            Some(404 | 409) => self.not_running_error(),
            // Podman has no specific HTTP status for a stopped container.
            Some(500) if self.has_stopped().await => self.not_running_error(),
            _ if self.engine.disconnected.is_cancelled() => self.not_running_error(),
            _ => self.engine.explain("run a command", error),
        })
    }

    fn not_running_error(&self) -> Error {
        if self.closed.is_cancelled() {
            return closed_error();
        }
        Error::plain(format!(
            "container {} is not running. It was stopped or removed from outside, or the image's \
             entrypoint exited; that must stay alive, as `sleep infinity` does.",
            self.spec.name
        ))
    }

    async fn inspect(&self) -> ApiResult<Value> {
        self.engine.client.get(&format!("/containers/{}/json", self.spec.name)).await
    }

    /// Fails if the container has died, which the engine may report later than a command's death.
    /// So it counts as alive only if it can start a command, or is still said to run after a wait.
    pub async fn check_alive(&self) -> Result<()> {
        let stopped = async {
            while !self.has_stopped().await {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if self.accepts_commands().await || timeout(DEATH_TIMEOUT, stopped).await.is_err() {
            return Ok(());
        }
        let was_oom = self.inspect().await.is_ok_and(|it| it["State"]["OOMKilled"] == true);
        if was_oom && !self.closed.is_cancelled() {
            let (name, why) = (&self.spec.name, self.spec.options.limits.oom_message());
            return Err(Error::plain(format!("container {name} is not running. {why}")));
        }
        Err(self.not_running_error())
    }

    async fn has_stopped(&self) -> bool {
        match self.inspect().await {
            Ok(inspected) => inspected["State"]["Running"] == false,
            Err(error) => status(&error) == Some(404) || self.engine.disconnected.is_cancelled(),
        }
    }

    /// Writes as the container's user, or as root if that fails.
    async fn copy_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let name = quote(&from.file_name().unwrap_or_default().to_string_lossy());
        let (from, to) = (from.to_owned(), quote(&mounts::join("/", to)));
        let staging =
            (!from.is_file()).then(|| self.spec.request.host.private_temp_dir()).transpose()?;
        let archive = staging.as_ref().map(|it| it.path().join("files.tar")).unwrap_or_default();
        let (file, write) =
            blocking(move || open_upload(&from, &archive).at("read", &from)).await?;
        let write = format!(r#"to={to}; [ ! -d "$to" ] || to=$to/{name}; {write}"#);
        let mut file = tokio::fs::File::from(file);
        if self.exec_reading(&mut file, Exec::new(&write), cancel).await?.exit_code == 0 {
            return Ok(());
        }
        let write = format!(r#"{write} && chown -R {} "$to""#, self.spec.user);
        let as_root = Exec { sudo: true, ..Exec::new(write) };
        self.exec_reading(&mut file, as_root, cancel).await?.checked().map(drop)
    }

    /// Runs `exec` with all of `file` as its stdin, which may be too large to hold in memory.
    async fn exec_reading(
        &self,
        file: &mut tokio::fs::File,
        exec: Exec,
        cancel: &Cancel,
    ) -> Result<Output> {
        let (sender, chunks) = tokio::sync::mpsc::channel(2);
        let send = async move {
            file.rewind().await?;
            let mut chunks = ReaderStream::with_capacity(file, 1 << 20);
            while let Some(chunk) = chunks.try_next().await?
                && sender.send(chunk).await.is_ok()
            {}
            Ok(())
        };
        let exec = self.exec(Exec { stdin: Stdin::Stream(chunks), ..exec }, cancel);
        let (sent, output): (Result<()>, _) = tokio::join!(send, exec);
        sent.and(output)
    }

    /// Reads as the container's user, or as root if that fails.
    async fn copy_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let from = mounts::join("/", from);
        let (name, from) = (from.rsplit('/').next().unwrap_or_default(), quote(&from));
        let to = if to.is_dir() { to.join(name) } else { to.into() };
        let read = format!(
            r#"from={from}; if [ -d "$from" ]; then tar -cf - -C "$from" . && exit {SENT_FOLDER}; exit 1; fi
            cat "$from" || exit 1; [ ! -x "$from" ] || exit {SENT_PROGRAM}"#
        );
        let mut sudo = false;
        loop {
            let mut download = Download::beside(&to)?;
            match self.run(Exec { sudo, ..Exec::new(&read) }, &mut download, cancel).await? {
                code @ (SENT_FILE | SENT_PROGRAM | SENT_FOLDER) => {
                    let temp = download.finish(0).await?;
                    return blocking(move || unpack(temp, code, &to).at("write", &to)).await;
                }
                code if sudo => return download.finish(code).await.map(drop),
                _ => sudo = true,
            }
        }
    }
}

#[async_trait]
impl Sandbox for Container {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, mut exec: Exec, cancel: &Cancel) -> Result<Output> {
        let mut capture = Capture::new(mem::take(&mut exec.stdout), self.spec.options.tail_chars);
        let code = self.run(exec, &mut capture, cancel).await?;
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        self.run_interactive(exec, cancel).await
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (in) failed", self.engine.command());
        self.copy_in(from, to, cancel).await.map_err(|error| error.context(ErrorKind::Plain, what))
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let what = format!("{} cp (out) failed", self.engine.command());
        self.copy_out(from, to, cancel).await.map_err(|error| error.context(ErrorKind::Plain, what))
    }

    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        remove(&self.removal).await
    }
}

fn unpack(temp: TempPath, code: i32, to: &Path) -> io::Result<()> {
    if code != SENT_FOLDER {
        os::set_mode(&temp, if code == SENT_PROGRAM { 0o755 } else { 0o644 })?;
        return atomic::persist(temp, to);
    }
    fs::create_dir_all(to)?;
    for entry in tar::Archive::new(fs::File::open(&temp)?).entries()? {
        let mut entry = entry?;
        if matches!(entry.header().entry_type(), EntryType::Regular | EntryType::Directory) {
            // `unpack_in` refuses a path that leads out of `to`.
            entry.unpack_in(to)?;
        }
    }
    Ok(())
}
