//! Finds and undoes a sandbox's tampering with the git folder.
//!
//! A read-only mount can't protect a file that doesn't exist yet, and it detaches whenever the host
//! replaces the file under it, as `git config` does. So snapshots from before and after are compared.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::checkout::{git_dir_of, module_dirs};
use super::command::{ConfigEntry, GitConfig, GitProgram, config};
use super::files::list_dir;
use super::query::index::{self, IndexEntry};
use super::{Checkout, Repo, names};
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::events::sanitize;
use crate::process::{Host, os};
use crate::state::{digest, read_text};

/// Quarantines the hooks and symlinks that a sandbox planted, and reverts the programs it set.
/// Serialisable, so that the sweeper can run the check if this process is killed.
#[derive(Clone, Serialize, Deserialize)]
pub struct TamperGuard {
    checkout: Checkout,
    /// The user's own checkout, in which no program on `PATH` is trusted.
    repo_root: PathBuf,
    /// `.sandcastle`, if the sandbox can see it.
    #[serde(rename = "own_folder")]
    sandcastle_dir: Option<PathBuf>,
    before: GitDirSnapshot,
}

impl TamperGuard {
    /// Takes the first snapshot, before a sandbox gets `checkout`.
    pub async fn new(repo: &Repo, checkout: &Checkout) -> Result<Self> {
        let folder = checkout.root.join(&repo.prefix).join(".sandcastle");
        let sandcastle_dir = (*checkout == repo.checkout).then_some(folder);
        let before = GitDirSnapshot::take(&repo.program, checkout, sandcastle_dir.clone()).await?;
        let (checkout, repo_root) = (checkout.clone(), repo.checkout.root.clone());
        Ok(Self { checkout, repo_root, sandcastle_dir, before })
    }

    /// The submodules, and any other repositories that git would enter.
    pub fn nested(&self) -> &[Checkout] {
        &self.before.nested
    }

    /// Undoes any tampering, and returns the notice for the user, if there is one.
    pub async fn check(&self, host: &Host) -> Option<String> {
        let quarantine = self.checkout.state_dir().join("set-aside").join(names::stamp(host));
        let mut found = Vec::new();
        let failure = self.undo(host, &quarantine, &mut found).await.err();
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
    async fn undo(&self, host: &Host, quarantine: &Path, found: &mut Vec<String>) -> Result<()> {
        let program = GitProgram::find(host, &self.repo_root)?;
        let now =
            GitDirSnapshot::take(&program, &self.checkout, self.sandcastle_dir.clone()).await?;
        // The repository's hooks folder stays mounted read-only, so a change in it is the user's,
        // unless the folder was a symlink, which a sandbox can replace.
        let hooks = self.checkout.common_dir.join("hooks");
        let was_symlink = self.before.files.iter().any(|(path, _)| *path == hooks);
        let is_users = |path: &Path| !was_symlink && path.parent() == Some(&hooks);
        let new = now.files.difference(&self.before.files).map(|(path, _)| Path::new(path));
        for path in new.filter(|path| !is_users(path)) {
            let moved = quarantine_path(quarantine, path)?;
            // Another run's guard may have moved it already.
            if os::rename(path, &moved).is_ok() || os::remove_file(path).is_ok() {
                found.push(path.display().to_string());
            }
        }
        for (path, text) in &now.configs {
            let before = self.before.configs.iter().find(|(other, _)| other == path);
            let (path, before) = (Path::new(path), before.map_or("", |(_, text)| text));
            if text != before {
                let keys =
                    self.revert_config(host, &program, path, [before, text], quarantine).await?;
                found.extend(keys.iter().map(|key| format!("{key} in {}", path.display())));
            }
        }
        Ok(())
    }

    /// Reverts the entries that name programs to what they were `before`, and returns their keys.
    async fn revert_config(
        &self,
        host: &Host,
        program: &GitProgram,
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
        let planted = added.filter(|entry| !approval_file(&self.checkout, entry).exists());
        let keys: BTreeSet<_> = planted.map(|entry| entry.key.clone()).collect();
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

/// Accepts the repository's present configuration as the user's, after their host hooks have run.
/// The approvals are files, because every run's guard watches the same configuration.
pub async fn approve_settings(repo: &Repo) -> Result<()> {
    let config = GitConfig::read(&repo.program, &repo.checkout).await?;
    for entry in config.program_entries().filter(|entry| !repo.initial_config.contains(entry)) {
        let file = approval_file(&repo.checkout, entry);
        fs::create_dir_all(repo.checkout.state_dir()).at("write", &file)?;
        fs::write(&file, "").at("write", &file)?;
    }
    Ok(())
}

fn approval_file(checkout: &Checkout, ConfigEntry { key, value, .. }: &ConfigEntry) -> PathBuf {
    checkout.state_dir().join(format!("approved-{}", digest(format!("{key}\n{value}"))))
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
/// Paths are `OsString`s, which reach the sweeper as JSON even if they are not UTF-8.
#[derive(Clone, Default, Serialize, Deserialize)]
struct GitDirSnapshot {
    /// Hooks, symlinks and `commondir` files, each with a digest of its content.
    files: BTreeSet<(OsString, String)>,
    /// Config files, each with its text.
    configs: BTreeSet<(OsString, String)>,
    #[serde(skip)]
    nested: Vec<Checkout>,
}

impl GitDirSnapshot {
    /// Covers `top`, the repositories nested in it, and the symlinks in `own_dir`.
    async fn take(git: &GitProgram, top: &Checkout, own_dir: Option<PathBuf>) -> Result<Self> {
        let (nested, top) = (nested_repos(git, top).await, top.clone());
        blocking(move || {
            let all = nested.iter().chain([&top]);
            let mut common_dirs: BTreeSet<_> = all.map(|it| it.common_dir.clone()).collect();
            common_dirs.extend([module_dirs(&top.common_dir), module_dirs(&top.git_dir)].concat());
            let mut snapshot = Self { nested, ..Self::default() };
            for git_dir in common_dirs.iter().chain([&top.git_dir]) {
                snapshot.add_symlinks(git_dir);
                for config in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
                    snapshot.configs.extend(read_text(&config).map(|text| (config.into(), text)));
                }
            }
            for git_dir in &common_dirs {
                snapshot.add(git_dir.join("commondir"));
                let is_live = |hook: &PathBuf| hook.extension().is_none_or(|end| end != "sample");
                list_dir(&git_dir.join("hooks")).filter(is_live).for_each(|it| snapshot.add(it));
            }
            if let Some(folder) = own_dir {
                let paths = list_dir(&folder).chain([folder]);
                paths.filter(|path| path.is_symlink()).for_each(|link| snapshot.add(link));
            }
            Ok(snapshot)
        })
        .await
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

/// The submodules of `top` at any depth, if a sandbox could write to their git folders.
async fn nested_repos(program: &GitProgram, top: &Checkout) -> Vec<Checkout> {
    let writable = |root: PathBuf| {
        let git_dir = dunce::canonicalize(root.join(".git")).ok().filter(|path| path.is_dir());
        let git_dir = git_dir.or_else(|| git_dir_of(&root).ok())?;
        let is_writable = git_dir.starts_with(&top.root) || git_dir.starts_with(&top.common_dir);
        is_writable.then(|| Checkout { root, common_dir: git_dir.clone(), git_dir })
    };
    let (mut checkouts, mut next) = (vec![top.clone()], 0);
    while let Some(parent) = checkouts.get(next).filter(|_| next < MAX_NESTED).cloned() {
        next += 1;
        // If the index is unreadable, git won't enter its submodules either.
        let entries = untrusted_index(program, &parent).await.unwrap_or_default();
        let submodules = index::paths(&entries, IndexEntry::is_submodule);
        for nested in submodules.iter().filter_map(|path| writable(parent.root.join(path))) {
            if !checkouts.contains(&nested) {
                checkouts.push(nested);
            }
        }
    }
    checkouts.split_off(1)
}

/// Reads the index of a checkout that may have been tampered with, and runs nothing that it names.
async fn untrusted_index(program: &GitProgram, checkout: &Checkout) -> Result<Vec<IndexEntry>> {
    // In a partial clone, reading a sparse index could start a fetch.
    let offline = program.pinned(checkout).with_env("GIT_ALLOW_PROTOCOL", "");
    let args = [&["-c", "core.fsmonitor=false"], &index::LIST[..]].concat();
    Ok(index::parse(&offline.output(&checkout.root, &args).await?.bytes()?))
}
