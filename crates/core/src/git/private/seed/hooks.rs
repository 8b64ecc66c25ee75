//! Gives a private repository the hooks that run for the user.

use std::path::Path;

use bstr::ByteSlice;

use crate::error::{AtPath, Result};
use crate::git::files::list_dir;
use crate::git::private::volume::Volume;
use crate::git::{Git, Repo};
use crate::process::os;

const MAX_FILES: usize = 1000;

pub struct Hooks<'a> {
    pub repo: &'a Repo,
    /// The repository on the host.
    pub git: &'a Git,
    pub is_trusted: bool,
}

impl Hooks<'_> {
    /// Fills the folder `to` of the volume at `root`. If the hooks are among the checkout's files,
    /// returns the value for `core.hooksPath` instead. Blocks.
    pub fn install(&self, root: &Path, to: &Path) -> Result<Option<String>> {
        let Self { repo, git: Git { checkout, config, .. }, is_trusted } = self;
        let volume = Volume::open(root)?;
        volume.create_dir(to)?;
        let path = match config.entries().rfind(|entry| entry.key == "core.hookspath") {
            None => checkout.common_dir.join("hooks"),
            Some(entry) => match repo.expand_home(&entry.value) {
                path if !path.has_root() => return Ok(Some(os::linux_path(&path))),
                // A folder that the user's global config names is personal, and stays on the host.
                _ if !entry.from_repo || !is_trusted => return Ok(None),
                path => path,
            },
        };
        let Some(from) = repo.real_path(&path).filter(|real| *is_trusted || *real == path) else {
            return Ok(None);
        };
        if let Some(relative) = self.among_files(&from) {
            return Ok(Some(os::linux_path(relative)));
        }
        let mut pending = Vec::from_iter(list_dir(&from));
        for _ in 0..MAX_FILES {
            let Some(path) = pending.pop() else { break };
            pending.extend(list_dir(&path));
            if path.extension().is_none_or(|end| end != "sample") {
                self.copy(
                    &path,
                    &volume,
                    root,
                    &to.join(path.strip_prefix(&from).unwrap_or(&path)),
                )?;
            }
        }
        Ok(None)
    }

    fn copy(&self, path: &Path, volume: &Volume, root: &Path, to: &Path) -> Result<()> {
        let Some(file) =
            self.repo.real_path(path).filter(|_| self.is_trusted || !path.is_symlink())
        else {
            return Ok(());
        };
        if let Some(relative) = self.among_files(&file).filter(|_| cfg!(unix)) {
            // The hook may look for its neighbours. Git runs it in the checkout's top folder.
            volume.create_dir(to.parent().unwrap_or(to))?;
            return os::symlink(&Path::new("/proc/self/cwd").join(relative), &root.join(to))
                .at("write", to);
        }
        let Some(content) = self.repo.read_file(&file).filter(|it| !is_lfs_lock_hook(it)) else {
            return Ok(());
        };
        // Git for Windows runs any hook.
        let is_program = cfg!(windows) || os::is_program(&file);
        volume.write_with_mode(to, &content, if is_program { 0o777 } else { 0o666 })
    }

    /// The relative path of one of the user's files, if the sandbox's checkout has it too.
    fn among_files<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let own = &self.git.checkout;
        let owner = [own, &self.repo.checkout].into_iter().find(|it| path.starts_with(&it.root))?;
        let relative = path.strip_prefix(&owner.root).ok().filter(|_| owner.has_file(path))?;
        own.root.join(relative).exists().then_some(relative)
    }
}

/// Whether this is one of the hooks that Git LFS installs to keep lockable files read-only. Where
/// `git-lfs` is missing, it would make every `git checkout` fail.
fn is_lfs_lock_hook(content: &[u8]) -> bool {
    let lines = Vec::from_iter(content.trim_ascii().lines());
    matches!(lines[..], [_, check, call] if check.starts_with(b"command -v git-lfs ") && call.starts_with(b"git lfs post-"))
}
