//! Gives the host a repository for each submodule that a sandbox has checked out. From then on it
//! is synced like any other.

use std::fs;
use std::path::{Path, PathBuf};

use super::folder::Folder;
use super::host_repo::null_id;
use super::objects::ObjectImport;
use super::report::Activity;
use super::snapshot::Snapshot;
use super::state::{FolderState, RepoState, Role};
use super::volume::{Location, Volume};
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::git::command::GitProgram;
use crate::git::query::index::{self, IndexEntry};
use crate::git::worktree::submodules::url_of;
use crate::git::{Checkout, Git, Head, Repo, trash};
use crate::process::os;
use crate::state::read_line;

/// A sandbox could make repositories without end.
const MAX_REPOS: usize = 1000;
const MAX_FOLDERS: usize = 10_000;

/// Adds to `state` the new submodules of the repository at index `parent`.
pub async fn adopt_submodules(
    repo: &Repo,
    folder: &Folder,
    state: &mut FolderState,
    parent: usize,
    activity: Activity,
) -> Result<()> {
    let Location { volume: name, git_dir, .. } = &state.repos[parent].location;
    let (volume, modules) = (Volume::open(&folder.path.join(name))?, git_dir.join("modules"));
    if !volume.is_dir(&modules) {
        return Ok(());
    }
    let (reading, top, parent) = (volume.clone(), modules.clone(), state.repos[parent].clone());
    let mut names = blocking(move || checked_out_modules(&reading, &top)).await?;
    let locate = |name: &Path| Location {
        git_dir: modules.join(name),
        common_dir: modules.join(name),
        ..parent.location.clone()
    };
    names.retain(|name| !state.repos.iter().any(|it| it.location == locate(name)));
    if names.is_empty() {
        return Ok(());
    }
    if state.repos.len() + names.len() > MAX_REPOS {
        return Err(Error::plain(format!("the sandbox has over {MAX_REPOS} submodules")));
    }
    let git = repo.git_without_files(&parent.checkout.common_dir).await?;
    let git = repo.git_in(&parent.checkout).await.unwrap_or(git);
    let gitlinks = index::paths(&index::entries(&git, &[]).await?, IndexEntry::is_submodule);
    for name in names {
        let git_dir = parent.checkout.git_dir.join("modules").join(&name);
        let path = gitlinks.iter().find(|path| points_at(&parent.checkout.root.join(path), &name));
        // The pointer is about to name the host's path, which on Windows means nothing inside.
        let is_ready = path.is_some() && Path::new(&os::linux_path(&git_dir)) == git_dir;
        if is_ready || activity == Activity::Closed {
            let dormant = state.dormant.iter().find(|it| it.location == locate(&name)).cloned();
            let adoption =
                Adoption { repo, folder, volume: &volume, parent: &parent, git: &git, git_dir };
            state.repos.extend(adoption.run(locate(&name), path, dormant).await?);
        }
    }
    Ok(())
}

/// The names of the git folders below `modules` that have an index. A name may have slashes.
fn checked_out_modules(volume: &Volume, modules: &Path) -> Result<Vec<PathBuf>> {
    let (mut names, mut pending, mut left) = (Vec::new(), vec![PathBuf::new()], MAX_FOLDERS);
    while let Some(name) = pending.pop().filter(|_| left > 0) {
        left -= 1;
        let entries = volume.list(&modules.join(&name))?;
        let has = |file: &str| entries.iter().any(|(it, is_dir)| it == file && !is_dir);
        if !has("HEAD") {
            let folders = entries.iter().filter(|(it, is_dir)| *is_dir && it.to_str().is_some());
            pending.extend(folders.map(|(it, _)| name.join(it)));
        } else if has("index") && name.iter().next().is_some() {
            names.push(name);
        }
    }
    Ok(names)
}

/// Whether the folder `root` is the checkout of the submodule `name`.
fn points_at(root: &Path, name: &Path) -> bool {
    let is_real = root.to_str().is_some() && os::canonicalize(root).is_ok_and(|real| real == root);
    is_real
        && read_line(&root.join(".git"))
            .is_some_and(|it| Path::new(&it).ends_with(Path::new("modules").join(name)))
}

struct Adoption<'a> {
    repo: &'a Repo,
    folder: &'a Folder,
    volume: &'a Volume,
    parent: &'a RepoState,
    /// The parent's.
    git: &'a Git,
    /// Where the submodule's repository goes on the host.
    git_dir: PathBuf,
}

impl Adoption<'_> {
    /// `path` is the submodule's in its parent, if it is still checked out. `None` if it has no commit.
    async fn run(
        &self,
        location: Location,
        path: Option<&PathBuf>,
        dormant: Option<RepoState>,
    ) -> Result<Option<RepoState>> {
        let Self { repo, parent, git_dir, .. } = self;
        let unborn = Head { branch: None, commit: null_id(parent) };
        let mut state =
            RepoState::new(Checkout::bare(git_dir), location, Role::OwnSubmodule, unborn);
        let (volume, reading) = (self.volume.clone(), state.clone());
        let Some(head) = blocking(move || Snapshot::read(&volume, &reading)).await?.head else {
            return Ok(None);
        };
        match dormant {
            Some(dormant) if dormant.checkout.git_dir == *git_dir => state = dormant,
            // The user, or a sync that was killed, has made it meanwhile.
            _ if git_dir.join("HEAD").is_file() && parent.role.is_users() => {
                state.role = Role::UserSubmodule
            }
            _ if git_dir.join("HEAD").is_file() => {}
            dormant => self.create(dormant.as_ref().map(|it| &*it.checkout.git_dir), path).await?,
        }
        let git = repo.git_without_files(git_dir).await?;
        if git.is_unborn().await? {
            let objects = ObjectImport::new(repo, &self.folder.path, &state, &git)?;
            objects
                .run(&[format!("{}^{{commit}}", head.commit)])
                .await
                .map_err(|failure| failure.error)?;
            git.run(&["update-ref", "--no-deref", "HEAD", &head.commit]).await?;
        }
        let head = git.head().await?;
        if let Some(path) = path {
            git.run(&["read-tree", &head.commit]).await?;
            state.checkout.root = parent.checkout.root.join(path);
            if state.checkout.validate().is_err() {
                let pointer = format!("gitdir: {}\n", git_dir.display());
                Volume::on_host(&parent.checkout.root)?
                    .write(&path.join(".git"), pointer.as_bytes())?;
            }
        }
        if state.role.is_users() {
            state.protected.insert(head.commit.clone());
        }
        state.protected.remove(&null_id(parent));
        Ok(Some(RepoState { host_head: Some(head.clone()), head, ..state }))
    }

    /// Makes the repository, as a clone of `source` if the sandbox's borrows from one.
    async fn create(&self, source: Option<&Path>, path: Option<&PathBuf>) -> Result<()> {
        let Self { repo, parent, git_dir, .. } = self;
        let mut above = git_dir.ancestors().take_while(|it| *it != parent.checkout.git_dir);
        if git_dir.symlink_metadata().is_ok()
            || above.any(|it| it.is_symlink() || it.join("HEAD").exists())
        {
            return Err(Error::plain(format!(
                "its submodule's name clashes with {}",
                git_dir.display()
            )));
        }
        let draft = self.folder.path.join("submodule");
        trash::delete(&draft).await?;
        let (outside, to) = (self.git.with_program(GitProgram::unpinned), draft.to_string_lossy());
        let format = if null_id(parent).len() == 40 {
            "--object-format=sha1"
        } else {
            "--object-format=sha256"
        };
        match source.map(Path::to_string_lossy) {
            // Under refs/remotes, the user's commits count as existing elsewhere, and not as work.
            Some(source) => {
                outside
                    .run(&[
                        "clone",
                        "-q",
                        "--no-checkout",
                        "--origin=sandcastle",
                        "--",
                        &source,
                        &to,
                    ])
                    .await?
            }
            None => outside.run(&["init", "-q", format, "--", &to]).await?,
        };
        let git = repo.git_without_files(&draft.join(".git")).await?;
        if source.is_some() {
            git.output(&["update-ref", "refs/remotes/sandcastle/cloned", "HEAD"], None).await?;
        }
        if let Some(path) = path
            && let Some(url) = url_of(self.git, &os::linux_path(path)).await?
        {
            git.run(&["config", "--", "remote.origin.url", &url]).await?;
            git.run(&["config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"])
                .await?;
        }
        let made = fs::create_dir_all(git_dir.parent().unwrap_or(git_dir));
        made.and_then(|()| os::rename(&draft.join(".git"), git_dir)).at("create", git_dir)
    }
}
