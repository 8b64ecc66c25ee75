//! Copying files and folders into and out of a container, with `docker cp`'s rules for the target.
//!
//! It goes through commands rather than the engine's archive calls, so that what goes in belongs
//! to the container's user. What comes out is only files and folders: never a link.

use std::fs;
use std::io::Seek;
use std::path::Path;

use bytes::Bytes;

use super::Container;
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Stdin, os};
use crate::sandbox::copy::{Download, pack, receive_script};
use crate::sandbox::{Exec, Sandbox, mounts};

/// How the command that reads a path says what it was, when it succeeds.
const WAS_FILE: i32 = 0;
const WAS_PROGRAM: i32 = 80;
const WAS_FOLDER: i32 = 81;

impl Container {
    pub(super) async fn copy_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let name = quote(&from.file_name().unwrap_or_default().to_string_lossy());
        let target =
            format!(r#"to={}; [ ! -d "$to" ] || to=$to/{name}"#, quote(&mounts::join("/", to)));
        let from = from.to_owned();
        let (bytes, write) = blocking(move || load(&from).at("read", &from)).await?;
        let write = format!("{target}; {write}");
        let as_user = Exec { stdin: Stdin::Bytes(bytes.clone()), ..Exec::new(&write) };
        if self.exec(as_user, cancel).await?.exit_code == 0 {
            return Ok(());
        }
        let write = format!(r#"{write} && chown -R {} "$to""#, self.user);
        let as_root = Exec { stdin: Stdin::Bytes(bytes), sudo: true, ..Exec::new(write) };
        self.exec(as_root, cancel).await?.checked().map(drop)
    }

    pub(super) async fn copy_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let from = mounts::join("/", from);
        let to = if to.is_dir() {
            to.join(from.rsplit('/').next().unwrap_or_default())
        } else {
            to.into()
        };
        let read = format!(
            r#"from={}; if [ -d "$from" ]; then tar -cf - -C "$from" . && exit {WAS_FOLDER}; exit 1; fi
            cat "$from" || exit 1; [ ! -x "$from" ] || exit {WAS_PROGRAM}"#,
            quote(&from)
        );
        let mut errors = Capture::default();
        for sudo in [false, true] {
            let mut download = Download::beside(&to)?;
            let kind = self.run(Exec { sudo, ..Exec::new(&read) }, &mut download, cancel).await?;
            if matches!(kind, WAS_FILE | WAS_PROGRAM | WAS_FOLDER) {
                return blocking(move || unpack(download.temp_file, kind, &to).at("write", &to))
                    .await;
            }
            errors = download.stderr;
        }
        errors.finish(1).await.checked().map(drop)
    }
}

/// The bytes to send, and the command that writes them to `$to`.
fn load(from: &Path) -> std::io::Result<(Bytes, String)> {
    let source = fs::metadata(from)?;
    let bytes = if source.is_file() { fs::read(from)? } else { pack(from, Vec::new())? };
    Ok((bytes.into(), receive_script(&source)))
}

fn unpack(mut draft: tempfile::NamedTempFile, kind: i32, to: &Path) -> std::io::Result<()> {
    if kind != WAS_FOLDER {
        os::set_mode(draft.path(), if kind == WAS_PROGRAM { 0o755 } else { 0o644 })?;
        return draft.persist(to).map(drop).map_err(|error| error.error);
    }
    fs::create_dir_all(to)?;
    draft.rewind()?;
    for entry in tar::Archive::new(draft).entries()? {
        let mut entry = entry?;
        if matches!(
            entry.header().entry_type(),
            tar::EntryType::Regular | tar::EntryType::Directory
        ) {
            // This refuses a path that leads out of `to`.
            entry.unpack_in(to)?;
        }
    }
    Ok(())
}
