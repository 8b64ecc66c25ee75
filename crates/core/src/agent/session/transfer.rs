//! Reading and writing session files, on the host and in a sandbox, whose output is never trusted.

use std::fs::{self, OpenOptions};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rewrite::{FieldPath, replace};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Error, Result};
use crate::events::Console;
use crate::process::{Env, Host, Output, lossy_text, os, shell};
use crate::sandbox::{self, Exec, Sandbox, mounts};
use crate::state::atomic;

/// The user's choice of session folders, which replace the agent's default under each home.
#[derive(Default)]
pub struct SessionDirs {
    pub host: Option<PathBuf>,
    pub sandbox: Option<String>,
}

impl SessionDirs {
    pub(super) fn on_host(&self, host: &Host, default: &str) -> PathBuf {
        self.host.clone().unwrap_or_else(|| host.home().join(default))
    }

    pub(super) fn in_sandbox(&self, transfer: &SessionTransfer<'_>, default: &str) -> String {
        let home = transfer.sandbox.info().home.as_deref().unwrap_or(sandbox::HOME);
        let root = self.sandbox.as_ref().map(|root| root.trim_end_matches('/').into());
        root.unwrap_or_else(|| format!("{}/{default}", home.trim_end_matches('/')))
    }
}

/// A session to move, and the host and sandbox to move it between.
#[derive(Clone, Copy)]
pub struct SessionTransfer<'a> {
    pub host: &'a Host,
    pub console: &'a dyn Console,
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub host_cwd: &'a Path,
    pub sandbox_cwd: &'a str,
    /// The variables that the agent's command gets in addition to the sandbox's.
    pub env: &'a Env,
    pub id: &'a str,
    /// The session is about to be forked, so it must not be changed.
    pub fork: bool,
    pub cancel: &'a Cancel,
}

impl SessionTransfer<'_> {
    /// The sandbox chose the id, and it is about to become part of a path on the host.
    pub fn check_id(&self) -> Result<()> {
        let unusable = || Error::plain(format!("{:?} is not a usable session id", self.id));
        is_id(self.id).then_some(()).ok_or_else(unusable)
    }

    /// For an agent on the host: its working directory as it sees it, with symlinks resolved.
    pub fn real_cwd(&self) -> Result<String> {
        let cwd = Path::new(self.sandbox_cwd);
        Ok(os::canonicalize(cwd).at("find", cwd)?.to_string_lossy().into_owned())
    }

    /// `jsonl` with the sandbox's folder changed to the host's in `fields`.
    pub fn for_host(&self, jsonl: &str, fields: &[FieldPath]) -> String {
        replace(jsonl, fields, self.sandbox_cwd, self.host_cwd.to_string_lossy())
    }

    pub fn for_sandbox(&self, jsonl: &str, fields: &[FieldPath]) -> String {
        replace(jsonl, fields, self.host_cwd.to_string_lossy(), self.sandbox_cwd)
    }

    /// Runs `command` with the agent's working directory and variables.
    pub async fn exec(&self, command: &str) -> Result<Output> {
        let (cwd, env) = (Some(self.sandbox_cwd.into()), self.env.clone());
        self.sandbox.exec(Exec { cwd, env, ..Exec::new(command) }, self.cancel).await
    }

    /// Like [`Self::exec`], but returns stdout, and fails on a non-zero exit.
    pub async fn run(&self, command: &str) -> Result<String> {
        let Output { stdout, stderr, exit_code } = self.exec(command).await?;
        let failed = || format!("`{command}` exited with code {exit_code}: {}", stderr.trim());
        if exit_code == 0 { Ok(stdout) } else { Err(Error::plain(failed())) }
    }

    pub async fn download(&self, from: &str) -> Result<Vec<u8>> {
        let (_folder, file) = self.temp_file()?;
        self.sandbox.copy_file_out(from, &file, self.cancel).await?;
        blocking(move || {
            let mut bytes = Vec::new();
            let opened = os::open_regular(OpenOptions::new().read(true), &file);
            opened.and_then(|mut opened| opened.read_to_end(&mut bytes)).at("read", &file)?;
            Ok(bytes)
        })
        .await
    }

    pub async fn upload(&self, content: impl Into<Vec<u8>>, to: &str) -> Result<()> {
        let (_folder, file) = self.temp_file()?;
        tokio::fs::write(&file, content.into()).await.at("write", &file)?;
        // Some providers preserve the file's owner. The private folder hides it from other users.
        os::set_mode(&file, 0o666).at("write", &file)?;
        self.run(&format!("mkdir -p {}", shell::quote(&mounts::join(to, "..")))).await?;
        self.sandbox.copy_file_in(&file, to, self.cancel).await
    }

    /// A private temporary folder on the host, and a file path in it.
    pub fn temp_file(&self) -> Result<(tempfile::TempDir, PathBuf)> {
        let folder = self.host.private_temp_dir()?;
        let file = folder.path().join("session");
        Ok((folder, file))
    }
}

pub fn is_file_name(name: &str) -> bool {
    // The first test rules out `..`, and `C:name` on Windows.
    Path::new(name).file_name() == Some(name.as_ref())
        && !name.contains(|c: char| c.is_control() || r"/\".contains(c))
}

/// Whether `id` is a plain name, and not a path, a glob or an option.
pub fn is_id(id: &str) -> bool {
    is_file_name(id) && !id.starts_with('-') && !id.contains(['*', '?', '['])
}

pub async fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    tokio::fs::read(path).await.at("read", path)
}

pub async fn read_text(path: &Path) -> Result<String> {
    read_bytes(path).await.map(lossy_text)
}

/// Writes atomically, so that a crash can't truncate the session's earlier copy.
pub async fn write_file(path: PathBuf, content: impl Into<Vec<u8>>) -> Result<()> {
    let content = content.into();
    blocking(move || {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).at("create", folder)?;
        atomic::write(&path, &content).at("write", &path)
    })
    .await
}
