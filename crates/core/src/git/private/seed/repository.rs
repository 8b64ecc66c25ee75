//! Fills one private repository from the host's, in a format that git 2.32 reads.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;

use super::config::{self, Settings};
use super::hooks::{self, Hooks};
use super::layout::Borrowed;
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::git::files::list_dir;
use crate::git::private::index;
use crate::git::private::objects::lfs_dir;
use crate::git::private::policy::list_refs;
use crate::git::private::snapshot::{index_version, pack_refs};
use crate::git::private::state::{Location, RepoState, Role};
use crate::git::private::transfer::{host_index_version, host_operation};
use crate::git::private::volume::Volume;
use crate::git::query::ref_list::RefList;
use crate::git::{Checkout, Git, Head, RefMap, Repo};
use crate::process::os;

/// Git follows alternates no deeper.
const MAX_ALTERNATES_DEPTH: usize = 6;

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
    pub async fn seed(self) -> Result<Seeded> {
        let git = match self.checkout.root == self.checkout.git_dir {
            true => self.repo.git_without_files(&self.checkout.git_dir).await?,
            false => self.repo.git_in(&self.checkout).await?,
        };
        // HEAD is read before the index. If the user commits in between, their changes look staged
        // until the next sync. The other way round, the agent's first commit would undo them.
        let head = git.head().await?;
        let host_index_version = host_index_version(&self.checkout);
        let volume = Volume::open(&self.folder.join(&self.location.volume))?;
        let (RefList { direct: mut refs, symbolic }, staged) =
            tokio::try_join!(list_refs(&git), self.copy_index(&git, &volume, &head))?;
        refs.extend(
            head.branch.iter().map(|branch| (format!("refs/heads/{branch}"), head.commit.clone())),
        );

        blocking(move || {
            let borrowed = self.write_files(&git, &volume)?;
            self.write_refs(&volume, &head, &refs, &symbolic)?;
            let Self { checkout, location, role, .. } = self;
            let operation = host_operation(&checkout)?;
            operation.write(&volume, &location.git_dir)?;
            let is_users = role.is_users() && operation.is_empty();
            let (refs, remote_refs) = refs.into_iter().partition(|(name, _)| role.syncs_out(name));
            let state = RepoState {
                branch: head.branch.clone().or(operation.branch().map(Into::into)),
                refs,
                remote_refs,
                index_version: index_version(&volume, &location.git_dir).unwrap_or_default(),
                user_staged: staged.keys().filter(|_| is_users).cloned().collect(),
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

    /// A file in the host's git folder.
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let real = dunce::canonicalize(path).ok().filter(|real| real == path || self.is_trusted());
        fs::read(real.filter(|real| real.is_file())?).ok()
    }

    /// Returns what is staged.
    async fn copy_index(&self, git: &Git, volume: &Volume, head: &Head) -> Result<index::Staged> {
        let (source, volume, is_sparse) =
            (self.clone(), volume.clone(), git.config.flag("index.sparse") == Some(true));
        let copy =
            self.folder.join(&self.location.volume).join(&self.location.git_dir).join("index");
        let (git, has_files) =
            (git.with_env("GIT_INDEX_FILE", &copy), self.checkout.root != self.checkout.git_dir);
        let is_plain = blocking(move || {
            let (git_dir, original) =
                (&source.checkout.git_dir, source.checkout.git_dir.join("index"));
            let time = fs::metadata(&original)
                .and_then(|found| found.modified())
                .ok()
                .filter(|_| has_files);
            let Some((time, content)) = time.and_then(|time| Some((time, source.read(&original)?)))
            else {
                return Ok(true);
            };
            volume.write(&source.location.git_dir.join("index"), &content)?;
            // Git trusts the recorded times of only those files that are older than the index.
            fs::File::options()
                .write(true)
                .open(&copy)
                .and_then(|file| file.set_modified(time))
                .at("write", &copy)?;
            let is_split = list_dir(git_dir)
                .any(|it| it.file_stem().is_some_and(|name| name == "sharedindex"));
            Ok(!is_sparse
                && !is_split
                && !content.ends_with(&[0; 20])
                && !content.contains_str("UNTR"))
        });
        if !is_plain.await? {
            git.run(&Vec::from_iter(PLAIN_INDEX.split_whitespace())).await?;
        }
        if has_files { index::staged(&git, &head.commit).await } else { Ok(index::Staged::new()) }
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
        let borrowed = self.object_stores(git);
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
            self.read(&from.join(name))
                .map_or(Ok(()), |content| volume.write(&to.join(name), &content))?;
        }
        volume.write(&common_dir.join("info/exclude"), &self.excludes())?;

        let mut settings = config::for_sandbox(&git.config);
        settings.retain(|(key, _)| !self.upstreams.iter().any(|(other, _)| other == key));
        settings.extend(self.upstreams.iter().cloned());
        if let Ok(attributes) = fs::read(repo.global_attributes_file()) {
            let name = "info/global-attributes";
            if host == top {
                volume.write(&common_dir.join(name), &attributes)?;
            }
            settings
                .push(("core.attributesfile".into(), os::linux_path(&top.common_dir.join(name))));
        }
        match Hooks::find(repo, git, self.is_trusted()) {
            Hooks::InTree(path) => settings.push(("core.hookspath".into(), path)),
            Hooks::Copied(from) => {
                let is_beside_files = from == host.root.join(".git/hooks");
                let tree = is_beside_files.then_some(host.root.as_path());
                hooks::copy(&from, volume, &common_dir.join("hooks"), tree, self.is_trusted())?;
            }
        }
        volume.create_dir(&common_dir.join("hooks"))?;
        volume.write(&common_dir.join("config"), config::render(&settings).as_bytes())?;
        Ok(borrowed)
    }

    /// The user's global list, then the repository's, which overrides it. The user's other
    /// worktrees are added, since git inside does not know them and would commit them.
    fn excludes(&self) -> Vec<u8> {
        let global = fs::read(self.repo.global_ignore_file()).ok();
        let lists =
            global.into_iter().chain(self.read(&self.checkout.common_dir.join("info/exclude")));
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

    /// The repository's own store, and those that it borrows from in turn.
    fn object_stores(&self, git: &Git) -> Vec<Borrowed> {
        let real = |path: PathBuf| {
            dunce::canonicalize(&path)
                .ok()
                .filter(|real| real.is_dir() && (*real == path || self.is_trusted()))
        };
        let lfs = Some(lfs_dir(git))
            .filter(|it| self.is_trusted() || it.starts_with(&self.checkout.common_dir));
        let own = real(self.checkout.common_dir.join("objects"))
            .map(|objects| Borrowed { objects, lfs: lfs.and_then(real) });
        let (mut stores, mut seen) = (Vec::from_iter(own), BTreeSet::new());
        for _ in (0..MAX_ALTERNATES_DEPTH).filter(|_| self.is_trusted()) {
            for Borrowed { objects, .. } in
                stores.clone().into_iter().filter(|it| seen.insert(it.objects.clone()))
            {
                let list = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
                let paths = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
                let found = paths.filter_map(|line| real(objects.join(line)));
                stores.extend(found.map(|objects| Borrowed {
                    lfs: real(objects.join("../lfs/objects")),
                    objects,
                }));
            }
        }
        stores
    }
}
