//! Copying files into and out of a native sandbox. The host does it with its own permissions, so it
//! never follows a symlink that the sandbox made.

use std::path::Path;
use std::{fs, io};

use super::policy::{Access, Grant, Policy};
use crate::error::{AtPath, Error, Result};
use crate::process::os;
use crate::state::atomic;

pub fn file_in(policy: &Policy, from: &Path, to: &Path) -> Result<()> {
    let grant = locate(policy, to)?;
    if grant.access != Access::Write {
        return Err(Error::plain(format!("{} is read-only in the sandbox", to.display())));
    }
    // Read before writing, since `from` and `to` may be the same file.
    let mode = os::mode(&fs::metadata(from).at("read", from)?);
    let bytes = fs::read(from).at("read", from)?;
    let mut file = os::open_without_links(&grant.source, Some(mode)).at("write", to)?;
    io::Write::write_all(&mut file, &bytes).at("write", to)
}

/// Copies only the content: the sandbox chooses no symlink, name or mode on the host.
pub fn file_out(policy: &Policy, from: &Path, to: &Path) -> Result<()> {
    let mut file = os::open_without_links(&locate(policy, from)?.source, None).at("read", from)?;
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder).at("write", to)?;
    atomic::write_with(to, |draft| io::copy(&mut file, draft).map(drop)).at("write", to)
}

fn locate(policy: &Policy, path: &Path) -> Result<Grant> {
    policy.grant_for(&policy.resolve(path)).ok_or_else(|| {
        Error::plain(format!(
            "{} is not in the sandbox. Use a path in its worktree, home, temp folder or mounts.",
            path.display()
        ))
    })
}
