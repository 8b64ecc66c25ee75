//! Generating git config files, and storing them where a mounted sandbox can read them.

use std::fs;
use std::path::Path;

use crate::error::{AtPath, Result};
use crate::process::os;
use crate::state::digest;

/// Writes `text` to a file named by its digest, and returns that file's path in the sandbox.
pub fn store(folder: &Path, prefix: &str, text: &str) -> Result<String> {
    let path = folder.join(format!("{prefix}-{}", &digest(text)[..16]));
    if fs::read_to_string(&path).ok().as_deref() != Some(text) {
        // Renamed into place, since other sandboxes may be reading it. `atomic::write` won't do: a
        // container's user may not be the file's owner, and must be able to read it.
        let temp = folder.join(format!("draft-{}", uuid::Uuid::new_v4().simple()));
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&temp, text))
            .and_then(|()| os::rename(&temp, &path))
            .at("write", &path)?;
    }
    Ok(os::linux_path(&path))
}

/// `text` as a quoted value in a git config file.
pub fn config_value(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
