//! Finds the symlinks and scripts in a folder that may need changing once they are copied.

use std::fs;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::embedded_paths::may_hold_path;
use super::plan::CopySource;
use crate::cancel::{self, Cancel};
use crate::error::{AtPath, Result};
use crate::process::parallel_walk;

/// The symlinks in `top`, and the files that may contain a host path. Opens no file, but blocks.
pub fn scan(
    top: CopySource,
    skipped: &[PathBuf],
    cancel: &Cancel,
) -> Result<(Vec<CopySource>, Vec<CopySource>)> {
    if top.from.is_symlink() {
        return Ok((vec![top], Vec::new()));
    }
    let found = Mutex::new((Vec::new(), Vec::new()));
    let list = |folder: CopySource| {
        cancel::check(cancel)?;
        let mut subfolders = Vec::new();
        for entry in fs::read_dir(&folder.from).at("read", &folder.from)? {
            let entry = entry.at("read", &folder.from)?;
            let (name, kind) = (entry.file_name(), entry.file_type().at("read", &folder.from)?);
            let source = || CopySource {
                name: folder.name.clone(),
                from: entry.path(),
                to: folder.to.join(&name),
            };
            if kind.is_file() && may_hold_path(&folder.from, &name.to_string_lossy()) {
                found.lock().1.push(source());
            } else if kind.is_symlink() {
                found.lock().0.push(source());
            } else if kind.is_dir() && !skipped.contains(&entry.path()) {
                subfolders.push(source());
            }
        }
        Ok(subfolders)
    };
    if top.from.is_dir() {
        parallel_walk(top, list)?;
    }
    let (mut links, scripts) = std::mem::take(&mut *found.lock());
    links.sort_by(|one, other| one.to.cmp(&other.to));
    Ok((links, scripts))
}
