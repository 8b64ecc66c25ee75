//! The clean-up record of a native sandbox: its processes and its private folders.

use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::process::{Host, ProcessTree, private_temp_dir_in, remove_tree};

#[derive(Clone, Serialize, Deserialize)]
pub struct NativeRecord {
    pub(super) processes: ProcessTree,
    folder: PathBuf,
}

impl NativeRecord {
    pub(super) fn create(provider: &str, host: &Host) -> Result<Self> {
        let base = ["TMPDIR", "TMP", "TEMP"].iter().find_map(|name| host.var(name));
        let base = host.resolve(base.unwrap_or("/tmp"));
        let prefix = format!("sandcastle-{provider}-");
        let made = fs::canonicalize(&base).and_then(|base| private_temp_dir_in(base, &prefix));
        let folder = made.at("create the sandbox's private folder in TMPDIR,", &base)?.keep();
        Ok(Self { processes: ProcessTree::unique(), folder })
    }

    pub(super) fn create_folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::create_dir(&path).at("create", &path).map(|()| path)
    }

    pub async fn sweep(self) -> Result<()> {
        self.processes.kill(None).await;
        blocking(move || match remove_tree(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.at("remove", &self.folder),
        })
        .await
    }
}
