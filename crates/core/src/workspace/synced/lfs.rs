//! Bringing Git LFS objects out of an isolated sandbox. A bundle holds only their pointers.

use std::path::Path;
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::transfer::RepoTransfer;
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Error, Result};
use crate::git;
use crate::process::os;

/// Fetches the object `oid`, unless the host has it or `oid` is no valid id.
pub async fn fetch_object(transfer: &RepoTransfer<'_>, oid: &str, cancel: &Cancel) -> Result<()> {
    let Some(object) = git::lfs_object(transfer.worktree, oid).filter(|object| !object.exists())
    else {
        return Ok(());
    };
    let folder = object.parent().unwrap_or(&object);
    let staging = fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder));
    let staging = staging.at("write in", folder)?;
    let download = staging.path().join(oid);
    let source = transfer.git_path(&format!("lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]));
    transfer.download(&source, &download, cancel).await?;
    let oid = oid.to_owned();
    blocking(move || {
        if sha256(&download).at("read", &download)? != oid {
            return Err(Error::plain(format!("its Git LFS object {oid} is damaged")));
        }
        os::rename(&download, &object).at("write", &object)
    })
    .await
}

fn sha256(file: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut fs::File::open(file)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}
