//! Detects whether a file, symlink or folder has changed. These functions block.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::files::list_dir;
use crate::process::os;

/// A digest of the contents of `path`, which need not exist. Symlinks are not followed.
pub fn of(path: &Path) -> io::Result<String> {
    let mut digest = Sha256::new();
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => digest.update("nothing"),
        Err(error) => return Err(error),
        Ok(found) if found.is_symlink() => {
            digest.update("link ");
            digest.update(fs::read_link(path)?.as_os_str().as_encoded_bytes());
        }
        Ok(found) if found.is_dir() => {
            digest.update("folder ");
            let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            for name in names {
                digest.update(name.as_encoded_bytes());
                digest.update(of(&path.join(name))?);
            }
        }
        Ok(found) => {
            digest.update(if os::mode(&found) & 0o100 == 0 { "file " } else { "program " });
            io::copy(&mut os::open_regular(File::options().read(true), path)?, &mut digest)?;
        }
    }
    Ok(format!("{:x}", digest.finalize()))
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    matches!((of(one), of(other)), (Ok(one), Ok(other)) if one == other)
}

/// Whether nothing at or below `path` was modified after `time`. Reads only metadata.
pub fn is_older_than(path: &Path, time: SystemTime) -> bool {
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(found) = fs::symlink_metadata(&path) else { return false };
        if !found.modified().is_ok_and(|written| written <= time) {
            return false;
        }
        if found.is_dir() {
            pending.extend(list_dir(&path));
        }
    }
    true
}
