//! Copying files and folders into and out of a container, with `docker cp`'s rules for the target.
//!
//! Copies go through commands rather than the engine's archive API, so that the container's user
//! owns what goes in. Only files and folders come out, never a symlink.

use std::path::Path;
use std::{fs, io};

use bytes::Bytes;
use tar::EntryType;
use tempfile::TempPath;

use super::sandbox::Container;
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::process::shell::quote;
use crate::process::{Stdin, os};
use crate::sandbox::copy::{Download, pack, receive_script};
use crate::sandbox::{Exec, Sandbox, mounts};

/// The exit codes with which the script that reads a path says what it sent.
const SENT_FILE: i32 = 0;
const SENT_PROGRAM: i32 = 80;
const SENT_FOLDER: i32 = 81;

impl Container {
    /// Writes as the container's user, or as root if that fails.
    pub async fn copy_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let name = quote(&from.file_name().unwrap_or_default().to_string_lossy());
        let (from, to) = (from.to_owned(), quote(&mounts::join("/", to)));
        let (bytes, write) = blocking(move || load(&from).at("read", &from)).await?;
        let write = format!(r#"to={to}; [ ! -d "$to" ] || to=$to/{name}; {write}"#);
        let as_user = Exec { stdin: Stdin::Bytes(bytes.clone()), ..Exec::new(&write) };
        if self.exec(as_user, cancel).await?.exit_code == 0 {
            return Ok(());
        }
        let write = format!(r#"{write} && chown -R {} "$to""#, self.spec.user);
        let as_root = Exec { stdin: Stdin::Bytes(bytes), sudo: true, ..Exec::new(write) };
        self.exec(as_root, cancel).await?.checked().map(drop)
    }

    /// Reads as the container's user, or as root if that fails.
    pub async fn copy_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let from = mounts::join("/", from);
        let name = from.rsplit('/').next().unwrap_or_default();
        let to = if to.is_dir() { to.join(name) } else { to.into() };
        let read = format!(
            r#"from={}; if [ -d "$from" ]; then tar -cf - -C "$from" . && exit {SENT_FOLDER}; exit 1; fi
            cat "$from" || exit 1; [ ! -x "$from" ] || exit {SENT_PROGRAM}"#,
            quote(&from)
        );
        let mut sudo = false;
        let (temp, code) = loop {
            let mut download = Download::beside(&to)?;
            match self.run(Exec { sudo, ..Exec::new(&read) }, &mut download, cancel).await? {
                code @ (SENT_FILE | SENT_PROGRAM | SENT_FOLDER) => {
                    break (download.finish(0).await?, code);
                }
                code if sudo => return download.finish(code).await.map(drop),
                _ => sudo = true,
            }
        };
        blocking(move || unpack(temp, code, &to).at("write", &to)).await
    }
}

/// Returns the bytes to send, and the script that writes them to `$to`.
fn load(from: &Path) -> io::Result<(Bytes, String)> {
    let source = fs::metadata(from)?;
    let bytes = if source.is_file() { fs::read(from)? } else { pack(from, Vec::new())? };
    Ok((bytes.into(), receive_script(&source)))
}

fn unpack(temp: TempPath, code: i32, to: &Path) -> io::Result<()> {
    if code != SENT_FOLDER {
        os::set_mode(&temp, if code == SENT_PROGRAM { 0o755 } else { 0o644 })?;
        return Ok(temp.persist(to)?);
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
