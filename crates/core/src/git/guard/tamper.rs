//! Quarantines the hooks and symlinks that a sandbox planted, and reverts the programs it configured.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::snapshot::GitDirSnapshot;
use crate::error::{AtPath, Result};
use crate::events::sanitize;
use crate::git::command::{ConfigEntry, GitConfig, GitProgram, config};
use crate::git::files::list_dir;
use crate::git::{Checkout, Repo, names};
use crate::process::{Host, os};
use crate::state::digest;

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
        Ok(Self {
            before: GitDirSnapshot::take(&repo.program, checkout, sandcastle_dir.clone()).await?,
            checkout: checkout.clone(),
            repo_root: repo.checkout.root.clone(),
            sandcastle_dir,
        })
    }

    /// The submodules, and any other repositories that git would enter.
    pub fn nested(&self) -> &[Checkout] {
        &self.before.nested
    }

    /// Undoes any tampering, and returns the notice for the user, if there is one.
    pub async fn check(&self, host: &Host) -> Option<String> {
        let quarantine = self.checkout.state_dir().join("set-aside").join(names::stamp(host));
        let mut found = Vec::new();
        let failure = self.undo_tampering(host, &quarantine, &mut found).await.err();
        let found = (!found.is_empty()).then(|| {
            format!(
                "These appeared while a sandbox had the repository, and could make git run code or \
                 write elsewhere on the host. They were set aside in {}:\n  {}",
                quarantine.display(),
                found.iter().map(|line| sanitize::line(line)).collect::<Vec<_>>().join("\n  ")
            )
        });
        let failure = failure.map(|error| {
            format!("Could not check what the sandbox left in the repository: {error}")
        });
        found.into_iter().chain(failure).reduce(|found, failure| format!("{found}\n{failure}"))
    }

    /// Adds a description of each finding to `found`, which stays valid after an error.
    async fn undo_tampering(
        &self,
        host: &Host,
        quarantine: &Path,
        found: &mut Vec<String>,
    ) -> Result<()> {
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
        let keys: BTreeSet<_> = new
            .program_entries()
            .filter(|entry| !old.contains(entry) && !approval_file(&self.checkout, entry).exists())
            .map(|entry| entry.key.clone())
            .collect();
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
