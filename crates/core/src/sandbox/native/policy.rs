//! Which host paths a native sandbox may read and write.
//!
//! Everything but a remapped mount is granted at its real path, and the symlinks that lead there
//! stay symlinks. So no file has a second path that bypasses a read-only mount.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::resolve::{ResolvedPath, is_within, real_path};
use crate::error::{AtPath, Error, Result};
use crate::process::{Host, os};
use crate::sandbox::{HOME, LaunchRequest};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    /// Read-only, and no error if it vanishes: the system and the toolchain.
    Tool,
    Read,
    /// Read-only within a writable folder, whether or not it exists. Only Seatbelt can do that.
    Protected,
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
    /// Under `egress`, the port on loopback that is all of the network.
    pub proxy_port: Option<u16>,
    /// Keyed by path in the sandbox. A folder sorts before its contents, and the deeper entry wins.
    pub grants: BTreeMap<PathBuf, Grant>,
    /// Each symlink on the way to a grant, with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Real paths that are never granted as tools. Seatbelt denies them even within a mount.
    pub hidden: Vec<PathBuf>,
    /// For Seatbelt: the git folders, in which no symlink may be made, each with its working tree.
    pub git_dirs: Vec<(PathBuf, PathBuf)>,
}

impl Policy {
    /// Grants nothing yet. A relative path in `hidden` is in the host's home.
    pub fn new(host: &Host, hidden: &[&str]) -> Self {
        let home = real_path(&host.home());
        let hidden = hidden.iter().map(|path| real_path(&home.join(path))).collect();
        Self { hidden, ..Self::default() }
    }

    pub fn grant(&mut self, ResolvedPath { real, links }: ResolvedPath, access: Access) {
        self.links.extend(links);
        if access != Access::Tool || self.grant_for(&real).is_none() {
            self.grants.insert(real.clone(), Grant { source: real, access });
        }
    }

    /// Grants `system` and the programs on `PATH`, read-only, and returns the sandbox's `PATH`.
    pub fn add_tools(&mut self, system: &[PathBuf], request: &LaunchRequest, tmp: &Path) -> String {
        let (home, hidden) = (real_path(&request.host.home()), self.hidden.clone());
        let mut writable = self.writable();
        writable.push(real_path(&request.host_repo_path));
        let private: [&Path; 4] = [&home, tmp, HOME.as_ref(), "/tmp".as_ref()];
        let is_allowed = |resolved: &ResolvedPath| {
            !resolved.escapes(&writable)
                && !is_within(&resolved.real, &hidden)
                && !private.iter().any(|folder| folder.starts_with(&resolved.real))
        };

        for resolved in system.iter().filter_map(|path| ResolvedPath::on_host(path).ok()) {
            self.grant(resolved, Access::Tool);
        }
        let mut accepted: Vec<String> = Vec::new();
        for entry in request.host.search_path() {
            let text = entry.to_string_lossy().into_owned();
            let Ok(resolved) = ResolvedPath::on_host(&entry) else { continue };
            if accepted.contains(&text) || !resolved.real.is_dir() || !is_allowed(&resolved) {
                continue;
            }
            accepted.push(text);
            let programs = linked_programs(&resolved.real);
            self.grant(resolved, Access::Tool);
            for program in programs.filter(|program| !program.escapes(&writable)) {
                let root = ResolvedPath { real: install_root(&program.real), ..program };
                if is_allowed(&root) && fs::symlink_metadata(root.real.join(".git")).is_err() {
                    self.grant(root, Access::Tool);
                }
            }
        }
        // An empty `PATH` would mean the working directory.
        if accepted.is_empty() { os::DEFAULT_PATH.into() } else { accepted.join(":") }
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
        // Outermost first, so that none is created through a symlink.
        for Grant { source, .. } in self.pinned_folders().values() {
            if source.is_symlink() {
                return Err(moved_error(source));
            }
            fs::create_dir_all(source).at("create", source)?;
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
        let grants = between.filter_map(|path| Some((path.to_owned(), self.grant_for(path)?)));
        grants.filter(|(_, grant)| grant.access == Access::Write).collect()
    }

    /// Checks that no granted path has moved. Each command mounts them anew, and another sandbox
    /// may have changed them since launch.
    pub fn verify(&self) -> Result<()> {
        let mounted =
            self.grants.values().filter(|it| matches!(it.access, Access::Read | Access::Write));
        let has_moved = |path: &PathBuf| !fs::canonicalize(path).is_ok_and(|real| real == *path);
        let moved = mounted.map(|grant| grant.source.clone()).find(has_moved);
        // Bubblewrap follows a symlink at a mount point too.
        let mount_points = self.grants.iter().filter(|(path, grant)| **path != grant.source);
        let mount_points = mount_points.filter_map(|(path, _)| {
            let folder = self.grant_for(path.parent()?).filter(|it| it.access == Access::Write)?;
            Some(folder.source.join(path.file_name()?))
        });
        let pins = self.pinned_folders().into_values().map(|pin| pin.source);
        let moved = moved.or_else(|| pins.chain(mount_points).find(|path| path.is_symlink()));
        moved.map_or(Ok(()), |path| Err(moved_error(&path)))
    }
}

fn moved_error(path: &Path) -> Error {
    Error::plain(format!(
        "{} has been removed, or replaced by a link, since the sandbox started. \
         Put it back, or start a new sandbox.",
        path.display()
    ))
}

fn linked_programs(folder: &Path) -> impl Iterator<Item = ResolvedPath> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let programs = links.map(|link| link.path()).filter(|path| os::is_program(path));
    programs.filter_map(|path| ResolvedPath::on_host(&path).ok())
}

/// The npm package that contains `program`, or else its folder.
fn install_root(program: &Path) -> PathBuf {
    let is_installed = |path: &&Path| path.iter().rev().skip(1).any(|name| name == "node_modules");
    let mut packages = program.ancestors().skip(1).take_while(is_installed);
    let package = packages.find(|folder| folder.join("package.json").is_file());
    package.or(program.parent()).unwrap_or(program).into()
}

#[cfg(all(test, unix))]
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
