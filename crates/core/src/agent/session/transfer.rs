//! Carrying files over a sandbox's edge. Nothing that comes from inside is trusted.

use std::fs::OpenOptions;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::is_id;
use super::rewrite::{FieldPath, replace};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Error, Result};
use crate::events::Console;
use crate::process::{Env, Host, Output, lossy_text, os, shell};
use crate::sandbox::{self, Exec, Sandbox, mounts};

/// One session on its way into or out of a sandbox.
#[derive(Clone, Copy)]
pub struct SessionTransfer<'a> {
    pub host: &'a Host,
    pub console: &'a dyn Console,
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub host_cwd: &'a Path,
    pub sandbox_cwd: &'a str,
    /// What the agent's command gets on top of the sandbox's own variables.
    pub env: &'a Env,
    pub id: &'a str,
    /// The session is about to be forked, and so must stay as it is.
    pub fork: bool,
    pub cancel: &'a Cancel,
}

impl SessionTransfer<'_> {
    /// The sandbox chose the id, and it is about to become part of a path on the host.
    pub fn check_id(&self) -> Result<()> {
        if is_id(self.id) {
            Ok(())
        } else {
            Err(Error::plain(format!("{:?} is not a usable session id", self.id)))
        }
    }

    pub fn sandbox_home(&self) -> &str {
        self.sandbox.info().home.as_deref().unwrap_or(sandbox::HOME)
    }

    /// With no sandbox: the agent's folder as the agent will see it, with links resolved.
    pub fn real_cwd(&self) -> Result<String> {
        let cwd = Path::new(self.sandbox_cwd);
        Ok(dunce::canonicalize(cwd).at("find", cwd)?.to_string_lossy().into_owned())
    }

    /// `jsonl` with the sandbox's folder changed to the host's in `fields`.
    pub fn for_host(&self, jsonl: &str, fields: &[FieldPath]) -> String {
        replace(jsonl, fields, self.sandbox_cwd, self.host_cwd.to_string_lossy())
    }

    pub fn for_sandbox(&self, jsonl: &str, fields: &[FieldPath]) -> String {
        replace(jsonl, fields, self.host_cwd.to_string_lossy(), self.sandbox_cwd)
    }

    /// Runs `command` as the agent's own would run.
    pub async fn exec(&self, command: &str) -> Result<Output> {
        let (cwd, env) = (Some(self.sandbox_cwd.into()), self.env.clone());
        self.sandbox.exec(Exec { cwd, env, ..Exec::new(command) }, self.cancel).await
    }

    pub async fn run(&self, command: &str) -> Result<String> {
        let Output { stdout, stderr, exit_code } = self.exec(command).await?;
        if exit_code == 0 {
            return Ok(stdout);
        }
        Err(Error::plain(format!("`{command}` exited with code {exit_code}: {}", stderr.trim())))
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

    pub async fn download_text(&self, from: &str) -> Result<String> {
        self.download(from).await.map(lossy_text)
    }

    pub async fn upload(&self, content: impl Into<Vec<u8>>, to: &str) -> Result<()> {
        let (_folder, file) = self.temp_file()?;
        tokio::fs::write(&file, content.into()).await.at("write", &file)?;
        // Some providers keep the owner, and the folder already hides it from other users.
        os::set_mode(&file, 0o666).at("write", &file)?;
        self.run(&format!("mkdir -p {}", shell::quote(&mounts::join(to, "..")))).await?;
        self.sandbox.copy_file_in(&file, to, self.cancel).await
    }

    /// A private folder on the host, which goes when dropped, and a path in it.
    pub fn temp_file(&self) -> Result<(tempfile::TempDir, PathBuf)> {
        let staging = self.host.private_temp_dir()?;
        let file = staging.path().join("session");
        Ok((staging, file))
    }
}
