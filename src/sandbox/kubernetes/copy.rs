//! Copying into and out of a pod, as the input and output of commands. Neither is held in memory.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::job::{Input, Job};
use super::pod::Pod;
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Env, os};
use crate::sandbox::sink::Download;

impl Pod {
    /// A folder's files join those that are already at `to`.
    pub(super) async fn copy_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let (from, staging) = (from.to_owned(), self.tether.cluster.host().private_folder()?);
        let archive = staging.path().join("folder.tar");
        let (file, write) = blocking(move || pack(&from, &archive).at("read", &from)).await?;
        let length = file.metadata()?.len();
        let (command, input) =
            (format!("to={}; {write}", quote(to)), Input::File(file.into(), length));
        let mut said = Capture::default();
        let code = self.run(Job::new(&command, "/", &Env::new(), input), &mut said, cancel).await?;
        said.finish(code).await.checked().map(drop)
    }

    pub(super) async fn copy_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let folder = to.parent().unwrap_or(to);
        fs::create_dir_all(folder).at("create", folder)?;
        let mut download = Download::beside(to)?;
        let job = Job::new(&format!("cat {}", quote(from)), "/", &Env::new(), Input::NONE);
        let code = self.run(job, &mut download, cancel).await?;
        download.errors.finish(code).await.checked()?;
        download.draft.persist(to).map(drop).map_err(|error| error.error).at("write", to)
    }
}

/// The file to send, and the command that writes it to `$to`.
fn pack(from: &Path, archive: &Path) -> io::Result<(File, String)> {
    let meta = fs::metadata(from)?;
    if !meta.is_dir() {
        let mode = os::mode(&meta);
        let write = format!(r#"mkdir -p "${{to%/*}}/" && cat >"$to" && chmod {mode:o} "$to""#);
        return Ok((File::open(from)?, write));
    }
    let mut builder = tar::Builder::new(io::BufWriter::new(File::create_new(archive)?));
    builder.follow_symlinks(false);
    builder.append_dir_all(".", from)?;
    let file = builder.into_inner()?.into_inner()?;
    Ok((file, r#"mkdir -p "$to" && tar -xof - -C "$to""#.into()))
}
