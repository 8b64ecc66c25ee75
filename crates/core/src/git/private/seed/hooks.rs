//! Gives a private repository the hooks that run for the user.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::error::Result;
use crate::git::files::list_dir;
use crate::git::private::volume::Volume;
use crate::git::{Git, Repo};
use crate::process::os;

const MAX_FILES: usize = 1000;
const MAX_FILE_BYTES: u64 = 256 << 20;

pub enum Hooks {
    /// A value for `core.hooksPath`, which names a folder among the checkout's files.
    InTree(String),
    /// A folder of the host's, to be copied.
    Copied(PathBuf),
}

impl Hooks {
    /// A folder that the user's global config names is personal, and stays on the host. So does one
    /// that an untrusted repository names.
    pub fn find(repo: &Repo, Git { checkout, config, .. }: &Git, is_trusted: bool) -> Self {
        let own = Self::Copied(checkout.common_dir.join("hooks"));
        let Some(entry) = config.entries().rfind(|entry| entry.key == "core.hookspath") else {
            return own;
        };
        let path = repo.expand_home(&entry.value);
        if !path.has_root() || path == Path::new(os::NULL_DEVICE) {
            return Self::InTree(os::linux_path(&path));
        }
        match path.strip_prefix(&repo.checkout.root) {
            _ if !entry.from_repo || !is_trusted => own,
            Ok(relative)
                if !path.starts_with(&repo.checkout.common_dir)
                    && checkout.root.join(relative).is_dir() =>
            {
                Self::InTree(os::linux_path(relative))
            }
            _ => Self::Copied(path),
        }
    }
}

/// Copies the hooks in `from`, and what they keep beside them. A symlink is followed only if it
/// `is_trusted` and leads to a program. One that leads into `tree` stays a symlink. Blocks.
pub fn copy(
    from: &Path,
    volume: &Volume,
    to: &Path,
    tree: Option<&Path>,
    is_trusted: bool,
) -> Result<()> {
    let from = dunce::canonicalize(from).ok().filter(|_| is_trusted).unwrap_or_else(|| from.into());
    let mut pending = Vec::from_iter(list_dir(&from));
    for _ in 0..MAX_FILES {
        let Some(path) = pending.pop() else { break };
        pending.extend(list_dir(&path));
        let copy = to.join(path.strip_prefix(&from).unwrap_or(&path));
        let Ok(found) = fs::metadata(&path) else { continue };
        let is_sample = path.extension().is_some_and(|end| end == "sample");
        let link = fs::read_link(&path).ok();
        let is_allowed = link.is_none() || (is_trusted && os::is_program(&path));
        if !found.is_file() || found.len() > MAX_FILE_BYTES || is_sample || !is_allowed {
            continue;
        }
        // Git for Windows runs any hook.
        let mode = if cfg!(windows) || os::is_program(&path) { 0o777 } else { 0o666 };
        let is_in_tree = |tree| dunce::canonicalize(&path).is_ok_and(|real| real.starts_with(tree));
        match link.filter(|link| link.is_relative() && cfg!(unix) && tree.is_some_and(is_in_tree)) {
            Some(link) => volume.symlink(&link, &copy)?,
            None => match fs::read(&path) {
                Ok(content) if !is_lfs_lock_hook(&content) => {
                    volume.write_with_mode(&copy, &content, mode)?
                }
                _ => {}
            },
        }
    }
    Ok(())
}

/// Whether this is one of the hooks that Git LFS installs to keep lockable files read-only. Where
/// `git-lfs` is missing, it would make every `git checkout` fail.
fn is_lfs_lock_hook(content: &[u8]) -> bool {
    let lines = Vec::from_iter(content.trim_ascii().lines());
    matches!(lines[..], [_, check, call] if check.starts_with(b"command -v git-lfs ") && call.starts_with(b"git lfs post-"))
}
