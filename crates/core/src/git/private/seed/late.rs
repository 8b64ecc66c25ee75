//! Adds the submodules that the host checks out while a sandbox runs. Without a repository inside,
//! each would make every `git status` there fail.
//!
//! It is too late for a mount, so their objects are copied.

use std::path::Path;
use std::sync::Arc;

use super::layout::Borrowed;
use super::repository::{Seeded, Source, is_plain_submodule};
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::git::checkout::module_dirs;
use crate::git::nested::submodule_checkouts;
use crate::git::private::folder::Folder;
use crate::git::private::state::{FolderState, RepoState, Role};
use crate::git::private::volume::{Location, Volume};
use crate::git::{Checkout, Repo, trash};

/// The volume in which a repository is made, out of the sandbox's reach.
const STAGING: &str = "staging";

pub async fn add_new_submodules(
    repo: &Arc<Repo>,
    folder: &Folder,
    state: &mut FolderState,
) -> Result<()> {
    let Some(RepoState { checkout: top, location, role, .. }) = state.repos.first() else {
        return Ok(());
    };
    let (top, volume, role) = (top.clone(), location.volume.clone(), *role);
    let is_new = |state: &FolderState, git_dir: &Path| {
        !state.repos.iter().any(|it| it.checkout.git_dir == git_dir)
    };
    let git_dir = top.git_dir.clone();
    if !blocking(move || Ok(module_dirs(&git_dir))).await?.iter().any(|it| is_new(state, it)) {
        return Ok(());
    }
    for checkout in submodule_checkouts(repo, &top).await {
        let Ok(relative) = checkout.git_dir.strip_prefix(&top.common_dir) else { continue };
        if !is_new(state, &checkout.git_dir)
            || !is_plain_submodule(&checkout, state.repos.iter().map(|it| &it.checkout))
        {
            continue;
        }
        let staged = Location {
            volume: STAGING.into(),
            git_dir: relative.into(),
            common_dir: relative.into(),
        };
        let location = Location { volume: volume.clone(), ..staged.clone() };
        let staging = folder.path.join(STAGING);
        trash::delete(&staging).await?;
        std::fs::create_dir(&staging).at("create", &staging)?;
        let role = if role.is_users() { Role::UserSubmodule } else { Role::OwnSubmodule };
        let source = Source::new(repo, folder, &top, checkout, staged, role);
        let Seeded { state: seeded, borrowed } = Box::pin(source.seed()).await?;
        let (mut seeded, path, top) =
            (RepoState { location, ..seeded }, folder.path.clone(), top.clone());
        seeded.protect_branch();
        state.repos.push(
            blocking(move || install(&path, &top, &seeded, &borrowed).map(|()| seeded)).await?,
        );
    }
    Ok(())
}

/// Moves a repository from the staging volume into the sandbox's.
fn install(
    folder: &Path,
    top: &Checkout,
    RepoState { checkout, location, .. }: &RepoState,
    borrowed: &[Borrowed],
) -> Result<()> {
    let (root, git_dir) = (folder.join(STAGING), &location.git_dir);
    let staging = Volume::open(&root)?;
    for Borrowed { objects, lfs } in borrowed {
        for (from, to) in
            [(objects, "objects")].into_iter().chain(lfs.iter().map(|lfs| (lfs, "lfs/objects")))
        {
            for file in Volume::on_host(from)?
                .files_below(Path::new("."))?
                .iter()
                .filter(|it| !it.starts_with("info"))
            {
                let copy = git_dir.join(to).join(file);
                staging.create_dir(copy.parent().unwrap_or(&copy))?;
                if !root.join(&copy).exists() {
                    reflink_copy::reflink_or_copy(from.join(file), root.join(copy))
                        .at("copy", file)?;
                }
            }
        }
    }
    staging.remove(&git_dir.join("objects/info/alternates"))?;
    staging.move_to(&Volume::of(folder, location)?, git_dir)?;
    // Git wrote a relative pointer, which means nothing where a worktree is mounted.
    if !checkout.git_dir.starts_with(&top.root) && cfg!(unix) {
        let pointer = checkout.root.strip_prefix(&top.root).unwrap_or(&checkout.root).join(".git");
        Volume::on_host(&top.root)?
            .write(&pointer, format!("gitdir: {}\n", checkout.git_dir.display()).as_bytes())?;
    }
    Ok(())
}
