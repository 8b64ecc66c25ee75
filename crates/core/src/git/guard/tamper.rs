//! Finding what a sandbox planted where no read-only mount could stop it.
//!
//! A mount can't cover a file that doesn't exist yet, and it comes off whenever the host replaces
//! the file under it, as `git config` does. So a [`GitDirSnapshot`] is taken beforehand, and compared with
//! one taken afterwards.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::checkout::{git_dir_of, list_dir};
use super::config::{ConfigEntry, GitConfig};
use super::index::IndexEntry;
use super::program::GitProgram;
use super::survey::GitDirSnapshot;
use super::{Checkout, Repo, names};
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::events::inert;
use crate::process::{Host, os};
use crate::state::digest;

/// A sandbox could nest repositories without end.
const MAX_NESTED: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct TamperGuard {
    checkout: Checkout,
    /// The user's own checkout, in which no program on `PATH` is trusted.
    repo_root: PathBuf,
    /// `.sandcastle`, if the sandbox can see it.
    own_folder: Option<PathBuf>,
    before: GitDirSnapshot,
}

impl TamperGuard {
    /// Notes how things stand before a sandbox gets `checkout`.
    pub async fn new(repo: &Repo, checkout: &Checkout) -> Result<Self> {
        let own_folder = checkout.root.join(&repo.prefix).join(".sandcastle");
        let own_folder = (*checkout == repo.checkout).then_some(own_folder);
        let mut guard = Self {
            checkout: checkout.clone(),
            repo_root: repo.checkout.root.clone(),
            own_folder,
            before: GitDirSnapshot::default(),
        };
        guard.before = guard.snapshot(&repo.program).await?;
        Ok(guard)
    }

    /// The submodules, and any other repositories that git would enter.
    pub fn nested(&self) -> &[Checkout] {
        &self.before.nested
    }

    /// Sets aside whatever is new, and returns what the user should be told.
    pub async fn check(&self, host: &Host) -> Option<String> {
        let quarantine = self.checkout.state_dir().join("set-aside").join(names::stamp(host));
        let mut found = Vec::new();
        let inspected = async {
            let program = GitProgram::find(host, &self.repo_root)?;
            let now = self.snapshot(&program).await?;
            // The repository's own hooks stay covered, so a change to those is the user's, unless
            // the folder was a link, which can be replaced.
            let hooks = self.checkout.common_dir.join("hooks");
            let was_link = self.before.files.iter().any(|(path, _)| *path == hooks);
            let is_users = |path: &Path| !was_link && path.parent() == Some(&hooks);
            let new = now.files.difference(&self.before.files).map(|(path, _)| Path::new(path));
            for path in new.filter(|path| !is_users(path)) {
                let place = quarantine_path(&quarantine, path)?;
                // Another run's lookout may have been quicker.
                if os::rename(path, &place).is_ok() || os::remove_file(path).is_ok() {
                    found.push(path.display().to_string());
                }
            }
            for (path, text) in &now.configs {
                let before = self.before.configs.iter().find(|(other, _)| other == path);
                let (path, before) = (Path::new(path), before.map_or("", |(_, text)| text));
                if text != before {
                    let keys = self
                        .revert_config(host, &program, path, [before, text], &quarantine)
                        .await?;
                    found.extend(keys.iter().map(|key| format!("{key} in {}", path.display())));
                }
            }
            Ok(())
        };
        let failure: Option<Error> = inspected.await.err();
        let found = (!found.is_empty()).then(|| {
            format!(
                "These appeared while a sandbox had the repository, and could make git run code or \
                 write elsewhere on the host. They were set aside in {}:\n  {}",
                quarantine.display(),
                found.iter().map(|line| inert::line(line)).collect::<Vec<_>>().join("\n  ")
            )
        });
        let failure = failure.map(|error| {
            format!("Could not check what the sandbox left in the repository: {error}")
        });
        found.into_iter().chain(failure).reduce(|found, failure| format!("{found}\n{failure}"))
    }

    /// Puts settings that name programs back as they were `before`, and returns their keys.
    async fn revert_config(
        &self,
        host: &Host,
        program: &GitProgram,
        path: &Path,
        [before, now]: [&str; 2],
        quarantine: &Path,
    ) -> Result<BTreeSet<String>> {
        // On a copy, which the sandbox can neither lock nor swap.
        let folder = host.private_temp_dir()?;
        let copy = folder.path().join("config");
        let parse = async |text: &str| {
            fs::write(&copy, text).at("write", &copy)?;
            program
                .edit_config(&copy, &["--list", "--null", "--show-scope"])
                .await
                .map(|listing| GitConfig::parse(&listing))
        };
        let (before, settings) = (parse(before).await?, parse(now).await?);
        let keys: BTreeSet<_> = settings
            .program_entries()
            .filter(|new| !before.contains(new) && !approval(&self.checkout, new).exists())
            .map(|new| new.key.clone())
            .collect();
        for key in &keys {
            program.edit_config(&copy, &["--unset-all", "--", key]).await?;
            for old in before.program_entries().filter(|old| old.key == *key) {
                program.edit_config(&copy, &["--add", "--", key, &old.value]).await?;
            }
        }
        if !keys.is_empty() {
            let (place, draft) = (quarantine_path(quarantine, path)?, quarantine.join("draft"));
            fs::write(&place, now).at("write", &place)?;
            fs::copy(&copy, &draft).and_then(|_| os::rename(&draft, path)).at("repair", path)?;
        }
        Ok(keys)
    }

    async fn snapshot(&self, program: &GitProgram) -> Result<GitDirSnapshot> {
        let mut checkouts = vec![self.checkout.clone()];
        let mut next = 0;
        while let Some(parent) = checkouts.get(next).filter(|_| next < MAX_NESTED).cloned() {
            next += 1;
            // Git won't enter the submodules of an index that it can't read either.
            let index = program.index(&parent).await.unwrap_or_default();
            let roots = IndexEntry::all(&index)
                .into_iter()
                .filter(IndexEntry::is_submodule)
                .map(|entry| parent.root.join(entry.path));
            for nested in roots.filter_map(|root| self.reachable(&root)) {
                if !checkouts.contains(&nested) {
                    checkouts.push(nested);
                }
            }
        }
        let own_folder = self.own_folder.clone();
        blocking(move || Ok(GitDirSnapshot::of(checkouts, own_folder))).await
    }

    /// The repository at `root`, if its git folder is one that the sandbox could write.
    fn reachable(&self, root: &Path) -> Option<Checkout> {
        let git_dir = dunce::canonicalize(root.join(".git")).ok().filter(|path| path.is_dir());
        let git_dir = git_dir.or_else(|| git_dir_of(root).ok())?;
        let is_writable = git_dir.starts_with(&self.checkout.root)
            || git_dir.starts_with(&self.checkout.common_dir);
        is_writable.then(|| Checkout { root: root.into(), common_dir: git_dir.clone(), git_dir })
    }
}

fn quarantine_path(quarantine: &Path, path: &Path) -> Result<PathBuf> {
    fs::create_dir_all(quarantine).at("create", quarantine)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(quarantine.join(format!("{}-{name}", list_dir(quarantine).count() + 1)))
}

impl Repo {
    /// Takes the settings as they are now for the user's own, since their hooks have just run.
    /// It is on record for every run's lookout, as the runs share one configuration.
    pub async fn approve_settings(&self) -> Result<()> {
        let config = self.program.config(&self.checkout).await?;
        for setting in
            config.program_entries().filter(|setting| !self.initial_config.contains(setting))
        {
            let record = approval(&self.checkout, setting);
            fs::create_dir_all(self.checkout.state_dir())
                .and_then(|()| fs::write(&record, ""))
                .at("write", &record)?;
        }
        Ok(())
    }
}

fn approval(checkout: &Checkout, ConfigEntry { key, value, .. }: &ConfigEntry) -> PathBuf {
    checkout.state_dir().join(format!("approved-{}", digest(format!("{key}\n{value}"))))
}
