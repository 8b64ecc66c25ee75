//! The `privatePaths` option: worktree folders of which each container has its own copy.
//!
//! Each is an anonymous volume, removed with the container. A volume needs a mount point on the
//! host, which the engine would create as root and leave behind. So Sandcastle creates it, and the
//! last container on the checkout removes it: removing it sooner would unmount the others' volumes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{AtPath, Error, Result};
use crate::git::Checkout;
use crate::process::os;
use crate::sandbox::LaunchRequest;
use crate::sandbox::mounts::{Mount, join};
use crate::state::{Lock, Locks, atomic, digest};

/// One container's private folders. As stored, it is enough to remove their mount points.
#[derive(Clone, Serialize, Deserialize)]
pub struct PrivatePaths {
    root: PathBuf,
    state_dir: PathBuf,
    /// Relative to `root`, the checkout's.
    #[serde(skip)]
    folders: Vec<String>,
}

impl PrivatePaths {
    pub async fn find(paths: &[String], request: &LaunchRequest) -> Result<Option<Self>> {
        if paths.is_empty() {
            return Ok(None);
        }
        let worktree = &request.worktree_path;
        let repo = request.repo_or_open(&request.host_repo_path).await?;
        let root = os::canonicalize(worktree).at("open", worktree)?;
        let main = &repo.checkout;
        let linked = (root != main.root).then(|| Checkout::linked(&root, &main.common_dir));
        let git = repo.reader(linked.transpose()?.as_ref().unwrap_or(main))?;
        let prefix = String::from_iter(repo.prefix.iter().map(|it| format!("{}/", it.display())));

        let is_not_a_folder = |path| fs::symlink_metadata(path).is_ok_and(|it| !it.is_dir());
        let mut folders = Vec::new();
        for path in paths {
            let folder = format!("{prefix}{path}");
            let is_inside = |other: &String| other != path && Path::new(path).starts_with(other);
            if paths.iter().any(is_inside) || folders.contains(&folder) {
                continue;
            }
            let problem = if folders_down_to(&root, &folder).any(is_not_a_folder) {
                "is, or is below, a file or a symbolic link. Name a real folder"
            } else if !git.tracked_below(&[folder.clone().into()]).await?.is_empty() {
                "holds tracked files, which the agent would see as deleted. Name an ignored folder"
            } else if !git.ignores_folder(&folder).await? {
                "is not ignored by git, so work there would be lost. Add it to a committed .gitignore"
            } else {
                folders.push(folder);
                continue;
            };
            return Err(Error::plain(format!("privatePaths: \"{path}\" {problem}.")));
        }
        Ok(Some(Self { root, state_dir: main.state_dir(), folders }))
    }

    /// The folders' paths in the container.
    pub fn targets(&self, workspace: &str, mounts: &[Mount]) -> Result<Vec<String>> {
        let targets: Vec<_> = self.folders.iter().map(|folder| join(workspace, folder)).collect();
        let clash = mounts.iter().map(|it| &it.sandbox_path).find(|path| targets.contains(path));
        let Some(path) = clash else { return Ok(targets) };
        Err(Error::plain(format!("privatePaths: {path} is also a mount. Remove one of the two.")))
    }

    /// Takes the shared lock that keeps the mount points from being removed.
    pub async fn lock(&self) -> Result<Lock> {
        loop {
            match self.locks().try_shared(&self.name())? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    }

    /// Creates the missing folders, recording each first so that a crash can't leak one.
    pub fn create_mount_points(&self) -> Result<()> {
        let (root, records_dir) = (&self.root, self.records_dir());
        let folders = self.folders.iter().flat_map(|folder| folders_down_to(root, folder));
        for folder in folders.filter(|folder| !folder.exists()) {
            let below = folder.strip_prefix(root).unwrap_or(&folder).to_string_lossy();
            let record = records_dir.join(digest(&*below));
            fs::create_dir_all(&records_dir).at("write", &records_dir)?;
            atomic::write(&record, below.as_bytes()).at("write", &records_dir)?;
            fs::create_dir_all(&folder).at("create", &folder)?;
        }
        Ok(())
    }

    /// Removes the mount points that are still empty, unless another container has the lock.
    pub fn remove_mount_points(&self) {
        let Ok(Some(_lock)) = self.locks().try_exclusive(&self.name()) else { return };
        let records = fs::read_dir(self.records_dir()).into_iter().flatten().flatten();
        let mut created: Vec<_> = records.flat_map(|it| fs::read_to_string(it.path())).collect();
        created.sort_unstable();
        for folder in created.iter().rev().filter(|below| !below.is_empty()) {
            // The sandbox may have replaced a parent folder with a symlink.
            let folder = self.root.join(folder);
            if os::canonicalize(&folder).is_ok_and(|real| real == folder) {
                fs::remove_dir(folder).ok();
            }
        }
        fs::remove_dir_all(self.records_dir()).ok();
    }

    fn name(&self) -> String {
        format!("private-{}", &digest(&*self.root.to_string_lossy())[..16])
    }

    fn locks(&self) -> Locks {
        Locks::new(self.state_dir.join("locks"))
    }

    /// Contains one file for each created folder, with that folder's path as its content.
    fn records_dir(&self) -> PathBuf {
        self.state_dir.join(format!("{}.v1", self.name()))
    }
}

/// Each folder from just below `root` down to `folder` itself.
fn folders_down_to(root: &Path, folder: &str) -> impl Iterator<Item = PathBuf> {
    folder.split('/').scan(root.to_owned(), |path, part| {
        path.push(part);
        Some(path.clone())
    })
}
