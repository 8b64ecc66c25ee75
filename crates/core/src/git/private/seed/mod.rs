//! Creates a private git folder: a repository for the checkout, and one for each submodule.

mod config;
mod hooks;
mod late;
mod layout;
mod repository;
mod stores;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

pub use self::config::Settings;
pub use self::late::add_new_submodules;
use self::layout::Layout;
pub use self::layout::{generated_dir, path_inside};
use self::repository::{Seeded, Source, is_plain_submodule};
use super::folder::Folder;
use super::state::{FolderState, Role, Stage};
use crate::error::Result;
use crate::git::checkout::module_dirs;
use crate::git::guard::TamperGuard;
use crate::git::worktree::submodules::empty_in;
use crate::git::{Checkout, Repo};

/// How many submodules are read at once.
const PARALLEL_READS: usize = 8;

/// `upstreams` replace the host's settings of the same names.
pub async fn create_folder(
    repo: &Arc<Repo>,
    folder: &Folder,
    top: &Checkout,
    target: Option<&str>,
    upstreams: Settings,
) -> Result<FolderState> {
    let is_users = *top == repo.checkout;
    let (role, submodule_role) = match is_users {
        true => (Role::UserCheckout, Role::UserSubmodule),
        false => (Role::Worktree, Role::OwnSubmodule),
    };
    folder.create()?;
    let mut layout = Layout::new(&folder.path, top)?;
    let location = layout.add_checkout(top)?;
    let target = target.filter(|_| !is_users).map(Into::into);
    let source =
        |checkout, location, role| Source::new(repo, folder, top, checkout, location, role);
    let first = Source { upstreams, target, ..source(top.clone(), location, role) };
    let (first, (guard, nested)) =
        tokio::try_join!(Box::pin(first.seed()), TamperGuard::new(repo, top))?;

    let mut submodules: Vec<Source> = Vec::new();
    for checkout in nested {
        let parents = submodules.iter().map(|it| &it.checkout).chain([top]);
        let is_new = !submodules.iter().any(|it| it.checkout.git_dir == checkout.git_dir);
        if is_new
            && is_plain_submodule(&checkout, parents)
            && !repo.git_in(&checkout).await?.is_unborn().await?
        {
            let location = layout.add_checkout(&checkout)?;
            submodules.push(source(checkout, location, submodule_role));
        } else {
            layout.protect(&checkout.root.join(".git"), |it| it.is_file());
        }
    }
    let mut dormant = Vec::new();
    for (git_dir, from) in dormant_modules(repo, top, &submodules).await? {
        let role = if git_dir == from { submodule_role } else { Role::OwnSubmodule };
        dormant.push(source(Checkout::bare(&from), layout.locate(&Checkout::bare(&git_dir)), role));
    }
    if is_users {
        layout.protect_users_checkout(repo)?;
    }

    let mut state = FolderState {
        mounts: Vec::new(),
        repos: Vec::new(),
        dormant: Vec::new(),
        guard,
        notices: Vec::new(),
        stage: Stage::Open,
    };
    for seeded in [Ok(first)].into_iter().chain(seed_all(submodules).await) {
        let Seeded { state: repo, borrowed } = seeded?;
        layout.borrow(borrowed)?;
        state.repos.push(repo);
    }
    // Without one of these, `git submodule update` clones from the URL.
    for Seeded { state: repo, borrowed } in seed_all(dormant).await.into_iter().flatten() {
        layout.borrow(borrowed)?;
        state.dormant.push(repo);
    }
    Ok(FolderState { mounts: layout.into_mounts(), ..state })
}

async fn seed_all(sources: Vec<Source>) -> Vec<Result<Seeded>> {
    let seedings = Vec::from_iter(sources.into_iter().map(|source| Box::pin(source.seed())));
    stream::iter(seedings).buffered(PARALLEL_READS).collect().await
}

/// For each submodule that the sandbox could check out without a network: the git folder that it
/// would have on the host, and the one that has its history.
async fn dormant_modules(
    repo: &Repo,
    top: &Checkout,
    seeded: &[Source],
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut modules: Vec<(PathBuf, PathBuf)> = Vec::new();
    for owner in [&top.git_dir, &repo.checkout.git_dir] {
        for from in module_dirs(owner) {
            let git_dir = top.git_dir.join(from.strip_prefix(owner).unwrap_or(&from));
            let mut taken = seeded
                .iter()
                .map(|it| &it.checkout.git_dir)
                .chain(modules.iter().map(|(it, _)| it));
            if git_dir.to_str().is_some() && !taken.any(|other| *other == git_dir) {
                modules.push((git_dir, from));
            }
        }
    }
    let is_needed = !modules.is_empty() && !empty_in(&repo.reader(top)?).await?.is_empty();
    Ok(if is_needed { modules } else { Vec::new() })
}
