//! The mounts that put a private git folder in place of the host's.
//!
//! A volume mirrors one git folder of the host's and is mounted at its path, so that a `.git`
//! pointer means the same on both sides.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{AtPath, Result};
use crate::git::private::snapshot::MARKER;
use crate::git::private::state::GitMount;
use crate::git::private::volume::{Location, Volume};
use crate::git::repo::sandcastle_dir;
use crate::git::{Checkout, Repo};
use crate::process::os;
use crate::state::digest;

/// The folder of the files that set git up in a sandbox. It is mounted read-only at its own path.
pub fn generated_dir(checkout: &Checkout) -> PathBuf {
    checkout.state_dir().join("generated")
}

/// Where a sandbox on `top` sees the host's `path`: absolute, or relative to the checkout's root.
pub fn path_inside(top: &Checkout, path: &Path) -> String {
    os::linux_path(path.strip_prefix(&top.root).ok().filter(|_| top.has_file(path)).unwrap_or(path))
}

/// An object store of the host's, which a private repository reads as an alternate.
#[derive(Clone)]
pub struct Borrowed {
    pub objects: PathBuf,
    pub lfs: Option<PathBuf>,
}

impl Borrowed {
    /// The host path at which a sandbox sees `objects`, and `lfs/objects` where Git LFS expects it.
    pub fn mount_point(&self, top: &Checkout) -> PathBuf {
        let name = digest(self.objects.as_os_str().as_encoded_bytes());
        top.state_dir().join("borrowed").join(&name[..12])
    }
}

pub struct Layout<'a> {
    folder: &'a Path,
    top: &'a Checkout,
    /// The git folder that each volume mirrors.
    mirrored: Vec<PathBuf>,
    mounts: Vec<GitMount>,
}

impl<'a> Layout<'a> {
    pub fn new(folder: &'a Path, top: &'a Checkout) -> Result<Self> {
        let mut layout = Self { folder, top, mirrored: Vec::new(), mounts: Vec::new() };
        let volume = layout.add_volume(&top.common_dir)?;
        if let Ok(in_tree) = top.common_dir.strip_prefix(&top.root) {
            layout.mounts.push(GitMount {
                source: volume,
                target: os::linux_path(in_tree),
                readonly: false,
            });
        }
        let generated = generated_dir(top);
        fs::create_dir_all(&generated).at("create", &generated)?;
        layout.mount_in_volume(&generated, &generated)?;
        Ok(layout)
    }

    fn add_volume(&mut self, git_dir: &Path) -> Result<PathBuf> {
        let volume = self.folder.join(Location::volume_name(self.mirrored.len()));
        fs::create_dir(&volume)
            .and_then(|()| os::set_mode(&volume, 0o777))
            .at("create", &volume)?;
        fs::write(volume.join(MARKER), "").at("write in", &volume)?;
        self.mirrored.push(git_dir.into());
        self.mount(&volume, git_dir, false);
        Ok(volume)
    }

    /// Hides the git folder of `checkout` if it is among the files, and its `.git` pointer.
    pub fn add_checkout(&mut self, checkout: &Checkout) -> Result<Location> {
        let Checkout { root, git_dir, common_dir } = checkout;
        if !self.mirrored.iter().any(|it| common_dir.starts_with(it)) {
            self.add_volume(common_dir)?;
        }
        let pointer = root.join(".git");
        if pointer != *git_dir {
            let mut target = path_inside(self.top, git_dir);
            if !target.starts_with('/') {
                let depth = root.strip_prefix(&self.top.root).map_or(0, |path| path.iter().count());
                target.insert_str(0, &"../".repeat(depth));
            }
            let file = self.write_file(&format!("gitdir: {target}\n"))?;
            self.mount(&file, &pointer, true);
        }
        Ok(self.locate(checkout))
    }

    pub fn locate(&self, Checkout { git_dir, common_dir, .. }: &Checkout) -> Location {
        let at = self.mirrored.iter().rposition(|it| common_dir.starts_with(it)).unwrap_or(0);
        let relative =
            |path: &Path| path.strip_prefix(&self.mirrored[at]).unwrap_or(path).to_owned();
        Location {
            volume: Location::volume_name(at),
            git_dir: relative(git_dir),
            common_dir: relative(common_dir),
        }
    }

    pub fn borrow(&mut self, stores: Vec<Borrowed>) -> Result<()> {
        for store in stores {
            let at = store.mount_point(self.top);
            self.mount_in_volume(&store.objects, &at.join("objects"))?;
            store
                .lfs
                .iter()
                .try_for_each(|lfs| self.mount_in_volume(lfs, &at.join("lfs/objects")))?;
            // The stores that it names are borrowed too, under other paths.
            if store.objects.join("info/alternates").is_file() {
                let empty = self.write_file("")?;
                self.mount(&empty, &at.join("objects/info/alternates"), true);
            }
        }
        Ok(())
    }

    /// Keeps a sandbox on the user's own checkout from their other worktrees and included config.
    pub fn protect_users_checkout(&mut self, repo: &Repo) -> Result<()> {
        let (worktrees, empty) =
            (sandcastle_dir(&repo.dir, "worktrees")?, self.folder.join("empty"));
        let worktrees = os::canonicalize(&worktrees).at("open", &worktrees)?;
        fs::create_dir(&empty).at("create", &empty)?;
        if worktrees.starts_with(&self.top.root) {
            self.mount(&empty, &worktrees, true);
        }
        for path in self.top.inner_worktrees().chain(repo.included_configs()) {
            self.protect(&path, |it| !it.starts_with(&worktrees));
        }
        Ok(())
    }

    /// Makes `path` read-only, if it is among the checkout's files and `is_wanted`.
    pub fn protect(&mut self, path: &Path, is_wanted: impl Fn(&Path) -> bool) {
        let is_real = os::canonicalize(path).is_ok_and(|real| real == path);
        let is_hidden = self.mirrored.iter().any(|it| path.starts_with(it));
        if is_real
            && !is_hidden
            && path.to_str().is_some()
            && path.starts_with(&self.top.root)
            && is_wanted(path)
        {
            self.mount(path, path, true);
        }
    }

    pub fn into_mounts(self) -> Vec<GitMount> {
        self.mounts
    }

    /// The engine would create the mount point as root, and then it could not be deleted.
    fn mount_in_volume(&mut self, source: &Path, target: &Path) -> Result<()> {
        let relative = target.strip_prefix(&self.top.common_dir).unwrap_or(target);
        Volume::open(&self.folder.join(Location::volume_name(0)))?.create_dir(relative)?;
        self.mount(source, target, true);
        Ok(())
    }

    fn mount(&mut self, source: &Path, target: &Path, readonly: bool) {
        let source = os::canonicalize(source).unwrap_or_else(|_| source.into());
        let target = path_inside(self.top, target);
        if !self.mounts.iter().any(|mount| mount.target == target) {
            self.mounts.push(GitMount { source, target, readonly });
        }
    }

    fn write_file(&self, text: &str) -> Result<PathBuf> {
        let file = self.folder.join(format!("file-{}", &digest(text)[..12]));
        fs::write(&file, text).and_then(|()| os::set_mode(&file, 0o644)).at("write", &file)?;
        Ok(file)
    }
}
