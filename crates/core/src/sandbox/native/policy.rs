//! Which host paths a native sandbox may read and write.
//!
//! Everything is granted at its real path, and the symlinks that lead there stay symlinks. So no
//! file has a second path that bypasses a read-only mount.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::resolved_path::{ResolvedPath, is_within};
use crate::error::{AtPath, Error, Result};
use crate::process::os;
use crate::sandbox::mounts::Mount;
use crate::sandbox::{HOME, LaunchRequest};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    /// Read-only, and no error if it vanishes: the system and the toolchain.
    Tool,
    Read,
    Write,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    /// The real path on the host.
    pub source: PathBuf,
    pub access: Access,
}

#[derive(Debug, Default)]
pub struct Policy {
    /// Keyed by path in the sandbox. A folder sorts before its contents, and the deeper entry wins.
    pub grants: BTreeMap<PathBuf, Grant>,
    /// Each symlink on the way to a grant, with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Real paths that are never granted as tools. Seatbelt denies them even within a mount.
    pub hidden: Vec<PathBuf>,
}

impl Policy {
    /// Grants the worktree, the request's mounts and the user's, each at its host path.
    pub fn for_request(request: &LaunchRequest, user_mounts: &[Mount]) -> Result<Self> {
        let resolve = |path: &Path| ResolvedPath::on_host(path).at("mount", path);

        let mut policy = Self::default();
        policy.grant(resolve(&request.worktree_path)?, Access::Write);
        for mount in request.mounts.iter().chain(user_mounts).filter(|mount| !mount.readonly) {
            policy.grant(resolve(&mount.host_path)?, Access::Write);
        }
        for mount in user_mounts.iter().filter(|mount| mount.readonly) {
            policy.grant(resolve(&mount.host_path)?, Access::Read);
        }
        let writable = policy.writable();
        for mount in request.mounts.iter().skip_while(|mount| !mount.readonly) {
            let protected = resolve(&mount.host_path)?;
            if !mount.readonly {
                // This worktree's admin folder, inside the read-only mount of `.git/worktrees`.
                policy.grant(protected, Access::Write);
            } else if !protected.escapes(&writable) {
                policy.grants.retain(|path, _| !path.starts_with(&protected.real));
                policy.grant(protected, Access::Read);
            }
        }
        Ok(policy)
    }

    pub fn grant(&mut self, ResolvedPath { real, links }: ResolvedPath, access: Access) {
        self.links.extend(links);
        if access != Access::Tool || self.grant_for(&real).is_none() {
            self.grants.insert(real.clone(), Grant { source: real, access });
        }
    }

    /// For Seatbelt: grants the private folders at their host paths. Copies may also address the
    /// home as `/home/agent`.
    pub fn grant_private(&mut self, home: &Path, tmp: &Path) {
        for real in [home, tmp] {
            self.grant(ResolvedPath { real: real.into(), links: Vec::new() }, Access::Write);
        }
        self.links.insert(self.resolve(Path::new(HOME)), home.into());
    }

    /// For Bubblewrap: mounts the private folders as `/home/agent` and `/tmp`, unless the user has
    /// mounted those. Folders and symlinks for host paths below them are created here, before a
    /// sandbox can plant its own.
    pub fn mount_private(&mut self, home: &Path, tmp: &Path) -> Result<()> {
        let mut private = Vec::new();
        for (inside, source) in [(HOME, home), ("/tmp", tmp)] {
            let grant = Grant { source: source.into(), access: Access::Write };
            // If a writable mount contains the folder, pin it, or a symlink could replace it.
            if is_within(source, &self.writable()) {
                self.grants.insert(source.into(), grant.clone());
            }
            self.grants.entry(self.resolve(Path::new(inside))).or_insert(grant);
            private.push(source.to_owned());
        }
        for pin in self.pinned_folders().values().filter(|pin| is_within(&pin.source, &private)) {
            fs::create_dir_all(&pin.source).at("create", &pin.source)?;
        }
        for (link, text) in &self.links {
            if let Some(Grant { source, .. }) = self.grant_for(link)
                && is_within(&source, &private)
                && let Some(folder) = source.parent()
            {
                let made = fs::create_dir_all(folder).and_then(|()| os::symlink(text, &source));
                made.at("create", &source)?;
            }
        }
        Ok(())
    }

    pub fn writable(&self) -> Vec<PathBuf> {
        let writable = self.grants.values().filter(|grant| grant.access == Access::Write);
        writable.map(|grant| grant.source.clone()).collect()
    }

    /// Resolves a path through the symlinks that the host had at launch, and none made since.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        ResolvedPath::with_links(path, |link| self.links.get(link).cloned()).real
    }

    /// The host path and access of a resolved path in the sandbox, if it is granted.
    pub fn grant_for(&self, path: &Path) -> Option<Grant> {
        path.ancestors().find_map(|folder| {
            let Grant { source, access } = self.grants.get(folder)?;
            let rest = path.strip_prefix(folder).ok()?;
            Some(Grant { source: source.iter().chain(rest).collect(), access: *access })
        })
    }

    /// Writable folders above a deeper grant, which must not be renamed: that would move the
    /// granted path away and let the sandbox put something else there.
    pub fn pinned_folders(&self) -> BTreeMap<PathBuf, Grant> {
        let between = self.grants.keys().flat_map(|path| {
            path.ancestors().skip(1).take_while(|folder| !self.grants.contains_key(*folder))
        });
        let grants =
            between.filter_map(|folder| Some((folder.to_owned(), self.grant_for(folder)?)));
        grants.filter(|(_, grant)| grant.access == Access::Write).collect()
    }

    /// Checks that no granted path has moved. Each command mounts them anew, and another sandbox
    /// may have changed them since launch.
    pub fn verify(&self) -> Result<()> {
        let mut mounted = self.grants.values().filter(|grant| grant.access != Access::Tool);
        let moved = mounted
            .find(|grant| !fs::canonicalize(&grant.source).is_ok_and(|real| real == grant.source));
        moved.map_or(Ok(()), |grant| {
            Err(Error::plain(format!(
                "{} has been removed, or replaced by a link, since the sandbox started. \
                 Put it back, or start a new sandbox.",
                grant.source.display()
            )))
        })
    }
}

#[cfg(test)]
impl Policy {
    /// A linked worktree and its read-only mounts, in a repository reached through a symlink.
    pub fn example() -> Self {
        let mut policy = Self::default();
        for (path, access) in [
            ("/usr", Access::Tool),
            ("/usr/bin", Access::Tool),
            ("/r/.git", Access::Write),
            ("/r/.git/config", Access::Read),
            ("/r/.git/worktrees/w/commondir", Access::Read),
            ("/r/w \")", Access::Write),
        ] {
            policy.grant(ResolvedPath { real: path.into(), links: Vec::new() }, access);
        }
        policy.links.extend([("/repo".into(), "r".into()), ("/usr/bin/sh".into(), "dash".into())]);
        policy
    }
}
