//! Copying files through a command's stdin and stdout, as containers and pods do.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;

use super::sink::{OutputSink, OutputStream};
use crate::error::{AtPath, Result};
use crate::process::{Capture, os};

/// Returns the file to send, and the script that writes it to `$to`. A folder is packed
/// into the new file `archive`.
pub fn open_upload(from: &Path, archive: &Path) -> io::Result<(File, String)> {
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

/// A script that writes its stdin to `$to`: a folder's [archive](pack), or a file's bytes.
pub fn receive_script(source: &Metadata) -> String {
    if source.is_dir() {
        r#"mkdir -p "$to" && tar -xof - -C "$to""#.into()
    } else {
        format!(r#"mkdir -p "${{to%/*}}/" && cat >"$to" && chmod {:o} "$to""#, os::mode(source))
    }
}

/// Writes `folder` as a tar archive, without its sockets, which tar can't hold.
pub fn pack<W: Write>(folder: &Path, into: W) -> io::Result<W> {
    let mut archive = tar::Builder::new(into);
    archive.follow_symlinks(false);
    let mut folders = vec![PathBuf::from(".")];
    while let Some(inner) = folders.pop() {
        archive.append_dir(&inner, folder.join(&inner))?;
        for entry in fs::read_dir(folder.join(&inner))? {
            let entry = entry?;
            let (kind, name) = (entry.file_type()?, inner.join(entry.file_name()));
            if kind.is_dir() {
                folders.push(name);
            } else if kind.is_file() || kind.is_symlink() {
                archive.append_path_with_name(entry.path(), name)?;
            } else if !os::is_socket(kind) {
                // `append_path_with_name` would store a FIFO under its host path.
                let mut header = tar::Header::new_gnu();
                header.set_metadata(&entry.metadata()?);
                archive.append_data(&mut header, name, io::empty())?;
            }
        }
    }
    archive.into_inner()
}

/// Collects stdout in a temporary file, so that the target is replaced only by a complete copy.
pub struct Download {
    path: TempPath,
    file: tokio::fs::File,
    stderr: Capture,
}

impl Download {
    pub fn beside(target: &Path) -> Result<Self> {
        let temp = NamedTempFile::new_in(target.parent().unwrap_or(target)).at("write", target)?;
        let (file, path) = temp.into_parts();
        Ok(Self { path, file: file.into(), stderr: Capture::default() })
    }

    /// Returns the temporary file, or the command's error if `exit_code` is not 0.
    pub async fn finish(mut self, exit_code: i32) -> Result<TempPath> {
        self.stderr.finish(exit_code).await.checked()?;
        self.file.flush().await?;
        Ok(self.path)
    }
}

#[async_trait]
impl OutputSink for Download {
    async fn take(&mut self, stream: OutputStream, bytes: Bytes) -> Result<()> {
        match stream {
            OutputStream::Stdout => Ok(self.file.write_all(&bytes).await?),
            OutputStream::Stderr => self.stderr.stderr(&bytes),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[test]
    fn a_folder_arrives_with_its_links_and_modes_and_without_its_sockets() {
        let scratch = Scratch::new("");
        scratch.sh("mkdir -p from/a/empty to && cd from && echo text > a/file && chmod 750 a/file
            ln -s a link && ln -s absent a/loose && mkfifo fifo && ln -s from ../named");
        let _socket =
            std::os::unix::net::UnixListener::bind(scratch.path("from/a/socket")).unwrap();
        pack(&scratch.path("named"), fs::File::create(scratch.path("all.tar")).unwrap()).unwrap();
        let arrived = scratch.sh("cd to && tar -xf ../all.tar && test -x a/file && find . | sort
            cat link/file && readlink a/loose");
        assert_eq!(
            arrived,
            ".\n./a\n./a/empty\n./a/file\n./a/loose\n./fifo\n./link\ntext\nabsent\n"
        );
    }
}
