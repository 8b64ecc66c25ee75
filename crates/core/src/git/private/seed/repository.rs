//! Fills one private repository from the host's, in a format that git 2.32 reads.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;

use super::config::{self, Settings};
use super::hooks::Hooks;
use super::layout::Borrowed;
use super::stores;
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::git::files::list_dir;
use crate::git::private::folder::Folder;
use crate::git::private::host_repo::{host_index_version, host_operation};
use crate::git::private::index;
use crate::git::private::policy::list_refs;
use crate::git::private::snapshot::{index_version, pack_refs};
use crate::git::private::state::{RepoState, Role};
use crate::git::private::volume::{Location, Volume};
use crate::git::query::ref_list::RefList;
use crate::git::{Checkout, Git, Head, RefMap, Repo};
use crate::process::os;

/// Rewrites an index without the features that an older git lacks, or that are tied to a path.
const PLAIN_INDEX: &str = "-c index.sparse=false -c index.skipHash=false -c core.splitIndex=false \
    -c core.untrackedCache=false update-index --no-split-index --no-untracked-cache --force-write-index";

#[derive(Clone)]
pub struct Source {
    pub repo: Arc<Repo>,
    pub folder: PathBuf,
    /// [Bare](Checkout::bare), for a submodule that is not checked out.
    pub checkout: Checkout,
    pub location: Location,
    pub role: Role,
    pub upstreams: Settings,
    /// The branch that git inside takes to be checked out elsewhere.
    pub target: Option<String>,
    /// The sandbox's own checkout, which may be this one.
    pub top: Checkout,
}

pub struct Seeded {
    pub state: RepoState,
    pub borrowed: Vec<Borrowed>,
}

impl Source {
    pub fn new(
        repo: &Arc<Repo>,
        folder: &Folder,
        top: &Checkout,
        checkout: Checkout,
        location: Location,
        role: Role,
    ) -> Self {
        let (repo, folder, top) = (Arc::clone(repo), folder.path.clone(), top.clone());
        Self { repo, folder, checkout, location, role, upstreams: Vec::new(), target: None, top }
    }

    fn is_dormant(&self) -> bool {
        self.checkout.root == self.checkout.git_dir
    }

    fn volume_root(&self) -> PathBuf {
        self.folder.join(&self.location.volume)
    }

    pub async fn seed(self) -> Result<Seeded> {
        let git = match self.is_dormant() {
            true => self.repo.git_without_files(&self.checkout.git_dir).await?,
            false => self.repo.git_in(&self.checkout).await?,
        };
        // HEAD is read before the index. If the user commits in between, their changes look staged
        // until the next sync. The other way round, the agent's first commit would undo them.
        let head = git.head().await?;
        let host_index_version = host_index_version(&self.checkout);
        let volume = Volume::open(&self.volume_root())?;
        let (RefList { direct: mut refs, symbolic }, staged) =
            tokio::try_join!(list_refs(&git), self.copy_index(&git, &volume, &head))?;
        refs.extend(
            head.branch.iter().map(|branch| (format!("refs/heads/{branch}"), head.commit.clone())),
        );

        let checkout = self.checkout.clone();
        let operation = blocking(move || host_operation(&checkout)).await?;
        let users = staged.keys().filter(|_| self.role.is_users());
        let user_staged =
            index::staged_by_user(&git, Vec::from_iter(users), !operation.is_empty()).await?;

        blocking(move || {
            let borrowed = self.write_files(&git, &volume)?;
            self.write_refs(&volume, &head, &refs, &symbolic)?;
            let Self { checkout, location, role, .. } = self;
            operation.write(&volume, &location.git_dir)?;
            let (refs, remote_refs) = refs.into_iter().partition(|(name, _)| role.syncs_out(name));
            let state = RepoState {
                branch: head.branch.clone().or(operation.branch().map(Into::into)),
                refs,
                remote_refs,
                index_version: index_version(&volume, &location.git_dir).unwrap_or_default(),
                user_staged,
                staged,
                host_index_version,
                operation: operation.digest(),
                host_operation: operation.digest(),
                ..RepoState::new(checkout, location, role, head)
            };
            Ok(Seeded { state, borrowed })
        })
        .await
    }

    /// Whether no sandbox can have written in the git folder. One that is among the files may be an
    /// earlier sandbox's work, so nothing that it names is read or mounted.
    fn is_trusted(&self) -> bool {
        self.checkout.common_dir.starts_with(&self.top.common_dir)
    }

    /// Returns what is staged.
    async fn copy_index(&self, git: &Git, volume: &Volume, head: &Head) -> Result<index::Staged> {
        if self.is_dormant() {
            return Ok(index::Staged::new());
        }
        let copy = self.volume_root().join(&self.location.git_dir).join("index");
        let (git, source, volume) =
            (git.with_env("GIT_INDEX_FILE", &copy), self.clone(), volume.clone());
        let is_plain = blocking(move || source.write_index(&volume, &copy)).await?;
        if !is_plain || git.config.flag("index.sparse") == Some(true) {
            git.run(&Vec::from_iter(PLAIN_INDEX.split_whitespace())).await?;
        }
        index::staged(&git, &head.commit).await
    }

    /// Returns false if the index is split, has no checksum or caches untracked files.
    fn write_index(&self, volume: &Volume, copy: &Path) -> Result<bool> {
        let original = self.checkout.git_dir.join("index");
        let time = fs::metadata(&original).and_then(|found| found.modified()).ok();
        let Some((time, content)) = time.zip(self.repo.read_file(&original)) else {
            return Ok(true);
        };
        volume.write(&self.location.git_dir.join("index"), &content)?;
        // Git trusts the recorded times of only those files that are older than the index.
        let file = fs::File::options().write(true).open(copy);
        file.and_then(|file| file.set_modified(time)).at("write", copy)?;
        let is_shared = |path: PathBuf| path.file_stem().is_some_and(|name| name == "sharedindex");
        let is_split = list_dir(&self.checkout.git_dir).any(is_shared);
        Ok(!is_split && !content.ends_with(&[0; 20]) && !content.contains_str("UNTR"))
    }

    fn write_refs(
        &self,
        volume: &Volume,
        head: &Head,
        refs: &RefMap,
        symbolic: &RefMap,
    ) -> Result<()> {
        let Location { git_dir, common_dir, .. } = &self.location;
        let line = |branch: &Option<String>| match branch {
            Some(branch) => format!("ref: refs/heads/{branch}\n"),
            None => format!("{}\n", head.commit),
        };
        volume.write(&common_dir.join("packed-refs"), pack_refs(refs).as_bytes())?;
        for (name, target) in symbolic {
            volume.write(&common_dir.join(name), format!("ref: {target}\n").as_bytes())?;
        }
        if git_dir != common_dir {
            volume.write(&common_dir.join("HEAD"), line(&self.target).as_bytes())?;
            volume.write(&git_dir.join("commondir"), b"../..\n")?;
            volume.write(
                &git_dir.join("gitdir"),
                format!("{}/.git\n", os::linux_path(&self.checkout.root)).as_bytes(),
            )?;
            // The files are mounted at another path, so git would prune the worktree.
            volume.write(&git_dir.join("locked"), b"")?;
        }
        volume.write(&git_dir.join("HEAD"), line(&head.branch).as_bytes())
    }

    fn write_files(&self, git: &Git, volume: &Volume) -> Result<Vec<Borrowed>> {
        let Self {
            repo, checkout: host, location: Location { git_dir, common_dir, .. }, top, ..
        } = self;
        for name in ["objects/pack", "refs/heads", "refs/tags"] {
            volume.create_dir(&common_dir.join(name))?;
        }
        let borrowed = stores::find(repo, git, self.is_trusted());
        let alternates =
            borrowed.iter().map(|it| format!("{}/objects\n", os::linux_path(&it.mount_point(top))));
        volume.write(
            &common_dir.join("objects/info/alternates"),
            String::from_iter(alternates).as_bytes(),
        )?;
        for (from, to, name) in [
            (&host.common_dir, common_dir, "shallow"),
            (&host.common_dir, common_dir, "info/attributes"),
            (&host.git_dir, git_dir, "info/sparse-checkout"),
        ] {
            repo.read_file(&from.join(name))
                .map_or(Ok(()), |content| volume.write(&to.join(name), &content))?;
        }
        volume.write(&common_dir.join("info/exclude"), &self.excludes())?;

        let mut settings = config::for_sandbox(&git.config);
        settings.retain(|(key, _)| !self.upstreams.iter().any(|(other, _)| other == key));
        settings.extend(self.upstreams.iter().cloned());
        if let Some(attributes) = repo.global_attributes() {
            let name = "info/global-attributes";
            if host == top {
                volume.write(&common_dir.join(name), &attributes)?;
            }
            settings
                .push(("core.attributesfile".into(), os::linux_path(&top.common_dir.join(name))));
        }
        let hooks = Hooks { repo, git, is_trusted: self.is_trusted() };
        let hooks_path = hooks.install(&self.volume_root(), &common_dir.join("hooks"))?;
        settings.extend(hooks_path.map(|path| ("core.hookspath".into(), path)));
        if let Some(own) =
            borrowed.first().filter(|_| host == top && !git.config.remotes().is_empty())
        {
            stores::link_lfs_objects(
                own,
                top,
                &self.volume_root(),
                &common_dir.join("lfs/objects"),
            )?;
        }
        volume.write(&common_dir.join("config"), config::render(&settings).as_bytes())?;
        Ok(borrowed)
    }

    /// The user's global list, then the repository's, which overrides it. The user's other
    /// worktrees are added, since git inside does not know them and would commit them.
    fn excludes(&self) -> Vec<u8> {
        let global = self.repo.global_ignore_list();
        let lists = global
            .into_iter()
            .chain(self.repo.read_file(&self.checkout.common_dir.join("info/exclude")));
        let mut lists = Vec::from_iter(
            lists.map(|list| list.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&list).to_vec()),
        );
        for root in self.checkout.inner_worktrees() {
            let relative = os::linux_path(root.strip_prefix(&self.checkout.root).unwrap_or(&root));
            let escaped = relative
                .chars()
                .map(|c| if "*?[\\ ".contains(c) { format!("\\{c}") } else { c.into() });
            lists.push(format!("/{}/", String::from_iter(escaped)).into_bytes());
        }
        [bstr::join("\n", lists), b"\n".into()].concat()
    }
}

/// Whether the git folder is where git would have put it. An earlier sandbox may have written a
/// pointer to any repository on the host.
pub fn is_plain_submodule<'a>(
    checkout: &Checkout,
    mut parents: impl Iterator<Item = &'a Checkout>,
) -> bool {
    let Checkout { root, git_dir, .. } = checkout;
    let is_real = |path: PathBuf| os::canonicalize(&path).is_ok_and(|real| real == path);
    let is_placed = *git_dir == root.join(".git")
        || parents.any(|it| git_dir.starts_with(it.git_dir.join("modules")));
    let is_text = root.to_str().is_some() && git_dir.to_str().is_some();
    is_placed && is_text && checkout.validate().is_ok() && is_real(git_dir.join("objects"))
}
