//! Copying files into and out of a pod, without holding them in memory.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::exec::job::{JobInput, PodJob};
use super::pod::Pod;
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::process::shell::quote;
use crate::sandbox::copy::{Download, pack, receive_script};

impl Pod {
    /// A folder is merged into any folder that is already at `to`.
    pub(super) async fn copy_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let (from, staging) = (from.to_owned(), self.heartbeat.cluster.host().private_temp_dir()?);
        let archive = staging.path().join("folder.tar");
        let (file, write) = blocking(move || open(&from, &archive).at("read", &from)).await?;
        let length = file.metadata()?.len();
        let command = format!("to={}; {write}", quote(to));
        self.feed(&command, JobInput::File(file.into(), length), cancel).await
    }

    pub(super) async fn copy_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let folder = to.parent().unwrap_or(to);
        fs::create_dir_all(folder).at("create", folder)?;
        let mut download = Download::beside(to)?;
        let job = PodJob::helper(self, &format!("cat {}", quote(from)), JobInput::NONE);
        let code = self.run(job, &mut download, cancel).await?;
        download.stderr.finish(code).await.checked()?;
        download.temp_file.persist(to).map(drop).map_err(|error| error.error).at("write", to)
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
