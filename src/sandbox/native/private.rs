//! A native sandbox's private folders, and removing them once its processes are dead.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::{Host, Tree, os, private_folder_in};

/// All that is needed to clean up after a sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct NativeRecord {
    pub(super) processes: Tree,
    folder: PathBuf,
}

impl NativeRecord {
    pub(super) fn create(provider: &str, host: &Host) -> Result<Self> {
        let base = ["TMPDIR", "TMP", "TEMP"].iter().find_map(|name| host.var(name));
        let base = host.resolve(base.unwrap_or("/tmp"));
        let prefix = format!("sandcastle-{provider}-");
        let made = fs::canonicalize(&base).and_then(|base| private_folder_in(base, &prefix));
        let folder = made.at("create the sandbox's private folder in TMPDIR,", &base)?.keep();
        Ok(Self { processes: Tree::unique(), folder })
    }

    pub(super) fn make(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::create_dir(&path).at("create", &path).map(|()| path)
    }

    pub async fn sweep(self) -> Result<()> {
        self.processes.kill(None).await;
        blocking(move || remove(&self.folder).at("remove", &self.folder)).await
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Go's module cache, for one, is made of read-only folders.
        Err(_) => unlock(folder).and_then(|()| fs::remove_dir_all(folder)),
        Ok(()) => Ok(()),
    }
}

fn unlock(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        os::set_mode(&folder, 0o700)?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[test]
    fn unlocking_opens_every_folder_but_follows_no_link() {
        let scratch = Scratch::new("");
        scratch
            .sh("mkdir -p own/a/b other; ln -s ../other own/link; chmod 500 own/a/b own/a other");
        unlock(&scratch.path("own")).unwrap();
        let mode = |path| os::mode(&fs::metadata(scratch.path(path)).unwrap());
        assert_eq!(["own/a", "own/a/b", "other"].map(mode), [0o700, 0o700, 0o500]);
    }
}
