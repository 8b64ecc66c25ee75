//! Disarms what a sandbox plants among the mounted files.
//!
//! It can make a repository there and stage it as a submodule. The user's own `git status` would
//! then enter it, and run whatever its config names.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::checkout::{git_dir_of, module_dirs};
use super::command::{GitConfig, GitProgram, config};
use super::files::list_dir;
use super::query::index::{self, IndexEntry};
use super::{Checkout, Repo, names};
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::events::sanitize;
use crate::process::{Host, os};
use crate::state::{digest, read_text};

/// Quarantines the hooks, pointers and symlinks that a sandbox planted, and reverts the programs
/// that it set.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TamperGuard {
    checkout: Checkout,
    /// `.sandcastle`, if the sandbox can see it.
    sandcastle_dir: Option<PathBuf>,
    /// The config files among the checkout's that the repository includes. They need not exist.
    includes: Vec<PathBuf>,
    /// Whether the sandbox works in the host's own git folder.
    shares_git_dir: bool,
    before: TreeSnapshot,
    /// What the last check looked at, in and around nested repositories.
    nested_paths: Vec<OsString>,
}

impl TamperGuard {
    /// Takes the first snapshot, before a sandbox gets `checkout`. Also returns the repositories
    /// nested in it, each after its parent.
    pub async fn new(repo: &Repo, checkout: &Checkout) -> Result<(Self, Vec<Checkout>)> {
        let folder = checkout.root.join(&repo.prefix).join(".sandcastle");
        let sandcastle_dir = (*checkout == repo.checkout).then_some(folder);
        let includes = repo
            .included_configs()
            .filter(|it| checkout.has_file(it) && it.to_str().is_some())
            .collect();
        let (shares_git_dir, before, nested_paths) = Default::default();
        let mut guard = Self {
            checkout: checkout.clone(),
            sandcastle_dir,
            includes,
            shares_git_dir,
            before,
            nested_paths,
        };
        let nested = NestedRepos::find(&repo.program, checkout).await;
        let checkouts = nested.checkouts.clone();
        guard.before = guard.snapshot(nested, true).await?;
        Ok((guard, checkouts))
    }

    /// Guards the host's git folder too, from now on. A sandbox that shares it can be kept from its
    /// config and hooks, but not from moving a symlink in.
    pub async fn add_git_dir(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.shares_git_dir, true) {
            let (top, mut before) = (self.checkout.clone(), self.before.clone());
            self.before = blocking(move || {
                before.add_shared(&top);
                Ok(before)
            })
            .await?;
        }
        Ok(())
    }

    /// Sets a planted `commondir` aside, for a caller whom it keeps from opening the repository.
    pub fn set_commondir_aside(&self, host: &Host) -> Result<()> {
        let path = self.checkout.common_dir.join("commondir");
        if self.shares_git_dir && path.symlink_metadata().is_ok() {
            os::rename(&path, &quarantine_path(&self.quarantine(host), &path)?)
                .at("move", &path)?;
        }
        Ok(())
    }

    fn quarantine(&self, host: &Host) -> PathBuf {
        self.checkout.state_dir().join("set-aside").join(names::stamp(host))
    }

    /// The paths whose change calls for a check while the sandbox is at work.
    pub fn watched(&self) -> Vec<PathBuf> {
        self.nested_paths.iter().map(PathBuf::from).chain(self.includes.clone()).collect()
    }

    /// Undoes any tampering, and returns the notice for the user, if there is one. Until the
    /// sandbox `is_closed`, a `.git` that leads nowhere may be that of a submodule being cloned.
    pub async fn check(&mut self, repo: &Repo, is_closed: bool) -> Option<String> {
        let quarantine = self.quarantine(&repo.host);
        let mut found = Vec::new();
        let failure = Box::pin(self.undo(repo, is_closed, &quarantine, &mut found)).await.err();
        let found = (!found.is_empty()).then(|| {
            format!(
                "These appeared while a sandbox had the repository, and could make git run code or \
                 write elsewhere on the host. They were set aside in {}:\n  {}",
                quarantine.display(),
                found.iter().map(|line| sanitize::line(line)).collect::<Vec<_>>().join("\n  ")
            )
        });
        let unchecked = "Could not check what the sandbox left in the repository";
        let failure = failure.map(|error| format!("{unchecked}: {error}"));
        found.into_iter().chain(failure).reduce(|found, failure| format!("{found}\n{failure}"))
    }

    /// Adds a description of each finding to `found`, which stays valid after an error.
    async fn undo(
        &mut self,
        repo: &Repo,
        is_closed: bool,
        quarantine: &Path,
        found: &mut Vec<String>,
    ) -> Result<()> {
        let nested = NestedRepos::find(&repo.program, &self.checkout).await;
        let now = self.snapshot(nested, is_closed).await?;
        for path in now.files.difference(&self.before.files).map(|(path, _)| Path::new(path)) {
            let moved = quarantine_path(quarantine, path)?;
            if os::rename(path, &moved).is_ok() || os::remove_file(path).is_ok() {
                found.push(path.display().to_string());
            }
        }
        for (path, text) in &now.configs {
            let before = self.before.configs.iter().find(|(other, _)| other == path);
            let (path, before) = (Path::new(path), before.map_or("", |(_, text)| text));
            if text != before {
                let keys = Self::revert_config(repo, path, [before, text], quarantine).await?;
                found.extend(keys.iter().map(|key| format!("{key} in {}", path.display())));
            }
        }
        Ok(())
    }

    async fn snapshot(&mut self, nested: NestedRepos, with_dangling: bool) -> Result<TreeSnapshot> {
        let inside = |root: &PathBuf| {
            [".git", ".git/config", ".git/hooks"].map(|name| root.join(name).into())
        };
        self.nested_paths = nested.folders.iter().flat_map(inside).collect();
        let shares_git_dir = self.shares_git_dir;
        let (top, own_dir, includes) =
            (self.checkout.clone(), self.sandcastle_dir.clone(), self.includes.clone());
        blocking(move || {
            let mut snapshot = TreeSnapshot::default();
            let git_dirs =
                nested.checkouts.into_iter().map(|it| it.git_dir).filter(|it| top.has_file(it));
            for git_dir in git_dirs.flat_map(|it| [module_dirs(&it), vec![it]].concat()) {
                snapshot.add_git_dir(&git_dir);
            }
            let dangling = nested.dangling.into_iter().filter(|_| with_dangling);
            nested.misleading.into_iter().chain(dangling).for_each(|pointer| snapshot.add(pointer));
            if shares_git_dir {
                snapshot.add_shared(&top);
            }
            for path in includes {
                match path
                    .ancestors()
                    .take_while(|it| *it != top.root)
                    .filter(|it| it.is_symlink())
                    .last()
                {
                    Some(link) => snapshot.add(link.into()),
                    None => {
                        snapshot.configs.extend(read_text(&path).map(|text| (path.into(), text)))
                    }
                }
            }
            if let Some(folder) = own_dir {
                let paths = list_dir(&folder).chain([folder]);
                paths.filter(|path| path.is_symlink()).for_each(|link| snapshot.add(link));
            }
            Ok(snapshot)
        })
        .await
    }

    /// Reverts the entries that name programs to what they were `before`, and returns their keys.
    async fn revert_config(
        Repo { host, program, .. }: &Repo,
        path: &Path,
        [before, now]: [&str; 2],
        quarantine: &Path,
    ) -> Result<BTreeSet<String>> {
        // The edits are made outside any repository, on a copy that the sandbox can't lock or swap.
        let folder = host.private_temp_dir()?;
        let copy = folder.path().join("config");
        let git_config = async |args: &[&str]| {
            let file = ["config", "--file", &copy.to_string_lossy()];
            program.output(Path::new("/"), &[&file, args].concat()).await?.text()
        };
        let parse = async |text: &str| {
            fs::write(&copy, text).at("write", &copy)?;
            git_config(&config::LIST[1..]).await.map(|listing| GitConfig::parse(&listing))
        };
        let (old, new) = (parse(before).await?, parse(now).await?);
        let added = new.program_entries().filter(|entry| !old.contains(entry));
        let keys: BTreeSet<_> = added.map(|entry| entry.key.clone()).collect();
        for key in &keys {
            git_config(&["--unset-all", "--", key]).await?;
            for entry in old.program_entries().filter(|entry| entry.key == *key) {
                git_config(&["--add", "--", key, &entry.value]).await?;
            }
        }
        if !keys.is_empty() {
            let saved = quarantine_path(quarantine, path)?;
            fs::write(&saved, now).at("write", &saved)?;
            // The draft is in the quarantine, since the sandbox can write beside `path`.
            let draft = quarantine.join("draft");
            fs::copy(&copy, &draft).and_then(|_| os::rename(&draft, path)).at("repair", path)?;
        }
        Ok(keys)
    }
}

/// An unused path in `quarantine` for the file at `path`.
fn quarantine_path(quarantine: &Path, path: &Path) -> Result<PathBuf> {
    fs::create_dir_all(quarantine).at("create", quarantine)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(quarantine.join(format!("{}-{name}", list_dir(quarantine).count() + 1)))
}

/// A sandbox could nest repositories without end.
const MAX_NESTED: usize = 1000;

/// The folders of a git folder that are not searched for symlinks, or are searched separately.
/// Those of loose objects are skipped too.
const SKIPPED: [&str; 5] = ["hooks", "lfs", "modules", "sandcastle", "worktrees"];

/// The files that make git run a program, or write through a symlink.
/// Paths are `OsString`s, which can be stored as JSON even if they are not UTF-8.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct TreeSnapshot {
    /// Hooks, symlinks and pointers, each with a digest of its content.
    files: BTreeSet<(OsString, String)>,
    /// Config files, each with its text.
    configs: BTreeSet<(OsString, String)>,
}

impl TreeSnapshot {
    fn add_git_dir(&mut self, git_dir: &Path) {
        self.add_symlinks(git_dir);
        for config in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
            self.configs.extend(read_text(&config).map(|text| (config.into(), text)));
        }
        self.add(git_dir.join("commondir"));
        let is_live = |hook: &PathBuf| hook.extension().is_none_or(|end| end != "sample");
        list_dir(&git_dir.join("hooks")).filter(is_live).for_each(|hook| self.add(hook));
    }

    fn add_shared(&mut self, Checkout { git_dir, common_dir, .. }: &Checkout) {
        BTreeSet::from([git_dir, common_dir]).into_iter().for_each(|it| self.add_symlinks(it));
        self.add(common_dir.join("commondir"));
    }

    fn add(&mut self, path: PathBuf) {
        if fs::symlink_metadata(&path).is_ok() {
            let target = fs::read_link(&path).ok().map(|target| target.display().to_string());
            let content = digest(target.or_else(|| read_text(&path)).unwrap_or_default());
            self.files.insert((path.into(), content));
        }
    }

    /// Git follows symlinks when it appends to its logs, or writes files such as `FETCH_HEAD`.
    fn add_symlinks(&mut self, git_dir: &Path) {
        let mut folders = vec![git_dir.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let name = entry.file_name();
                let is_skipped = (folder == git_dir && SKIPPED.iter().any(|it| name == *it))
                    || (name.len() == 2 && folder.ends_with("objects"));
                match entry.file_type() {
                    Ok(kind) if kind.is_symlink() => self.add(entry.path()),
                    Ok(kind) if kind.is_dir() && !is_skipped => folders.push(entry.path()),
                    _ => {}
                }
            }
        }
    }
}

/// What git would enter from a checkout, at any depth.
#[derive(Default)]
struct NestedRepos {
    /// Those whose git folders are among the files, or where git keeps a submodule's.
    checkouts: Vec<Checkout>,
    /// Each `.git` that leads to any other folder, such as the sandbox's private one.
    misleading: Vec<PathBuf>,
    dangling: Vec<PathBuf>,
    /// The folder of every submodule, checked out or not.
    folders: Vec<PathBuf>,
}

impl NestedRepos {
    async fn find(program: &GitProgram, top: &Checkout) -> Self {
        let (mut found, mut next) = (Self { checkouts: vec![top.clone()], ..Self::default() }, 0);
        while let Some(parent) = found.checkouts.get(next).filter(|_| next < MAX_NESTED).cloned() {
            next += 1;
            // If the index is unreadable, git won't enter its submodules either.
            let entries = untrusted_index(program, &parent).await.unwrap_or_default();
            for path in index::paths(&entries, IndexEntry::is_submodule) {
                found.add(top, &parent, parent.root.join(path));
            }
        }
        found.checkouts.remove(0);
        found
    }

    fn add(&mut self, top: &Checkout, parent: &Checkout, root: PathBuf) {
        let dot_git = root.join(".git");
        self.folders.extend((self.folders.len() < MAX_NESTED).then(|| root.clone()));
        // Git does not enter a submodule through a symlink.
        if dot_git.symlink_metadata().is_err()
            || !os::canonicalize(&root).is_ok_and(|real| real == root)
        {
            return;
        }
        let Ok(git_dir) = git_dir_of(&root) else {
            return if dot_git.is_symlink() { &mut self.misleading } else { &mut self.dangling }
                .push(dot_git);
        };
        let is_placed =
            top.has_file(&git_dir) || git_dir.starts_with(parent.git_dir.join("modules"));
        let checkout = Checkout { root, common_dir: git_dir.clone(), git_dir };
        if !is_placed {
            self.misleading.push(dot_git);
        } else if !self.checkouts.contains(&checkout) {
            self.checkouts.push(checkout);
        }
    }
}

/// Reads the index of a checkout that may have been tampered with, and runs nothing that it names.
async fn untrusted_index(program: &GitProgram, checkout: &Checkout) -> Result<Vec<IndexEntry>> {
    // In a partial clone, reading a sparse index could start a fetch.
    let offline = program.pinned(checkout).with_env("GIT_ALLOW_PROTOCOL", "");
    let args = [&["-c", "core.fsmonitor=false"], &index::LIST[..]].concat();
    Ok(index::parse(&offline.output(&checkout.root, &args).await?.bytes()?))
}
