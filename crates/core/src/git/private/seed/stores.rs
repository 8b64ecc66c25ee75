//! Finds the object stores that a private repository borrows.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::layout::Borrowed;
use crate::error::{AtPath, Result};
use crate::git::private::objects::lfs_dir;
use crate::git::private::volume::Volume;
use crate::git::{Checkout, Git, Repo};
use crate::process::os;

/// Git follows alternates no deeper.
const MAX_ALTERNATES_DEPTH: usize = 6;

/// How many of the newest LFS objects a sandbox can push. Older ones have been pushed, as a rule.
const MAX_LFS_LINKS: usize = 500;

/// The repository's own store and, if it `is_trusted`, those that it borrows from in turn. Blocks.
pub fn find(repo: &Repo, git: &Git, is_trusted: bool) -> Vec<Borrowed> {
    let real = |path: PathBuf| {
        repo.real_path(&path).filter(|real| real.is_dir() && (*real == path || is_trusted))
    };
    let lfs = lfs_dir(repo, git, is_trusted).and_then(real);
    let own =
        real(git.checkout.common_dir.join("objects")).map(|objects| Borrowed { objects, lfs });
    let (mut stores, mut seen) = (Vec::from_iter(own), BTreeSet::new());
    for _ in (0..MAX_ALTERNATES_DEPTH).filter(|_| is_trusted) {
        for Borrowed { objects, .. } in
            stores.clone().into_iter().filter(|it| seen.insert(it.objects.clone()))
        {
            let list = repo.read_file(&objects.join("info/alternates")).unwrap_or_default();
            let list = String::from_utf8_lossy(&list);
            let paths = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
            let found = paths.filter_map(|line| real(objects.join(line)));
            stores.extend(
                found
                    .map(|objects| Borrowed { lfs: real(objects.join("../lfs/objects")), objects }),
            );
        }
    }
    stores
}

/// Links the newest of a store's LFS objects into the folder `to` of the volume at `root`. Git LFS
/// reads a borrowed store to check a file out, but not to push it. Blocks.
pub fn link_lfs_objects(store: &Borrowed, top: &Checkout, root: &Path, to: &Path) -> Result<()> {
    let Some(lfs) = store.lfs.as_ref().filter(|_| cfg!(unix)) else { return Ok(()) };
    let mut files = Volume::on_host(lfs)?.files_below(Path::new("."))?;
    files.sort_by_cached_key(|file| fs::metadata(lfs.join(file)).and_then(|it| it.modified()).ok());
    let (volume, inside) = (Volume::open(root)?, store.mount_point(top).join("lfs/objects"));
    for file in files.iter().rev().take(MAX_LFS_LINKS) {
        let link = to.join(file);
        volume.create_dir(link.parent().unwrap_or(to))?;
        os::symlink(&inside.join(file), &root.join(&link)).at("write", &link)?;
    }
    Ok(())
}
