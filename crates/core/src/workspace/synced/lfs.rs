//! Bringing Git LFS objects out of an isolated sandbox. A bundle holds only their pointers.

use std::path::Path;
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::sync_out::check_regular;
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Error, Result};
use crate::git::Worktree;
use crate::process::os;
use crate::sandbox::Sandbox;

/// How the lines of `out.sh` that list them begin.
const FOLDER: &str = ".git/lfs/objects/";

/// Fetches those that `out.sh` has `printed` and the host lacks.
pub async fn fetch(
    worktree: &Worktree,
    sandbox: &dyn Sandbox,
    printed: &str,
    cancel: &Cancel,
) -> Result<()> {
    let listed = printed.lines().filter_map(|line| line.strip_prefix(FOLDER)?.rsplit('/').next());
    for oid in listed {
        let Some(object) = worktree.lfs_object(oid).filter(|object| !object.exists()) else {
            continue;
        };
        let folder = object.parent().unwrap_or(&object);
        let staging = fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder));
        let staging = staging.at("write in", folder)?;
        let draft = staging.path().join(oid);
        let inside =
            format!("{}/{FOLDER}{}/{}/{oid}", sandbox.info().workspace, &oid[..2], &oid[2..4]);
        sandbox.copy_file_out(&inside, &draft, cancel).await?;
        check_regular(&draft, &inside)?;
        let hashed = draft.clone();
        if blocking(move || sha256(&hashed).at("read", &hashed)).await? != oid {
            return Err(Error::plain(format!("its Git LFS object {oid} is damaged")));
        }
        os::rename(&draft, &object).at("write", &object)?;
    }
    Ok(())
}

fn sha256(file: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut fs::File::open(file)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}
